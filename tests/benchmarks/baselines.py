"""What a researcher would write without uqjobs: a plain Adam loop, and the same with torch.func.vmap.

Both do the work that uqjobs does: a shuffle for each network and epoch, a cosine schedule, evaluations on validation
rows and some training rows, and a copy of the best weights. They use probly directly, and nothing of uqjobs.
"""

import math
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise

import torch
from probly.method import bayesian, dropconnect, dropout, evidential_regression
from probly.train.evidential.torch import evidential_nignll_loss, evidential_regression_regularization
from torch import nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn import functional as F

MEMBERS = 5
PASSES = {"dropout": 4, "dropconnect": 4, "bayesian": 4, "ensemble": 1, "evidential": 1}


@dataclass(frozen=True)
class Work:
    method: str
    layers: tuple  # of the network: inputs, hidden units, output
    batch: int
    epochs: int
    evaluations: int
    x: torch.Tensor
    y: torch.Tensor
    x_evaluated: torch.Tensor
    y_evaluated: torch.Tensor

    @property
    def networks(self):
        return MEMBERS if self.method == "ensemble" else 1

    @property
    def steps_per_epoch(self):
        return len(self.x) // self.batch


class FlatModel(nn.Module):
    """Its forward is the loss where targets are given, so that vmap covers the loss too."""

    def __init__(self, work):
        super().__init__()
        layers = [part for sizes in pairwise(work.layers) for part in (nn.Linear(*sizes), nn.ReLU())]
        transform = {
            "dropout": lambda net: dropout(net, p=0.02),
            "dropconnect": lambda net: dropconnect(net, p=0.02),
            "ensemble": lambda net: net,
            "bayesian": bayesian,
            "evidential": evidential_regression,
        }[work.method]
        self.net, self.method, self.rows = transform(nn.Sequential(*layers[:-1])), work.method, len(work.x)
        if work.method == "bayesian":
            self.log_noise = nn.Parameter(torch.tensor(-2.0))

    def forward(self, x, y=None):
        output = self.net(x)
        if y is None:
            return output
        if self.method == "evidential":
            return evidential_nignll_loss(output, y) + 0.01 * evidential_regression_regularization(output, y)
        error = F.mse_loss(output, y)
        if self.method != "bayesian":
            return error
        kl = sum(layer.kl_divergence for layer in self.net if hasattr(type(layer), "kl_divergence"))
        return 0.5 * (error * (-self.log_noise).exp() + self.log_noise) + kl / self.rows


def nll(outputs, y):
    """Of one run. Outputs are evidential's dictionary, or a mixture's means: (components, rows, 1)."""
    if isinstance(outputs, dict):
        return evidential_nignll_loss(outputs, y)
    noise = (outputs.mean(0) - y).square().mean()
    return -(-0.5 * ((outputs - y).square() / noise + noise.log())).logsumexp(0).mean()


def plain_loop(work):
    """Trains one run."""
    models = nn.ModuleList(FlatModel(work) for _ in range(work.networks)).to(work.x.device)

    def train():
        optimiser = torch.optim.Adam(models.parameters(), lr=1e-2)
        best = math.inf
        for epoch in range(work.epochs):
            _set_rate(optimiser, epoch / work.epochs)
            orders = [_batches(work, lambda: torch.randperm(len(work.x), device=work.x.device)) for _ in models]
            for batches in zip(*orders, strict=True):
                optimiser.zero_grad()
                sum(model(*batch) for model, batch in zip(models, batches, strict=True)).backward()
                optimiser.step()
            if _evaluates(work, epoch):
                with torch.no_grad():
                    outputs = [model(work.x_evaluated) for model in models for _ in range(PASSES[work.method])]
                    score = nll(outputs[0] if work.method == "evidential" else torch.stack(outputs), work.y_evaluated)
                if score < best:
                    best, kept = score, [value.detach().clone() for value in models.parameters()]
        return kept

    return train


def vmapped_loop(work, runs):
    """Trains `runs` runs as one stacked model."""
    count, device = runs * work.networks, work.x.device
    # Building is not timed, and values do not change a step's cost, so a few distinct models fill the stack.
    distinct = [FlatModel(work).to(device) for _ in range(min(count, 8))]
    parameters, buffers = stack_module_state([distinct[index % len(distinct)] for index in range(count)])
    template = deepcopy(distinct[0]).to("meta")

    def call(parameters, buffers, *batch):
        return functional_call(template, (parameters, buffers), batch)

    shared = work.steps_per_epoch == 1
    losses = vmap(call, in_dims=(0, 0, None, None) if shared else 0, randomness="different")
    predict = vmap(call, in_dims=(0, 0, None), randomness="different")

    def evaluate():
        outputs = [predict(parameters, buffers, work.x_evaluated) for _ in range(PASSES[work.method])]
        by_run = (
            outputs[0]
            if work.method == "evidential"
            else torch.stack(outputs, 1).unflatten(0, (runs, -1)).flatten(1, 2)
        )
        return vmap(nll, in_dims=(0, None))(by_run, work.y_evaluated).repeat_interleave(work.networks)

    def shuffled():
        if device.type == "cuda":
            return torch.rand(count, len(work.x), device=device).argsort()
        return torch.stack([torch.randperm(len(work.x)) for _ in range(count)])  # faster here than argsort

    def train():
        optimiser = torch.optim.Adam(parameters.values(), lr=1e-2, fused=True)
        best = torch.full((count,), math.inf, device=device)
        kept = {name: value.detach().clone() for name, value in parameters.items()}
        for epoch in range(work.epochs):
            _set_rate(optimiser, epoch / work.epochs)
            for batch in _batches(work, shuffled):
                optimiser.zero_grad()
                losses(parameters, buffers, *batch).sum().backward()
                optimiser.step()
            if _evaluates(work, epoch):
                with torch.no_grad():
                    score = evaluate()
                    for name, value in parameters.items():
                        kept[name] = torch.where((score < best).view(-1, *[1] * (value.dim() - 1)), value, kept[name])
                    best = best.fmin(score)
        return kept

    return train


def notebook_seed(seed):
    """The tutorial's five methods for one seed, from building to the table's numbers."""
    torch.manual_seed(seed)
    x, grid = torch.rand(256, 1) * 8 - 4, torch.linspace(-6, 6, 400)[:, None]
    y, y_test = (points**3 + 3**0.5 * torch.randn_like(points) for points in (x, grid))
    features, test_features = (torch.cat([points, points**2], 1) for points in (x, grid))
    inside, table = ((grid >= x.min()) & (grid <= x.max())), {}
    for method in PASSES:
        work = Work(method, (2, 2, 1), 256, 0, 0, features, y, None, None)
        models = nn.ModuleList(FlatModel(work) for _ in range(3 if method == "ensemble" else 1))
        evidential = method == "evidential"
        optimiser = torch.optim.Adam(models.parameters(), lr=1e-3 if evidential else 1e-2)
        for _ in range(800 if evidential else 500):
            optimiser.zero_grad()
            losses = (model(features, y) if evidential else F.mse_loss(model(features), y) for model in models)
            (sum(losses) / len(models)).backward()
            optimiser.step()
        with torch.no_grad():
            if evidential:
                gamma, nu, alpha, beta = models[0](test_features).values()
                law = torch.distributions.StudentT(2 * alpha, gamma, (beta * (1 + nu) / (nu * alpha)).sqrt())
            else:
                passes = torch.stack(
                    [model(test_features) for model in models for _ in range(1 if len(models) > 1 else 75)]
                )
                law = torch.distributions.Normal(passes.mean(0), (passes.var(0, correction=0) + 3).sqrt())
            scores = -law.log_prob(y_test)
            table[method] = (law.loc - grid**3).square().mean().sqrt(), scores[inside].mean(), scores[~inside].mean()
    return table


def _batches(work, shuffled):
    if work.steps_per_epoch == 1:
        return [(work.x, work.y)]
    order = shuffled()
    x, y = (values.index_select(0, order.flatten()).unflatten(0, order.shape) for values in (work.x, work.y))
    return zip(x.split(work.batch, -2), y.split(work.batch, -2), strict=True)


def _set_rate(optimiser, progress):
    optimiser.param_groups[0]["lr"] = 1e-2 * (1 + math.cos(math.pi * progress)) / 2


def _evaluates(work, epoch):
    return (epoch + 1) % (work.epochs // work.evaluations) == 0
