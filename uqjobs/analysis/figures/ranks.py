"""The critical-difference diagram: mean ranks over the data sets, and which of them cannot be told apart."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes

from uqjobs.analysis.figures.layout import Panel, Plot, lay_out
from uqjobs.analysis.figures.plotted_runs import method_style
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.text.claims import describe_rank_tests
from uqjobs.analysis.text.wording import counted, number

MOST_RANKED = 20
BARS_IN_A_ROW = 2


def rank_plots(findings: Findings) -> Iterator[Plot]:
    ranks = findings.overall
    if not (names := ranks.names[:MOST_RANKED]):
        return
    bars = list(dict.fromkeys((first, min(last, len(names) - 1)) for first, last in ranks.cliques))
    bars = [(first, last) for first, last in bars if first < last]
    blank = [""] * -(-len(bars) // BARS_IN_A_ROW)  # the rows that the bars take, between the axis and the names
    draw = partial(_draw, findings, names, bars, len(blank))
    heading = ["Mean rank (1 is best)", " "]  # the blank line makes room for the axis
    panel = Panel("", "", draw, "", title=heading, rows=[*blank, *names], words_on_top=True)
    caption = f"Ranks by {ranks.lead_title} over {counted(len(ranks.ranked), 'data set')}. "
    caption += "A thick bar joins methods among which no difference is detected. " * bool(bars)
    caption += f"The first {len(names)} of {len(ranks.names):,} methods are drawn. " * (len(names) < len(ranks.names))
    title = "Critical-difference diagram" if ranks.is_tested else "Mean ranks"
    yield from lay_out("ranks", title, caption + describe_rank_tests(ranks), [panel])


def _draw(findings: Findings, names: list[str], bars: list[tuple[int, int]], blank: int, axes: Axes) -> None:
    ranks, top = findings.overall, -0.6
    means = [ranks.mean[name] for name in names]
    end = len(ranks.names) if len(names) == len(ranks.names) else max(means)
    span = max(end - 1, 1)
    left = 1 - 0.16 * span  # room for the first method's number
    for place, (name, mean) in enumerate(zip(names, means, strict=True), start=blank):
        style = method_style(findings, ranks.ranked[0].by_name[name].method)
        axes.plot([left, mean, mean], [place, place, top], color=style["color"], linewidth=0.9)
        axes.plot(mean, place, markersize=4, **style)
        axes.annotate(number(mean, 2), (mean, place), (-3, 1.5), textcoords="offset points", ha="right", size=6.5)
    for place, (first, last) in enumerate(bars):
        ends = [means[first], means[last]]
        axes.plot(
            ends,
            [place / BARS_IN_A_ROW - 0.2] * 2,
            color="black",
            linewidth=2.5,
            solid_capstyle="projecting",
            marker="s",
            markersize=1.5,
        )
    axes.set_xlim(left, end + 0.04 * span)
    axes.set_xticks(range(1, int(end) + 1, 1 + int(end) // 11))
    axes.xaxis.tick_top()
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
