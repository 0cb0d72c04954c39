from hypothesis import given, settings
from hypothesis import strategies as st

from uqjobs.launch.slurm.profile import Profile
from uqjobs.planning.packs import Group
from uqjobs.planning.tasks import MOST_TASKS, count_tasks, cut_pieces, divide
from uqjobs.sweep.runs import Run


def group(name, runs, seconds_per_run, width=16):
    members = [Run(f"{name}/{seed}", None, 0, seed) for seed in range(runs)]
    return Group(members, False, width, 4 * width, seconds_per_run, startup_seconds=0.0)


def tasks_for(groups, workers=1, **options):
    profile = Profile(**options)
    return count_tasks(cut_pieces(groups, profile), profile, workers)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 300), st.floats(1e-3, 50)), min_size=1, max_size=6), st.integers(1, 40))
def test_every_run_is_in_one_task_and_no_task_is_empty(shapes, tasks):
    groups = [group(name, *shape) for name, shape in enumerate(shapes)]
    pieces = cut_pieces(groups, Profile())
    shares = divide(pieces, tasks := min(tasks, len(pieces)))
    assert len(shares) == tasks
    assert all(shares)
    assert sorted(run_id for share in shares for run_id in share) == sorted(r.run_id for g in groups for r in g.runs)


def test_tasks_are_balanced_by_cost_and_meet_few_shapes():
    cost = {"slow": 1.0, "middling": 0.1, "quick": 0.01}
    shares = divide(cut_pieces([group(name, 3200, seconds) for name, seconds in cost.items()], Profile()), 8)
    names = [[run_id.partition("/")[0] for run_id in share] for share in shares]
    seconds = [sum(map(cost.get, share)) for share in names]
    assert max(seconds) / min(seconds) < 1.1
    assert sum(len(set(share)) for share in names) <= 8 + len(cost) - 1


def test_the_number_of_tasks_follows_the_work_the_limits_and_the_devices():
    ten_hours = [group("a", 3200, 11.25)]
    assert tasks_for([group("a", 100, 0.1)]) == 1
    assert tasks_for(ten_hours, time_min=600, max_parallel=8) == 8
    assert tasks_for(ten_hours, time_min=30, max_parallel=8) == 40
    assert tasks_for(ten_hours, workers=4, time_min=30, max_parallel=8) == 10
    assert tasks_for([group("a", 3200, 11.25, width=1600)], max_parallel=8) == 2
    assert tasks_for(ten_hours, packs_per_task=5) == 10
    assert tasks_for([group("a", 5000, 3600, width=1)]) == MOST_TASKS
