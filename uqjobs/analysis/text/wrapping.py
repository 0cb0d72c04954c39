"""Breaking names into lines where there is no browser to do it: in figures and in LaTeX tables."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

type Measure = Callable[[str], float]  # text -> width; the width of joined texts is the sum of theirs


def wrap(text: str, width: float, measure: Measure, most: int) -> list[str]:
    """At most `most` lines. A text that needs more loses its middle, since long names tend to differ at their ends."""
    if measure(text) <= width:
        return [text]
    lines, used = [""], 0.0
    for piece in _pieces(text, width, measure):
        if lines[-1] and used + measure(piece.rstrip()) > width:
            lines, used = [*lines, ""], 0.0
        lines[-1] += piece
        used += measure(piece)
    if len(lines) > most:
        kept = 0
        while measure(f"…{text[-kept - 1 :]}") <= width:
            kept += 1
        lines = [*lines[: most - 1], f"…{text[len(text) - kept :]}"]
    return [line.strip() for line in lines]


def wrap_apart(texts: Iterable[str], width: float, measure: Measure, most: int) -> dict[str, list[str]]:
    """Each text's lines. Texts that shortening would make alike are numbered."""
    wrapped = {text: wrap(text, width, measure, most) for text in dict.fromkeys(texts)}
    counts = Counter(map(tuple, wrapped.values()))
    alike = [text for text, lines in wrapped.items() if counts[tuple(lines)] > 1]
    return wrapped | {text: wrap(f"{text} #{place}", width, measure, most) for place, text in enumerate(alike, 1)}


def _pieces(text: str, width: float, measure: Measure) -> list[str]:
    """A remark in brackets stays whole if it fits, and so does a word. A long word is cut after its punctuation."""
    pieces = [text]
    for boundary in (r"(?<= )(?=\()", r"(?<= )", r"(?<=[=/,])", r"(?<=[-_.:])", ""):
        pieces = [
            part for piece in pieces for part in (re.split(boundary, piece) if measure(piece) > width else [piece])
        ]
    return [piece for piece in pieces if piece]
