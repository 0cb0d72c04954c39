"""The methods text says how the rows were really split."""

import json

import numpy as np
import pandas as pd
import pytest

from uqjobs.analysis import analyse
from uqjobs.analysis.text.methods_section import methods_paragraphs
from uqjobs.analysis.text.verdict import dataset_verdict


@pytest.fixture
def doubled(results, table, tmp_path):
    """Makes a results folder for the table joined to itself."""
    path = tmp_path / "doubled.csv"
    pd.concat([pd.read_csv(table["path"]).assign(site=np.arange(100) // 4)] * 2).to_csv(path, index=False)
    entry = table | {"path": str(path), "features": ["heat", "flow"], "splits": 1}
    return lambda **more: results(data=entry | more, methods=["single"])


def text_of(folder):
    return methods_paragraphs(analyse(folder))[0]


def as_format_1(folder):
    manifest = json.loads((folder / "sweep.json").read_text())
    for key in ("recipe", "repeats", "overlap", "rows", "left_out", "filled", "cycles"):
        del manifest["data"][0][key]
    (folder / "sweep.json").write_text(json.dumps(manifest | {"format_version": 1}))
    return folder


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({}, "Repeated rows (100, apart from the first of each) stayed together"),
        ({"groups": "site"}, "Rows with one value of site stayed together"),
        ({"shift": "group", "by": "site"}, "calibration are whole groups in site too"),
        ({"shift": "time", "by": "site"}, "calibration are the latest of the others by site"),
    ],
)
def test_what_was_kept_together_is_said(doubled, entry, said):
    text = text_of(doubled(**entry))
    assert said in text and "compressed" in text and "outside the test set" not in text
    assert "All 200 rows were used." in text


def test_the_overlap_of_given_splits_is_counted(doubled, tmp_path):
    np.savetxt(tmp_path / "test.txt", [0, 1, 2, 102])
    findings = analyse(doubled(indices={"test": str(tmp_path / "test.txt")}))
    assert "2 of the test rows (50.0% in all) repeat a row" in methods_paragraphs(findings)[0]
    assert "50% of the test rows overlap" in " ".join(dataset_verdict(findings, findings.by_dataset[0]).cautions)


def test_every_row_is_used_or_accounted_for(results, table, tmp_path):
    header, *rows = pd.read_csv(table["path"]).to_csv(index=False).splitlines()
    lacking = ["1.5,,2.5", "-999,,2.5", "1.5,2.5,-999"]
    lines = ["Plant 7", header, "K,m/s,kW", *rows[:50], "# restarted", header, *lacking, *rows[50:], "9,9,9"]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    entry = {"path": str(tmp_path / "t.csv"), "missing": "drop", "missing_values": -999, "skip_rows": [109, 500]}
    untidy, clean = (results(data=table | more, methods=["single"]) for more in (entry, {}))
    assert (
        "Of the table's 108 rows, 100 were kept. Left out: above the header (1), units (1), comment (1), repeated "
        "header (1), in `skip_rows` (1), missing value (2) and code in `missing_values` (1)."
    ) in text_of(untidy)
    assert list(analyse(untidy).runs["run_id"]) == list(analyse(clean).runs["run_id"])


def test_what_was_filled_dropped_and_made_of_dates_is_said(results, table, tmp_path):
    rows = pd.read_csv(table["path"]).assign(day=pd.date_range("2024-01-01", periods=100), notes=None)
    rows.loc[:2, table["target"]] = rows.loc[2:8, "flow"] = np.nan
    rows.to_csv(tmp_path / "t.csv", index=False)
    text = text_of(results(data=table | {"path": str(tmp_path / "t.csv"), "dates": "day"}, methods=["single"]))
    assert "Of the table's 100 rows, 97 were kept. Left out: no target (3)." in text
    assert "missing in 1 feature, 6 in all: flow (6). A missing number was filled with the median" in text
    assert "No row had a value of notes" in text and "in day entered as a linear trend" in text
    assert "sine and cosine over the week." in text


def test_rows_that_no_index_file_names_are_counted(doubled, tmp_path):
    np.savetxt(tmp_path / "train.txt", range(60))
    np.savetxt(tmp_path / "test.txt", range(60, 70))
    text = text_of(doubled(indices={part: str(tmp_path / f"{part}.txt") for part in ("train", "test")}))
    assert "130 of the 200 rows are in no index file" in text and "All 200" not in text


def test_an_earlier_recipe_is_described_as_it_was_and_paired_only_on_the_same_rows(doubled, results, table):
    entry = {"shift": "group", "by": "site"}
    old = as_format_1(doubled(**entry))
    text = text_of(old)
    assert "drawn at random, regardless of site" in text and "compressed" not in text and "together" not in text
    assert "were used" not in text and "index file" not in text
    assert len(analyse([old, doubled(**entry)]).by_dataset) == 2
    plain = [as_format_1(results(data=table, methods=["single"])), results(data=table, methods=["dropout"])]
    assert len(analyse(plain).by_dataset) == 1


def test_a_gap_is_not_called_random_and_its_real_share_is_given(results, tmp_path):
    rows = "\n".join(f"{row % 4},{row % 3},{row / 7}" for row in range(120))
    (tmp_path / "levels.csv").write_text(f"a,b,y\n{rows}")
    data = {"kind": "table", "path": str(tmp_path / "levels.csv"), "target": "y", "shift": "gap", "splits": 2}
    folder = results(
        lambda run, _: {"nll": 3, "tied_share": None, "shifted_rows": None},
        points=True,
        seeds=1,
        data=data,
        methods=["dropout"],
    )
    text = methods_paragraphs(analyse(folder))[0]
    assert "2 gap splits" in text and "random split" not in text
    assert "40 to 60 rows (33% to 50% of the table) held out as shifted" in text
