"""Figures about training: a metric against each hyperparameter, and learning curves."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from uqjobs.analysis.figures.layout import Panel, Plot, lay_out
from uqjobs.analysis.figures.plotted_runs import SAMPLE_NOTE, PlottedRuns, legend_line, method_style
from uqjobs.analysis.figures.scales import drawable, fit_scale, thinned
from uqjobs.analysis.figures.ticks import mark_names, mark_values
from uqjobs.analysis.metrics import METRICS, Metric
from uqjobs.analysis.statistics import mean_interval
from uqjobs.analysis.tables.table import spelt_out
from uqjobs.analysis.text.wording import capitalised, is_number, value_text

MOST_GRID_VALUES = 8  # a numeric axis with more is drawn as a random search
MOST_DOTS = 500
BAND: dict[str, Any] = {"alpha": 0.15, "linewidth": 0}


def hyperparameter_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    panels = []
    for plotted in datasets:
        select = plotted.comparison.select
        validated = plotted.comparison.runs[select].notna().any()
        metric = plotted.findings.metrics[select] if validated else plotted.comparison.lead
        settings = _score_settings(plotted, metric)
        for axis in dict.fromkeys(axis for axes in settings["axes"] for axis in axes):
            having = settings[[axis in axes for axes in settings["axes"]]]
            having = having.assign(value=pd.Series([axes[axis] for axes in having["axes"]], having.index, object))
            if having["value"].map(value_text).nunique() < 2:
                continue
            legend = {each: legend_line(**method_style(plotted.findings, each)) for each in having["method"].unique()}
            label = f"{capitalised(metric.title) if validated else f'Test {metric.title}'} (lower is better)"
            draw = partial(_draw_axis, plotted, having)
            panels.append(Panel(plotted.dataset, axis, draw, axis, label, legend=legend))
    caption = (
        "On a grid, each point is the best setting with that value, with its 95% interval. In a random search, each "
        f"point is a setting (up to {MOST_DOTS} of a method), and the line and band are the median and quartiles of "
        "neighbours. Hollow points lost runs; settings with no score are absent."
    )
    yield from lay_out("hyperparameters", "Hyperparameters", caption, panels)


def curve_plots(datasets: Sequence[PlottedRuns]) -> Iterator[Plot]:
    panels = []
    for plotted in datasets:
        curves = plotted.curves(pd.concat(plotted.sampled.values()))
        trained = {each.name for each, runs in plotted.sampled.items() if len(plotted.curves(runs))}  # no estimator
        legend = {name: line for name, line in plotted.legend.items() if name in trained}
        for column, label in (("train_nll", "Training NLL"), ("val_nll", "Validation NLL")):
            if curves[column].notna().any():
                draw = partial(_draw_curves, plotted, column)
                panels.append(Panel(plotted.dataset, label, draw, "Epoch", f"{label} (lower is better)", legend=legend))
    caption = f"The median and quartiles at the setting chosen most often, among {SAMPLE_NOTE}. "
    caption += spelt_out([METRICS["nll"]])
    yield from lay_out("learning", "Learning curves", caption, panels)


def _score_settings(plotted: PlottedRuns, metric: Metric) -> pd.DataFrame:
    """A row for each searched setting that has a finite score."""
    comparison, shown = plotted.comparison, {result.method for result in plotted.results}
    runs = comparison.runs[comparison.runs["method"].isin(shown)]
    keys = [runs["method"], runs["setting"]]
    lost = (runs["status"] != "ok").groupby(keys, sort=False).mean().rename("lost")
    replicates = runs[metric.name].groupby([*keys, runs[comparison.unit]]).mean().unstack().reindex(lost.index)
    score, low, high = mean_interval(replicates.to_numpy(float), comparison.overlap)
    grids = plotted.findings.planned.settings
    axes = [grids[comparison.dataset, method][digest].axes for method, digest in lost.index]
    settings = lost.reset_index().assign(axes=axes, score=drawable(score), low=drawable(low), high=drawable(high))
    return settings[np.isfinite(score)]


def _draw_axis(plotted: PlottedRuns, settings: pd.DataFrame, axes: Axes) -> None:
    numeric = all(map(is_number, settings["value"]))
    codes, names = pd.factorize(settings["value"].map(value_text))
    settings = settings.assign(x=settings["value"].astype(float) if numeric else codes)
    drawn: list[float] = []
    margins: list[float] = []
    methods = settings.groupby("method", sort=False)
    for place, (method, rows) in enumerate(methods):
        rows = rows.sort_values("x")
        style = method_style(plotted.findings, method)
        # Where several axes change with every setting, a line through them would credit one with it all.
        confounded = rows["x"].is_unique and len(rows) > 2 and len(rows["axes"].iloc[0]) > 1
        if numeric and (confounded or rows["x"].nunique() > MOST_GRID_VALUES):
            _draw_trend(rows, style["color"], axes)
            style |= {"linestyle": "", "markersize": 2.5, "alpha": 0.6, "mew": 0.5}
        else:
            rows = rows.sort_values(["x", "lost", "score"]).drop_duplicates("x")
            margins += list((rows["high"] - rows["score"]).dropna())
            if numeric:
                axes.fill_between(rows["x"], rows["low"], rows["high"], color=style["color"], **BAND)
            else:
                rows = rows.assign(x=rows["x"] + 0.4 * ((place + 0.5) / len(methods) - 0.5))
                axes.vlines(rows["x"], rows["low"], rows["high"], color=style["color"])
                style |= {"linestyle": ""}
        rows = thinned(rows, MOST_DOTS)
        axes.plot(rows["x"], rows["score"], **style)
        incomplete = rows[rows["lost"] > 0]
        style |= {"linestyle": "", "markerfacecolor": "white", "alpha": 1}
        axes.plot(incomplete["x"], incomplete["score"], **style)
        drawn += list(rows["score"])
    _keep_near(axes, drawn, 1.3 * np.median(margins or [0]))
    fit_scale(axes, "y", drawn)
    if numeric:
        mark_values(axes, np.unique(settings["x"]))
    else:
        mark_names(axes, list(names))


def _draw_trend(rows: pd.DataFrame, colour: str, axes: Axes) -> None:
    if len(rows) > MOST_GRID_VALUES:
        bins = rows.groupby(np.arange(len(rows)) * min(10, int(len(rows) ** 0.5)) // len(rows))
        x, scores = bins["x"].median(), bins["score"]
        axes.fill_between(x, scores.quantile(0.25), scores.quantile(0.75), color=colour, **BAND)
        axes.plot(x, scores.median(), color=colour)


def _keep_near(axes: Axes, scores: list[float], room: float = 0) -> None:
    """A wide band may leave the panel; the points must not be flattened by it."""
    low, high = axes.get_ylim()
    if margin := max(np.ptp(scores), room):
        axes.set_ylim(max(low, min(scores) - margin), min(high, max(scores) + margin))


def _draw_curves(plotted: PlottedRuns, column: str, axes: Axes) -> None:
    drawn: list[float] = []
    for place, result in enumerate(plotted.results):
        runs = plotted.sampled[result]
        curves = plotted.curves(runs[runs["setting"] == runs["setting"].mode().iloc[0]]).dropna(subset=column)
        if curves.empty:
            continue
        by_epoch = curves.assign(nll=drawable(curves[column])).groupby("epoch")["nll"]
        # Late epochs that few runs reached would show only those that did not stop early.
        reached = curves.groupby("run_id")["epoch"].max().median()
        low, median, high = (by_epoch.quantile(share).loc[:reached] for share in (0.25, 0.5, 0.75))
        style = plotted.style(result)
        axes.fill_between(median.index, low, high, color=style["color"], **BAND)
        axes.plot(median.index, median, markevery=(place % 4 % len(median), 4), **style)
        drawn += list(median)
    if drawn:
        _keep_near(axes, drawn)
    fit_scale(axes, "y", drawn, span=15)
