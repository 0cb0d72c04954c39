"""Compiled programs, kept where they outlive a job and where a cluster's nodes share them. No torch.

An entry is one file. It appears by a rename and carries a checksum, so nothing is locked, and whatever is damaged,
half written or evicted counts as absent. Entries hold code, so only the user's own are read.
"""

import logging
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_path

from uqjobs.files import write_atomically

log = logging.getLogger("uqjobs")

MOST_BYTES = 2**28  # some two thousand programs
SCRATCH_PREFIX = "uqjobs-compiling-"
ABANDONED_SECONDS = 24 * 3600


def folders() -> list[Path]:
    """Where entries are kept, and where they go if that cannot be written."""
    private, temporary = f"uqjobs-compiled-{os.getuid()}", Path(tempfile.gettempdir())
    chosen = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", ""))
    # Importing torch's compiler sets the variable to its default, which is not the user's choice. A job inherits it.
    is_default = chosen.parent in (temporary, Path("/tmp")) and chosen.name.startswith("torchinductor_")
    if chosen.parts and not is_default:
        return [chosen.absolute() / private, temporary / private]
    try:
        return [user_cache_path("uqjobs") / "compiled", temporary / private]
    except RuntimeError:  # a container's user may have no home folder
        return [temporary / private]


def read(key: str) -> bytes | None:
    for path in (folder / key for folder in folders()):
        with suppress(OSError), path.open("rb") as file:
            if os.fstat(file.fileno()).st_uid != os.getuid():
                continue
            checksum, content = file.read(sha256().digest_size), file.read()
            if checksum == _checksum(key, content):
                with suppress(OSError):
                    os.utime(path)  # so that it is evicted last
                return content
    return None


def write(key: str, content: bytes) -> None:
    """A cache that cannot be written costs time, and nothing else."""
    for folder in folders():
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _evict(folder, MOST_BYTES - len(content))
            write_atomically(folder / key, _checksum(key, content) + content)
            return
        except OSError as error:
            log.info(
                "Compiled code cannot be kept in %s (%s). TORCHINDUCTOR_CACHE_DIR names another place.",
                *(folder, error.strerror),
            )


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """For one process to build or load libraries in. It is local unless the temporary folder forbids running code."""
    parent = Path(tempfile.gettempdir())
    if os.statvfs(parent).f_flag & getattr(os, "ST_NOEXEC", 0):
        (parent := folders()[0]).mkdir(mode=0o700, parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True)


def remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders that killed workers have left."""
    for path in parent.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):
            found = path.lstat()
            if found.st_uid == os.getuid() and time.time() - found.st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(path)


def compiler_name(on_gpu: bool) -> tuple[str, str]:
    """The variable that names the compiler, and its name. For a GPU, Triton builds its launchers in C."""
    variable, usual = ("CC", "gcc") if on_gpu else ("CXX", "clang++" if sys.platform == "darwin" else "g++")
    return variable, os.environ.get(variable, usual)


def _checksum(key: str, content: bytes) -> bytes:
    return sha256(key.encode() + content).digest()


def _evict(folder: Path, room: int) -> None:
    """Keep the most recently used files that fit. Other nodes may be deleting the same ones."""
    files = []
    for path in folder.iterdir():
        with suppress(OSError):
            found = path.stat()
            files.append((found.st_mtime, found.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                path.unlink()
