"""Files that other processes, perhaps on other nodes, read, replace and delete at the same time."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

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
