"""The page in a real browser: its downloads, on a phone, on paper and in the dark."""
# ruff: noqa: F811

import base64
import io
import re
import shutil
import subprocess
import time
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uqjobs
from tests.analysis.browser import browser  # noqa: F401
from uqjobs.analysis.figures.encoding import EncodedPlot
from uqjobs.analysis.figures.layout import Box
from uqjobs.analysis.figures.style import TICK_SIZE
from uqjobs.analysis.text import page as page_parts
from uqjobs.analysis.text.documents import render_documents

pytestmark = pytest.mark.xdist_group("page")

LONG = "an_ensemble_with_a_label_that_has_no_place_to_break"
DATASETS = ["plant", "the same plant, shifted_by_the_heat_that_it_works_at"]
OPEN_ALL = "all('details').forEach(each => each.open = true)"


@pytest.fixture(scope="module")
def report(results, table):
    def outcome(run, noise):
        if (run.setting.label, run.split) == ("bayesian", 0):
            return "failed"
        nll = len(run.setting.label) + 0.1 * noise
        return {"nll": nll} | ({"nll_in": nll, "nll_ood": 9 * nll} if run.setting.dataset != "plant" else {})

    data = [table | {"name": DATASETS[0], "splits": 3}, table | {"name": DATASETS[1], "splits": 3, "test": 0.2}]
    methods = {"dropout": {"p": {"grid": [0.1, 0.2]}}, "bayesian": {}, LONG: {"method": "ensemble"}}
    return uqjobs.report(results(outcome, points=True, seeds=1, data=data, methods=methods))


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    """The one file, as it arrives by mail."""
    return Path(shutil.copy(report.path, tmp_path_factory.mktemp("mailed")))


def test_every_table_and_figure_has_its_downloads(browser, page, report):
    browser.open(page)
    names = browser.ask("all('a[download]').map(link => link.download)")
    titles = set(browser.ask("all('table').map(table => table.ariaLabel)"))
    assert len(set(names)) == len(names)
    assert [sum(name.endswith(kind) for name in names) for kind in (".csv", ".tex")] == [len(titles)] * 2
    assert {name for name in names if name.endswith(".pdf")} == {path.name for path in report.path.parent.glob("*.pdf")}


def test_a_click_saves_the_file(browser, page, report, tool, tmp_path):
    browser.open(page)
    browser.save_downloads_in(tmp_path)
    for name in ("plant-test-scores.csv", "rmse.csv", "rmse.tex", "scores.pdf", "tables.zip", "sweep.yaml"):
        browser.driver.find_element("css selector", f"a[download='{name}']").click()
        deadline = time.monotonic() + 60
        while not (tmp_path / name).exists() or not (tmp_path / name).stat().st_size:
            assert time.monotonic() < deadline, name
            time.sleep(0.02)

    folder, summary = report.path.parent, report.summary.set_index(["dataset", "method"])
    by_metric = pd.read_csv(tmp_path / "rmse.csv", index_col="Method").drop("across methods")
    for dataset in DATASETS:
        expected = summary.loc[dataset].loc[by_metric.index, ["rmse", "rmse_se"]]
        np.testing.assert_allclose(by_metric[[dataset, f"{dataset} se"]], expected, rtol=1e-12)
    scores = pd.read_csv(tmp_path / "plant-test-scores.csv", index_col="Method")
    assert list(scores.loc["bayesian", ["Runs", "Runs planned", "Lost failed"]]) == [2, 3, 1]
    assert (tmp_path / "rmse.tex").read_bytes() == (folder / "tables" / "rmse.tex").read_bytes()
    assert (tmp_path / "scores.pdf").read_bytes() == (folder / "scores.pdf").read_bytes()
    images = subprocess.run([tool("pdfimages"), "-list", tmp_path / "scores.pdf"], capture_output=True, check=True)
    assert len(images.stdout.splitlines()) == 2  # only the heading: it is all vectors
    with ZipFile(tmp_path / "tables.zip") as archive:
        beside = [path for kind in ("csv", "tex") for path in folder.rglob(f"*.{kind}")]
        assert {name: archive.read(name) for name in archive.namelist()} == {
            str(path.relative_to(folder)): path.read_bytes() for path in beside
        }


def test_navigation_reaches_each_data_set(browser, page):
    browser.open(page)
    assert browser.ask("all('a[href^=\"#\"]').every(link => document.getElementById(link.hash.slice(1)))")
    for name in DATASETS:
        browser.driver.find_element("link text", name).click()
        assert name in browser.ask("all(':target h2')[0].innerText")
        assert abs(browser.ask("all(':target h2')[0].getBoundingClientRect().top")) < 50
        assert browser.ask("all(':target table')[0].ariaLabel") == f"{name}: test scores"


def test_metrics_are_spelt_out_with_the_way_that_is_better(browser, page):
    browser.open(page)
    browser.driver.find_element("link text", "NLL↓").click()
    assert "negative log-likelihood; lower is better" in browser.ask("all(':target')[0].parentElement.innerText")
    assert browser.driver.find_element("link text", "95% coverage").get_attribute("title").endswith("best near 0.95")


def test_on_a_phone_names_stay_in_view_while_tables_scroll(browser, page):
    browser.open(page, width=390)
    browser.ask(OPEN_ALL)
    assert browser.ask("[innerWidth, document.documentElement.scrollWidth]") == [390, 390]
    tables = browser.ask("""all('.scroll').map(box => {
        box.scrollLeft = 1e4;
        const name = box.querySelector('tbody th'), {left, right} = name.getBoundingClientRect();
        const last = box.querySelector('tbody tr').lastElementChild.getBoundingClientRect();
        return {title: box.firstChild.ariaLabel, scrolled: box.scrollLeft, left, right, name: name.innerText,
                uncovered: last.left >= right - 1 && last.right <= 390};
    })""")
    assert sum(each["scrolled"] > 100 for each in tables) >= 4
    assert not [
        each
        for each in tables
        if each["left"] < 0 or (each["scrolled"] and each["right"] > 200) or not each["uncovered"]
    ]
    pairs = [each["name"] for each in tables if "paired" in each["title"]]
    assert pairs and all("dropout" in name and "bayesian" in name for name in pairs)


def test_on_a_phone_figures_show_their_panels_large_enough_to_read(browser, page):
    browser.open(page, width=390)
    figures = browser.ask("""all('figure').map(figure => [...figure.querySelectorAll('svg')]
        .filter(svg => svg.checkVisibility())
        .map(svg => [svg.clientWidth / svg.viewBox.baseVal.width, svg.getBoundingClientRect().right]))""")
    assert all(figures) and max(map(len, figures)) > 3
    for scale, right in (part for figure in figures for part in figure):
        assert TICK_SIZE / 72 * 100 * scale >= 11 and right <= 390  # the smallest type, in pixels
    first, second = (pixels(browser, f".tiles div svg:nth-child({place})") for place in (1, 2))
    assert first.min() < 60 and second.min() < 60 and not np.array_equal(first, second)


def test_in_print_nothing_is_closed_or_cut(browser, page, tool, tmp_path):
    browser.open(page, scheme="dark")
    assert browser.ask("all('main details:not([open])').length") >= 6
    browser.print_to(tmp_path / "page.pdf")
    cells = set(browser.ask("all('td:not(.words), summary:not(nav *)').map(cell => cell.textContent)"))
    command = [tool("pdftotext"), "-layout", tmp_path / "page.pdf", "-"]
    printed = re.sub(r"\s", "", subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert not {cell for cell in cells if re.sub(r"\s", "", cell) not in printed}
    assert "SaveCSV" not in printed

    browser.open(page, width=700, scheme="dark", media="print")  # A4 less its margins
    assert browser.ask("Math.max(...all('table, pre, svg').map(each => each.getBoundingClientRect().right))") <= 700
    assert browser.ask("Math.min(...all('table').map(each => parseFloat(getComputedStyle(each).fontSize)))") >= 8
    assert np.median(pixels(browser, "figure svg")) == 255


@pytest.mark.parametrize(("scheme", "ground", "ink"), [("light", 255, 0), ("dark", 20, 255)])
def test_tables_and_figures_follow_the_colour_scheme(browser, page, scheme, ground, ink):
    browser.open(page, scheme=scheme)
    for part in ("table", "figure svg"):
        shot = pixels(browser, part)
        assert np.median(shot) == ground and np.abs(shot - ink).min() < 40


def test_a_page_that_would_be_too_large_names_what_it_leaves_out(report, monkeypatch):
    monkeypatch.setattr(page_parts, "MOST_FIGURE_BYTES", 250)
    monkeypatch.setattr(page_parts, "MOST_ARCHIVE_BYTES", 5000)
    monkeypatch.setattr(page_parts, "MOST_FOLDED_CELLS", 10)
    box = Box(0, 0, 1, 1)
    figures = [
        EncodedPlot(f"{kind}-{number}", "", "", "", number, box, [], [], b"", b"p" * 50, b"i" * 50)
        for kind in ("scores", "learning")
        for number in (1, 2)
    ]
    text = render_documents(report.findings, figures)["index.html"]
    assert re.findall('download="(.*?).pdf"', text) == ["scores-1", "learning-1"]
    assert "scores-2, learning-2." in text and re.search("Too large for it.*summary.tex", text)
    assert text.count("other tables are only in") == 2 and "paired comparisons" not in text
    archive = ZipFile(io.BytesIO(base64.b64decode(re.search('zip;base64,(.*?)"', text)[1])))
    assert 0 < sum(entry.file_size for entry in archive.infolist()) <= 5100


def pixels(browser, selector):
    """The brightness of what the first such element shows."""
    shot = browser.driver.find_element("css selector", selector).screenshot_as_png
    return np.asarray(Image.open(io.BytesIO(shot)).convert("L"), int)
