"""The folders that the user's code adds to `sys.path`, worked out without running the rest of it."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from uqjobs.own_code.snapshots import Module

_PATH_MODULES = {"os", "pathlib", "site", "sys"}


class Added(NamedTuple):
    first: list[Path]  # before the installed libraries
    last: list[Path]


def added_folders(modules: Iterable[Module], known: Added) -> Added:
    first, last = list(known.first), list(known.last)
    for module in modules:
        for expression, in_front in _additions(module):
            # What cannot be worked out here is refused when the code imports from it.
            with suppress(Exception):
                value = _Names(module).evaluate(expression)
                for folder in (
                    Path(each).resolve() for each in (value if isinstance(value, list | tuple) else [value])
                ):
                    if folder not in first + last:
                        first.insert(0, folder) if in_front else last.append(folder)
    return Added(first, last)


def _additions(module: Module) -> Iterator[tuple[ast.expr, bool]]:
    """Each expression that is put on the import path, and whether at its front."""
    for node in module.nodes():
        match node:
            case ast.Call(func=ast.Attribute(value=target, attr="insert" | "append" | "extend" as how), args=[*_, new]):
                if _is_import_path(target):
                    yield new, how == "insert"
            case ast.Call(func=ast.Attribute(attr="addsitedir"), args=[new, *_]):
                yield new, False
            case ast.AugAssign(target=target, value=new) if _is_import_path(target):
                yield new, False
            case ast.Assign(targets=[target], value=ast.BinOp(left=left, right=right)) if _is_import_path(target):
                yield (right, False) if _is_import_path(left) else (left, True)
            case ast.Assign(targets=[ast.Subscript(value=target)], value=new) if _is_import_path(target):
                yield new, True


def _is_import_path(node: ast.expr) -> bool:
    return ast.unparse(node).lstrip("_").removeprefix("os.") == "sys.path"


class _Names(dict[str, Any]):
    """A module's names, as far as they follow from `__file__`, constants and the standard library's paths."""

    def __init__(self, module: Module) -> None:
        super().__init__(__file__=str(module.path), str=str)
        self.assigned: dict[str, list[ast.expr]] = {}
        for node in module.nodes():
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    self.assigned.setdefault(name, []).append(value)
                case ast.ImportFrom(str(origin)) if origin.partition(".")[0] in _PATH_MODULES:
                    exec(ast.unparse(node), {}, self)
                case ast.Import(aliases):
                    for alias in (alias for alias in aliases if alias.name.partition(".")[0] in _PATH_MODULES):
                        exec(f"import {ast.unparse(alias)}", {}, self)

    def __missing__(self, name: str) -> Any:
        (value,) = self.assigned[name]  # with two assignments, either might hold
        return self.evaluate(value)

    def evaluate(self, expression: ast.expr) -> Any:
        return eval(ast.unparse(expression), {"__builtins__": {}}, self)
