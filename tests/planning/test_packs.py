from itertools import pairwise
from math import ceil

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.training.harness import table
from uqjobs.planning.costs import Workload
from uqjobs.planning.packs import PACK_CELLS, group_runs
from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.devices import LANES
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.training import TrainSettings


def groups(source, *overrides, wanted=slice(None)):
    sweep = load_sweep(source, overrides).sweep
    return group_runs(sweep, [run.run_id for run in sweep.runs()][wanted], "cpu")


def test_scalars_share_a_pack_and_shapes_do_not():
    sweep = {
        "name": "grid",
        "data": {"kind": "cubic"},
        "model": {"hidden": {"grid": [[4], [8]]}},
        "train": {"lr": {"grid": [0.1, 0.01]}, "weight_decay": {"grid": [0, 0.1]}},
        "methods": {"dropout": {"p": {"grid": [0.1, 0.2, 0.3]}}, "twin": {"method": "dropout", "p": 0.1}},
    }
    assert [len(group.runs) for group in groups(sweep)] == [12, 12]


def test_compiling_follows_the_whole_sweep_and_not_what_is_left():
    assert not any(group.compiled for group in groups("cubic"))
    (last,) = groups("cubic", "seeds=5000", wanted=slice(-1, None))
    assert last.compiled and last.planned == 5000


def test_the_tabular_network_is_compiled_for_large_sweeps_only():
    sweep = {"name": "t", "data": {"kind": "cubic"}, "model": {"kind": "tabular"}, "methods": ["ensemble"]}
    assert [groups(sweep, f"seeds={seeds}")[0].compiled for seeds in (10, 1000)] == [False, True]


@settings(derandomize=True, max_examples=200)
@given(st.sampled_from(["cpu", "cuda"]), st.integers(1, 1024), st.integers(1, 5000))
def test_blocks_are_as_narrow_as_the_work(device, units, networks):
    workload = Workload.of_mlp(32, 8, (units, units))
    widest, width = workload.width(device, True), workload.width(device, True, networks)
    unit = LANES if workload.in_lanes(device, True) else 1
    assert width <= widest and width % unit == 0
    assert ceil(networks / width) == ceil(networks / widest)
    assert width < 1.25 * networks / ceil(networks / width) + unit


@settings(derandomize=True, max_examples=200)
@given(st.integers(2, 10**6), st.integers(1, 500), st.integers(1, 300), st.integers(1, 50), st.booleans())
def test_stops_rise_to_the_last_step(rows, batch, budget, evaluations, in_steps):
    train = TrainSettings(batch_size=batch, evaluations=evaluations, **{"steps" if in_steps else "epochs": budget})
    timeline = Timeline.of(train, rows)
    assert timeline.steps == (budget if in_steps else budget * -(-rows // batch))
    assert len(timeline.stops) <= evaluations + train.early_evaluations
    for stops in (timeline.stops, timeline.refit(train, rows + rows // 9).stops):
        assert all(earlier < later for earlier, later in pairwise((0, *stops)))


def test_a_pack_holds_no_more_splits_than_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setitem(PACK_CELLS, "cpu", 4 * 400 * 3)  # four copies of the table
    data = table(tmp_path) | {"splits": 25}
    for group in groups({"data": data, "seeds": 2, "model": {"hidden": [8]}, "methods": ["single", "linear"]}):
        assert len({run.split for run in group.runs[: group.most]}) == 4
