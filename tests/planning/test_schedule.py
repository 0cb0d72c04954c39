import heapq

from hypothesis import given, settings
from hypothesis import strategies as st

from uqjobs.planning.packs import Group
from uqjobs.planning.schedule import Pack, PackScheduler, seconds_to_train, useful_workers


def group(runs, seconds_per_run=0.004, width=16, most=1024, startup=0.3, compiled=False):
    return Group(list(range(runs)), compiled, width, most, seconds_per_run, startup)


def simulate(groups, workers, real_startup=None, slowness=1.0):
    """The time until the last worker ends, and each worker's packs."""
    scheduler, packs, end = PackScheduler(groups, workers), [[] for _ in range(workers)], 0.0
    idle = [(0.0, worker, 0.0) for worker in range(workers)]
    while idle:
        end, worker, took = heapq.heappop(idle)
        if packs[worker]:
            scheduler.note_time(packs[worker][-1], took)
        if pack := scheduler.next_pack(packs[worker][-1].group if packs[worker] else None):
            took = slowness * seconds_to_train(groups[pack.group], len(pack.positions))
            if all(earlier.group != pack.group for earlier in packs[worker]):
                took += groups[pack.group].startup_seconds if real_startup is None else real_startup
            packs[worker].append(pack)
            heapq.heappush(idle, (end + took, worker, took))
    return end, packs


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(1, 900), st.floats(1e-4, 5), st.sampled_from([1, 16, 64])), min_size=1, max_size=6),
    st.integers(1, 9),
)
def test_every_run_is_dealt_once_in_packs_that_are_not_too_wide(shapes, workers):
    groups = [group(runs, seconds, width, most=4 * width) for runs, seconds, width in shapes]
    packs = [pack for own in simulate(groups, workers)[1] for pack in own]
    dealt = sorted((pack.group, position) for pack in packs for position in pack.positions)
    assert dealt == [(number, position) for number, each in enumerate(groups) for position in each.runs]
    assert all(len(pack.positions) <= groups[pack.group].most for pack in packs)


def test_two_workers_nearly_halve_the_time_of_an_odd_number_of_shapes():
    for groups in ([group(4000)], [group(1000)] * 5, [group(3000), group(200), group(50)]):
        for slowness in (0.7, 1, 3):
            assert simulate(groups, 1, slowness=slowness)[0] / simulate(groups, 2, slowness=slowness)[0] > 1.8


def test_a_compiled_shape_is_shared_only_once_the_cache_has_proved_warm():
    groups = [group(1000, startup=25, compiled=True)] * 5

    def shapes_met(packs):
        return sum(len({pack.group for pack in own}) for own in packs)

    assert shapes_met(simulate(groups, 2)[1]) == 5
    assert shapes_met(simulate(groups, 2, real_startup=0.2)[1]) == 6
    assert simulate(groups, 1, real_startup=0.2)[0] / simulate(groups, 2, real_startup=0.2)[0] > 1.8


def test_workers_are_started_only_while_they_repay_their_start_up():
    assert useful_workers([group(20), group(20)], available=64) == 1
    assert useful_workers([group(100_000)], available=64) == 64
    assert useful_workers([group(15_000, startup=25)], available=64) == 2
    assert useful_workers([group(16, seconds_per_run=100)], available=64) == 1


def test_a_dead_workers_runs_come_back_in_halves():
    scheduler = PackScheduler([group(5)], workers=1)
    scheduler.retry(scheduler.next_pack(None))
    assert {scheduler.next_pack(None), scheduler.next_pack(None)} == {Pack(0, range(2), 1), Pack(0, range(2, 5), 1)}
    assert not scheduler.has_work
