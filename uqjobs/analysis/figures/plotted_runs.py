"""Which runs of a data set the figures show, and how each method looks in them."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.text.wording import capitalised
from uqjobs.data.stored import PlotPoints, load_plot_points
from uqjobs.folder import Folder
from uqjobs.store.results import load_curves

MOST_METHODS = 12
MOST_RUNS = 20  # of each method, whose predictions are read
MOST_POINTS = 50_000  # over those runs, unless the first alone has more

# Okabe and Ito's colours, without the yellow, then Paul Tol's muted ones. So many need the markers too.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"),
    *("#332288", "#999933", "#882255", "#44AA99", "#777777", "#000000"),
)
MARKERS = "osD^vP*X<>hpd"
DASHES = ("-", "--", ":", "-.")
SAMPLE_NOTE = f"up to {MOST_RUNS} runs of each method, lowest seeds first"


def method_style(findings: Findings, method: str, place: int = 0) -> dict[str, Any]:
    """The settings of one method share its colour, and differ in their dashes and markers by their `place`."""
    index = findings.planned.methods.index(method)
    colour, marker = COLOURS[index % len(COLOURS)], MARKERS[(index + place) % len(MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": DASHES[place % len(DASHES)]}


def metric_label(metric: Metric, text: str = "") -> str:
    """An axis's label: `text` or the metric's title, and which way is better."""
    return capitalised(text or metric.title) + (f" ({metric.better})" if metric.better else "")


def legend_line(**style: Any) -> Artist:
    return Line2D([], [], **style)


class PlottedRuns:
    """The methods at the top of the table, with a bounded sample of their predictions and learning curves."""

    def __init__(self, findings: Findings, comparison: Comparison, seed: int | None) -> None:
        self.findings, self.comparison, self.seed = findings, comparison, seed
        self.dataset = comparison.dataset
        top = [result for result in comparison.results if result.counts["n"]][:MOST_METHODS]
        self.results = sorted(top, key=comparison.in_sweep_order.index)

    def style(self, result: MethodResult) -> dict[str, Any]:
        place = [each for each in self.results if each.method == result.method].index(result)
        return method_style(self.findings, result.method, place)

    @property
    def legend(self) -> dict[str, Artist]:
        return {result.name: legend_line(**self.style(result)) for result in self.results}

    @cached_property
    def one_run(self) -> dict[MethodResult, pd.DataFrame]:
        """Each method's run of median score, among those of the chosen seed if there is one. It may have none."""
        one_run = {}
        for result in self.results:
            runs = result.finished if self.seed is None else result.finished[result.finished["seed"] == self.seed]
            one_run[result] = runs.sort_values(self.comparison.lead.name, kind="stable").iloc[len(runs) // 2 :].head(1)
        return one_run

    def one_run_title(self, result: MethodResult) -> str:
        run = self.one_run[result]
        if run.empty:
            return f"no result for seed {self.seed}"
        seed, split = run["seed"].iloc[0], run["split"].iloc[0]
        median = "median " if self.seed is None and result.counts["n"] > 1 else ""
        if self.comparison.unit == "split":
            return f"{median}run: split {split}, seed {seed}"
        return f"median seed ({seed})" if median else f"seed {seed}"

    @cached_property
    def sampled(self) -> dict[MethodResult, pd.DataFrame]:
        count = max(1, min(MOST_RUNS, MOST_POINTS // self.comparison.data.sizes[0].test))
        return {result: result.finished.nsmallest(count, ["seed", "split"]) for result in self.results}

    @cached_property
    def example(self) -> PlotPoints | None:
        """The points of the first run, if the data has one input."""
        return self.plot_points(self.sampled[self.results[0]])

    def plot_points(self, runs: pd.DataFrame) -> PlotPoints | None:
        folder, split, seed = (runs[column].iloc[0] for column in ("folder", "split", "seed"))
        return load_plot_points(Folder(Path(folder)).data, self.comparison.data, int(split), int(seed))

    @cached_property
    def _predictions(self) -> pd.DataFrame:
        points = self.findings.planned.predictions(pd.concat([*self.sampled.values(), *self.one_run.values()]))
        return points.assign(std=(points["aleatoric_var"] + points["epistemic_var"]) ** 0.5)

    @cached_property
    def _curves(self) -> pd.DataFrame:
        runs = pd.concat(self.sampled.values())[["folder", "run_id", "attempt"]].drop_duplicates("run_id")
        return pd.concat([load_curves(folder, part) for folder, part in runs.groupby("folder")], ignore_index=True)

    def predictions(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Of runs in `sampled` or `one_run`, with the total `std`."""
        return self._predictions[self._predictions["run_id"].isin(runs["run_id"])]

    def curves(self, runs: pd.DataFrame) -> pd.DataFrame:
        return self._curves[self._curves["run_id"].isin(runs["run_id"])]
