"""Finding the line of the user's code that an error is about."""

import inspect
import linecache
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

PREFIX = "_uqjobs_own_"  # of the packages that hold the user's modules


def is_own(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith(PREFIX)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}{place_of(error)}"


def place_of(error: BaseException) -> str:
    """The last line of the user's code that an exception passed through, if any."""
    own = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_own(frame)]
    return _place(*own[-1]) if own else ""


def place_of_result(function: Callable[..., Any]) -> str:
    """The last `return` of a function, if it is the user's."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not function.__module__.startswith(PREFIX):
        return ""
    lines = sorted({line for *_, line in code.co_lines() if line})
    returns = [line for line in lines if linecache.getline(code.co_filename, line).lstrip().startswith("return")]
    return _place(code.co_filename, (returns or lines)[-1])


def place_of_change(call: Callable[[], object], state: Callable[[], object]) -> str:
    """The first line of the user's code during which `state()` changes. This makes `call` very slow."""
    before, previous = state(), sys.gettrace()
    running: list[tuple[str, int]] = []
    found: list[str] = []

    def follow(frame: FrameType, event: str, _: Any) -> Any:
        if found or not is_own(frame):
            return None
        if state() != before:
            found.append(_place(*running[-1]) if running else "")
        if event != "call":
            running.pop()
        if event != "return":
            running.append((frame.f_code.co_filename, frame.f_lineno))
        return follow

    sys.settrace(follow)
    try:
        call()
    finally:
        sys.settrace(previous)
    return "".join(found)


def _place(file: str, line: int) -> str:
    return f" ({Path(file).name}, line {line}: {linecache.getline(file, line).strip()})"
