"""`uqjobs run plant.csv --target power`."""

import errno
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import uqjobs
from uqjobs.cli import app
from uqjobs.folder import Folder
from uqjobs.launch.slurm.submit import SlurmSubmitter
from uqjobs.sweep.from_table import load_table_sweep
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.parsing import parse_yaml

PLANT = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)).round(4), columns=["heat", "flow", "power"])


@pytest.fixture(autouse=True)
def plant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PLANT.to_csv("plant.csv", index=False)


def typed(line):
    done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def offered(printed):
    return [line.strip() for line in printed.splitlines() if line.startswith("  uqjobs ")]


def ids(loaded):
    return [run.run_id for run in loaded.sweep.runs()]


def files():
    return sorted(path.name for path in Path().iterdir())


def test_a_table_is_trained_on_and_the_commands_that_are_offered_work():
    printed = typed("uqjobs run plant.csv --target power methods=linear data.splits=2 --out 'my runs' --no-report")
    assert "Trained 2 of 2 runs" in printed
    again, predict = offered(printed)
    assert again == "uqjobs run plant-power.yaml --out 'my runs'"
    written = read_manifest(Folder(Path("my runs"))).written
    assert (written["name"], written["text"]) == ("plant-power.yaml", Path("plant-power.yaml").read_text())
    assert "Trained 0 of 2 runs" in typed(f"{again} --no-report")
    PLANT[["heat", "flow"]].head(3).to_csv("new.csv", index=False)
    typed(predict)
    assert np.isfinite(pd.read_csv("predictions.csv")["upper_95"]).sum() == 3


def test_the_sweep_compares_nine_methods_over_splits_and_leaves_the_networks_at_their_defaults():
    made = load_table_sweep("plant.csv", "power", [])
    assert parse_yaml(made.write().read_text()).keys() == {"name", "data", "seeds", "methods", "save_models"}
    sweep = made.loaded.sweep
    networks = {"dropout", "dropconnect", "ensemble", "bayesian", "evidential"}
    assert {each.label for each in sweep.settings} == networks | {"linear", "gp", "forest", "boosting"}
    assert {(run.split, run.seed) for run in sweep.runs()} == {(split, 0) for split in range(5)}
    assert all(each.save_model for each in sweep.settings)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("plant.csv.gz", lambda name: PLANT.to_csv(name, index=False)),
        ("plant.TSV", lambda name: PLANT.to_csv(name, index=False, sep="\t")),
        ("plant.txt", lambda name: PLANT.to_csv(name, index=False, sep=";", decimal=",")),
        ("plant.parquet", PLANT.to_parquet),
        ("plant.xlsx", lambda name: PLANT.to_excel(name, index=False)),
    ],
)
def test_every_format_gives_the_same_runs_and_lists_its_columns(name, save):
    save(name)
    made = load_table_sweep(name, "Power", []).loaded
    assert made.sweep.name == "plant-power"
    assert ids(made) == ids(load_table_sweep("plant.csv", "power", []).loaded)
    with pytest.raises(uqjobs.InputError, match=r"with --target.* are 'heat', 'flow', 'power'\.$"):
        uqjobs.run(name)


@pytest.mark.parametrize(
    "text",
    ["1e3", "nULL", "007", "a: b #c", "{grid: [x]}", 'it\'s "P" \\ *&!', "P\nseeds: 9", "功率 🔥\x85°", "-", ".."],
)
def test_any_name_stays_text_in_the_written_sweep(text, monkeypatch):
    table = Path(text.replace("..", "up"), "odd ' #: [1].parquet")
    table.parent.mkdir()
    PLANT.rename(columns={"power": text}).to_parquet(table)
    made = load_table_sweep(table, text, ["methods=linear"])
    written = made.write().absolute()
    values = parse_yaml(written.read_bytes())
    assert (values["data"]["path"], values["data"]["target"], values["seeds"]) == (str(table), text, 1)
    assert written.parent == Path.cwd() and written.name[0].isalnum()
    monkeypatch.chdir(table.parent)
    assert ids(load_sweep(written)) == ids(made.loaded)


def test_overrides_are_written_into_the_sweep_with_their_paths():
    Path("mine.py").write_text("class Mine: ...\n")
    overrides = ["data.ignore=[flow]", "seeds=3", "train.lr={grid: [1e-5, 1e-2]}", "~methods.gp", "name=2024"]
    overrides.append("methods.mine.estimator=mine.py:Mine")
    made = load_table_sweep("plant.csv", "power", overrides)
    assert made.write() == Path("2024.yaml")
    by_hand = {"data": {"kind": "table", "path": "plant.csv", "target": "power"}}
    by_hand["methods"] = [each.label for each in load_table_sweep("plant.csv", "power", []).loaded.sweep.settings]
    assert ids(load_sweep("2024.yaml")) == ids(made.loaded) == ids(load_sweep(by_hand, overrides))


def test_no_file_is_overwritten_or_written_twice(caplog):
    made = load_table_sweep("plant.csv", "power", [])
    first = made.write()
    first.write_text(commented := f"# Mine.\n{made.text}")
    assert made.write() == first and first.read_text() == commented and not caplog.text

    first.write_text(edited := made.text.replace("seeds: 1", "seeds: 2"))
    Path("plant-power-2.yaml").mkdir()
    Path("plant-power-3.yaml").symlink_to("nowhere")
    assert made.write() == made.write() == Path("plant-power-4.yaml")
    assert first.read_text() == edited and not Path("nowhere").exists()
    assert "plant-power.yaml differs" in caplog.text
    assert load_sweep("plant-power-4.yaml").sweep.name == "plant-power"


def test_a_working_directory_that_cannot_be_written_shows_the_sweep_instead(monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    made = load_table_sweep("plant.csv", "power", [])
    monkeypatch.setattr(Path, "open", refuse)
    assert made.write() is None
    assert "Read-only" in caplog.text and made.text in caplog.text


def test_a_dry_run_writes_nothing_and_debugging_writes_no_sweep():
    printed = typed("uqjobs run plant.csv --target power --dry-run")
    assert "45" in printed and not offered(printed) and files() == ["plant.csv"]
    printed = typed("uqjobs run plant.csv --target power methods=linear --debug")
    assert "val_nll" in printed and not offered(printed) and files() == ["plant.csv", "results"]


def test_a_submitted_sweep_is_written_and_offered_with_its_cluster(monkeypatch):
    submitted = []
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(SlurmSubmitter, "__post_init__", lambda self: None)
    monkeypatch.setattr(SlurmSubmitter, "submit", lambda self, with_report: submitted.extend(self.request.run_ids))
    Path("cpu.yaml").write_text("partition: cpu\n")
    done = CliRunner().invoke(app, shlex.split("run plant.csv --target power --cluster cpu.yaml"))
    assert offered(done.stdout)[0] == "uqjobs run plant-power.yaml --cluster cpu.yaml"
    assert sorted(submitted) == sorted(ids(load_sweep("plant-power.yaml")))


@pytest.mark.parametrize(
    ("arguments", "target", "message"),
    [
        (["plant.csv"], "powr", "Did you mean 'power'"),
        (["plant.csv"], " ", "with --target"),
        (["plnat.csv"], "power", "Did you mean 'plant.csv'"),
        (["plnat.csv"], None, "Did you mean 'plant.csv'"),
        (["plant.csv", "data.ignor=[heat]"], "power", "Did you mean 'ignore'"),
        (["plant.csv", "data.ignore=[haet]"], "power", r"Did you mean 'heat'.*power\.$"),
        (["plant.csv", "name=../up"], "power", "without a slash"),
        (["cubic"], "power", "--target goes with a table"),
        (["sweep.yaml"], "power", "data.target=power"),
        ([{"data": {"kind": "cubic"}}], "power", "--target goes with a table"),
        ([PLANT], "power", "not as a DataFrame"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(arguments, target, message):
    with pytest.raises(uqjobs.InputError, match=message):
        uqjobs.run(*arguments, target=target)
    assert files() == ["plant.csv"]


def test_a_setting_that_an_error_asks_for_is_shown_as_an_override():
    PLANT.rename(columns={"heat": "°C"}).to_csv("plant.csv", index=False, encoding="cp1252")
    for target in (None, "power"):
        with pytest.raises(uqjobs.InputError, match=r"like this: data\.encoding=\.\.\.$"):
            uqjobs.run("plant.csv", target=target)
    with pytest.raises(uqjobs.InputError, match="are '°C', 'flow'"):
        uqjobs.run("plant.csv", "data.encoding=cp1252")


def test_a_sweep_file_may_have_a_table_s_suffix():
    Path("sweep.txt").write_text("data: {kind: cubic}\nmethods: [single]\n")
    assert uqjobs.run("sweep.txt", dry_run=True).plan.runs == 1
