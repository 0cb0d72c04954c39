"""With saved models, what only scoring reads can change without any training."""

import pandas as pd
import pytest

import uqjobs
from tests.launch.harness import command, write_yaml
from tests.training.harness import assert_same_metrics, prepare, small, train
from uqjobs.store.attempts import read_stored
from uqjobs.store.models import trained_already
from uqjobs.store.schema import METRICS
from uqjobs.sweep.load import load_sweep
from uqjobs.training.rescoring import score_again

OWN = """
from uqjobs.methods.dropout import Dropout

class Mine(Dropout):
    predictive: str = "gaussian"

    def loss(self, model, batch):
        return {loss}
"""


def saving(methods, **training):
    data = {"n_train": 400, "calibration": 0.2}
    return small(methods, epochs=3, data=data, **training) | {"save_models": True}


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("dropout", {"passes": 2, "predictive": "gaussian"}),
        ("ensemble", {"calibrate": "conformal"}),
        ("evidential", {"calibrate": "rescale"}),
    ],
)
def test_scoring_again_gives_what_training_again_does(method, change, refit, tmp_path):
    before = train(saving(method, refit=refit), tmp_path / "out")
    changed = saving({method: change}, refit=refit)
    folder, (group,) = prepare(changed, tmp_path / "out")
    assert score_again(folder, group.runs, trained_already(read_stored(folder), group.runs)) == group.runs
    found, expected = uqjobs.load_runs(folder.root), train(changed, tmp_path / "fresh")
    assert_same_metrics(found, expected, rtol=1e-5)
    assert not found["width_95"].equals(before["width_95"])
    others = found.columns.difference([*METRICS, "noise_std", "seconds", "finished_at", "attempt"])
    pd.testing.assert_frame_equal(found[others], expected[others])
    pd.testing.assert_frame_equal(uqjobs.load_curves(folder.root), uqjobs.load_curves(tmp_path / "fresh"))
    assert uqjobs.load_model(folder.root).run["run_id"] in set(found["run_id"])


def test_the_command_says_what_it_only_scores_and_why_it_trains_again(tmp_path):
    sweep = saving("dropout")
    del sweep["data"]["calibration"]
    train(sweep, tmp_path / "out")
    arguments = "run", write_yaml(tmp_path / "s.yaml", sweep), "--out", tmp_path / "out", "--no-report"
    planned = uqjobs.run(sweep, "methods.dropout.passes=7", "seeds=3", out=tmp_path / "out", dry_run=True).plan
    assert (planned.runs, planned.rescored) == (3, 2)
    ran = command(*arguments, "methods.dropout.passes=7", "seeds=3")
    assert "Trained 1 of 3 runs, and scored 2 from saved models" in ran.stdout, ran.stderr
    ran = command(*arguments, "methods.dropout.calibrate=conformal")
    assert "Trained 2 of 2 runs." in ran.stdout
    assert "have seen the rows that `calibrate` now holds out" in ran.stderr


@pytest.mark.parametrize(
    ("loss", "trains_alike"),
    [
        ("super().loss(model, batch)", True),
        ("sum(Dropout.loss(self, model, batch) for _ in range(self.passes))", False),
        ("super().loss(model, batch) / getattr(self, 'passes')", False),
    ],
)
def test_a_setting_that_a_users_code_reads_counts_as_training(loss, trains_alike, tmp_path):
    (tmp_path / "mine.py").write_text(OWN.format(loss=loss))
    sweep = saving({"mine": {"method": f"{tmp_path / 'mine.py'}:Mine", "passes": {"grid": [2, 3]}}}, lr=0.01)
    runs = list(load_sweep(sweep, ["seeds=1"]).sweep.runs())
    assert len({run.training_id for run in runs}) == (1 if trains_alike else 2)
    assert next(load_sweep(sweep, ["train.lr=0.02"]).sweep.runs()).training_id != runs[0].training_id


def test_a_users_default_for_the_predictive_is_the_one_scored(tmp_path):
    (tmp_path / "mine.py").write_text(OWN.format(loss="super().loss(model, batch)"))
    (run,) = train(
        saving({"mine": {"method": f"{tmp_path / 'mine.py'}:Mine"}}), tmp_path / "out", "seeds=1"
    ).itertuples()
    assert run.nll == pytest.approx(run.nll_gaussian)
