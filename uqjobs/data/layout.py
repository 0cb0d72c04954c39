"""What kind of value each of the network's inputs holds."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

type Kind = Literal["number", "category", "other"]


class Span(NamedTuple):
    """Neighbouring inputs: numbers, the one-hot block of one category, or others (flags, a date's cycles)."""

    kind: Kind
    width: int


type Layout = tuple[Span, ...]  # in the order of the inputs


def layout_of(inputs: Iterable[Mapping[str, Any]]) -> Layout:
    """From an encoding's `inputs`. Each category has a span of its own; neighbours of another kind share one."""
    spans: list[Span] = []
    for span in (span for spec in inputs for span in _spans(spec) if span.width):
        if spans and spans[-1].kind == span.kind != "category":
            span = Span(span.kind, spans.pop().width + span.width)
        spans.append(span)
    return tuple(spans)


def width_of(layout: Layout) -> int:
    return sum(span.width for span in layout)


def _spans(spec: Mapping[str, Any]) -> Iterator[Span]:
    yield Span("category", len(spec["categories"])) if "categories" in spec else Span("number", 1)
    yield Span("other", 2 * len(spec.get("cycles", ())) + spec.get("flagged", False))
