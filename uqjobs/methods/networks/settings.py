"""The `model` section of a sweep. No torch."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from uqjobs.settings import Settings

Width = Annotated[int, Field(ge=1, le=16_384)]


class MlpSettings(Settings):
    hidden: Annotated[tuple[Width, ...], Field(max_length=100)] = (50,)  # the units of each hidden layer
    activation: Literal["relu", "tanh", "gelu", "silu", "elu"] = "relu"


class OwnModelSettings(Settings):
    """The user's network. Every other key is passed to the factory."""

    model_config = ConfigDict(extra="allow")
    factory: str
