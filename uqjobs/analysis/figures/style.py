"""The look that all figures share, and the room that text takes in it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

import matplotlib as mpl
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.ft2font import FT2Font, LoadFlags

FONT_SIZE, TICK_SIZE = 9, 8  # points
STYLE: dict[Any, Any] = {
    # STIX matches the Times of most papers, and takes a third of DejaVu's time to embed. Both come with matplotlib.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.labelsize": TICK_SIZE,
    "ytick.labelsize": TICK_SIZE,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}
_style_in_use = RLock()


@contextmanager
def styled() -> Iterator[None]:
    """Matplotlib's settings are global, so ours hold only for a moment, and for one thread at a time."""
    defaults = {key: value for key, value in mpl.rcParamsDefault.items() if "backend" not in key}
    with _style_in_use, mpl.rc_context(defaults | STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """In inches, without drawing it."""
    return sum(map(_advance, text)) * size / 72


@cache
def _advance(character: str) -> float:
    """In ems, with a little to spare for hinting."""
    font = _font()
    with _style_in_use:
        if not font.get_char_index(ord(character)):
            return 1.2  # another font draws it, or a box stands for it
        return 1.03 * font.load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / 65536 / 100


@cache
def _font() -> FT2Font:
    with styled():
        font = FT2Font(findfont(FontProperties()))
    font.set_size(100, 72)
    return font
