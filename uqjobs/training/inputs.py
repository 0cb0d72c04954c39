"""What a pack is given and never changes: its rows, its programs, and each run's settings as tensors."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from uqjobs.folder import Folder
from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.noise import network_key
from uqjobs.sweep.runs import Run
from uqjobs.training.fitted_networks import FittedNetworks
from uqjobs.training.flat_model import scalars_of
from uqjobs.training.initial_weights import initial_weights
from uqjobs.training.loading import load_method, load_rows
from uqjobs.training.programs import Options, programs_for
from uqjobs.training.screening import collection_times, keep_from


class PackInputs:
    """Tensors with a row for each network hold a run's members next to each other."""

    def __init__(self, folder: Folder, runs: Sequence[Run], options: Options) -> None:
        self.runs, self.device = runs, options.device
        self.train, self.sizes = runs[0].setting.train, runs[0].sizes
        self.rows = load_rows(folder, runs, self.device)
        self.programs = programs_for(runs[0], folder.code, options)
        self.members = self.programs.method.networks
        keys = [network_key(run.seed, run.split, member) for run in runs for member in range(self.members)]
        self.keys = torch.tensor(keys, device=self.device)
        self.learning_rates = torch.tensor([run.setting.train.lr for run in runs], device=self.device)
        loaded = {setting: load_method(setting, folder.code) for setting in {run.setting for run in runs}}
        self.methods = [loaded[run.setting] for run in runs]
        self.method = self.methods[0]
        self.timeline = Timeline.of(self.train, self.sizes.train).collecting_at(collection_times(self.method))
        self.keep_from = keep_from(self.method)
        self.first_kept_step = self.timeline.step_at(self.keep_from)
        trainings = (run.setting.train for run in runs)
        self.scalars = torch.tensor(
            list(map(scalars_of, trainings, self.methods, self.rows.problems)), device=self.device
        )

    def networks(self, runs: Tensor) -> Tensor:
        return (runs[:, None] * self.members + torch.arange(self.members)).flatten()

    def fitted(self, runs: Tensor, weights: Tensor) -> FittedNetworks:
        """The runs at these positions, with `weights`, which has a row for each of them."""
        keys = self.keys.view(len(self.runs), -1)[runs]
        return FittedNetworks(self.programs, weights, keys, self.scalars[runs], self.sizes, self.method.draws or 1)

    @cached_property
    def initial_weights(self) -> Tensor:
        """`(runs, members, weights)`."""
        network, slots = self.programs.network, self.programs.flat.slots
        built_alike: dict[tuple[float, ...], list[int]] = defaultdict(list)
        for run, method in enumerate(self.methods):
            built_alike[tuple(getattr(method, name) for name in method.per_run)].append(run)
        weights, keys = torch.empty(len(self.keys), slots.size), self.keys.cpu()
        for runs in built_alike.values():
            networks = self.networks(torch.tensor(runs))
            weights[networks] = initial_weights(self.methods[runs[0]], network, slots, keys[networks].tolist())
        return weights.view(len(self.runs), self.members, -1).to(self.device)
