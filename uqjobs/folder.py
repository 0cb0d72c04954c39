"""Every name in a results folder."""

import fnmatch
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from uqjobs.files import if_present

UNIQUE_NAME = r"\d{8}T\d{12}-[0-9a-f]{12}"


def unique_name() -> str:
    """A name that no other process will choose, and that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid4().hex[:12]}"


def files_in(directory: Path, pattern: str) -> list[Path]:
    """The matching entries, sorted; none if the directory has not been made yet.

    `Path.glob` also finds none in a directory that cannot be read, which would make finished runs look missing.
    """
    names = if_present(os.listdir, directory)
    if names is None and directory.is_symlink():
        raise FileNotFoundError(f"{directory} is a link to {directory.readlink()}, which is not there.")
    return [directory / name for name in sorted(fnmatch.filter(names or [], pattern))]


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def marker(self) -> Path:
        """Written before anything else, to say that what follows is ours."""
        return self.root / ".uqjobs"

    @property
    def launcher(self) -> Path:
        """Says which `uqjobs run` is at work here."""
        return self.root / ".launcher.json"

    @property
    def manifest(self) -> Path:
        """The folder's current sweep."""
        return self.root / "sweep.json"

    @property
    def replaced(self) -> Path:
        """Copies of the manifests of earlier sweeps whose runs the current one lacks."""
        return self.root / "replaced"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def predictions(self) -> Path:
        return self.root / "predictions"

    @property
    def curves(self) -> Path:
        return self.root / "curves"

    @property
    def test_scores(self) -> Path:
        """On further test sets."""
        return self.root / "test_scores"

    @property
    def test_predictions(self) -> Path:
        return self.root / "test_predictions"

    @property
    def data(self) -> Path:
        """Each data set as parsed, named by its content, so that later edits of the original change nothing."""
        return self.root / "data"

    @property
    def code(self) -> Path:
        """Copies of the user's own code, named by their content."""
        return self.root / "code"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def failures(self) -> Path:
        return self.root / "failures"

    @property
    def damaged(self) -> Path:
        """Where files that cannot be read are set aside."""
        return self.root / "damaged"

    @property
    def jobs(self) -> Path:
        """Records of Slurm submissions, and their logs."""
        return self.root / "jobs"

    @property
    def debug(self) -> Path:
        """A results folder of its own, for the one run of the latest `--debug`."""
        return self.root / "debug"

    @property
    def report(self) -> Path:
        return self.root / "report"

    def set_aside(self, path: Path) -> None:
        """Move a damaged file, or one that belongs with it, to the same place under `damaged`."""
        target = self.damaged / path.relative_to(self.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        if_present(lambda source: source.replace(target), path)

    def model(self, attempt: str) -> Path:
        """The saved weights of the runs in one shard."""
        return self.models / f"{attempt}.safetensors"

    def files_of(self, attempt: str) -> list[Path]:
        """Every file that an attempt may have, starting with its proof of success."""
        tables = (self.runs, self.predictions, self.curves)
        return [*(table / f"{attempt}.parquet" for table in tables), self.model(attempt)]

    def test_files_of(self, name: str) -> list[Path]:
        """Scores on further test sets, which are the proof of success, and their predictions."""
        return [table / f"{name}.parquet" for table in (self.test_scores, self.test_predictions)]

    @property
    def entries(self) -> list[Path]:
        """Everything visible that uqjobs may write at the top of the folder."""
        results = [self.runs, self.predictions, self.curves, self.test_scores, self.test_predictions, self.models]
        inputs = [self.manifest, self.replaced, self.data, self.code]
        return [*inputs, *results, self.report, self.checkpoints, self.failures, self.damaged, self.jobs]
