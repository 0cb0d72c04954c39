"""Figures from per-point predictions."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from uqjobs.analysis.comparison import MethodResult
from uqjobs.analysis.figures.layout import MOST_PANELS, Panel, Plot, lay_out
from uqjobs.analysis.figures.plotted_runs import SAMPLE_NOTE, PlottedRuns, legend_line
from uqjobs.analysis.figures.scales import drawable, fit_scale, thinned
from uqjobs.analysis.metrics import METRICS
from uqjobs.analysis.tables.table import spelt_out

LEVELS = np.linspace(0.05, 0.95, 19)
SHARES = np.linspace(0.1, 1, 19)
MOST_BARS = 120
MISSED = "#000000a0"
DIAGONAL: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.7}


def calibration_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    panels = []
    for plotted in datasets:
        regions = {"in distribution": False, "shifted (ood)": True} if plotted.comparison.shifted else {"": False}
        for region, ood in regions.items():
            draw = partial(_draw_calibration, plotted, ood)
            labels = ("Stated coverage", "Observed coverage")
            panels.append(Panel(plotted.dataset, region, draw, *labels, title=(region,), legend=plotted.legend))
    caption = (
        "How often central prediction intervals hold the target. "
        f"Below the diagonal is overconfident. From {SAMPLE_NOTE}."
    )
    yield from lay_out("calibration", "Calibration", caption, panels)


def retention_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    labels = ("Share of points kept", "RMSE of those kept (lower is better)")
    panels = [Panel(each.dataset, "", partial(_draw_retention, each), *labels, legend=each.legend) for each in datasets]
    caption = (
        "The error against observed targets when only the points of smallest predictive variance are kept. "
        f"Useful uncertainty makes it fall to the left. The mean of {SAMPLE_NOTE}. " + spelt_out([METRICS["rmse"]])
    )
    yield from lay_out("retention", "Error against the share of points kept", caption, panels)


def observed_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    caption = f"Predictive means and 95% intervals at up to {MOST_BARS} test points of one run."
    legend = {"interval that misses its target": legend_line(color=MISSED, linewidth=0.6)}
    shown = [(plotted, result) for plotted in datasets for result in plotted.results]
    first_only = len(datasets) > 1 and len(shown) > MOST_PANELS
    if first_only:
        shown = [(plotted, min(plotted.results, key=plotted.comparison.results.index)) for plotted in datasets]
        caption += " Only the first method of each table is shown: a report on one data set shows them all."
    panels = []
    for plotted, result in shown:
        title = (result.name, plotted.one_run_title(result))
        draw = partial(_draw_observed, plotted, result)
        panels.append(Panel(plotted.dataset, "", draw, "Observed", "Predicted", title, legend=legend))
    yield from lay_out("predicted", "Predicted against observed", caption, panels, by_dataset=not first_only)


def _draw_calibration(plotted: PlottedRuns, ood: bool, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **DIAGONAL)
    for place, result in enumerate(plotted.results):
        points = plotted.predictions(plotted.sampled[result])
        pit = points.loc[points["ood"].eq(True) == ood, "pit"].dropna().to_numpy()
        if len(pit):
            # The narrowest central interval that holds each target.
            covered = np.searchsorted(np.sort(np.abs(2 * pit - 1)), LEVELS, "right") / len(pit)
            axes.plot(LEVELS, covered, markevery=(place % 4, 4), **plotted.style(result))
    axes.set(xlim=(0, 1), ylim=(-0.02, 1.02))


def _draw_retention(plotted: PlottedRuns, axes: Axes) -> None:
    drawn = []
    for place, result in enumerate(plotted.results):
        points = plotted.predictions(plotted.sampled[result])
        points = points.assign(squared=drawable(points["y"] - points["mean"]) ** 2)
        # Points of equal variance cannot be ordered, so each counts as their average.
        points["squared"] = points.groupby(["run_id", "std"], dropna=False)["squared"].transform("mean")
        curves = []
        for _, squared in points.sort_values("std").groupby("run_id")["squared"]:
            kept = np.maximum(1, np.round(SHARES * len(squared)).astype(int))
            curves.append(np.sqrt(np.cumsum(squared.to_numpy())[kept - 1] / kept))
        if curves:
            drawn.append(np.mean(curves, axis=0))
            axes.plot(SHARES, drawn[-1], markevery=(place % 4, 4), **plotted.style(result))
    axes.set_xlim(0, 1.02)
    fit_scale(axes, "y", drawn)


def _draw_observed(plotted: PlottedRuns, result: MethodResult, axes: Axes) -> None:
    points = thinned(plotted.predictions(plotted.one_run[result]).sort_values("y"), MOST_BARS)
    if points.empty:
        return
    y, colour = points["y"], plotted.style(result)["color"]
    span = np.ptp(y) or 1.0
    low, mean, high = (points[end].clip(y.min() - span, y.max() + span) for end in ("q025", "mean", "q975"))
    colours = np.where(y.between(points["q025"], points["q975"]), f"{colour}70", MISSED)
    axes.vlines(y, low, high, colors=list(colours), linewidth=0.6)
    axes.plot(y, mean, ".", color=colour, markersize=3.5, mew=0)
    limits = (y.min() - 0.15 * span, y.max() + 0.15 * span)
    axes.plot(limits, limits, **DIAGONAL)
    axes.set(xlim=limits, ylim=limits)
