"""Each optimiser, warm-up and average is torch's own."""

import pytest
import torch

from tests.training.harness import SOAK, assert_same_metrics, prepare, small, stop_after, train
from tests.training.plain import assert_equals_plain_loop, optimisers_for
from tests.training.test_equals_adam import GRID, check
from tests.training.test_own_code import assert_trained_right, with_net
from uqjobs.errors import InputError
from uqjobs.store.results import load_curves, load_runs
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.training import TrainSettings
from uqjobs.training.optimizers import Muon, clock_at
from uqjobs.training.packs import train_pack
from uqjobs.training.weights import Slots

RECIPES = [
    {"optimizer": "adam", "momentum": 0.5, "ema_decay": 0.9},
    {"optimizer": "adamw", "warmup_steps": 7, "weight_decay": 0.1},
    {"optimizer": "sgd", "swa_from": 0.5, "clip_norm": 1.0},
    {"optimizer": "muon", "warmup_steps": 5, "ema_decay": 0.8, "weight_decay": 0.1},
]
EACH = pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe["optimizer"])


@pytest.fixture
def exact(float64, monkeypatch):
    """torch's Muon without its rounding, which a test below puts back."""
    step = torch.optim.Muon.step

    def unrounded(self):
        with monkeypatch.context() as patch:
            patch.setattr(torch, "bfloat16", torch.float64)
            patch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # as torch 2.11 writes it
            step(self)

    monkeypatch.setattr(torch.optim.Muon, "step", unrounded)


@EACH
@pytest.mark.parametrize(("method", "hidden"), [("single", (3,)), ("bayesian", (20, 6))], ids=["lanes", "rows"])
def test_it_equals_torch(recipe, method, hidden, exact, tmp_path):
    check(small(method, seeds=1, hidden=hidden, **GRID | recipe), tmp_path)


@SOAK
@EACH
@pytest.mark.parametrize("hidden", [(30,), (40, 40)], ids=["lanes", "rows"])
def test_compiled(recipe, hidden, exact, tmp_path):
    check(small("single", seeds=1, hidden=hidden, **GRID | recipe), tmp_path, compiled=True)


@pytest.mark.cuda
@EACH
def test_on_cuda(recipe, exact, tmp_path):
    sweep = small("single", epochs=4, keep="last", **recipe) | {"save_models": True}
    stored = train(sweep, tmp_path, device="cuda")
    assert set(stored["path"]) == {"graph"}
    folder, (group,) = prepare(sweep, tmp_path)
    assert_equals_plain_loop(folder, group.runs, stored)


@pytest.mark.cuda
def test_muons_generated_kernels_pass_verification(tmp_path):
    stored = train(small("single", epochs=2, **RECIPES[-1]), tmp_path, device="cuda", compiled=True)
    assert set(stored["path"]) == {"compiled+graph"}


@EACH
def test_a_refit_equals_torch_across_checkpoints(recipe, exact, tmp_path):
    sweep = small("single", seeds=3, epochs=8, refit=True, **recipe) | {"save_models": True}
    folder, (group,) = prepare(sweep, tmp_path)
    for runs, polls in ((group.runs[:2], 2), (group.runs[1:], 5), (group.runs, 8)):
        assert not train_pack(folder, runs, device="cpu", compiled=False, should_stop=stop_after(polls))
    assert train_pack(folder, group.runs, device="cpu", compiled=False)
    assert_equals_plain_loop(folder, group.runs, load_runs(tmp_path), refit=True)


def test_an_average_takes_the_latest_buffers(exact, tmp_path):
    sweep = with_net(tmp_path, "single", "self.norm = nn.BatchNorm1d(12)", "h = self.norm(h)", ema_decay=0.9)
    assert_trained_right(sweep, tmp_path, "eager")


def test_muon_differs_from_torchs_by_bfloat16_rounding_alone():
    torch.manual_seed(0)
    layer, train = torch.nn.Linear(8, 50), TrainSettings(optimizer="muon")
    named = dict(layer.named_parameters())
    slots, gradients = Slots.of(named), {name: torch.randn_like(value) for name, value in named.items()}
    start, zeros = slots.join(named).detach(), torch.zeros(slots.size)
    clock = clock_at(train, torch.zeros(()), 10, torch.tensor(train.lr))
    found, *_ = Muon(slots, set(), train.beta).update(start, slots.join(gradients), [zeros] * 2, zeros[0], clock)
    for name, value in named.items():
        value.grad = gradients[name]
    for optimiser in optimisers_for(layer, train):
        optimiser.step()
    assert (found - slots.join(named)).norm() < 0.03 * (found - start).norm()


def test_the_average_is_what_is_evaluated_and_kept(tmp_path):
    sweep = small("single", lr=0.2, schedule="constant", ema_decay=0.9, data={"n_train": 300})
    runs = train(sweep, tmp_path)
    best = load_curves(tmp_path).groupby("run_id")["val_nll"].min()
    assert list(runs["val_nll"]) == pytest.approx(list(best[runs["run_id"]]), rel=1e-4)


def test_recipes_that_share_a_process_do_not_share_a_step(tmp_path):
    grid = {"optimizer": {"grid": ["adam", "sgd"]}, "momentum": {"grid": [0.0, 0.8]}, "warmup_steps": {"grid": [0, 9]}}
    together = train(small("single", seeds=1, epochs=3, lr=1e-3, **grid), tmp_path / "together")
    assert together["val_nll"].nunique() == 8
    alone = small("single", seeds=1, epochs=3, lr=1e-3, optimizer="sgd", momentum=0.8, warmup_steps=9)
    assert_same_metrics(train(alone, tmp_path / "alone"), together)


def test_two_averages_are_refused():
    with pytest.raises(InputError, match=r"train: `ema_decay` and `swa_from` both"):
        load_sweep(small("single", ema_decay=0.9, swa_from=0.5))
