"""The sweeps behind a report, as they were written, and the commands that make the report again."""

import json
import shlex
from collections.abc import Mapping
from itertools import chain
from pathlib import PurePath
from typing import Any, NamedTuple

import yaml

from uqjobs.analysis.planned_runs import PlannedRuns
from uqjobs.analysis.text.escaping import UniqueNames
from uqjobs.analysis.text.private import Private
from uqjobs.analysis.text.wording import value_text
from uqjobs.sweep.own_metrics import read_metrics
from uqjobs.sweep.parsing import MAX_BYTES, parse_yaml


class SweepFile(NamedTuple):
    name: str
    text: str
    overrides: list[str]
    is_preset: bool


class Reproduction(NamedTuple):
    files: list[SweepFile]
    commands: list[str]
    unrecorded: list[str]  # the folders whose sweeps were stored without their text


def reproduction(planned: PlannedRuns, options: Mapping[str, Any], private: Private) -> Reproduction:
    """`options` are the report's own, such as `select`, where they were given."""
    found = Reproduction([], [], [])
    folders = [f"results/{name}" for name in map(UniqueNames(), (folder.name for folder in planned.folders))]
    if len(folders) == 1 and planned.sweeps[0].written:
        folders = [f"results/{planned.sweeps[0].name}"]
    for sweep, folder in zip(planned.sweeps, folders, strict=True):
        if not (written := sweep.written):
            found.unrecorded.append(folder)
            continue
        name, is_preset = written["name"], written["kind"] == "preset"
        text = _as_yaml(written["text"]) if written["kind"] == "mapping" else written["text"]
        text = text if is_preset else private.sweep(text)
        overrides = [private.override(each) for each in written["overrides"]]
        if not is_preset and any(file.name == name for file in found.files):
            name = f"{PurePath(name).stem}-{len(found.files) + 1}.yaml"
        found.files.append(SweepFile(name, text, overrides, is_preset))
        out = [] if folder == f"results/{sweep.name}" and name == written["name"] else ["--out", folder]
        found.commands.append(shlex.join(["uqjobs", "run", f"./{name}" if name[0] == "-" else name, *overrides, *out]))
    found.commands.append(private.prose(_report_command(folders, options, private)))
    return found


def _report_command(folders: list[str], options: Mapping[str, Any], private: Private) -> str:
    """In Python where the command line cannot say it, as for a choice of values or a function of no file."""
    given = {key: value for key, value in options.items() if key != "metrics"}
    where = given.pop("where", {})
    metrics = {name: dict(vars(each)) for name, each in read_metrics(options.get("metrics")).items()}
    for metric in (each for each in metrics.values() if isinstance(each["function"], str)):
        metric["function"] = private.without_folders(metric["function"])
    if any(isinstance(value, list | tuple | set | range) for value in where.values()) or any(
        callable(metric["function"]) or not metric["by_region"] for metric in metrics.values()
    ):
        given |= {key: value for key, value in {"where": where, "metrics": metrics}.items() if value}
        arguments = "".join(f", {key}={_literal(value)}" for key, value in given.items())
        return shlex.join(["python", "-c", f"import uqjobs; uqjobs.report({_literal(folders)}{arguments})"])
    flags = [(f"--{key}", str(value)) for key, value in given.items()]
    flags += [("--where", f"{key}={value_text(value)}") for key, value in where.items()]
    flags += [("--metric", f"{name}={each['function']},{each['better']}") for name, each in metrics.items()]
    return shlex.join(["uqjobs", "report", *folders, *chain.from_iterable(flags)])


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_literal(key)}: {_literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple | set | range):
        return f"[{', '.join(map(_literal, value))}]"
    if callable(value):  # its text may hold a path or an address in memory
        return getattr(value, "__name__", type(value).__name__)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)


def _as_yaml(mapping: str) -> str:
    """PyYAML writes YAML 1.1, so its text serves only if we read it back alike. JSON always does."""
    values = parse_yaml(mapping)
    text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
    return text if len(text) <= MAX_BYTES and parse_yaml(text) == values else mapping
