import re
from pathlib import Path

import pytest

from uqjobs.data.settings import DATA_KINDS
from uqjobs.methods.networks.settings import MlpSettings, TabularSettings
from uqjobs.sweep.parsing import parse_yaml
from uqjobs.sweep.training import TrainSettings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("schema", "page"), [(MlpSettings, "sweeps.md"), (TrainSettings, "sweeps.md"), (TabularSettings, "tabular.md")]
)
def test_the_manual_gives_every_default(schema, page):
    rows = re.findall(r"^\| `(\w+)` \| `([^`]+)` \|", (DOCS / page).read_text(), re.MULTILINE)
    documented = {key: parse_yaml(default) for key, default in rows if key in schema.model_fields}
    assert documented == schema().model_dump(mode="json")


@pytest.mark.parametrize("kind", DATA_KINDS)
def test_the_manual_names_every_data_setting(kind):
    manual = (DOCS / "data.md").read_text() + (DOCS / "tables.md").read_text()
    assert [key for key in DATA_KINDS[kind].model_fields if f"`{key}`" not in manual] == []
