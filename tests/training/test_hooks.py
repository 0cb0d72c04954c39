"""A method's own update rule, collection, choice of weights and stage after training."""

import re

import pytest
from safetensors.torch import load_file

from tests.training.harness import SOAK, assert_same_metrics, prepare, small, stop_after, train
from tests.training.plain import assert_equals_plain_loop
from tests.training.test_own_code import assert_refused, assert_trained_right, with_method
from uqjobs.analysis import analyse
from uqjobs.analysis.text.methods_section import methods_paragraphs
from uqjobs.store.results import load_runs
from uqjobs.training.packs import train_pack

EVERY_HOOK = """
def update_parameters(self, model, batch, state, lr, step):
    for parameter, (velocity, total) in state.items():
        velocity.mul_(0.8).add_(parameter.grad + 0.1 * torch.randn_like(parameter))
        total += parameter.grad.square()
        parameter.data = parameter.data - lr * velocity / (1 + total / step).sqrt()
    model.seen.data.add_(batch.y.mean())

def collect_state(self, model):
    model.count += 1
    model.seen += model[0].bias.sum()

def after_training(self, model, rows):
    optimiser = torch.optim.SGD(model[-1].parameters(), lr=0.1)
    self.loss(model, rows).backward()
    optimiser.step()
    model.rows = torch.stack([rows.train_rows, torch.tensor(float(len(rows.y))), rows.y.sum()])
"""
BUILD = """model = network(1)
        for name, shape in (("seen", ()), ("count", ()), ("rows", 3)):
            model.register_buffer(name, torch.zeros(shape))
        return model"""


def with_hooks(root, hooks, **train_settings):
    sweep, path = with_method(root), root / "mine.py"
    added = "\n".join(f"    {line}" for line in hooks.splitlines())
    path.write_text(f"{path.read_text().replace('return network(1)', BUILD)}{added}\n")
    return sweep | {"train": sweep["train"] | train_settings}


def saved(root, name):
    tensors = {key: value for path in (root / "models").iterdir() for key, value in load_file(path).items()}
    return [tensors[f"{run_id}/weights/{name}"][0] for run_id in load_runs(root)["run_id"]]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("path", ["eager", "single", pytest.param("compiled", marks=SOAK)])
def test_hooks_do_what_they_do_in_a_plain_loop(path, tmp_path):
    hooks = EVERY_HOOK.replace("+= 1\n", "+= 1 if model.count > 3 else 1\n") if path == "single" else EVERY_HOOK
    sweep = with_hooks(tmp_path, hooks, weight_decay=0.01, clip_norm=1.0, warmup_steps=3, ema_decay=0.5)
    assert_trained_right(sweep, tmp_path, path)
    assert saved(tmp_path / "out", "count") == [20, 20]
    assert set(load_runs(tmp_path / "out")["update_rule"]) == {"own"}


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_every_hook_runs_once_through_a_refit_and_any_interruption(device, tmp_path):
    sweep = with_hooks(tmp_path, EVERY_HOOK, refit=True, keep="best")
    folder, (group,) = prepare(sweep, tmp_path / "out", device=device)
    assert not train_pack(folder, group.runs[:1], device=device, compiled=False, should_stop=stop_after(4))
    assert train_pack(folder, group.runs, device=device, compiled=False, checkpoint_seconds=0)
    assert_equals_plain_loop(folder, group.runs, load_runs(folder.root), refit=True)
    without = train(sweep, tmp_path / "without", "train.refit=false", device=device)
    assert list(load_runs(folder.root)["val_nll"]) == pytest.approx(list(without["val_nll"]), rel=1e-9)
    sizes = group.runs[0].sizes
    assert saved(tmp_path / "without", "rows")[0][:2].tolist() == [sizes.train] * 2
    assert saved(tmp_path / "out", "rows")[0][:2].tolist() == [sizes.train + sizes.validation] * 2


@pytest.mark.parametrize(
    "hooks",
    [
        "def keep_from(self): return 0.75",
        "def collection_times(self): return [0.75, 0.9]\ndef collect_state(self, model): model.count += 1",
    ],
    ids=["asked", "collected"],
)
def test_early_weights_are_not_kept_and_do_not_use_up_patience(hooks, tmp_path):
    options = {"epochs": 40, "keep": "best", "lr": 0.3, "schedule": "constant", "patience": 4}
    assert train(with_hooks(tmp_path, "", **options) | {"seeds": 6}, tmp_path / "free")["epochs_trained"].min() < 30
    runs = train(with_hooks(tmp_path, hooks, **options) | {"seeds": 6}, tmp_path / "out")
    assert runs["best_epoch"].min() >= 30
    assert runs["best_epoch"].nunique() > 1


def test_weights_whose_passes_all_agree_give_way_to_later_ones(tmp_path):
    """The method draws only once its loss has counted something, and its draws make the score much worse."""
    hooks = """passes: int = 8
def loss(self, model, batch):
    model.count += batch.progress >= 0.75
    return (model(batch.x)[:, 0] - batch.y).square().mean()
def predict(self, model, x):
    return Prediction(model(x)[:, 0] + 3 * (model.count > 0) * torch.randn(()))"""
    runs = train(with_hooks(tmp_path, hooks, epochs=20, keep="best"), tmp_path / "out")
    assert (runs["best_epoch"] > 15).all()
    assert (runs["epistemic_var"] > 0).all()


def test_a_stage_draws_from_the_runs_seed(tmp_path):
    sweep = with_hooks(tmp_path, "def after_training(self, model, rows): model[2].bias.data += torch.randperm(99)[0]")
    assert_same_metrics(train(sweep, tmp_path / "alone", "seeds=[1]"), train(sweep, tmp_path / "both"), rtol=1e-5)


UPDATE, COLLECT = "def update_parameters(self, model, batch, state, lr, step): ", "def collect_state(self, model): "
STAGE = "def after_training(self, model, rows): "


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        (STAGE + "rows.z", r"AttributeError.*mine.py, line 19"),
        (STAGE + "return model", r"must change the model in place.*line 19"),
        (STAGE + "model.cov = rows.x.T @ rows.x", r"sets `cov` in a way that would be lost.*line 19"),
        (STAGE + "model.register_buffer('new', rows.y)", "sets `new` in a way that would be lost"),
        (STAGE + "model.seen = rows.y", r"sets `seen` in a way.*line 19"),
        (STAGE + "(model(rows.x) - rows.y).sum()", r"broadcast to \(rows, rows\).*line 19"),
        (COLLECT + "model.missing += 1", r"AttributeError.*line 19"),
        (COLLECT + "model.seen += torch.randperm(3)[0]", r"cannot be tied to the run's seed.*line 19"),
        (COLLECT + "model.all = [*getattr(model, 'all', []), model[0].bias]", r"sets `all` in a way"),
        (COLLECT + "model.mean = model[0].bias.clone()", r"sets `mean` in a way that would be lost.*line 19"),
        (
            COLLECT + "pass\ndef collection_times(self): return [10, 20]",
            r"from 0 to 1, but gave \[10.0, 20.0\].*line 20",
        ),
        ("def keep_from(self): return 75", r"`keep_from` must give shares.*line 19"),
        (UPDATE + "[p - lr * p.grad for p in state]", r"changes nothing.*line 19"),
        (UPDATE + "return [p - lr * p.grad for p in state]", r"in place and return nothing.*line 19"),
    ],
)
def test_unsound_hooks_are_refused(hooks, message, tmp_path):
    assert_refused(with_hooks(tmp_path, hooks), tmp_path, message)


def test_what_is_trained_does_not_depend_on_how_it_will_be_scored(tmp_path):
    methods = {"one": {"method": "dropout", "passes": 1}, "many": {"method": "dropout", "predictive": "gaussian"}}
    runs = train(small(methods, seeds=4, lr=0.2) | {"save_models": True}, tmp_path).assign(
        w=saved(tmp_path, "0.weight")
    )
    one, many = (runs[runs["method"] == label].sort_values("seed")["w"] for label in methods)
    assert all(a.equal(b) for a, b in zip(one, many, strict=True))


def test_the_report_names_what_took_the_steps(tmp_path):
    sweep = with_hooks(tmp_path, EVERY_HOOK, optimizer="sgd", warmup_steps=3)
    plain = {"single": {}, "other": {"method": "single"}, "muon": {"method": "single", "train": {"optimizer": "muon"}}}
    train(sweep | {"methods": plain | sweep["methods"]}, tmp_path / "out")
    text = methods_paragraphs(analyse(tmp_path / "out"))[1]
    assert re.search(r"trained by SGD, with [^.]*0.01, momentum 0.9, .*warm-up over 3 steps", text)
    assert "with Muon as the optimiser and momentum 0.95." in text
    assert "with the method's own update rule as the optimiser." in text


def test_the_report_says_when_a_method_keeps_only_its_last_weights(tmp_path):
    sweep = with_hooks(tmp_path, "def keep_from(self): return 1", keep="best", patience=2)
    train(sweep | {"methods": {"single": {}, "other": {"method": "single"}} | sweep["methods"]}, tmp_path / "out")
    text = methods_paragraphs(analyse(tmp_path / "out"))[1]
    assert "the best-validation weights kept and early stopping after 2 epochs" in text
    assert "with the last weights kept and no patience." in text
