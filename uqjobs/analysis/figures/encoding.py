"""A figure as files, and as the page shows it."""

from io import BytesIO
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from uqjobs.analysis.figures.layout import LEGEND_HANDLE, Box, Plot
from uqjobs.analysis.figures.style import styled

DPI = 200


class EncodedPlot(NamedTuple):
    name: str
    title: str
    caption: str
    dataset: str  # in whose section it belongs, if any
    number: int
    whole: Box
    tiles: list[Box]
    legend: list[Box]  # one for each entry
    png: bytes
    pdf: bytes
    preview: bytes  # the PNG in 256 colours, which takes a third of the bytes


def encode(plot: Plot) -> EncodedPlot:
    figure, png, pdf, preview = plot.figure, BytesIO(), BytesIO(), BytesIO()
    with styled():
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.set_dpi(DPI)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        legend = _legend_entries(figure)
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    pixels.save(png, "png", dpi=(DPI, DPI), compress_level=3)
    _in_few_colours(pixels).save(preview, "png")
    whole = Box(0, 0, pixels.width / DPI, pixels.height / DPI)
    contents = png.getvalue(), pdf.getvalue(), preview.getvalue()
    about = plot.name, plot.title, plot.caption, plot.dataset if plot.by_dataset else "", plot.number
    return EncodedPlot(*about, whole, [*plot.tiles], legend, *contents)


def _in_few_colours(pixels: Image.Image) -> Image.Image:
    few = pixels.quantize(method=Image.Quantize.FASTOCTREE)
    palette = np.array(few.getpalette(), np.uint8).reshape(-1, 3)
    palette[np.asarray(few)[0, 0]] = 255  # the background was averaged with the colours next to it
    few.putpalette(palette.tobytes())
    return few


def _legend_entries(figure: Figure) -> list[Box]:
    """Their places are known only once the figure has been drawn."""
    boxes = []
    for text in (text for legend in figure.legends for text in legend.get_texts()):
        left, bottom, width, height = np.array(text.get_window_extent().bounds) / DPI
        top = figure.get_figheight() - bottom - height
        boxes.append(Box(left - LEGEND_HANDLE - 0.03, top - 0.02, width + LEGEND_HANDLE + 0.06, height + 0.04))
    return boxes
