"""A pool's progress and time left, from its workers' reports. No torch.

The planner's costs only weigh the groups that have not been timed yet, scaled by how the others turned out.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from uqjobs.launch.local.messages import Advanced
from uqjobs.launch.progress import InTraining, Progress, merged
from uqjobs.planning.packs import Group
from uqjobs.planning.schedule import seconds_to_train

LEAST_TIMED_SECONDS = 1.0


@dataclass
class _Account:
    """Of one group. Runs count in fractions."""

    planned_seconds: float  # for one run
    left: float
    timed_runs: float = 0.0
    timed_seconds: float = 0.0
    startup_seconds: float | None = None  # None until a worker has begun the group


@dataclass
class _HeldPack:
    account: _Account
    unsaved: int
    reported: float  # when
    done: float = 0.0  # of the unsaved runs
    training: InTraining | None = None


class Tracker:
    def __init__(self, groups: Sequence[Group]) -> None:
        self.accounts = [_Account(seconds_to_train(g, len(g.runs)) / len(g.runs), len(g.runs)) for g in groups]
        self.packs: dict[Hashable, _HeldPack] = {}  # by worker
        self.share = 0.0
        self.left_before = [account.left for account in self.accounts]

    def assign(self, worker: Hashable, group: int, runs: int, now: float) -> None:
        self.packs[worker] = _HeldPack(self.accounts[group], runs, now)

    def advance(self, worker: Hashable, report: Advanced, now: float) -> None:
        pack = self.packs[worker]
        runs, seconds, account = report.done - pack.done, now - pack.reported, pack.account
        account.left -= runs
        if report.is_steady and runs >= 0:
            account.timed_runs += runs
            account.timed_seconds += seconds
        elif not account.timed_runs:
            account.startup_seconds = (account.startup_seconds or 0.0) + seconds
        pack.done, pack.reported, pack.training = report.done, now, report.training

    def finish(self, worker: Hashable, runs: int, now: float) -> None:
        """So many of the worker's runs are saved."""
        pack = self.packs[worker]
        self.advance(worker, Advanced(runs, True, pack.training), now)
        pack.unsaved, pack.done = pack.unsaved - runs, 0.0

    def give_up(self, worker: Hashable) -> None:
        """Its unsaved runs have failed, and are no longer work to do."""
        pack = self.packs.pop(worker)
        pack.account.left -= pack.unsaved - pack.done

    def release(self, worker: Hashable) -> None:
        """What it had not saved is left for another worker, which will report what a checkpoint kept."""
        if pack := self.packs.pop(worker, None):
            pack.account.left += pack.done

    def progress(self) -> Progress:
        timed = sum(account.timed_seconds for account in self.accounts)
        planned = sum(account.timed_runs * account.planned_seconds for account in self.accounts)
        scale = timed / planned if timed and planned else 1.0

        def seconds(account: _Account, runs: float) -> float:
            is_timed = account.timed_runs and account.timed_seconds
            return runs * (account.timed_seconds / account.timed_runs if is_timed else scale * account.planned_seconds)

        startups = [account.startup_seconds for account in self.accounts if account.startup_seconds is not None]
        unbegun = sum(account.startup_seconds is None and not account.timed_runs for account in self.accounts)
        left = sum(seconds(account, account.left) for account in self.accounts)
        left += unbegun * sum(startups) / max(len(startups), 1)
        # The share grows by what was done since the last call, so that a new estimate neither stalls nor reverses it.
        gains = [max(before - account.left, 0) for before, account in zip(self.left_before, self.accounts, strict=True)]
        if gained := sum(map(seconds, self.accounts, gains)):
            self.share += (1 - self.share) * gained / (gained + max(left, 0))
        self.left_before = [before - gain for before, gain in zip(self.left_before, gains, strict=True)]
        packs = [pack for pack in self.packs.values() if pack.unsaved]
        longest = max((seconds(pack.account, pack.unsaved - pack.done) for pack in packs), default=0.0)
        return Progress(
            self.share,
            max(left / max(len(self.packs), 1), longest) if planned and timed >= LEAST_TIMED_SECONDS else None,
            merged(pack.training for pack in packs if pack.training),
        )
