import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

import uqjobs
from uqjobs.analysis import analyse
from uqjobs.analysis.figures import plots
from uqjobs.analysis.figures.scales import fit_scale, scale_note
from uqjobs.errors import InputError

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.xdist_group("figures")]

TWO = {"dropout": {}, "ensemble": {}}


def figure(findings, name, **options):
    return next(plot.figure for plot in plots(findings, **options) if plot.name == name)


def coloured_lines(axes):
    return [line for line in axes.lines if line.get_color() not in ("black", "#222222")]


@pytest.fixture(scope="module")
def cubic(results):
    def outcome(run, noise):
        return (
            "diverged"
            if (run.setting.label, run.seed) == ("ensemble", 0)
            else {"nll": 1, "nll_ood": [5, 1, 9, 3, 2][run.seed]}
        )

    return results(outcome, points=True, seeds=5, methods=TWO)


@pytest.mark.parametrize(("seed", "shown", "title"), [(None, 3, "median seed (3)"), (1, 1, "seed 1")])
def test_bands_show_the_median_seed_or_the_chosen_one(cubic, seed, shown, title):
    axes = figure(analyse(cubic), "bands", seed=seed).axes[0]
    points = uqjobs.load_predictions(cubic, uqjobs.load_runs(cubic).query(f"method == 'dropout' and seed == {shown}"))
    assert axes.get_title() == f"dropout\n{title}"
    np.testing.assert_allclose(coloured_lines(axes)[0].get_xydata(), np.c_[np.linspace(-6, 6, 30), points["mean"]])
    top = points["mean"] + 2 * np.sqrt(points["aleatoric_var"] + points["epistemic_var"])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top.max())


def test_the_close_view_shows_the_band_about_the_true_curve_and_labels_the_ood_region(cubic):
    findings, x = analyse(cubic), np.linspace(-6, 6, 30)
    points = uqjobs.load_predictions(cubic, uqjobs.load_runs(cubic).query("method == 'dropout' and seed == 1"))
    heights = {}
    for name in ("bands", "residuals"):
        axes = figure(findings, name, seed=1).axes[0]
        outline = axes.collections[0].get_paths()[0].vertices
        heights[name] = np.ptp((axes.transData - axes.transAxes).transform(outline[outline[:, 0] == x[15]])[:, 1])
        shaded = [
            any(each.get_x() <= at <= each.get_x() + each.get_width() + 1e-9 for each in axes.patches) for at in x
        ]
        assert shaded == list(points["ood"]) and [text.get_text() for text in axes.texts] == ["ood", "ood"]
    np.testing.assert_allclose(coloured_lines(axes)[0].get_ydata(), points["mean"] - x**3, atol=1e-4)
    assert heights["residuals"] > max(0.2, 3 * heights["bands"])


@pytest.mark.parametrize(("shift", "marked"), [({}, 0), ({"shift": "gap"}, 1), ({"shift": "tail", "by": "flow"}, 0)])
def test_a_table_has_an_ood_region_only_where_it_is_shifted_along_the_axis(results, table, shift, marked):
    data = table | {"features": "heat", "splits": 1} | shift
    axes = figure(analyse(results(points=True, seeds=1, data=data, methods=TWO)), "residuals").axes[0]
    assert len(axes.texts) == len(axes.patches) == marked
    assert "predictive mean" in axes.get_ylabel() and not coloured_lines(axes)[0].get_ydata().any()


def test_the_gap_that_was_held_out_is_marked_though_another_is_wider(results, table, tmp_path):
    x = np.r_[np.arange(95.0), 1000 + np.arange(5)]
    np.savetxt(tmp_path / "far.csv", np.c_[x, np.sin(x)], delimiter=",", header="x,y", comments="")
    data = [{"kind": "table", "path": str(tmp_path / "far.csv"), "target": "y", "shift": "gap"}, table]
    findings = analyse(results(points=True, seeds=1, data=[each | {"splits": 1} for each in data], methods=["dropout"]))
    plot = next(each for each in plots(findings) if each.name == "data")
    [shade] = plot.figure.axes[0].patches
    assert 25 < shade.get_x() < 40 and 30 < shade.get_width() < 45 and plot.title == "The data: far"


def test_a_seed_without_a_result_says_so_and_an_unknown_one_is_refused(cubic):
    assert figure(analyse(cubic), "bands", seed=0).axes[1].get_title() == "ensemble\nno result for seed 0"
    with pytest.raises(InputError, match="No run has seed 7"):
        figure(analyse(cubic), "bands", seed=7)


def test_a_method_keeps_its_colour_in_every_figure_and_under_a_filter(cubic):
    colour = coloured_lines(figure(analyse(cubic), "bands").axes[1])[0].get_color()
    for plot in plots(analyse(cubic, where={"method": "ensemble"})):
        if plot.name != "data":
            assert {line.get_color() for axes in plot.figure.axes for line in coloured_lines(axes)} == {colour}


def test_the_callers_matplotlib_settings_neither_change_nor_intrude(cubic):
    with mpl.rc_context({"text.usetex": True, "axes.facecolor": "red"}):
        before = dict.copy(mpl.rcParams)
        drawn = plots(analyse(cubic))
        assert next(drawn).figure.axes[0].get_facecolor() == (1, 1, 1, 1)
        assert dict.copy(mpl.rcParams) == before


def test_calibrated_predictions_lie_on_the_diagonal_and_few_runs_are_read(results, table):
    def outcome(run, noise):
        return abs(run.seed - 2)

    folder = results(outcome, points=True, seeds=30, data=table | {"test": 0.5, "splits": 1}, methods={"dropout": {}})
    runs = uqjobs.load_runs(folder)
    stated, observed = coloured_lines(figure(analyse(folder), "calibration").axes[0])[0].get_data()
    pit = uqjobs.load_predictions(folder, runs[runs["seed"] < 20])["pit"].to_numpy()
    np.testing.assert_allclose(observed, [np.mean(abs(pit - 0.5) <= level / 2) for level in stated])
    np.testing.assert_allclose(observed, stated, atol=0.05)


def test_a_grid_is_a_line_and_a_random_search_a_scatter_on_a_log_axis(results, table):
    methods = {"dropout": {"p": {"grid": [0.1, 0.2]}}, "ensemble": {"train": {"lr": {"loguniform": [1e-5, 1]}}}}
    folder = results(
        lambda run, _: getattr(run.setting.method, "p", 1), samples=30, seeds=1, data=table, methods=methods
    )
    grid, search = figure(analyse(folder), "hyperparameters").axes
    np.testing.assert_allclose(grid.lines[0].get_xydata(), [[0.1, 0.1], [0.2, 0.2]])
    assert (grid.get_xlabel(), search.get_xlabel()) == ("p", "train.lr, log scale")
    assert "lower is better" in grid.get_ylabel()
    trend, dots, _ = search.lines
    assert (search.get_xscale(), len(trend.get_xdata()), len(dots.get_xdata()), dots.get_linestyle()) == (
        "log",
        5,
        30,
        "None",
    )


@pytest.mark.parametrize("values", [[3, 3.2, 1e6], [-1.3, -1.2, 1e6], [3, 30, 300, 3000], [3, 3.2, 1e300]])
def test_far_values_leave_the_near_ones_apart(values):
    axes = Figure().add_subplot()
    fit_scale(axes, "x", values)
    places = (axes.transData - axes.transAxes).transform([(min(value, 1e100), 0) for value in values])[:, 0]
    assert (np.diff([0, *places, 1]) > 0).all() and places[1] - places[0] > 0.2
    assert "log scale" in scale_note(axes.xaxis) and not scale_note(axes.yaxis)


def assert_fits(plot):
    """Each panel lies within its tile, which is all that a phone shows of it, and the legend below them all."""
    renderer, page, dpi = FigureCanvasAgg(plot.figure).get_renderer(), plot.figure.bbox, plot.figure.dpi
    rooms = [
        Bbox.from_bounds(
            each.left * dpi, page.height - (each.top + each.height) * dpi, each.width * dpi, each.height * dpi
        )
        for each in plot.tiles
    ]
    rooms += [Bbox.from_extents(0, 0, page.width, rooms[-1].y0)] * len(plot.figure.legends)
    for part, room in zip((*plot.figure.axes, *plot.figure.legends), rooms, strict=True):
        box = part.get_tightbbox(renderer)
        assert room.contains(*box.min) and room.contains(*box.max), (plot.name, box, room)


def test_twelve_methods_fit_their_figures(results, table):
    methods = {
        f"A-RATHER-LONG-LABEL-{size}" * (1 + size % 3): {"method": "ensemble", "members": size} for size in range(1, 13)
    }
    for plot in plots(analyse(results(points=True, seeds=1, data=table | {"splits": 2}, methods=methods))):
        assert_fits(plot)


def test_figures_of_one_input_fit_too(cubic):
    for plot in plots(analyse(cubic)):
        assert_fits(plot)


def test_long_titles_are_broken_into_lines_and_stay_apart(results, table):
    names = [f"plant (indices.train=idx/train{size}_{{split}}.txt)" for size in (50, 200)]
    names += [f"{'long ' * 20}{middle}{' long' * 20}" for middle in "ab"]
    data = [table | {"name": name, "test": 0.1 * place, "splits": 1} for place, name in enumerate(names, 1)]
    plot = next(each for each in plots(analyse(results(seeds=1, data=data, methods=TWO))) if each.name == "scores")
    titles = ["".join(axes.get_title().split()) for axes in plot.figure.axes]
    assert titles[:2] == ["".join(name.split()) for name in names[:2]] and len(set(titles)) == 4
    assert_fits(plot)
