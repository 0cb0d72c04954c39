"""Finding the files that the user names, and sharing ours with processes that may be on other nodes."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from uqjobs.errors import InputError, suggest

STALE_HANDLE_TRIES = 3


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write; it is synced and renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid4().hex}.tmp")  # the leading dot hides it from pandas
    try:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomically(path) as temporary:
        temporary.write_bytes(content)


def if_present[T](action: Callable[[Path], T], path: Path) -> T | None:
    """The result of `action(path)`, such as `Path.read_bytes` or `Path.unlink`, or None if the file is gone.

    On NFS, a file that another node has deleted or replaced gives a stale handle. Trying again tells the two apart.
    """
    for _ in range(STALE_HANDLE_TRIES):
        try:
            return action(path)
        except FileNotFoundError:
            break
        except OSError as error:
            if os.strerror(errno.ESTALE) not in str(error):  # safetensors gives the words but no errno
                raise
    return None


def located(base: Path, name: str) -> Path:
    """`name` as written in a sweep file in the folder `base`."""
    return Path(name).expanduser() if name.startswith("~/") else base / name


def require_file(path: Path) -> None:
    try:
        if path.is_file():
            return
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error
    neighbours = sorted(file.name for file in path.parent.glob("[!.]*.*"))
    raise InputError(f"There is no file {path}. {suggest(path.name, neighbours) if neighbours else ''}".strip())
