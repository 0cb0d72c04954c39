"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from tests.training.harness import train
from uqjobs.cli import app
from uqjobs.methods.catalog import CATALOG, MixtureSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def cubic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "cubic"
    train("cubic", folder, "seeds=2", "train.epochs=5")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, cubic, tmp_path, monkeypatch):
    shutil.copytree(cubic, tmp_path / "results" / "cubic")
    monkeypatch.chdir(tmp_path)
    for number, (language, text) in enumerate(blocks(page)):
        if named := re.match(r"# (\w+\.py)\n", text):
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), {})
        elif language == "yaml" and re.search("^methods:", text, re.MULTILINE):
            Path("sweep.yaml").write_text(text)
            assert set(train("sweep.yaml", tmp_path / str(number))["status"]) == {"ok"}
        for line in re.findall(r"^uqjobs (.*)", text, re.MULTILINE):
            verb, *arguments = shlex.split(line, comments=True)
            get_command(app).commands[verb].make_context(verb, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_methods_page_states_the_defaults():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*?)\|", (ROOT / "docs/methods.md").read_text(), re.MULTILINE))
    for name, record in CATALOG.items():
        own = record.settings().model_dump(exclude=set(MixtureSettings.model_fields))
        assert {key: yaml.safe_load(value) for key, value in re.findall(r"`(\w+): (.*?)`", rows[name])} == own
