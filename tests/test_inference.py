import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import uqjobs
from tests.training.harness import small, table, train
from uqjobs.cli import app
from uqjobs.inference import ADDED


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")

    def add_text(frame):
        frame["site"] = np.where(frame["a"] > 0, "north", "south")

    methods = {
        "dropout": {"p": {"grid": [0.02, 0.9]}},
        "ensemble": {"members": 2, "head": "student_t", "calibrate": "conformal"},
        "evidential": {"calibrate": "rescale", "train": {"refit": True}},
    }
    data = table(root, scale=50, edit=add_text) | {"splits": 2}
    train(
        {"name": "saved", "seeds": 2, "save_models": True, "data": data, "train": {"epochs": 10}, "methods": methods},
        root / "out",
    )
    return root / "out"


@pytest.mark.parametrize("method", ["dropout", "ensemble", "evidential"])
def test_a_saved_model_repeats_its_test_predictions(folder, method):
    runs = uqjobs.load_runs(folder).query("method == @method and split == 1 and seed == 1")
    stored = uqjobs.load_predictions(folder, runs.nsmallest(1, "val_nll"))
    rows = pd.read_csv(folder.parent / "table.csv").iloc[stored["point"]][["site", "b", "a"]]
    found = uqjobs.predict(folder, rows, method=method, split=1, seed=1)
    expected = {"mean": stored["mean"], "lower_95": stored["q025"], "upper_50": stored["q750"]}
    expected |= {f"{kind}_std": stored[f"{kind}_var"] ** 0.5 for kind in ("aleatoric", "epistemic")}
    pd.testing.assert_frame_equal(found[list(expected)], pd.DataFrame(expected), rtol=1e-4)


def test_gaps_and_dates_train_report_and_predict_as_they_were_scored(tmp_path):
    def damage(frame):
        frame["day"] = pd.date_range("2024-01-13", periods=len(frame)).strftime("%d/%m/%Y")
        frame["site"] = np.resize(["north", "south", None], len(frame))
        frame.loc[::7, ["a", "day"]] = None
        frame.loc[np.random.RandomState([1, 0]).permutation(len(frame))[-1], "b"] = None  # a test row of split 0

    data = table(tmp_path, edit=damage) | {"splits": 2, "dates": "day"}
    sweep = {"save_models": True, "data": data, "train": {"epochs": 2}, "methods": ["single", "linear"]}
    runs = train(sweep, out := tmp_path / "out")
    assert list(runs["status"]) == ["ok"] * 4
    for run in runs.itertuples():
        model, rows = uqjobs.load_model(out, run_id=run.run_id), uqjobs.load_split(out, split=run.split).test
        assert model.inputs(rows).shape[1] == 10 + run.split  # only split 1 trains on the gap in `b`
        stored = uqjobs.load_predictions(out, runs[runs["run_id"] == run.run_id]).set_index("point")["mean"]
        np.testing.assert_allclose(model.predict(rows)["mean"], stored[rows.index], rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(model.predict(data["path"])["mean"][stored.index], stored, rtol=1e-4, atol=1e-6)
    blank = uqjobs.predict(out, pd.DataFrame(dict.fromkeys(["a", "b", "site", "day"], (None, None))))
    assert blank["a"].isna().all() and np.isfinite(blank["mean"]).tolist() == [True, True]


def test_validation_chooses_the_model(folder, caplog):
    caplog.set_level("INFO", "uqjobs")
    runs = uqjobs.load_runs(folder).query("split == 0")
    best = runs[runs["setting"] == runs.groupby("setting")["val_nll"].mean().idxmin()].nsmallest(1, "val_nll").iloc[0]
    uqjobs.predict(folder, folder.parent / "table.csv")
    assert f"{best.method} on table, split 0, seed {best.seed}" in caplog.text


def test_text_stays_text_and_only_earlier_predictions_are_replaced(folder, tmp_path):
    rows, out = pd.DataFrame({"a": [0.0], "b": [1.0], "site": ["north"], "=note": ["=1+1"]}), tmp_path / "out.csv"
    for _ in range(2):
        uqjobs.predict(folder, rows, out=out)
    assert pd.read_csv(out)["'=note"].item() == "'=1+1"
    out.write_text("a,b\n1,2\n")
    with pytest.raises(uqjobs.InputError, match="does not hold earlier predictions"):
        uqjobs.predict(folder, rows, out=out)
    assert out.read_text() == "a,b\n1,2\n"


def test_other_columns_pass_through_as_they_are(folder, tmp_path):
    lines = [
        "id,a,b,site,version,long,code,count,truth,region",
        "00123,0.5,1,north,1.10,12345678901234567890123,12E3,7,-2.5,NA",
        "00124,0.25,2,south,1.1,12345678901234567890124,13E4,,3.5,EU",
    ]
    (tmp_path / "new.csv").write_text("\n".join(lines))
    found = uqjobs.predict(folder, tmp_path / "new.csv", out=tmp_path / "out.csv")
    assert [line.rsplit(",", len(ADDED))[0] for line in (tmp_path / "out.csv").read_text().splitlines()] == lines
    assert found.loc[0, ["id", "code", "count", "truth", "region"]].tolist() == ["00123", "12E3", 7, -2.5, "NA"]
    uqjobs.predict(folder, tmp_path / "new.csv", out=tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), found)


def test_reading_settings_are_options_and_keywords(folder, tmp_path):
    new, out = tmp_path / "new.csv", tmp_path / "out.csv"
    new.write_bytes("a;b;site;town\nsee below\n1,250;2;north;Orléans\n".encode("cp1252"))
    command = ["predict", str(folder), str(new), "--out", str(out)]
    for option in (["--encoding", "cp1252"], ["--decimal", '","'], ["--skip-rows", "2"]):
        message = str(CliRunner().invoke(app, command).exception)
        assert " ".join(option).removesuffix(" cp1252") in message
        command += [option[0], option[1].strip('"')]
    assert CliRunner().invoke(app, command).exit_code == 0
    expected = uqjobs.predict(folder, pd.DataFrame({"a": [1.25], "b": [2], "site": ["north"], "town": ["Orléans"]}))
    pd.testing.assert_frame_equal(pd.read_csv(out), expected, check_dtype=False)
    found = uqjobs.predict(folder, new, encoding="cp1252", decimal=",", skip_rows=[2])
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [1.0], "site": ["north"]}, {}, "'b'"),
        ({"a": [1.0], "b": [1.0], "site": ["north"], "mean": [0]}, {}, "already has a column 'mean'"),
        ({}, {"method": "dropot"}, "Did you mean 'dropout'"),
        ({}, {"encodng": "cp1252"}, "Did you mean 'encoding'"),
        ({}, {"out": "out.docx"}, r"\.csv or \.parquet"),
    ],
)
def test_bad_input_is_named(folder, columns, options, message):
    with pytest.raises(uqjobs.InputError, match=message):
        uqjobs.predict(folder, pd.DataFrame(columns), **options)


def test_missing_weights_say_how_to_get_them(tmp_path):
    train(small("single", epochs=1), tmp_path)
    with pytest.raises(uqjobs.InputError, match="save_models=true"):
        uqjobs.predict(tmp_path, pd.DataFrame({"x": [0.0]}))
