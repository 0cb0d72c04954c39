"""Figures from per-point predictions."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from uqjobs.analysis.comparison import MethodResult
from uqjobs.analysis.figures.layout import MOST_PANELS, Panel, Plot, drawable, fit_scale, lay_out, thinned
from uqjobs.analysis.figures.plotted_runs import SAMPLE_NOTE, PlottedRuns, legend_line
from uqjobs.data.stored import PlotPoints

LEVELS = np.linspace(0.05, 0.95, 19)
SHARES = np.linspace(0.1, 1, 19)
MOST_BARS = 120
DIAGONAL: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.7}
MOST_POINTS = 600
TRAINING: dict[str, Any] = {"color": "#222222", "marker": ".", "markersize": 3, "mew": 0, "linestyle": "", "alpha": 0.6}
TEST: dict[str, Any] = {"color": "#999999", "marker": "x", "markersize": 2.5, "mew": 0.5, "linestyle": ""}
TRUTH: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.8}
RANGE: dict[str, Any] = {"color": "#f0f0f0", "linewidth": 0, "zorder": 0}
PARTS: dict[str, dict[str, Any]] = {
    "total": {"linewidth": 2.6, "alpha": 0.35},
    "aleatoric": {"linestyle": ":"},
    "epistemic": {"linewidth": 1},
}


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
    labels = ("Share of points kept", "RMSE of those kept")
    panels = [Panel(each.dataset, "", partial(_draw_retention, each), *labels, legend=each.legend) for each in datasets]
    caption = (
        "The error against observed targets when only the points of smallest predictive variance are kept. "
        f"Useful uncertainty makes it fall to the left. The mean of {SAMPLE_NOTE}."
    )
    yield from lay_out("retention", "Error against the share of points kept", caption, panels)


def observed_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    caption = f"Predictive means and 95% intervals at up to {MOST_BARS} test points of one run. Black intervals miss."
    shown = [(plotted, result) for plotted in datasets for result in plotted.results]
    first_only = len(datasets) > 1 and len(shown) > MOST_PANELS
    if first_only:
        shown = [(plotted, min(plotted.results, key=plotted.comparison.results.index)) for plotted in datasets]
        caption += " Only the first method of each table is shown: a report on one data set shows them all."
    panels = []
    for plotted, result in shown:
        title = (result.name, plotted.one_run_title(result))
        draw = partial(_draw_observed, plotted, result)
        panels.append(Panel(plotted.dataset, "", draw, "Observed", "Predicted", title))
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
    colours = np.where(y.between(points["q025"], points["q975"]), f"{colour}70", "#000000a0")
    axes.vlines(y, low, high, colors=list(colours), linewidth=0.6)
    axes.plot(y, mean, ".", color=colour, markersize=3.5, mew=0)
    limits = (y.min() - 0.15 * span, y.max() + 0.15 * span)
    axes.plot(limits, limits, **DIAGONAL)
    axes.set(xlim=limits, ylim=limits)


def band_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    """For data with one input: the data, predictive bands, their parts, and the spread across runs."""
    data, bands, parts, spreads = [], [], [], []
    for plotted in datasets:
        example = plotted.example
        assert example is not None
        name, x, y = plotted.dataset, example.x_name, example.y_name
        band = {"mean ± 2 std": Patch(color=plotted.style(plotted.results[0])["color"], alpha=0.3)}
        shade = {"training range": Patch(**RANGE)}
        truth = {} if example.truth is None else {"true curve": legend_line(**TRUTH)}
        dots = {"training points": legend_line(**TRAINING | {"markersize": 7})}
        legend = dots | {"test points": legend_line(**TEST | {"markersize": 4})} | truth | shade
        data.append(Panel(name, "", partial(_draw_data, plotted, example), x, y, legend=legend))
        for result in plotted.results:
            title = (result.name, plotted.one_run_title(result))
            legend = band | dots | truth | shade
            bands.append(Panel(name, "", partial(_draw_band, plotted, result, example), x, y, title, legend=legend))
            legend = {part: legend_line(color="#444444", **style) for part, style in PARTS.items()} | shade
            draw = partial(_draw_parts, plotted, result)
            parts.append(Panel(name, "", draw, x, "Standard deviation", title, legend=legend))
            if (count := len(plotted.sampled[result])) > 1:
                title = (result.name, f"{count} of {result.counts['n']:,} runs")
                draw = partial(_draw_spread, plotted, result, example)
                spreads.append(Panel(name, "", draw, x, y, title, legend=truth | shade))

    median = "The median is by test NLL." if all(plotted.seed is None for plotted in datasets) else ""
    yield from lay_out("data", "The data", "The points of the first seed and split.", data)
    caption = f"The predictive mean ± 2 standard deviations of one run of each method. {median}"
    yield from lay_out("bands", "Predictive bands", caption, bands, by_dataset=True)
    caption = (
        "The standard deviation of the same runs: from noise (aleatoric), from the model (epistemic) and in total."
    )
    yield from lay_out("decomposition", "Aleatoric and epistemic uncertainty", caption, parts, by_dataset=True)
    caption = f"Each line is one run's predictive mean: {SAMPLE_NOTE}."
    yield from lay_out("spread", "The spread across runs", caption, spreads, by_dataset=True)


def _along_x(plotted: PlottedRuns, run: pd.DataFrame) -> tuple[PlotPoints, pd.DataFrame]:
    points = plotted.plot_points(run)
    assert points is not None
    predictions = plotted.predictions(run)
    x = pd.Series(points.test_x, index=points.test_rows)[predictions["point"]].to_numpy()
    return points, thinned(predictions.assign(x=x).sort_values("x"), MOST_POINTS)


def _draw_data(plotted: PlottedRuns, points: PlotPoints, axes: Axes) -> None:
    axes.plot(thinned(points.test_x, MOST_POINTS), thinned(points.test_y, MOST_POINTS), **TEST)
    _draw_training(points, axes)
    _draw_range_and_truth(plotted, points, axes)


def _draw_band(plotted: PlottedRuns, result: MethodResult, example: PlotPoints, axes: Axes) -> None:
    if len(plotted.one_run[result]):
        points, run = _along_x(plotted, plotted.one_run[result])
        colour = plotted.style(result)["color"]
        low, high = (_near(example, run["mean"] + side * run["std"]) for side in (-2, 2))
        axes.fill_between(run["x"], low, high, color=colour, alpha=0.3, linewidth=0)
        _draw_training(points, axes)
        axes.plot(run["x"], _near(example, run["mean"]), color=colour)
        _draw_range_and_truth(plotted, points, axes)
    axes.set_ylim(_limits(example))


def _draw_parts(plotted: PlottedRuns, result: MethodResult, axes: Axes) -> None:
    if plotted.one_run[result].empty:
        return
    points, run = _along_x(plotted, plotted.one_run[result])
    parts = {"total": run["std"], "aleatoric": run["aleatoric_var"] ** 0.5, "epistemic": run["epistemic_var"] ** 0.5}
    for part, style in PARTS.items():
        axes.plot(run["x"], drawable(parts[part]), color=plotted.style(result)["color"], **style)
    _shade_training(plotted, points, axes)
    axes.set_ylim(bottom=0)
    # A part that is nearly nothing must not stretch a logarithmic axis.
    fit_scale(axes, "y", np.maximum(list(parts.values()), run["std"].min() / 3), span=100)


def _draw_spread(plotted: PlottedRuns, result: MethodResult, example: PlotPoints, axes: Axes) -> None:
    runs = plotted.sampled[result]
    for index in range(len(runs)):
        _, run = _along_x(plotted, runs.iloc[index : index + 1])
        axes.plot(run["x"], _near(example, run["mean"]), color=plotted.style(result)["color"], linewidth=0.6, alpha=0.6)
    _draw_range_and_truth(plotted, example, axes)
    axes.set_ylim(_limits(example))


def _draw_training(points: PlotPoints, axes: Axes) -> None:
    axes.plot(thinned(points.train_x, MOST_POINTS), thinned(points.train_y, MOST_POINTS), **TRAINING)


def _draw_range_and_truth(plotted: PlottedRuns, points: PlotPoints, axes: Axes) -> None:
    _shade_training(plotted, points, axes)
    if points.truth is not None:
        order = thinned(np.argsort(points.test_x), MOST_POINTS)
        axes.plot(points.test_x[order], points.truth[order], **TRUTH)


def _shade_training(plotted: PlottedRuns, points: PlotPoints, axes: Axes) -> None:
    x = np.sort(points.train_x)
    has_gap = getattr(plotted.comparison.data.settings, "shift", None) == "gap"
    for part in np.split(x, [np.diff(x).argmax() + 1] if has_gap else []):
        axes.axvspan(part[0], part[-1], **RANGE)


def _limits(points: PlotPoints) -> tuple[float, float]:
    """Set by the data, so that panels can be compared and a wild band flattens nothing."""
    y = np.concatenate([points.train_y, points.test_y])
    margin = 0.12 * np.ptp(y) or 1.0
    return y.min() - margin, y.max() + margin


def _near(points: PlotPoints, y: pd.Series) -> pd.Series:
    """Coordinates far off the page break renderers."""
    low, high = _limits(points)
    return y.clip(low - 10 * (high - low), high + 10 * (high - low))
