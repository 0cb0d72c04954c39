"""Figures for data with one input: the data, predictive bands, their parts, and the spread across runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from uqjobs.analysis.comparison import MethodResult
from uqjobs.analysis.figures.layout import Panel, Plot, lay_out
from uqjobs.analysis.figures.plotted_runs import SAMPLE_NOTE, PlottedRuns, legend_line
from uqjobs.analysis.figures.scales import drawable, fit_scale, thinned, use_symmetric_log
from uqjobs.analysis.figures.style import TICK_SIZE
from uqjobs.analysis.text.wording import listing
from uqjobs.data.stored import PlotPoints

MOST_POINTS = 600
TRAINING: dict[str, Any] = {"color": "#222222", "marker": ".", "markersize": 3, "mew": 0, "linestyle": "", "alpha": 0.6}
TEST: dict[str, Any] = {"color": "#888888", "marker": "x", "markersize": 2.5, "mew": 0.5, "linestyle": ""}
FAINT: dict[str, Any] = TRAINING | {"markersize": 2, "alpha": 0.45}
TRUTH: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.8}
OOD: dict[str, Any] = {"color": "#ececec", "linewidth": 0, "zorder": 0}
PARTS: dict[str, dict[str, Any]] = {
    "total": {"linewidth": 2.6, "alpha": 0.35},
    "aleatoric": {"linestyle": ":"},
    "epistemic": {"linewidth": 1},
}


class RunAlongX(NamedTuple):
    points: PlotPoints
    predictions: pd.DataFrame  # in the order of `x`, with the `truth` there if it is known
    ood: list[tuple[float, float]]  # the stretches of x that are shifted

    @property
    def reference(self) -> pd.Series:
        """What the close view is drawn about."""
        return self.predictions["mean" if self.points.truth is None else "truth"]

    def band(self) -> list[pd.Series]:
        return [self.predictions["mean"] + side * self.predictions["std"] for side in (-2, 2)]


def band_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    panels: dict[str, list[Panel]] = {name: [] for name in ("data", "bands", "close", "parts", "spread")}
    for plotted in datasets:
        for name, panel in _panels(plotted):
            panels[name].append(panel)
    leads = dict.fromkeys(plotted.comparison.lead.title for plotted in datasets if plotted.seed is None)
    median = f"The median is by {listing(leads, 'or')}." if leads else ""
    yield from lay_out("data", "The data", "The points of the first seed and split.", panels["data"])
    caption = f"The predictive mean ± 2 standard deviations of one run of each method. {median}"
    yield from lay_out("bands", "Predictive bands", caption, panels["bands"], by_dataset=True)
    caption = (
        "The same bands, less the true curve or, where that is unknown, less the predictive mean. "
        "A good band holds about 95% of the test points, everywhere along the axis."
    )
    yield from lay_out("residuals", "Predictive bands, close up", caption, panels["close"], by_dataset=True)
    caption = (
        "The standard deviation of the same runs: from noise (aleatoric), from the model (epistemic) and in total."
    )
    yield from lay_out(
        "decomposition", "Aleatoric and epistemic uncertainty", caption, panels["parts"], by_dataset=True
    )
    caption = f"Each line is one run's predictive mean: {SAMPLE_NOTE}."
    yield from lay_out("spread", "The spread across runs", caption, panels["spread"], by_dataset=True)


def _panels(plotted: PlottedRuns) -> Iterator[tuple[str, Panel]]:
    first = _along_x(plotted, plotted.sampled[plotted.results[0]].head(1))
    shown = {result: _along_x(plotted, run) for result, run in plotted.one_run.items() if len(run)}
    example, limits, reach = first.points, _limits(first.points), _reach([*shown.values()])
    y_label = example.y_name
    close_label = f"{y_label} − {'predictive mean' if example.truth is None else 'true curve'}"

    shade = {"ood: outside the training data": Patch(**OOD)} if first.ood else {}
    truth = {} if example.truth is None else {"true curve": legend_line(**TRUTH)}
    band = {"mean ± 2 std": Patch(**_band_style(plotted.style(plotted.results[0])["color"]))}
    training = {"training points": legend_line(**TRAINING | {"markersize": 7})}
    crosses = {"test points": legend_line(**TEST | {"markersize": 4})}
    dots = {"test points": legend_line(**FAINT | {"markersize": 6})}
    parts = {part: legend_line(color="#444444", **style) for part, style in PARTS.items()}

    def panel(draw: Callable[[Axes], None], label: str, title: Sequence[str], legend: dict[str, Any]) -> Panel:
        x_label, marked = example.x_name, bool(first.ood)
        return Panel(plotted.dataset, "", draw, x_label, label, title, legend=legend | shade, words_on_top=marked)

    yield "data", panel(partial(_draw_data, first), y_label, (), training | crosses | truth)
    for result in plotted.results:
        title, colour = (result.name, plotted.one_run_title(result)), plotted.style(result)["color"]
        for name, draw, label, legend in (
            ("bands", partial(_draw_band, limits), y_label, band | training | truth),
            ("close", partial(_draw_close, reach), close_label, band | dots | truth),
            ("parts", _draw_parts, "Standard deviation", parts),
        ):
            yield name, panel(partial(draw, shown[result], colour) if result in shown else _blank, label, title, legend)
        if (count := len(plotted.sampled[result])) > 1:
            title = (result.name, f"{count} of {result.counts['n']:,} runs")
            yield "spread", panel(partial(_draw_spread, plotted, result, first), y_label, title, truth)


def _along_x(plotted: PlottedRuns, run: pd.DataFrame, with_ood: bool = True) -> RunAlongX:
    points = plotted.plot_points(run)
    assert points is not None
    known = pd.DataFrame({"x": points.test_x, "truth": np.nan if points.truth is None else points.truth})
    predictions = plotted.predictions(run).join(known.set_index(points.test_rows), on="point").dropna(subset="x")
    ood = _ood_stretches(points, predictions) if with_ood else []
    return RunAlongX(points, thinned(predictions.sort_values("x"), MOST_POINTS), ood)


def _ood_stretches(points: PlotPoints, predictions: pd.DataFrame) -> list[tuple[float, float]]:
    """The one or two stretches without a training input in which most of the shifted points lie."""
    x, shifted = predictions["x"].to_numpy(), predictions["ood"].eq(True).to_numpy()
    if not shifted.any():
        return []
    train = np.unique(points.train_x)
    edges = [x.min(), *train, x.max()]
    counts = np.bincount(np.searchsorted(train, x[shifted & ~np.isin(x, train)]), minlength=len(train) + 1)
    marked = [at for at in np.argsort(-counts)[:2] if counts[at]]
    # A shift by another column leaves shifted points all along x, and no stretch to mark.
    return [(edges[at], edges[at + 1]) for at in marked] if counts[marked].sum() > shifted.sum() / 2 else []


def _blank(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])


def _draw_data(run: RunAlongX, axes: Axes) -> None:
    axes.plot(thinned(run.points.test_x, MOST_POINTS), thinned(run.points.test_y, MOST_POINTS), **TEST)
    _draw_training(run.points, axes)
    _draw_truth(run.points, axes)
    _mark_ood(run, axes)


def _draw_band(limits: tuple[float, float], run: RunAlongX, colour: str, axes: Axes) -> None:
    low, high = (_near(limits, edge) for edge in run.band())
    axes.fill_between(run.predictions["x"], low, high, **_band_style(colour))
    _draw_training(run.points, axes)
    axes.plot(run.predictions["x"], _near(limits, run.predictions["mean"]), color=colour, linewidth=0.9)
    _draw_truth(run.points, axes)
    _mark_ood(run, axes)
    axes.set_ylim(limits)


def _reach(runs: Sequence[RunAlongX]) -> tuple[float, float]:
    """How far from the reference the usual band goes where it has data, and how far any mean or target goes.

    The methods share both, so that their bands can be compared. One wild band sets neither.
    """
    usual, farthest = [], [0.0]
    for run in (run for run in runs if len(run.predictions)):
        inside = run.predictions["ood"].ne(True)
        edges = np.maximum(*(abs(edge - run.reference) for edge in run.band()))
        usual.append(edges[inside if inside.any() else ~inside].quantile(0.9, interpolation="lower"))
        farthest += [abs(run.predictions[column] - run.reference).max() for column in ("y", "mean")]
    far = float(np.nanmax(drawable(farthest))) or 1.0
    near = float(np.median([each for each in usual if 0 < each < np.inf] or [far]))
    return min(near, 10 * far), far


def _draw_close(reach: tuple[float, float], run: RunAlongX, colour: str, axes: Axes) -> None:
    near, far = reach
    limit, x = 1.3 * max(near, far), run.predictions["x"]
    low, high, mean, y = (
        _near((-limit, limit), each - run.reference)
        for each in (*run.band(), run.predictions["mean"], run.predictions["y"])
    )
    axes.fill_between(x, low, high, **_band_style(colour))
    axes.plot(x, y, **FAINT)
    axes.plot(x, mean, color=colour, linewidth=0.9)
    if run.points.truth is not None:
        axes.axhline(0, **TRUTH)
    _mark_ood(run, axes)
    axes.set_ylim(-limit, limit)
    if far > 5 * near:
        use_symmetric_log(axes, "y", -far, far, float(f"{near:.1g}"))


def _draw_parts(run: RunAlongX, colour: str, axes: Axes) -> None:
    rows = run.predictions
    parts = {"total": rows["std"], "aleatoric": rows["aleatoric_var"] ** 0.5, "epistemic": rows["epistemic_var"] ** 0.5}
    for part, style in PARTS.items():
        axes.plot(rows["x"], drawable(parts[part]), color=colour, **style)
    _mark_ood(run, axes)
    axes.set_ylim(bottom=0)
    # A part that is nearly nothing must not stretch a logarithmic axis.
    fit_scale(axes, "y", np.maximum(list(parts.values()), rows["std"].min() / 3), span=100)


def _draw_spread(plotted: PlottedRuns, result: MethodResult, first: RunAlongX, axes: Axes) -> None:
    runs, limits, colour = plotted.sampled[result], _limits(first.points), plotted.style(result)["color"]
    for index in range(len(runs)):
        rows = _along_x(plotted, runs.iloc[index : index + 1], with_ood=False).predictions
        axes.plot(rows["x"], _near(limits, rows["mean"]), color=colour, linewidth=0.6, alpha=0.6)
    _draw_truth(first.points, axes)
    _mark_ood(first, axes)
    axes.set_ylim(limits)


def _band_style(colour: str) -> dict[str, Any]:
    """With an outline, which keeps a band in sight where it is thin."""
    return {"facecolor": (colour, 0.3), "edgecolor": (colour, 0.8), "linewidth": 0.4}


def _draw_training(points: PlotPoints, axes: Axes) -> None:
    axes.plot(thinned(points.train_x, MOST_POINTS), thinned(points.train_y, MOST_POINTS), **TRAINING)


def _draw_truth(points: PlotPoints, axes: Axes) -> None:
    if points.truth is not None:
        order = thinned(np.argsort(points.test_x), MOST_POINTS)
        axes.plot(points.test_x[order], points.truth[order], **TRUTH)


def _mark_ood(run: RunAlongX, axes: Axes) -> None:
    """The word stands above the axes, where no curve can cross it."""
    axes.margins(x=0 if run.ood else 0.03)
    for start, end in run.ood:
        axes.axvspan(start, end, **OOD)
        axes.text(
            (start + end) / 2, 1, "ood", transform=axes.get_xaxis_transform(), ha="center", va="bottom", size=TICK_SIZE
        )


def _limits(points: PlotPoints) -> tuple[float, float]:
    """Set by the data, so that panels can be compared and a wild band flattens nothing."""
    y = np.concatenate([points.train_y, points.test_y])
    margin = 0.12 * np.ptp(y) or 1.0
    return y.min() - margin, y.max() + margin


def _near(limits: tuple[float, float], y: pd.Series) -> pd.Series:
    """Coordinates far off the page break renderers."""
    low, high = limits
    return y.clip(low - 10 * (high - low), high + 10 * (high - low))
