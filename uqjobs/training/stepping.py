"""Take some of a pack's runs to a given step, block by block."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap

import torch
from torch import Tensor

from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.noise import Phase, step_keys
from uqjobs.stacking.programs import Block, Stacked
from uqjobs.stacking.series import CALLS_AT_ONCE, values_at
from uqjobs.training.batches import Span, block_spans, in_parts
from uqjobs.training.divergence import Watch
from uqjobs.training.flat_model import SCALARS
from uqjobs.training.inputs import PackInputs
from uqjobs.training.programs import LOSS_ROWS
from uqjobs.training.state import State


@dataclass(frozen=True)
class Stepper:
    inputs: PackInputs
    state: State
    timeline: Timeline
    phase: Phase
    interrupted: Callable[[], bool]

    def reach(self, runs: Tensor, target: int, *, watched: bool = False) -> bool:
        """Returns False if it was interrupted. `watched` looks for the step at which each run diverges."""
        networks, taken = self.inputs.networks(runs), self.state.steps.view(-1)
        # After an interruption, blocks stand at different steps.
        starts = [start for start in taken[networks].unique().tolist() if start < target]
        for start, chosen in [(start, networks[taken[networks] == start]) for start in starts]:
            ends = sorted({start, target, *(step for step in self.timeline.collections if start < step < target)})
            blocks = list(self.inputs.programs.plan.blocks(chosen))
            for steps in starmap(range, pairwise(ends)):
                each_block = zip(
                    blocks, block_spans(self.inputs, self.timeline, self.phase, blocks, steps), strict=True
                )
                if not all(self._advance(block, steps, spans, watched=watched) for block, spans in each_block):
                    return False
        return True

    def losses(self, runs: Tensor, weights: Tensor, step: int) -> Tensor:
        """The method's loss with `weights`, averaged over members, on rows and noise that are always the same."""
        inputs, networks = self.inputs, self.inputs.networks(runs)
        positions = inputs.rows.positions("train", min(self.timeline.batch, LOSS_ROWS))

        def arguments(chosen: Tensor) -> list[Tensor]:
            rows = inputs.rows.whole(chosen // inputs.members, positions)
            progress = rows.new_full((len(chosen), 1), (step - 1) / self.timeline.steps)
            return [progress, step_keys(inputs.keys[chosen], Phase.LOSS_CURVE, range(1))[0], rows.flatten(1)]

        losses = torch.cat(list(self._apply(inputs.programs.loss, networks, weights.flatten(0, 1), arguments)))
        return losses.view(len(runs), -1).mean(1).cpu()

    def _advance(self, block: Block, steps: range, spans: Iterable[Span], *, watched: bool) -> bool:
        inputs, state, (networks, padded) = self.inputs, self.state, block
        programs, plan, size = inputs.programs, inputs.programs.plan, inputs.programs.flat.trained.size
        programs.enter(block, inputs.keys)
        watch = Watch(inputs, state, block) if watched else None
        weights = state.weights.flatten(0, 1)
        homes = weights[:, :size], *state.moments.flatten(0, 1).unbind(1), weights[:, size:]
        carried = [plan.select(home, padded) for home in homes]
        scalars = plan.arrange(self._scalars(padded))
        done, paused, changed = steps.start, False, 0
        taken, places = state.steps.view(-1).numpy(), networks.numpy()  # numpy's indexing is the quicker
        for span, series in spans:
            repeat = programs.step.repeater_for([*carried, scalars, *series])
            for calls in in_parts(range(len(span)), 1 if watch else CALLS_AT_ONCE):
                arguments = [*carried, scalars, *series]
                copies = watch.copies(values_at(arguments, calls.start)) if watch else []
                updated = repeat(arguments, calls)
                carried[: len(updated)], done, changed = updated, span.start + calls.stop, max(changed, len(updated))
                if watch:
                    watch.step(done, copies, carried)
                    done = steps.stop if watch.is_done(done) else done
                taken[places] = done  # before each poll, which reads it for the progress bar
                if (paused := self.interrupted()) or done == steps.stop:
                    break
            if paused or done == steps.stop:
                break
        for home, value in zip(homes[:changed], carried, strict=False):
            home[networks] = plan.restore(value)[: len(networks), : home.shape[1]]
        # Before any pause, so that a checkpoint at this step has always collected.
        if done == steps.stop and steps.stop in self.timeline.collections:
            self._collect(networks, steps.stop, watch)
        return not paused

    def _collect(self, networks: Tensor, step: int, watch: Watch | None) -> None:
        inputs, weights = self.inputs, self.state.weights.flatten(0, 1)
        for index in (index for index, at in enumerate(self.timeline.collections) if at == step):

            def arguments(chosen: Tensor, index: int = index) -> list[Tensor]:
                return [step_keys(inputs.keys[chosen], Phase.COLLECT, range(index, index + 1))[0]]

            before = weights[networks]
            weights[networks] = after = torch.cat(
                list(self._apply(inputs.programs.collect, networks, before, arguments))
            )
            if watch:
                watch.change(step, before.cpu(), after.cpu())

    def _apply(
        self, function: Stacked, networks: Tensor, weights: Tensor, arguments: Callable[[Tensor], list[Tensor]]
    ) -> Iterator[Tensor]:
        """Each block's result. `weights` has a row for each of `networks`, and `arguments` follow the scalars."""
        programs, plan, size = self.inputs.programs, function.plan, self.inputs.programs.flat.trained.size
        for places, padded in plan.blocks(torch.arange(len(networks))):
            chosen = networks[padded]
            programs.enter(Block(networks[places], chosen), self.inputs.keys)
            tensors = [plan.select(vectors, padded) for vectors in weights.tensor_split([size], 1)]
            tensors += map(plan.arrange, (self._scalars(chosen), *arguments(chosen)))
            yield plan.restore(function.program_for(*tensors)(*tensors)[0])[: len(places)]

    def _scalars(self, networks: Tensor) -> Tensor:
        scalars = self.inputs.scalars[networks // self.inputs.members]
        if self.phase is Phase.REFIT:
            scalars[:, SCALARS.index("train_rows")] = self.timeline.rows
        return scalars
