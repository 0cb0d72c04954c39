import re
from pathlib import Path

import pytest

from uqjobs.data.settings import DATA_KINDS
from uqjobs.methods.networks.settings import MlpSettings
from uqjobs.sweep.parsing import parse_yaml
from uqjobs.sweep.training import TrainSettings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("schema", [MlpSettings, TrainSettings])
def test_the_manual_gives_every_default(schema):
    rows = re.findall(r"^\| `(\w+)` \| `([^`]+)` \|", (DOCS / "sweeps.md").read_text(), re.MULTILINE)
    documented = {key: parse_yaml(default) for key, default in rows if key in schema.model_fields}
    assert documented == schema().model_dump(mode="json")


@pytest.mark.parametrize("kind", DATA_KINDS)
def test_the_manual_names_every_data_setting(kind):
    manual = (DOCS / "data.md").read_text() + (DOCS / "tables.md").read_text()
    assert [key for key in DATA_KINDS[kind].model_fields if f"`{key}`" not in manual] == []
