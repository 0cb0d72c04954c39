"""Finding the user's module and its local imports by reading them. Nothing is imported, so torch is not either."""

import ast
import re
import site
import sys
import sysconfig
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

from uqjobs.errors import InputError, suggest
from uqjobs.files import located, require_file
from uqjobs.own_code.import_path import Added, added_folders
from uqjobs.own_code.snapshots import Module, Snapshot, split_reference

MAX_MODULES = 500

# Even from a checkout these are never copied: the user's code must share their classes with ours.
_SHARED = {"uqjobs", "probly", "torch", "numpy", *sys.stdlib_module_names}


def snapshot(reference: str, base: Path) -> Snapshot:
    """Freeze the code that `reference` names. Files are relative to `base`."""
    location, name = split_reference(reference)
    if location.endswith(".py"):
        path = located(base, location).resolve()
        require_file(path)
        outside = next(folder for folder in path.parents if not _is_package(folder))
        # Names start at the sweep's folder at the furthest, so that renaming that folder changes no id.
        root = next(folder for folder in path.parents if folder in (base.resolve(), outside))
        parts = path.relative_to(root).with_suffix("").parts
        entry = ".".join(part.replace(".", "_") for part in parts).removesuffix(".__init__")
        roots = [root, path.parent, base, outside]
    else:
        entry, roots = location, [base, Path.cwd()]
        if (found := _locate(entry, roots, Added([], []))) is None:
            return _installed(entry)
        path = found
    added = Added([], [])
    while True:  # a module may extend the import path for those that were looked for before it
        modules = _with_imports(entry, path, roots, added)
        known, added = added, added_folders(modules.values(), added)
        if added == known:
            break
    _check_defines(modules[entry], name)
    return Snapshot(entry, modules)


def _with_imports(entry: str, path: Path, roots: list[Path], added: Added) -> dict[str, Module]:
    modules: dict[str, Module] = {}
    waiting = [entry]
    while waiting:
        name = waiting.pop()
        if not name or name in modules or (file := path if name == entry else _locate(name, roots, added)) is None:
            continue
        try:
            modules[name] = Module.read(file) if file.exists() else Module("", file)  # a folder without __init__.py
            waiting += [name.rpartition(".")[0], *modules[name].imported_names(name)]
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{file} cannot be imported: {error}") from error
        if len(modules) > MAX_MODULES:
            raise InputError(f"{path} imports more than {MAX_MODULES} local modules. Install them as a library.")
    return modules


def is_local(name: str, file: Path) -> bool:
    return name.partition(".")[0] not in _SHARED and file.suffix == ".py" and not _is_installed(file)


def _locate(name: str, roots: list[Path], added: Added) -> Path | None:
    """The file of a local module: one beside the user's files, or on the import path but not installed."""
    top, *rest = name.split(".")
    if top in _SHARED or not top.isidentifier():
        return None
    roots = [*(folder for folder in added.first if not _is_installed(folder)), *roots]
    places = [root / top for root in roots if _source_at(root / top)]
    if not places and (spec := _spec(top)):
        found = spec.submodule_search_locations or ([spec.origin.removesuffix(".py")] if spec.origin else [])
        places = [Path(place) for place in found if not _is_installed(Path(place))]
    elif not places:  # as in Python, a folder without __init__.py comes last
        places = [root / top for root in (*roots, *added.last) if root in roots or not _is_installed(root)]
        places.sort(key=lambda place: not _source_at(place))
    for place in (place.joinpath(*rest) for place in places):
        if source := _source_at(place):
            return source
        if place.is_dir():
            return place / "__init__.py"
    return None


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def _source_at(place: Path) -> Path | None:
    return next((file for file in (place / "__init__.py", place.with_name(f"{place.name}.py")) if file.is_file()), None)


def _spec(top: str) -> ModuleSpec | None:
    try:
        return find_spec(top)
    except ValueError:  # such as __main__
        return None


def _is_installed(place: Path) -> bool:
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return "site-packages" in place.parts or any(place.is_relative_to(library) for library in libraries)


def libraries_of(snapshot: Snapshot) -> set[str]:
    """The installed distributions that the code is in or imports itself, other than those that uqjobs is built on."""
    tops = {name.partition(".")[0] for name in (snapshot.entry, *snapshot.imported_names)}
    return {library for top in tops - _SHARED - snapshot.modules.keys() for library in _distributions().get(top, ())}


_distributions = cache(metadata.packages_distributions)  # it reads every installed package's list of files


def _installed(module: str) -> Snapshot:
    top = module.partition(".")[0]
    distributions = metadata.packages_distributions().get(top)
    if not distributions:
        raise InputError(f"There is no module {module!r} beside the sweep file or on the import path.")
    return Snapshot(module, {}, metadata.version(distributions[0]))


def _check_defines(module: Module, name: str) -> None:
    if re.search(rf"\b{name}\b", module.source) or "import *" in module.source:  # importing it settles these cases
        return
    defined = [node.name for node in ast.parse(module.source).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    raise InputError(f"{module.path} does not define {name!r}. {suggest(name, defined) if defined else ''}".strip())
