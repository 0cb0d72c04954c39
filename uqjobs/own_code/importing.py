"""Importing a snapshot. Each lives in a package of its own, so two versions of one file can share a process."""

import builtins
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from uqjobs.digests import digest_of
from uqjobs.errors import InputError, suggest
from uqjobs.own_code.discovery import is_local
from uqjobs.own_code.places import PREFIX, describe
from uqjobs.own_code.snapshots import Snapshot, split_reference

_originals: dict[str, Snapshot] = {}


@cache
def resolve(code_dir: Path, reference: str, digest: str, *, frozen: bool = True) -> Any:
    """The object that `reference` named when the sweep was loaded."""
    return load(_originals.get(digest) or Snapshot.read(code_dir, digest), reference, frozen=frozen)


@contextmanager
def from_original_files(snapshots: Iterable[Snapshot]) -> Iterator[None]:
    """Tracebacks and an editor's breakpoints then name the user's files, and not the folder's copies."""
    _originals.update({snapshot.digest: snapshot for snapshot in snapshots})
    try:
        yield
    finally:
        _originals.clear()


def load(snapshot: Snapshot, reference: str, *, frozen: bool = False) -> Any:
    """`frozen` code has its source in run ids, so it may import no local module that the snapshot lacks."""
    location, name = split_reference(reference)
    importer = _Importer(snapshot, frozen)
    if importer.package not in sys.modules:
        sys.meta_path.insert(0, importer)
        import_module(importer.package)
    try:
        module = import_module(f"{importer.package}.{snapshot.entry}" if snapshot.modules else snapshot.entry)
    except (Exception, SystemExit) as error:  # a script may parse its arguments when imported
        raise InputError(f"Importing {location} failed: {describe(error)}") from error
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{location} does not define {name!r}. {suggest(name, public)}")
    return getattr(module, name)


def relinked(pickled: bytes, code_dir: Path, reference: str, digest: str) -> bytes:
    """The pickle, with the user's classes named as they are here, which differs once the folder has moved."""
    snapshot = Snapshot.read(code_dir, digest)
    load(snapshot, reference, frozen=True)
    package = _Importer(snapshot, frozen=True).package  # all such names are of one length, so the pickle stays sound
    return re.sub(f"{PREFIX}[0-9a-f]{{{len(package) - len(PREFIX)}}}".encode(), package.encode(), pickled)


class _Importer(MetaPathFinder, Loader):
    def __init__(self, snapshot: Snapshot, frozen: bool) -> None:
        self.modules, self.frozen = snapshot.modules, frozen
        # Equal code in two folders differs in `__file__`, by which a loader finds its data.
        self.package = PREFIX + digest_of([snapshot.digest, [str(module.path) for module in self.modules.values()]])

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if self.frozen and package != self.package and self._is_importing():
            spec = PathFinder.find_spec(fullname, path)
            if spec and spec.origin and is_local(fullname, Path(spec.origin)):
                raise InputError(
                    f"{spec.origin} is imported in a way that cannot be followed, so an edit to it would not retrain "
                    "your runs. Use an `import` statement, with its folder beside your file or on PYTHONPATH."
                )
        if package != self.package or (name and name not in self.modules):
            return None
        return ModuleSpec(fullname, self, is_package=not name or self.modules[name].is_package)

    def _is_importing(self) -> bool:
        """Whether this snapshot's own code asked for the import that is under way."""
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        caller = next((name for name in callers if name != __name__ and not name.startswith("importlib")), "")
        return caller.startswith(self.package)

    def exec_module(self, module: ModuleType) -> None:
        if name := module.__name__.partition(".")[2]:
            source, path = self.modules[name]
            # Its own `__import__` sends `import helpers` to the snapshot, also from within a function.
            vars(module).update(__file__=str(path), __builtins__=vars(builtins) | {"__import__": self._import})
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = name.partition(".")[0]
        if level or top not in self.modules:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]
