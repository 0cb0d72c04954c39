"""What leaves a results folder's report when one sweep replaces another."""

from uqjobs.sweep.runs import Run, Sweep, run_id_of


def runs_left_out(earlier: Sweep, later: Sweep) -> dict[str, Run]:
    """The runs of `earlier` that `later` lacks, by id. Extending or relabelling a sweep leaves out none."""
    splits: dict[str, int] = {}
    for setting in later.settings:
        splits[setting.digest] = max(splits.get(setting.digest, 0), len(setting.data.sizes))
    dropped_seeds = sorted(set(earlier.seeds).difference(later.seeds))
    runs = (
        Run(run_id_of(setting.digest, split, seed), setting, split, seed)
        for setting in earlier.settings
        for split in range(len(setting.data.sizes))
        for seed in (dropped_seeds if split < splits.get(setting.digest, 0) else earlier.seeds)
    )
    return {run.run_id: run for run in runs}
