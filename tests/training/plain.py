"""One network trained the ordinary way, on the noise and batches that the engine would give it."""

import math
import re

import torch
from torch.optim.lr_scheduler import LambdaLR, LinearLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from uqjobs.data.stored import load_problem
from uqjobs.methods.base import Batch, has_hook
from uqjobs.stacking.noise import KeyedNoise, Phase, network_key, step_keys
from uqjobs.training.batches import shuffles
from uqjobs.training.initial_weights import build
from uqjobs.training.loading import load_method, load_network

SPARED = {"weight_rho", "bias_rho", "rho", "log_noise_var", "W_logdiag", "W_offdiag", "r", "s", "spared"}
EMBEDDINGS = re.compile(r"\.(waves|categories)\.")
SCHEDULES = {
    "constant": lambda progress: 1,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def train_plainly(folder, run, member, *, refit_epochs=None, epochs=None):
    setting, train = run.setting, run.setting.train
    problem = load_problem(folder.data, setting.data, run.split, run.seed)
    parts = [problem.train, problem.validation] if refit_epochs else [problem.train]
    x = torch.cat([torch.tensor(part.x, dtype=torch.get_default_dtype()) for part in parts])
    y = torch.cat([torch.tensor((part.y - problem.y_shift) / problem.y_scale).to(x) for part in parts])
    noise_var = problem.noise_var and torch.tensor(problem.noise_var / problem.y_scale**2)
    method, key = load_method(setting, folder.code), network_key(run.seed, run.split, member)
    model = build(method, load_network(run, folder.code), key)

    size = len(x) if train.batch_size == "full" else train.batch_size
    per_epoch, phase = math.ceil(len(x) / size), Phase.REFIT if refit_epochs else Phase.TRAIN
    steps = train.epochs * per_epoch
    optimisers = optimisers_for(model, train)
    schedulers = [LambdaLR(each, lambda step: SCHEDULES[train.schedule](step / steps)) for each in optimisers]
    if train.warmup_steps:  # a rate of its own, as LambdaLR would overwrite what a chained scheduler set
        clock = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        warmup = LinearLR(clock, 1 / train.warmup_steps, total_iters=train.warmup_steps - 1)
    average = train.averages and AveragedModel(
        model, multi_avg_fn=None if train.ema_decay is None else get_ema_multi_avg_fn(train.ema_decay)
    )
    trained = [value for value in model.parameters() if value.requires_grad]
    state = {value: (torch.zeros_like(value), torch.zeros_like(value)) for value in trained}
    first_per_epoch = math.ceil(len(problem.train.y) / size)
    times = method.collection_times() if has_hook(method, "collect_state") else []
    times = [math.ceil(share * train.epochs * first_per_epoch - 1e-9) * per_epoch // first_per_epoch for share in times]
    keys = step_keys(torch.tensor([key]), phase, range(steps))[:, 0]
    everything = Batch(x, y, torch.tensor(float(len(x))), torch.tensor(1.0), noise_var)
    for epoch in range(refit_epochs or epochs or train.epochs):
        order = shuffles(torch.tensor([key]), phase, range(epoch, epoch + 1), len(x))[0, 0]
        order = torch.arange(len(x)) if size == len(x) else order.repeat(2)
        for index in range(per_epoch):
            step, rows = epoch * per_epoch + index, order[index * size : (index + 1) * size]
            batch = everything._replace(x=x[rows], y=y[rows], progress=torch.tensor(step / steps))
            with (noise := KeyedNoise(keys[step])):
                loss = method.loss(model, batch)
            model.zero_grad()
            loss.backward()
            if train.clip_norm:
                torch.nn.utils.clip_grad_norm_(model.parameters(), train.clip_norm)
            if train.warmup_steps:
                for group in (group for each in optimisers for group in each.param_groups):
                    group["lr"] *= warmup.get_last_lr()[0]
                clock.step()
                warmup.step()
            if has_hook(method, "update_parameters"):
                lr = torch.tensor(optimisers[0].param_groups[0]["lr"])
                with noise, torch.no_grad():
                    for name, value in model.named_parameters():
                        if value.requires_grad:
                            value.grad += decay_of(name, train) * value
                    method.update_parameters(model, batch, state, lr, torch.tensor(step + 1.0))
                model.zero_grad()  # which leaves the optimisers nothing to do
            for each in (*optimisers, *schedulers):
                each.step()
            if average and step >= (train.swa_from or 0) * steps:
                average.update_parameters(model)
            with torch.no_grad():
                for _ in range(times.count(step + 1)):
                    method.collect_state(model)
    if average and average.n_averaged:
        torch.nn.utils.vector_to_parameters(
            torch.nn.utils.parameters_to_vector(average.parameters()), model.parameters()
        )
    model.zero_grad()
    method.after_training(model.eval(), everything)
    return model


def is_spared(name):
    return name.rpartition(".")[2] in SPARED or EMBEDDINGS.search(name)


def decay_of(name, train):
    return 0 if is_spared(name) else train.weight_decay


def optimisers_for(model, train):
    def groups(chosen):
        named = model.named_parameters()
        return [{"params": [v], "weight_decay": decay_of(name, train)} for name, v in named if chosen(name, v)]

    def is_matrix(name, value):
        return value.dim() == 2 and not is_spared(name)

    if train.optimizer == "muon":
        momentum = {} if train.momentum is None else {"momentum": train.momentum}
        return [
            torch.optim.Muon(groups(is_matrix), lr=train.lr, adjust_lr_fn="match_rms_adamw", **momentum),
            torch.optim.AdamW(groups(lambda *named: not is_matrix(*named)), lr=train.lr),
        ]
    everything, momentum = groups(lambda *_: True), 0.9 if train.momentum is None else train.momentum
    if train.optimizer == "sgd":
        return [torch.optim.SGD(everything, lr=train.lr, momentum=momentum)]
    adam = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
    return [adam(everything, lr=train.lr, betas=(momentum, 0.999))]


def assert_equals_plain_loop(folder, runs, stored, *, refit=False):
    from safetensors.torch import load_file

    rows = stored.set_index("run_id")
    for run in runs:
        saved = load_file(folder.model(rows.at[run.run_id, "attempt"]))
        for member in range(load_method(run.setting, folder.code).networks):
            epochs = round(rows.at[run.run_id, "best_epoch"]) if refit else None
            for name, expected in train_plainly(folder, run, member, refit_epochs=epochs).state_dict().items():
                torch.testing.assert_close(saved[f"{run.run_id}/weights/{name}"][member], expected, rtol=0, atol=1e-8)
