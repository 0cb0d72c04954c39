"""Sending a request to Slurm: whole or not at all."""

import logging
import os
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass
from functools import partial

from uqjobs.launch.local.messages import TrainingRequest
from uqjobs.launch.outcome import DryRun
from uqjobs.launch.slurm.commands import SlurmRefusedError, all_nodes_in_service, array_id, is_final, refusal
from uqjobs.launch.slurm.executors import memory_gb, report_executor, report_refused, script_of, task_executor
from uqjobs.launch.slurm.inside import call_without_checkpoints, report_task, train_task
from uqjobs.launch.slurm.profile import Profile
from uqjobs.launch.slurm.queueing import await_verdict, check_can_start, refused, submit_calls, withdrawn_on_error
from uqjobs.launch.slurm.records import Record, Submission, Task
from uqjobs.planning.packs import group_runs
from uqjobs.planning.schedule import count_packs
from uqjobs.planning.tasks import count_tasks, cut_pieces, divide
from uqjobs.stacking.devices import Device
from uqjobs.sweep.manifest import write_manifest

log = logging.getLogger("uqjobs")


@dataclass
class SlurmSubmitter:
    """What a request needs of the cluster. Making one changes nothing."""

    request: TrainingRequest
    profile: Profile

    def __post_init__(self) -> None:
        request, profile = self.request, self.profile
        self.device: Device = "cuda" if profile.gpus and request.device != "cpu" else "cpu"
        self.groups = group_runs(request.sweep, request.run_ids, self.device)
        self.pieces = cut_pieces(self.groups, profile)
        self.workers = request.workers or (profile.gpus if self.device == "cuda" else profile.task_cpus)
        self.tasks = count_tasks(self.pieces, profile, self.workers) if self.pieces else 0
        self.submission = Submission.new(request.folder, request.sweep.name)
        self.executor = task_executor(self.submission, profile)

    def preview(self) -> DryRun:
        profile, packs = self.profile, count_packs(self.groups)
        if not self.tasks:
            return DryRun(0, packs, self.device)
        if reason := refusal(script_of(self.executor)):
            if is_final(reason) or all_nodes_in_service(self.executor.parameters["partition"]):
                raise refused(reason)
            log.warning("%s Some nodes are out of service. If they suit the profile, the jobs will wait.", reason)
        minutes = sum(piece.seconds for piece in self.pieces) / (60 * self.tasks * self.workers)
        resources = (
            f"GPUs {profile.gpus}, CPUs {profile.task_cpus}, {memory_gb(profile):g} GB, {profile.time_min} min "
            f"(roughly {minutes:.1f} min of work); {min(profile.max_parallel, self.tasks)} at a time"
        )
        script = script_of(self.executor, self.tasks, array_parallelism=profile.max_parallel)
        return DryRun(len(self.request.run_ids), packs, self.device, self.tasks, resources, script)

    def submit(self, with_report: bool) -> None:
        submission = self.submission
        if is_final(reason := refusal(script_of(self.executor))):
            raise refused(str(reason))
        reporter = report_executor(submission, self.profile) if with_report else None
        with withdrawn_on_error(submission):
            write_manifest(submission.snapshot, self.request.sweep)
            jobs = self._submit_arrays(spare=int(with_report))
            check_can_start(await_verdict(submission, jobs[0]), self.profile)
            if reporter:
                # `afterok` would wait for ever after a failure.
                dependency = f"afterany:{':'.join(dict.fromkeys(map(array_id, jobs)))}"
                work = partial(call_without_checkpoints, report_task, submission)
                try:
                    submit_calls(reporter, [work], dependency=dependency)
                except SlurmRefusedError as error:
                    raise report_refused(str(error)) from error
            tasks = [Task(job=job, run_ids=ids) for job, ids in zip(jobs, divide(self.pieces, len(jobs)), strict=True)]
            record = Record(
                directory=submission.directory,
                uid=os.getuid(),
                device=self.device,
                workers=self.request.workers,
                cpus=self.profile.task_cpus,
                tasks=tasks,
            )
            submission.write(record)
        log.info("Submitted %s. Tasks: %d%s.", submission.name, len(jobs), ", and the report" if reporter else "")

    def _submit_arrays(self, spare: int) -> list[str]:
        """Submit as many of the tasks as Slurm has room for, leaving room for `spare` more jobs."""
        script = script_of(self.executor)
        jobs: list[str] = []
        room, unused_parallelism = self.tasks + spare, self.profile.max_parallel
        earlier: deque[tuple[str, int]] = deque()
        while len(jobs) < self.tasks:
            room = _room(script, at_most=min(room, self.tasks - len(jobs) + spare))
            if (size := room - spare) < 1:
                if not jobs:
                    raise refused(refusal(script, room + 1) or "There is no room for more jobs.")
                log.warning(
                    "Slurm has room for %d of the %d tasks. They share all the work, and requeue themselves if they "
                    "reach the time limit.",
                    len(jobs),
                    self.tasks,
                )
                break
            # Slurm limits each array by itself, so once max_parallel is given out an array takes over an earlier one's.
            if parallel := min(size, unused_parallelism):
                unused_parallelism, dependency = unused_parallelism - parallel, None
            else:
                dependency, parallel = earlier.popleft()
            calls = [partial(train_task, self.submission, len(jobs) + index) for index in range(size)]
            jobs += submit_calls(self.executor, calls, array_parallelism=parallel, dependency=dependency)
            earlier.append((f"afterany:{array_id(jobs[-1])}", parallel))
        return jobs


def _room(script: str, at_most: int) -> int:
    """The largest array that Slurm would accept now, under MaxArraySize and the limits on submitted jobs."""
    if not is_final(refusal(script, at_most)):
        return at_most
    return bisect_left(range(1, at_most), True, key=lambda size: is_final(refusal(script, size)))
