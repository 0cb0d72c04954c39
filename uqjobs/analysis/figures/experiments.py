"""Score and coverage against a compared value, the number of training rows, or the severity of a test set."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from uqjobs.analysis.comparison import MethodResult
from uqjobs.analysis.figures.layout import Panel, Plot, lay_out
from uqjobs.analysis.figures.plotted_runs import MOST_METHODS, legend_line, method_style, metric_label
from uqjobs.analysis.figures.scales import drawable, fit_scale
from uqjobs.analysis.figures.ticks import mark_names, mark_values
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.further_tests import score_and_coverage
from uqjobs.analysis.metrics import METRICS, Metric
from uqjobs.analysis.tables.table import spelt_out
from uqjobs.analysis.text.wording import axes_text, is_number, value_text
from uqjobs.sweep.runs import Setting

SIZE_KEYS = ("data.train_size", "data.n_train", "data.indices.train")
SEVERITY_LABELS = {"noise": "Noise, in standard deviations", "scale": "Scale factor", "blank": "Share of cells blanked"}
STATED: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.7}


@dataclass
class Experiment:
    """Results along one axis. Each line has a point, which is a value and its result, for each value."""

    dataset: str
    axis: str
    title: str = ""
    lines: dict[str, list[tuple[Any, MethodResult]]] = field(default_factory=lambda: defaultdict(list))
    levels: list[MethodResult] = field(default_factory=list)  # the methods that do not have the axis
    log_span: float = 20  # the axis is logarithmic where its values differ so many times

    @property
    def points(self) -> list[tuple[Any, MethodResult]]:
        return [point for line in self.lines.values() for point in line]

    @property
    def metrics(self) -> list[Metric]:
        """Those of most of its data sets, which differ only where the shift or the ties do."""
        comparisons = {result.comparison: None for _, result in self.points}
        return list(Counter(tuple(score_and_coverage(each)) for each in comparisons).most_common(1)[0][0])


def experiment_plots(findings: Findings) -> Iterator[Plot]:
    by_size, by_value = _compared(findings)
    caption = "Each point is tuned on its own. A dotted level is a method that does not have the setting."
    yield from _plots(findings, "compared", "Scores against the compared values", caption, by_value)
    caption = "The rows for validation and calibration count as training rows."
    yield from _plots(findings, "size", "Scores against the number of training rows", caption, by_size)
    caption = "The same trained models, on test rows that are altered more and more."
    yield from _plots(findings, "severity", "Scores against severity", caption, list(_by_severity(findings)))


def _compared(findings: Findings) -> tuple[list[Experiment], list[Experiment]]:
    """Those along the training size, and the others."""
    found: dict[tuple[str, str], Experiment] = {}
    for comparison in findings.by_dataset:
        settings = {result: next(iter(result.grid.values())) for result in comparison.in_sweep_order}
        keys = dict.fromkeys(key for setting in settings.values() for key in setting.compared if key != "data.target")
        for key in keys:
            for result, setting in settings.items():
                dataset, line = _names_without(key, setting, result)
                experiment = found.setdefault((key, dataset), Experiment(dataset, key))
                if key in SIZE_KEYS:
                    experiment.axis, experiment.log_span = "Training rows", 4
                    rows = np.mean([size.train + size.validation + size.calibration for size in setting.data.sizes])
                    experiment.lines[line].append((round(rows), result))
                elif key in setting.compared:
                    experiment.lines[line].append((setting.compared[key], result))
                else:
                    experiment.levels.append(result)
    varied = {key: each for key, each in found.items() if len({value_text(value) for value, _ in each.points}) > 1}
    by_size = [each for (key, _), each in varied.items() if key in SIZE_KEYS]
    return by_size, [each for (key, _), each in varied.items() if key not in SIZE_KEYS]


def _names_without(key: str, setting: Setting, result: MethodResult) -> tuple[str, str]:
    """The data set's name and the method's, with every compared value but that of `key`."""
    of_data = key.startswith("data.")
    others = {
        name.removeprefix("data."): value
        for name, value in setting.compared.items()
        if name != key and name.startswith("data.") == of_data
    }
    ending = f" ({axes_text(others)})" if others else ""
    if of_data:
        return setting.base_dataset + ending, result.name
    return setting.dataset, setting.base_label + ending + result.name.removeprefix(result.method)


def _by_severity(findings: Findings) -> Iterator[Experiment]:
    for dataset, sets in findings.further_tests.items():
        for test, scores in (each for each in sets if None not in each.scores and len(each.scores) > 1):
            experiment = Experiment(dataset, SEVERITY_LABELS[test.kind], test.name, log_span=8)
            for severity, comparison in scores.items():
                for result in comparison.in_sweep_order:
                    experiment.lines[result.name].append((severity, result))
            yield experiment


def _plots(findings: Findings, name: str, title: str, caption: str, experiments: list[Experiment]) -> Iterator[Plot]:
    panels, metrics = [], []
    for experiment in experiments:
        styles = _styles(findings, experiment)
        legend = {line: legend_line(**style) for line, style in styles.items()}
        for metric in experiment.metrics:
            if any(result.has(metric) for _, result in experiment.points):
                draw, label = partial(_draw, experiment, styles, metric), metric_label(metric, metric.centre_title)
                topic, heading = experiment.title or experiment.axis, [experiment.title]
                panels.append(Panel(experiment.dataset, topic, draw, experiment.axis, label, heading, legend=legend))
                metrics.append(METRICS[metric.base])
    caption += " Bars are 95% intervals. A hollow point lacks some runs."
    if any(len(each.lines) + len(each.levels) > MOST_METHODS for each in experiments):
        caption += f" Only the first {MOST_METHODS} methods are drawn."
    yield from lay_out(name, title, f"{caption} {spelt_out(metrics)}", panels, in_pairs=True)


def _styles(findings: Findings, experiment: Experiment) -> dict[str, dict[str, Any]]:
    """A line looks as its first point does in the other figures."""
    styles, places = {}, Counter[str]()
    for line, points in experiment.lines.items():
        if not any(result.counts["n"] for _, result in points):
            continue
        first = points[0][1]
        styles[line] = method_style(findings, first.method, places[first.method])
        places[first.method] += 1
    for result in (each for each in experiment.levels if each.counts["n"]):
        styles[result.name] = method_style(findings, result.method) | {"marker": "", "linestyle": ":"}
    return dict(list(styles.items())[:MOST_METHODS])


def _draw(experiment: Experiment, styles: Mapping[str, dict[str, Any]], metric: Metric, axes: Axes) -> None:
    values = [value for value, _ in experiment.points]
    numeric, names = all(map(is_number, values)), list(dict.fromkeys(map(value_text, values)))
    lines = {line: points for line, points in experiment.lines.items() if line in styles}
    drawn, margins = [], []
    for place, (line, points) in enumerate(lines.items()):
        x = np.array([value if numeric else names.index(value_text(value)) for value, _ in points], float)
        results = [points[at][1] for at in np.argsort(x)]
        x, estimates = np.sort(x), np.array([result.estimate(metric) for result in results])
        score, low, high = drawable(np.where(np.isfinite(estimates), estimates, np.nan)).T
        # Each line is moved a little sideways, or its bars would hide those of the others.
        inches = min(0.025 if numeric else 0.08, 0.2 / len(lines)) * (place - (len(lines) - 1) / 2)
        moved = axes.transData + ScaledTranslation(inches, 0, axes.figure.dpi_scale_trans)
        style: dict[str, Any] = styles[line] | {"transform": moved} | ({} if numeric else {"linestyle": ""})
        axes.vlines(x, low, high, color=style["color"], linewidth=0.7, alpha=0.6, transform=moved)
        axes.plot(x, score, **style)
        lacking = [result.is_partial(metric) or result.counts["n"] < result.counts["planned"] for result in results]
        style = style | {"linestyle": "", "markerfacecolor": "white"}
        axes.plot(x[lacking], score[lacking], **style)
        drawn += list(score[~np.isnan(score)])
        margins += list((high - score)[~np.isnan(high)])
    for result in experiment.levels:
        if result.name in styles and np.isfinite(level := result.estimate(metric).value):
            drawn.append(drawable(level))
            axes.axhline(drawn[-1], **styles[result.name])
    if metric.ideal:
        drawn.append(float(metric.ideal))
        axes.axhline(drawn[-1], **STATED)
    if drawn:
        # A long bar may leave the panel; the points must not be flattened by it.
        margin = max(0.15 * np.ptp(drawn), min(1.2 * np.median(margins or [0]), np.ptp(drawn))) or 0.1
        least, most = np.add(metric.bounds, [-0.1 * margin, 0.1 * margin])
        axes.set_ylim(max(min(drawn) - margin, least), min(max(drawn) + margin, most))
        if not metric.ideal:
            fit_scale(axes, "y", drawn, far=5)
    if numeric:
        margin = 0.08 * np.ptp(values)
        axes.set_xlim(min(values) - margin, max(values) + margin)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not np.mod(values, 1).any()))
        mark_values(axes, np.unique(np.array(values, float)), experiment.log_span)
    else:
        mark_names(axes, names)
