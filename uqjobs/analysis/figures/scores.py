"""Figures with a row for each method: scores, paired differences, and the parts of the uncertainty."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from uqjobs.analysis.figures.layout import Panel, Plot, lay_out
from uqjobs.analysis.figures.plotted_runs import PlottedRuns, legend_line, metric_label
from uqjobs.analysis.figures.scales import drawable, fit_scale, thinned
from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.statistics import Estimate, Values, differences
from uqjobs.analysis.tables.table import REGIONS_NOTE, spelt_out
from uqjobs.analysis.text.wording import listing

MOST_DOTS = 100
HOLLOW: dict[str, Any] = {"markerfacecolor": "white"}
NEUTRAL: dict[str, Any] = {"color": "#444444", "marker": "o", "linestyle": "", "markersize": 5}
_dot = partial(legend_line, **NEUTRAL)


class IntervalRow(NamedTuple):
    name: str
    style: dict[str, Any]
    estimate: Estimate
    replicates: Values


def score_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    panels = []
    for plotted in datasets:
        for metric in _metrics(plotted, len(datasets)):
            rows = [
                IntervalRow(result.name, plotted.style(result), result.estimate(metric), result.scores[metric.name])
                for result in plotted.results
            ]
            panels.append(_panel(plotted.dataset, metric.title, rows, metric_label(metric)))
    caption = f"Dots are replicates. {_marker_note(datasets)}"
    yield from lay_out("scores", "Test scores", caption, panels)


def difference_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    panels = []
    legend = {"difference detected": _dot(), "no detectable difference": _dot(**HOLLOW)}
    for plotted in datasets:
        results = {result.name: result for result in plotted.results}
        for metric in _metrics(plotted, len(datasets)):
            if not (standing := plotted.comparison.standing(metric)).is_tested:
                continue
            best, pairs = plotted.comparison.by_name[standing.names[0]], standing.pairs
            rows = []
            for pair in pairs[(pairs["better"] == best.name) | (pairs["worse"] == best.name)].itertuples():
                # On the replicates that they share, another may be ahead of the best.
                other, sign = (pair.worse, 1) if pair.better == best.name else (pair.better, -1)
                if (result := results.get(other)) is None:
                    continue
                estimate = Estimate(sign * pair.difference, *sorted([sign * pair.low, sign * pair.high]))
                gaps = differences(result.scores[metric.name], best.scores[metric.name])
                style = plotted.style(result) | ({} if pair.detected else HOLLOW)
                rows.append(IntervalRow(result.name, style, estimate, gaps))
            if not rows:
                continue
            label = metric_label(metric, f"Difference in {metric.title}")
            panels.append(_panel(plotted.dataset, metric.title, rows, label, (f"minus {best.name}",), 0, legend))
    caption = (
        "Each method's score minus the best method's, in the same replicate. Detection is stricter than an interval "
        f"that misses zero, since it allows for all pairs. {_marker_note(datasets)}"
    )
    yield from lay_out("differences", "Paired differences", caption, panels)


def uncertainty_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    legend = {"aleatoric": _dot(**HOLLOW), "epistemic": _dot()}
    panels = []
    for plotted in datasets:
        names = [result.name for result in plotted.results]
        draw = partial(_draw_parts, plotted)
        panels.append(Panel(plotted.dataset, "", draw, "Standard deviation", rows=names, legend=legend))
    caption = "The root of the mean variance over test points, in the target's units; the median over runs."
    yield from lay_out("uncertainty", "Aleatoric and epistemic uncertainty, on average", caption, panels)


def _marker_note(datasets: Sequence[PlottedRuns]) -> str:
    metrics = [metric for plotted in datasets for metric in _metrics(plotted, len(datasets))]
    wild = listing(dict.fromkeys(metric.title for metric in metrics if metric.heavy_tailed))
    medians = f" (for {wild}, medians)" if wild else ""
    regions = f" {REGIONS_NOTE}" * any(metric.region for metric in metrics)
    key = spelt_out(datasets[0].findings.metrics[metric.base] for metric in metrics)
    return f"Markers are means{medians}, with 95% intervals where there are enough replicates.{regions} {key}"


def _metrics(plotted: PlottedRuns, dataset_count: int) -> list[Metric]:
    """With several data sets, only the main one."""
    shown = plotted.comparison.verdict_metrics[: 1 if dataset_count > 1 else None]
    return [metric for metric in shown if any(result.has(metric) for result in plotted.results)]


def _panel(
    dataset: str,
    topic: str,
    rows: list[IntervalRow],
    label: str,
    title: Sequence[str] = (),
    mark: float | None = None,
    legend: dict[str, Any] | None = None,
) -> Panel:
    names = [row.name for row in rows]
    return Panel(dataset, topic, partial(_draw_rows, rows, mark), label, title=title, rows=names, legend=legend or {})


def _draw_rows(rows: list[IntervalRow], mark: float | None, axes: Axes) -> None:
    if mark is not None:
        axes.axvline(mark, color="black", linewidth=0.7, linestyle="--")
    for place, row in enumerate(rows):
        dots = drawable(thinned(np.sort(row.replicates[np.isfinite(row.replicates)]), MOST_DOTS))
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(dots)) * (len(dots) > 1)
        axes.plot(dots, place + jitter, ".", color=row.style["color"], alpha=0.4, mew=0, markersize=4)
        value, low, high = drawable(np.where(np.isinf(row.estimate), np.nan, row.estimate))
        axes.plot([low, high], [place, place], color=row.style["color"])
        axes.plot(value, place, markersize=5, **row.style)
        if np.isinf(row.estimate.value):
            axes.annotate("infinite", (1, place), xycoords=("axes fraction", "data"), ha="right", va="center", size=8)
    marks = [] if mark is None else [mark]
    fit_scale(axes, "x", np.concatenate([marks, *([row.estimate.value, *row.replicates] for row in rows)]))


def _draw_parts(plotted: PlottedRuns, axes: Axes) -> None:
    drawn = [drawable(each.finished[["aleatoric_var", "epistemic_var"]].median() ** 0.5) for each in plotted.results]
    for place, (result, (aleatoric, epistemic)) in enumerate(zip(plotted.results, drawn, strict=True)):
        style: dict[str, Any] = NEUTRAL | {"color": plotted.style(result)["color"], "clip_on": False}
        axes.plot([aleatoric, epistemic], [place, place], color=style["color"], linewidth=0.6)
        axes.plot(aleatoric, place, **style, **HOLLOW)
        axes.plot(epistemic, place, **style)
    axes.set_xlim(left=0)
    fit_scale(axes, "x", drawn)
