"""The error that means "fix your input", and help with wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Something the user gave is wrong. The message names the cause; the command line exits with 2."""


def first_line(error: BaseException) -> str:
    """The error in one line, with its type unless its message was written for users."""
    message = str(error).strip().partition("\n")[0]
    return message if isinstance(error, InputError) else f"{type(error).__name__}: {message}"


def suggest(given: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest valid choice, if one is near, and lists the choices."""
    names = [str(choice) for choice in choices]
    by_folded = {name.casefold(): name for name in names}
    nearest = get_close_matches(str(given).casefold(), by_folded, n=1, cutoff=0.5)
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return (f"Did you mean '{by_folded[nearest[0]]}'? " if nearest else "") + f"Choices: {listed}."
