"""The report's figures, as matplotlib objects. Neither pyplot nor the caller's rcParams is touched."""

from collections.abc import Iterator

from uqjobs.analysis.figures import bands, experiments, predictions, ranks, scores, tuning
from uqjobs.analysis.figures.layout import Plot
from uqjobs.analysis.figures.plotted_runs import MOST_METHODS, PlottedRuns
from uqjobs.analysis.findings import Findings
from uqjobs.errors import InputError, suggest

__all__ = ["Plot", "plots"]


def plots(findings: Findings, *, seed: int | None = None) -> Iterator[Plot]:
    """Every figure that the results allow. Those of one run show `seed`, or else the run of median score."""
    seeds = findings.runs["seed"].unique()
    if seed is not None and seed not in seeds:
        raise InputError(f"No run has seed {seed}. {suggest(seed, seeds)}")
    for plot in _plots(findings, seed):
        is_unnamed = len(findings.by_dataset) > 1 and plot.dataset and f": {plot.dataset}" not in plot.title
        yield plot._replace(title=f"{plot.title}: {plot.dataset}") if is_unnamed else plot


def _plots(findings: Findings, seed: int | None) -> Iterator[Plot]:
    datasets = [plotted for each in findings.by_dataset if (plotted := PlottedRuns(findings, each, seed)).results]
    crowded = any(len(plotted.comparison.results) > MOST_METHODS for plotted in datasets)
    yield from ranks.rank_plots(findings)
    yield from experiments.experiment_plots(findings)
    for plot in _plots_of_runs(datasets):
        note = f" At most the table's first {MOST_METHODS} rows are drawn." if crowded else ""
        yield plot._replace(caption=plot.caption + note)


def _plots_of_runs(datasets: list[PlottedRuns]) -> Iterator[Plot]:
    yield from bands.band_plots([plotted for plotted in datasets if plotted.example])
    yield from scores.score_plots(datasets)
    yield from scores.difference_plots(datasets)
    yield from predictions.calibration_plots(datasets)
    yield from predictions.observed_plots(datasets)
    yield from predictions.retention_plots(datasets)
    yield from scores.uncertainty_plots([plotted for plotted in datasets if not plotted.example])
    yield from tuning.hyperparameter_plots(datasets)
    yield from tuning.curve_plots(datasets)
