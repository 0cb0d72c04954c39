"""Trained networks as a `Fitted`: stacked passes over any number of points, gathered into distributions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import torch
from torch import Tensor

from uqjobs.data.problem import Problem, Sizes
from uqjobs.folder import Folder
from uqjobs.scoring.fitted import Fitted
from uqjobs.scoring.prediction import includes_noise
from uqjobs.scoring.predictive import Predictive
from uqjobs.stacking.noise import Phase, network_key, step_keys
from uqjobs.sweep.runs import Run
from uqjobs.training.flat_model import FlatModel, scalars_of
from uqjobs.training.loading import load_method
from uqjobs.training.programs import Options, Programs, programs_for


def chunk_rows(sizes: Sizes) -> int:
    """Points are predicted in chunks of one size, so that one program serves."""
    return 128 if sizes.validation + sizes.test <= 4096 else 1024


@dataclass
class FittedNetworks(Fitted):
    programs: Programs
    weights: Tensor  # (runs, members, weights)
    keys: Tensor  # (runs, members)
    scalars: Tensor  # (runs, scalars)
    sizes: Sizes
    passes: int
    dtype: torch.dtype = torch.float64

    def __post_init__(self) -> None:
        members, self.rows_at_once = self.weights.shape[1], chunk_rows(self.sizes)
        self.predictor = self.programs.predictor(self.rows_at_once)
        self.runs_at_once = ceil(self.predictor.plan.width / members)

    @classmethod
    def restore(cls, folder: Folder, run: Run, problem: Problem, tensors: dict[str, Tensor]) -> Self:
        """One run on the CPU, from what `tensors` gave."""
        programs, method = programs_for(run, folder.code, Options("cpu")), load_method(run.setting, folder.code)
        members, slots = range(method.networks), programs.flat.slots
        weights = torch.stack([slots.join({name: value[each] for name, value in tensors.items()}) for each in members])
        keys = torch.tensor([[network_key(run.seed, run.split, member) for member in members]])
        scalars = torch.tensor([scalars_of(run.setting.train, method, problem)])
        return cls(programs, weights[None], keys, scalars, run.sizes, method.draws or 1)

    @property
    def has_noise(self) -> bool:
        return includes_noise(self._traced().fields)

    @property
    def gives_samples(self) -> bool:
        return "samples" in self._traced().fields

    @property
    def components(self) -> int:  # type: ignore[override]
        return self.weights.shape[1] * self.passes * self._traced().shape.numel()

    def select(self, runs: Tensor) -> Self:
        return replace(self, weights=self.weights[runs], keys=self.keys[runs], scalars=self.scalars[runs])

    def followed_by(self, others: Sequence[Self]) -> Self:
        weights, keys, scalars = zip(
            *((each.weights, each.keys, each.scalars) for each in (self, *others)), strict=True
        )
        return replace(self, weights=torch.cat(weights), keys=torch.cat(keys), scalars=torch.cat(scalars))

    def tensors(self, run: int) -> dict[str, Tensor]:
        """Each has a leading axis for members."""
        return self.programs.flat.slots.split(self.weights[run])

    def finite(self) -> Tensor:
        return self.weights[..., : self.programs.flat.trained.size].sum((1, 2)).isfinite()

    def predict(self, x: Tensor) -> Predictive:
        (runs, members, _), points, chunk = self.weights.shape, x.shape[1], self.rows_at_once
        outputs = self._outputs(
            torch.nn.functional.pad(x, (0, 0, 0, -points % chunk)).view(runs, -1, chunk * x.shape[2])
        )
        flat = self.programs.flat
        outputs = outputs.view(len(outputs), self.passes, runs, members, len(flat.fields), *flat.shape, chunk)
        fields = outputs.permute(4, 3, 1, 5, 6, 2, 0, 7).to(self.dtype, memory_format=torch.contiguous_format)
        return flat.predictive(fields.flatten(2, 3).flatten(-2)[..., :points])

    def _traced(self) -> FlatModel:
        """Only a prediction shows which fields the method gives, and their shape."""
        if not self.programs.flat.fields:
            self.predict(self.weights.new_zeros(len(self.weights), 1, self.sizes.features))
        return self.programs.flat

    def _outputs(self, chunks: Tensor) -> Tensor:
        """From `(runs, chunks, values)` to `(chunks, passes, networks, values)`."""
        plan, flat, passes, keys = self.predictor.plan, self.programs.flat, self.passes, self.keys.flatten()
        parameters, buffers = self.weights.flatten(0, 1).split([flat.trained.size, flat.fixed.size], 1)
        # A pass has one key for all chunks, so that it is one function of a row's values.
        all_keys = step_keys(keys, Phase.PREDICT, range(passes))
        stacked: Tensor | None = None
        for block in plan.blocks(torch.arange(len(keys))):
            self.programs.enter(block, keys)
            # Where a block has room to spare, each network takes several places in it, and each computes other passes.
            start, count, width = int(block.networks[0]), len(block.networks), len(block.padded)
            at_once = min(passes, width // count)
            place = torch.arange(width).clamp(max=at_once * count - 1)
            networks = block.networks[place % count].to(chunks.device)
            pass_of_place = (torch.arange(0, passes, at_once)[:, None] + place // count).clamp(max=passes - 1)
            owners = networks // self.weights.shape[1]
            fixed = (
                plan.select(parameters, networks),
                plan.select(buffers, networks),
                plan.arrange(self.scalars[owners]),
            )
            pass_keys = plan.arrange(all_keys[pass_of_place, networks]).unbind()
            for index, each_run in enumerate(chunks.unbind(1)):
                rows = plan.arrange(each_run.index_select(0, owners))
                program = self.predictor.program_for(*fixed, pass_keys[0], rows)
                for first, key in zip(range(0, passes, at_once), pass_keys, strict=True):
                    output = plan.restore(program(*fixed, key, rows)[0])
                    if stacked is None:
                        stacked = output.new_empty(chunks.shape[1], passes, len(keys), output.shape[1])
                    target = stacked[index, first : first + at_once, start : start + count]
                    target.copy_(output[: len(target) * count].view_as(target))
        assert stacked is not None
        return stacked
