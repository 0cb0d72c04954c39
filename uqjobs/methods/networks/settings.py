"""The `model` section of a sweep. No torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PositiveFloat

from uqjobs.data.layout import Layout, Span
from uqjobs.digests import AddedLater
from uqjobs.settings import Settings

Width = Annotated[int, Field(ge=1, le=16_384)]
Widths = Annotated[tuple[Width, ...], Field(max_length=100)]  # the units of each hidden layer
Activation = Literal["relu", "tanh", "gelu", "silu", "elu"]
Size = Annotated[int, Field(ge=0, le=256)]


class MlpSettings(Settings):
    kind: Annotated[Literal["mlp"], AddedLater("mlp")] = "mlp"
    hidden: Widths = (50,)
    activation: Activation = "relu"


class TabularSettings(Settings):
    """The same layers, behind embeddings of the numbers and of many-valued categories."""

    kind: Literal["tabular"] = "tabular"
    hidden: Widths = (96, 96)
    activation: Activation = "silu"
    number_embedding: Size = 3  # learnt values that each number gains; 0 gives it none
    frequencies: Annotated[int, Field(ge=1, le=256)] = 8  # of the waves that those values are sums of
    frequency_scale: PositiveFloat = 0.35  # their typical size at the start, in cycles a standard deviation
    category_embedding: Size = 8  # learnt values that replace a category with over twice as many; 0 keeps all one-hot

    def embeds(self, span: Span) -> bool:
        return span.kind == "category" and 0 < 2 * self.category_embedding < span.width

    def embedded_width(self, layout: Layout) -> int:
        """How many values the first Linear reads."""
        widths = (self.category_embedding if self.embeds(span) else span.width for span in layout)
        return sum(widths) + self.number_embedding * count_numbers(layout)


class OwnModelSettings(Settings):
    """The user's network. Every other key is passed to the factory."""

    model_config = ConfigDict(extra="allow")
    factory: str


ModelSettings = MlpSettings | TabularSettings | OwnModelSettings
MODEL_KINDS: dict[str, type[ModelSettings]] = {"tabular": TabularSettings, "mlp": MlpSettings}


def model_settings(values: Mapping[str, Any]) -> type[ModelSettings]:
    return OwnModelSettings if "factory" in values else MODEL_KINDS[values.get("kind", "mlp")]


def count_numbers(layout: Layout) -> int:
    return sum(span.width for span in layout if span.kind == "number")
