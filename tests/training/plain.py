"""One network trained the ordinary way, on the noise and batches that the engine would give it."""

import math

import torch

from uqjobs.data.stored import load_problem
from uqjobs.methods.base import Batch
from uqjobs.stacking.noise import KeyedNoise, Phase, network_key, step_keys
from uqjobs.training.batches import shuffles
from uqjobs.training.initial_weights import build
from uqjobs.training.loading import load_method, load_network

SPARED = {"weight_rho", "bias_rho", "rho", "log_noise_var", "W_logdiag", "W_offdiag", "r", "s", "spared"}
SCHEDULES = {
    "constant": lambda progress: 1,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def train_plainly(folder, run, member, *, refit_epochs=None):
    setting, train = run.setting, run.setting.train
    problem = load_problem(folder.data, setting.data, run.split, run.seed)
    parts = [problem.train, problem.validation] if refit_epochs else [problem.train]
    x = torch.cat([torch.tensor(part.x, dtype=torch.get_default_dtype()) for part in parts])
    y = torch.cat([torch.tensor((part.y - problem.y_shift) / problem.y_scale).to(x) for part in parts])
    noise_var = problem.noise_var and torch.tensor(problem.noise_var / problem.y_scale**2)
    method, key = load_method(setting, folder.code), network_key(run.seed, run.split, member)
    model = build(method, load_network(setting, x.shape[1], folder.code), key)

    size = len(x) if train.batch_size == "full" else train.batch_size
    per_epoch, phase = math.ceil(len(x) / size), Phase.REFIT if refit_epochs else Phase.TRAIN
    steps = train.epochs * per_epoch
    groups = [
        {"params": [value], "weight_decay": 0 if name.rpartition(".")[2] in SPARED else train.weight_decay}
        for name, value in model.named_parameters()
    ]
    optimiser = torch.optim.Adam(groups, lr=train.lr)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: SCHEDULES[train.schedule](step / steps))
    keys = step_keys(torch.tensor([key]), phase, range(steps))[:, 0]
    for epoch in range(refit_epochs or train.epochs):
        order = shuffles(torch.tensor([key]), phase, range(epoch, epoch + 1), len(x))[0, 0]
        order = torch.arange(len(x)) if size == len(x) else order.repeat(2)
        for index in range(per_epoch):
            step, rows = epoch * per_epoch + index, order[index * size : (index + 1) * size]
            batch = Batch(x[rows], y[rows], torch.tensor(float(len(x))), torch.tensor(step / steps), noise_var)
            with KeyedNoise(keys[step]):
                loss = method.loss(model, batch)
            optimiser.zero_grad()
            loss.backward()
            if train.clip_norm:
                torch.nn.utils.clip_grad_norm_(model.parameters(), train.clip_norm)
            optimiser.step()
            scheduler.step()
    return model


def assert_equals_plain_loop(folder, runs, stored, *, refit=False):
    from safetensors.torch import load_file

    rows = stored.set_index("run_id")
    for run in runs:
        saved = load_file(folder.model(rows.at[run.run_id, "attempt"]))
        for member in range(load_method(run.setting, folder.code).networks):
            epochs = round(rows.at[run.run_id, "best_epoch"]) if refit else None
            for name, expected in train_plainly(folder, run, member, refit_epochs=epochs).state_dict().items():
                torch.testing.assert_close(saved[f"{run.run_id}/weights/{name}"][member], expected, rtol=0, atol=1e-8)
