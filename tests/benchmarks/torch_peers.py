"""What a researcher would write with torch and probly: a plain loop, `torch.func.vmap`, and that compiled.

Each does the work that uqjobs does: a shuffle for each network and epoch, fused Adam on a cosine schedule, the same
losses, evaluations with several passes, and a copy of the best weights.
"""

import math
from copy import deepcopy
from functools import partial
from itertools import pairwise

import torch
from probly.method import bayesian, dropconnect, dropout, evidential_regression
from probly.train.evidential.torch import evidential_nignll_loss, evidential_regression_regularization
from torch import nn
from torch.func import functional_call, grad, stack_module_state, vmap
from torch.nn import functional as F

from tests.benchmarks import cases
from tests.benchmarks.cases import EPOCHS_PER_EVALUATION, Trainer

TRANSFORMS = {
    "dropout": partial(dropout, p=cases.RATE),
    "dropconnect": partial(dropconnect, p=cases.RATE),
    "ensemble": lambda net: net,
    "bayesian": partial(bayesian, posterior_std=cases.POSTERIOR_STD),
    "evidential": evidential_regression,
}
DISTINCT = 16  # models that fill a stack; building is not timed, and values do not change a step's cost


def mlp(widths):
    return nn.Sequential(*[part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())][:-1])


def evidential_loss(output, y):
    return evidential_nignll_loss(output, y) + cases.LAM * evidential_regression_regularization(output, y)


class Model(nn.Module):
    """Its forward is the loss, or with `scoring` each row's NLL, so that vmap covers those too."""

    def __init__(self, case):
        super().__init__()
        self.method, self.rows = case.method, case.shape.rows
        self.net = TRANSFORMS[case.method](mlp((*case.shape.layers[:-1], 1 if case.method == "evidential" else 2)))

    def forward(self, x, y, scoring=False):
        output = self.net(x)
        if self.method == "evidential":
            return vmap(evidential_nignll_loss)(output, y) if scoring else evidential_loss(output, y[:, None])
        mean, scale = output.unbind(-1)
        variance = F.softplus(scale).square() + cases.MIN_STD**2
        nll = 0.5 * ((y - mean).square() / variance + (2 * math.pi * variance).log())
        if scoring:
            return nll
        if self.method == "bayesian":
            return nll.mean() + sum(layer.kl_divergence for layer in list(self.net)[::2]) / self.rows
        return (variance.detach() ** cases.BETA * nll).mean()


class Loop:
    """What the three share: the data, the schedule and the score."""

    def __init__(self, case):
        self.case, self.full_batch = case, case.shape.steps_per_epoch == 1
        parts = cases.split(cases.make_table(case.shape), case.shape)[:2]
        self.rows, self.evaluated = ([torch.from_numpy(half).to(case.device) for half in part] for part in parts)

    def rate(self, step, cos=math.cos):
        return self.case.shape.lr * (1 + cos(math.pi * step / self.case.steps)) / 2

    def shuffles(self, networks):
        """`(steps, networks, batch)`."""
        shape = self.case.shape
        if self.case.device == "cuda":
            order = torch.rand(networks, shape.rows, device="cuda").argsort()
        else:  # faster there than sorting
            order = torch.stack([torch.randperm(shape.rows) for _ in range(networks)])
        return order.view(networks, -1, shape.batch).transpose(0, 1).contiguous()

    def batches(self, networks):
        """An epoch's, each with an axis for networks unless it is the whole table."""
        if self.full_batch:
            return [self.rows]
        order = self.shuffles(networks)
        return zip(
            *(part.index_select(0, order.flatten()).unflatten(0, order.shape) for part in self.rows), strict=True
        )

    def score(self, nlls):
        """From `(passes, networks, rows)` to each run's validation NLL."""
        nlls = nlls.unflatten(1, (-1, self.case.members))
        mixed = math.log(len(nlls) * self.case.members) - (-nlls).logsumexp((0, 2))
        return mixed[:, : self.case.shape.held_out].mean(1)


class PlainLoop(Loop):
    """One run."""

    def __init__(self, case):
        super().__init__(case)
        self.models = nn.ModuleList(Model(case) for _ in range(case.members)).to(case.device)
        self.initial = deepcopy(self.models.state_dict())

    def train(self):
        case, models, best = self.case, self.models, math.inf
        models.load_state_dict(self.initial)
        optimiser = torch.optim.Adam(models.parameters(), fused=True)
        for epoch in range(case.epochs):
            optimiser.param_groups[0]["lr"] = self.rate(epoch * case.shape.steps_per_epoch)
            for x, y in self.batches(case.members):
                optimiser.zero_grad()
                own = [(x, y)] * case.members if self.full_batch else zip(x, y, strict=True)
                first, *others = (model(*batch) for model, batch in zip(models, own, strict=True))
                sum(others, first).backward()
                optimiser.step()
            if (epoch + 1) % EPOCHS_PER_EVALUATION == 0:
                with torch.no_grad():
                    nlls = [model(*self.evaluated, True) for _ in range(case.evaluation_passes) for model in models]
                    score = self.score(torch.stack(nlls).unflatten(0, (case.evaluation_passes, -1))).item()
                if score < best:
                    best, self.kept = score, [value.detach().clone() for value in models.parameters()]
        return best


class StackedLoop(Loop):
    """So many runs as one stacked model."""

    def __init__(self, case, runs):
        super().__init__(case)
        self.networks = runs * case.members
        distinct = [Model(case) for _ in range(min(self.networks, DISTINCT))]
        chosen = torch.arange(self.networks) % len(distinct)
        stacked, _ = stack_module_state(distinct)
        self.initial = {name: value.detach()[chosen].to(case.device) for name, value in stacked.items()}
        self.parameters, self.kept = deepcopy(self.initial), deepcopy(self.initial)
        self.best = torch.zeros(runs, device=case.device)
        self.template = distinct[0].to(case.device)  # its buffers, the priors, are every network's

    def over_networks(self, function, *, shared):
        return vmap(function, in_dims=(0, None, None) if shared else 0, randomness="different")

    def call(self, parameters, x, y, scoring=False):
        return functional_call(self.template, parameters, (x, y, scoring))

    @torch.no_grad()
    def start(self):
        self.best.fill_(math.inf)
        for name, value in self.parameters.items():
            value.copy_(self.initial[name])

    @torch.no_grad()
    def evaluate(self):
        nlls = self.over_networks(partial(self.call, scoring=True), shared=True)
        passes = [nlls(self.parameters, *self.evaluated) for _ in range(self.case.evaluation_passes)]
        score = self.score(torch.stack(passes))
        better = (score < self.best)[:, None].expand(-1, self.case.members)
        for name, value in self.parameters.items():
            self.kept[name].copy_(torch.where(better.reshape(-1, *[1] * (value.dim() - 1)), value, self.kept[name]))
        self.best.copy_(self.best.fmin(score))

    def train(self):
        self.start()
        losses = self.over_networks(self.call, shared=self.full_batch)
        optimiser = torch.optim.Adam([value.requires_grad_() for value in self.parameters.values()], fused=True)
        for epoch in range(self.case.epochs):
            optimiser.param_groups[0]["lr"] = self.rate(epoch * self.case.shape.steps_per_epoch)
            for batch in self.batches(self.networks):
                optimiser.zero_grad()
                losses(self.parameters, *batch).sum().backward()
                optimiser.step()
            if (epoch + 1) % EPOCHS_PER_EVALUATION == 0:
                self.evaluate()
        return self.best.mean().item()


class CompiledLoop(StackedLoop):
    """Gathering, the gradient and Adam are one compiled function. On a GPU, ten epochs are one CUDA graph."""

    def __init__(self, case, runs):
        super().__init__(case, runs)
        self.moments = {name: (value.clone(), value.clone()) for name, value in self.parameters.items()}
        self.done = torch.zeros((), device=case.device)
        self.step = torch.compile(self._step, fullgraph=True, dynamic=False)
        self.advance = self._captured() if case.device == "cuda" else self._advance

    def _step(self, positions):
        batch = self.rows if positions is None else [part[positions] for part in self.rows]
        gradients = self.over_networks(grad(self.call), shared=self.full_batch)(self.parameters, *batch)
        step = self.done + 1
        size, correction = self.rate(self.done, torch.cos) / (1 - 0.9**step), (1 - 0.999**step).rsqrt()
        for name, value in self.parameters.items():
            first, second = self.moments[name]
            first.lerp_(gradients[name], 0.1)
            second.lerp_(gradients[name].square(), 0.001)
            value.sub_(size * first / (second.sqrt() * correction + 1e-8))
        self.done.copy_(step)

    def _advance(self):
        for _ in range(EPOCHS_PER_EVALUATION):
            for positions in [None] if self.full_batch else self.shuffles(self.networks):
                self.step(positions)
        self.evaluate()

    def _captured(self):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._advance()  # compiles, and lets the libraries allocate, which a capture forbids
            with torch.cuda.graph(graph, stream=stream):
                self._advance()
        torch.cuda.current_stream().wait_stream(stream)
        return graph.replay

    def train(self):
        self.start()
        for tensor in (self.done, *(moment for pair in self.moments.values() for moment in pair)):
            tensor.zero_()
        for _ in range(self.case.evaluations):
            self.advance()
        return self.best.mean().item()


def plain(case):
    yield Trainer("", 1, PlainLoop(case).train)


def stacked(case):
    for runs in case.block_sizes((4, 16, 64, 256, 1024)):
        yield Trainer(f"--block {runs}", runs, StackedLoop(case, runs).train)


def compiled(case):
    torch.compiler.reset()
    for runs in case.block_sizes((4, 32, 256)):
        yield Trainer(f"--block {runs}", runs, CompiledLoop(case, runs).train)
