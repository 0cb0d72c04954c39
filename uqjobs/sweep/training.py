"""Settings of the network, its training and the uncertainty method."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from uqjobs.data.settings import CubicSettings
from uqjobs.settings import Settings

Rate = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=1000)]
Width = Annotated[int, Field(ge=1, le=16_384)]


class MlpSettings(Settings):
    hidden: Annotated[tuple[Width, ...], Field(max_length=100)] = (50,)
    activation: Literal["relu", "tanh", "gelu", "silu", "elu"] = "relu"


class OwnModelSettings(Settings):
    """The user's network. Every other key is passed to the factory."""

    model_config = ConfigDict(extra="allow")
    factory: str


class TrainSettings(Settings):
    epochs: PositiveInt = 200
    steps: PositiveInt | None = None  # a budget in optimiser steps, in place of epochs
    batch_size: PositiveInt | Literal["full"] = 32
    lr: PositiveFloat = 1e-2
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "cosine", "linear"] = "cosine"
    clip_norm: PositiveFloat | None = None
    evaluations: Count = 20
    keep: Literal["best", "last"] = "best"
    patience: PositiveInt | None = None  # epochs without a better validation score
    refit: bool = False


class MethodSettings(Settings):
    method: str
    calibrate: Literal["none", "rescale", "conformal"] = "none"

    # Fields that may differ within a pack. `build` sees them as numbers; `loss` and `predict` see tensors.
    per_run: ClassVar[tuple[str, ...]] = ()

    @property
    def networks(self) -> int:
        """How many networks one run trains, each from its own weights, batches and noise."""
        return getattr(self, "members", 1)

    @property
    def draws(self) -> int | None:
        """How many stochastic passes make a prediction, or None where prediction is deterministic."""
        return getattr(self, "passes", None)

    @property
    def as_gaussian(self) -> bool:
        """Whether a mixture is scored as the Gaussian with its moments."""
        return getattr(self, "predictive", None) == "gaussian"

    def with_head(self, *, constant: bool) -> Self:
        """With `head: auto` resolved: to one noise level if `constant`, else to one for each point."""
        if isinstance(self, HeadSettings) and self.head == "auto":
            return self.model_copy(update={"head": "constant" if constant else "gaussian"})
        return self


def tells_noise(data: Settings) -> bool:
    return isinstance(data, CubicSettings) and data.known_noise


class HeadSettings(MethodSettings):
    """Methods whose network outputs a mean, and perhaps the noise around it."""

    head: Literal["auto", "constant", "gaussian", "student_t"] = "auto"
    beta: Annotated[float, Field(ge=0, le=1)] = 0.5  # of the β-NLL
    min_std: NonNegativeFloat = 1e-3  # in the units of the standardised target

    per_run: ClassVar[tuple[str, ...]] = ("beta", "min_std")


class SingleSettings(HeadSettings):
    method: Literal["single"] = "single"


class MixtureSettings(HeadSettings):
    predictive: Literal["mixture", "gaussian"] = "mixture"


class DropoutSettings(MixtureSettings):
    method: Literal["dropout"] = "dropout"
    p: Rate = 0.02
    passes: Count = 50

    per_run = (*HeadSettings.per_run, "p")


class DropConnectSettings(MixtureSettings):
    method: Literal["dropconnect"] = "dropconnect"
    p: Rate = 0.02
    passes: Count = 50

    per_run = (*HeadSettings.per_run, "p")


class BayesianSettings(MixtureSettings):
    method: Literal["bayesian"] = "bayesian"
    objective: Literal["elbo", "data"] = "elbo"  # `data` is the head's own loss, with no KL term
    kl_weight: NonNegativeFloat = 1.0
    prior_std: PositiveFloat = 1.0
    posterior_std: PositiveFloat = 0.01
    passes: Count = 50

    per_run = (*HeadSettings.per_run, "kl_weight", "prior_std", "posterior_std")


class EnsembleSettings(MixtureSettings):
    method: Literal["ensemble"] = "ensemble"
    members: Count = 5


class BatchEnsembleSettings(MixtureSettings):
    method: Literal["batchensemble"] = "batchensemble"
    members: Count = 4

    @property
    def networks(self) -> int:
        return 1  # its members share one network


class EvidentialSettings(MethodSettings):
    method: Literal["evidential"] = "evidential"
    lam: NonNegativeFloat = 0.01

    per_run = ("lam",)


class VbllSettings(HeadSettings):
    method: Literal["vbll"] = "vbll"
    head: Literal["auto", "constant", "gaussian"] = "auto"  # its ELBO has a closed form for Gaussian noise only
    parameterization: Literal["dense", "diagonal"] = "diagonal"
    prior_scale: PositiveFloat = 1.0
    kl_weight: NonNegativeFloat = 1.0

    per_run = (*HeadSettings.per_run, "kl_weight")


class OwnMethodSettings(MethodSettings):
    """The user's method: `method` is a reference such as `mine.py:Mine`, and every other key is one of its fields."""

    model_config = ConfigDict(extra="allow")


BUILT_IN_METHODS: dict[str, type[MethodSettings]] = {
    settings.model_fields["method"].default: settings
    for settings in (
        DropoutSettings,
        DropConnectSettings,
        EnsembleSettings,
        BayesianSettings,
        EvidentialSettings,
        BatchEnsembleSettings,
        VbllSettings,
        SingleSettings,
    )
}
