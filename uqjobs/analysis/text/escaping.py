"""Keeping users' text as text in each format. Jinja does it for HTML."""

import re
import unicodedata
from functools import cache

import pandas as pd

_FORMULA = re.compile(r"^(\s*[=+\-@]|[\t\r])")
_LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "#$%&_{}"},
    # After a line break, a bracket or a star would be read as its argument.
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "±": r"$\pm$",
    "−": "$-$",
    "–": r"\textendash{}",
    "∞": r"$\infty$",
    "×": r"$\times$",
    "÷": r"$\div$",
    "†": r"\dag{}",
    "↓": r"$\downarrow$",
    "↑": r"$\uparrow$",
    "…": r"\dots{}",
    "²": r"$^2$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "λ": r"$\lambda$",  # Unicode spells it lamda
    "ο": "o",  # LaTeX has no omicron
    "ς": r"$\varsigma$",
}
_LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def printable(text: str) -> str:
    """On one line, with control characters spelled out, so that none can move a cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else " " if each.isspace() else ascii(each)[1:-1] for each in text)


def latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, printable(text))))


def markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", printable(text))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # What would start a list, were the text to begin a line.
    return re.sub(r"^\s*(\d*)([-+.)])(?=\s)", r"\1\\\2", escaped)


def figure_text(text: str) -> str:
    """Matplotlib reads what stands between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def file_stem(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]


class UniqueNames:
    """A name that was asked for before gains a number."""

    def __init__(self) -> None:
        self._last: dict[str, int] = {}

    def __call__(self, name: str) -> str:
        unique = name
        while unique in self._last:
            self._last[name] += 1
            unique = f"{name}-{self._last[name]}"
        self._last[unique] = 1
        return unique


def csv(frame: pd.DataFrame) -> str:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    header = [_FORMULA.sub(r"'\1", str(name)) for name in frame.columns]
    frame = frame.set_axis(range(len(header)), axis=1)  # names may repeat
    for at in frame.select_dtypes(exclude=["number", "bool"]):
        frame[at] = frame[at].replace(_FORMULA, r"'\1", regex=True)
    return frame.to_csv(index=False, header=header, lineterminator="\r\n")


@cache
def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    if "α" <= character <= "ω":
        return f"$\\{unicodedata.name(character).split()[-1].lower()}$"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdflatex stops at a character that it has no font for
