"""probly's tutorial comparison as a plain loop on the global generator, through our data, methods and metrics."""

import torch
from probly.method import ensemble

from uqjobs.data.cubic import Draw, cubic_problem
from uqjobs.methods.base import Batch
from uqjobs.scoring import metrics
from uqjobs.scoring.calibration import Calibration
from uqjobs.scoring.predictive import Mixture
from uqjobs.scoring.run_scores import run_metrics
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.runs import Run
from uqjobs.training.loading import load_method, load_network

SETTINGS = {setting.label: setting for setting in load_sweep("notebook").sweep.settings}


def replay(seed):
    """Each method's metrics."""
    torch.manual_seed(seed)
    draw = Draw(
        (torch.rand(256) * 2 * 4 - 4).numpy(), (torch.randn(256) * 3**0.5).numpy(), (torch.randn(400) * 3**0.5).numpy()
    )
    problem = cubic_problem(SETTINGS["dropout"].data.settings, draw)
    found = {}
    for label, setting in SETTINGS.items():
        method, network = load_method(setting, None), load_network(Run("", setting, 0, 0), None)
        models = list(ensemble(network(1), num_members=3)) if label == "ensemble" else [method.build(network)]
        _fit(method, models, problem, setting.train)
        found[label] = _score(method, models, problem)
        if label == "bayesian":  # the tutorial plots ten more draws here
            for _ in range(10):
                models[0](torch.from_numpy(problem.test.x))
    return found


def _fit(method, models, problem, train):
    x, y = torch.from_numpy(problem.train.x), torch.from_numpy(problem.train.y).float()
    batch = Batch(x, y, torch.tensor(len(y)), torch.tensor(0.0), torch.tensor(problem.noise_var))
    optimiser = torch.optim.Adam([value for model in models for value in model.parameters()], lr=train.lr, fused=True)
    for _ in range(train.epochs):
        optimiser.zero_grad()
        (sum(method.loss(model, batch) for model in models) / len(models)).backward()
        optimiser.step()


@torch.no_grad()
def _score(method, models, problem):
    x, y = torch.from_numpy(problem.test.x), torch.from_numpy(problem.test.y)[None]
    passes = [method.predict(model, x) for model in models for _ in range(method.draws or 1)]
    mean, aleatoric, epistemic, df = (
        None if field[0] is None else torch.stack(field)[:, None].double() for field in zip(*passes, strict=True)
    )
    if aleatoric is None:
        raw = Mixture(mean, torch.zeros_like(mean), torch.zeros_like(mean))
        predictive = Calibration(method.as_gaussian, torch.tensor([[problem.noise_var]]).double()).apply(raw)
    else:
        predictive = Mixture(mean, aleatoric, epistemic, df)
    points = metrics.describe(predictive, None) | metrics.score(predictive, None, y)
    columns = {name: value.numpy() for name, value in points.items()}
    found = run_metrics(columns, [problem])
    return {name: value.item() for name, value in found.items()}
