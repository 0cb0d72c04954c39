"""A profile as submitit executors: one for the tasks that train, and one for the report."""

import math
import os
import shlex
import sys
from typing import Any

from submitit import SlurmExecutor

from uqjobs.errors import InputError
from uqjobs.launch.slurm.commands import is_final, refusal
from uqjobs.launch.slurm.profile import GPU_OPTIONS, Profile
from uqjobs.launch.slurm.records import Submission

REPORT_GB = 4
# Options that say whom a job is billed to or what it may touch, and so apply to the report as well.
REPORT_OPTIONS = ("comment", "exclude", "export", "mail-type", "mail-user", "reservation", "wckey")

# srun needs the controller, and gives up at its first timeout. It then exits with the status that we choose.
RETRYING_SRUN = """\
srun() {  # tries again while the controller is busy
    for pause in 2 4 8 16 32 64 0; do
        SLURM_EXIT_ERROR=75 command srun "$@" && return || status=$?
        ((status == 75)) && sleep $pause || break
    done
    return $status
}"""


def memory_gb(profile: Profile) -> float:
    return profile.mem_gb or 2 + (6 * profile.gpus or 2 * profile.task_cpus)


def task_executor(submission: Submission, profile: Profile) -> SlurmExecutor:
    options: dict[str, Any] = {} if "no-requeue" in profile.extra else {"requeue": True}
    if profile.gpus and not profile.extra.keys() & GPU_OPTIONS:
        options["gres"] = ":".join(filter(None, ["gpu", profile.gpu_type, str(profile.gpus)]))
    if not profile.extra.keys() & {"mem-per-cpu", "mem-per-gpu"}:
        options["mem"] = _megabytes(memory_gb(profile))
    return _executor(
        submission,
        profile,
        options | profile.extra,
        job_name=submission.name,
        partition=profile.partition or os.environ.get("SBATCH_PARTITION"),
        constraint=profile.constraint,
        cpus_per_task=profile.task_cpus,
        time=profile.time_min,
    )


def report_executor(submission: Submission, profile: Profile) -> SlurmExecutor:
    """A one-CPU job, in the tasks' partition if that takes jobs without a GPU, and else in the default one."""
    options = {key: value for key, value in profile.extra.items() if key in REPORT_OPTIONS}
    of_tasks = task_executor(submission, profile).parameters["partition"]
    asked = {"cpus_per_task": 1, "time": min(30, max(5, profile.time_min)), "mem": _megabytes(REPORT_GB)}
    refusals = []
    for partition in [profile.report_partition] if profile.report_partition else [of_tasks, None]:
        executor = _executor(
            submission, profile, options, job_name=submission.report_name, partition=partition, **asked
        )
        if not (reason := refusal(script_of(executor))):
            return executor
        refusals.append((reason, executor))
    for reason, executor in refusals:
        if not is_final(reason):
            return executor
    raise report_refused(refusals[0][0])


def report_refused(reason: str) -> InputError:
    return InputError(
        f"The job that builds the report was refused. {reason} "
        "Set report_partition in the profile to a partition that takes CPU jobs, or pass --no-report."
    )


def script_of(executor: SlurmExecutor, tasks: int = 1, **changes: Any) -> str:
    """The sbatch script that the executor would submit. submitit has no public way to show it."""
    changed = SlurmExecutor(executor.folder)
    changed.parameters = executor.parameters | changes | ({"map_count": tasks} if tasks > 1 else {})
    return changed._make_submission_file_text(executor._submitit_command_str, uid="")


def _executor(submission: Submission, profile: Profile, options: dict[str, Any], **asked: Any) -> SlurmExecutor:
    # -P keeps the working directory, and any `random.py` in it, off the import path.
    executor = SlurmExecutor(submission.directory, python=f"{shlex.quote(sys.executable)} -P")
    inherited = {"reservation": os.environ["SBATCH_RESERVATION"]} if "SBATCH_RESERVATION" in os.environ else {}
    executor.update_parameters(
        # Sites set these variables as defaults. Left in the environment, they would override the profile.
        account=profile.account or os.environ.get("SBATCH_ACCOUNT"),
        qos=profile.qos or os.environ.get("SBATCH_QOS"),
        # Slurm may signal up to a minute early, so submitit's 90 s would end a short job as it starts.
        signal_delay_s=min(120, max(10, 3 * asked["time"])),
        wckey=None,  # some clusters reject submitit's default
        setup=[*profile.setup, RETRYING_SRUN],
        stderr_to_stdout=True,
        # Only a step started by srun hears of the time limit, and since Slurm 22.05 it does not inherit the CPUs.
        # A step that was granted after srun had timed out would hold them, but for --overlap.
        srun_args=[f"--cpus-per-task={asked['cpus_per_task']}", "--ntasks=1", "--overlap", "--export=ALL"],
        additional_parameters=inherited | options,
        **asked,
    )
    return executor


def _megabytes(gb: float) -> str:
    return f"{math.ceil(gb * 1024)}M"
