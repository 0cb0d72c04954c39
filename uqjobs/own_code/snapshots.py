"""A frozen copy of one of the user's modules, with the local modules that it imports."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple, Self

from uqjobs.digests import digest_of
from uqjobs.errors import InputError
from uqjobs.files import atomically

_INDEX = "snapshot.json"


class Module(NamedTuple):
    source: str
    path: Path  # for tracebacks and `__file__`

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(decode_source(path.read_bytes()), path)

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    def nodes(self) -> Iterator[ast.AST]:
        return ast.walk(ast.parse(self.source, self.path))

    def imported_names(self, own_name: str) -> Iterator[str]:
        """Every name that may be a module, wherever in the file it is imported."""
        package = own_name.split(".") if self.is_package else own_name.split(".")[:-1]
        for node in self.nodes():
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parents = package[: len(package) + 1 - node.level] if node.level else []
                origin = ".".join([*parents, *filter(None, [node.module])])
                yield origin
                yield from (f"{origin}.{alias.name}".lstrip(".") for alias in node.names)


@dataclass(frozen=True)
class Snapshot:
    entry: str  # the module that the reference names
    modules: dict[str, Module]  # by import name; empty where `entry` belongs to an installed library
    version: str = ""  # of that library

    @cached_property
    def digest(self) -> str:
        # The name of a plain file is only its path. A name within a package decides what relative imports mean.
        is_plain_file = self.entry in self.modules and "." not in self.entry
        anonymous = {self.entry: ""} if is_plain_file else {}
        sources = {anonymous.get(name, name): module.source for name, module in self.modules.items()}
        return digest_of([anonymous.get(self.entry, self.entry), sources, self.version])

    @cached_property
    def imported_names(self) -> list[str]:
        return [imported for name, module in self.modules.items() for imported in module.imported_names(name)]

    @cached_property
    def dotted_names(self) -> str:
        """All that the code imports, and all its chains of attributes, one to a line."""
        names = list(self.imported_names)
        for module in self.modules.values():
            names += (ast.unparse(node) for node in module.nodes() if isinstance(node, ast.Attribute))
        return "\n".join(names)

    def store(self, code_dir: Path) -> None:
        """Write the copy, unless a sound one is there. The index comes last, so a partial copy is never read."""
        try:
            self.read(code_dir, self.digest)
        except InputError:
            folder = code_dir / self.digest
            files = {name: _file_of(name, module) for name, module in self.modules.items()}
            for name, file in files.items():
                with atomically(folder / file) as temporary:
                    temporary.write_text(self.modules[name].source, encoding="utf-8")
            with atomically(folder / _INDEX) as temporary:
                temporary.write_text(json.dumps({"entry": self.entry, "files": files, "version": self.version}))

    @classmethod
    def read(cls, code_dir: Path, digest: str) -> Self:
        folder = code_dir / digest
        try:
            index = json.loads((folder / _INDEX).read_bytes())
            paths = {name: folder / file for name, file in index["files"].items()}
            modules = {name: Module(path.read_text(encoding="utf-8"), path) for name, path in paths.items()}
        except (OSError, ValueError) as error:
            raise InputError(f"The copy of your code cannot be read ({error}). Run the sweep to restore it.") from error
        snapshot = cls(index["entry"], modules, index["version"])
        if snapshot.digest != digest:
            raise InputError(f"The copy of your code in {folder} was altered. Edit the original, and run the sweep.")
        return snapshot


def split_reference(reference: str) -> tuple[str, str]:
    """`nets.py:make` or `lab.nets:make` as its file or module, and the name within it."""
    location, _, name = reference.rpartition(":")
    if not location or not name.isidentifier():
        raise InputError(f"{reference!r} does not name your code. Write it as file.py:name or package.module:name.")
    return location, name


def _file_of(name: str, module: Module) -> str:
    return name.replace(".", "/") + ("/__init__.py" if module.is_package else ".py")
