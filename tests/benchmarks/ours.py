"""uqjobs's side of the step benchmark: the training loop on one pack, without scoring or writing."""

from math import gcd
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.cases import Trainer, write_table
from tests.training.harness import prepare
from uqjobs.stacking.devices import PATHS
from uqjobs.training.inputs import PackInputs
from uqjobs.training.loop import train
from uqjobs.training.packs import starting_state
from uqjobs.training.programs import Options, forget_programs


def trainers(case, *overrides, skipped_paths=0):
    """On the fastest path, since no side's compiling is timed here. Whole commands show what the planner chooses."""
    forget_programs()
    with TemporaryDirectory() as name:
        sweep = case.sweep(write_table(case.shape, Path(name, "table.csv")))
        folder, (group,) = prepare(sweep, Path(name), *overrides, device=case.device)
        options = Options(case.device, PATHS[case.device][skipped_paths], planned=group.planned)
        most = group.most
        if case.device == "cpu":  # as much of a pack as fills whole blocks in about a second
            width = PackInputs(folder, group.runs[:1], options).programs.plan.width
            filling = width // gcd(width, case.members)
            most = filling * max(1, int(min(most, 1 / group.seconds_per_run) // filling))
        inputs = PackInputs(folder, group.runs[:most], options)
    assert (inputs.sizes.train, inputs.sizes.validation) == (case.shape.rows, case.shape.held_out)
    assert (inputs.timeline.steps, len(inputs.timeline.stops)) == (case.steps, case.evaluations)

    def run():
        state = starting_state(inputs)
        assert train(inputs, state, lambda: False)
        return state.curves[range(len(inputs.runs)), state.best_stop, 1].mean().item()

    plan = inputs.programs.plan
    yield Trainer(f"{plan.path}, {plan.width} wide", len(inputs.runs), run)


def uncompiled(case):
    return trainers(case, skipped_paths=1)


def in_bfloat16(case):
    return trainers(case, "train.precision=bfloat16")
