"""One record for each built-in method: its settings, title, revision and cost, and the class that implements it.

No torch, so that sweeps can be checked, planned and reported without it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator

from uqjobs.digests import AddedLater
from uqjobs.settings import Settings

Rate = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=1000)]

# Raise a revision when a change alters results, and the runs that it touches are trained again. `shared` is for
# training, scoring and the building of networks. Every other key is a module of this package, and records add theirs.
REVISIONS = {"shared": 2, "heads": 1}


class MethodSettings(Settings):
    method: str
    calibrate: Literal["none", "rescale", "conformal"] = "none"  # what is fitted on calibration rows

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

    @property
    def weight_copies(self) -> int:
        """How many times a network holds its parameters, which bounds the size of a pack."""
        return 1

    def keep_from(self) -> float:
        """The share of training before which no weights are kept, however well they score. At 1, the last are."""
        return 0.0

    def with_head(self, *, constant: bool) -> Self:
        """With `head: auto` resolved: to one noise level if `constant`, else to one for each point."""
        if isinstance(self, HeadSettings) and self.head == "auto":
            return self.model_copy(update={"head": "constant" if constant else "gaussian"})
        return self

    def unused(self) -> set[str]:
        """The settings that the others leave without effect, which a report does not list."""
        return set()


class OwnMethodSettings(MethodSettings):
    """The user's method: `method` is a reference such as `mine.py:Mine`, and every other key is one of its fields."""

    model_config = ConfigDict(extra="allow")


class EstimatorSettings(MethodSettings):
    """Methods that are fitted in one call, for which a sweep's `model` and `train` mean nothing."""


def _rising(levels: tuple[float, ...]) -> tuple[float, ...]:
    if len(levels) < 2 or list(levels) != sorted(set(levels)):
        raise ValueError("must be two or more levels, each above the one before")
    return levels


Levels = Annotated[tuple[Annotated[float, Field(ge=1e-6, le=1 - 1e-6)], ...], AfterValidator(_rising)]
LEVELS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.95, 0.975, 0.99)


class HeadSettings(MethodSettings):
    """Methods whose network outputs a mean, and perhaps the noise around it."""

    head: Literal["auto", "constant", "gaussian", "student_t", "mixture", "quantile"] = "auto"
    beta: Annotated[float, Field(ge=0, le=1)] = 0.5  # of the β-NLL
    min_std: NonNegativeFloat = 1e-3  # in the units of the standardised target
    components: Annotated[int, Field(ge=2, le=100), AddedLater(3)] = 3  # of the mixture head
    levels: Annotated[Levels, AddedLater(LEVELS)] = LEVELS  # of the quantile head

    per_run: ClassVar[tuple[str, ...]] = ("beta", "min_std")

    def unused(self) -> set[str]:
        used = {"constant": set(), "mixture": {"beta", "min_std", "components"}, "quantile": {"min_std", "levels"}}
        return {"beta", "min_std", "components", "levels"} - used.get(self.head, {"beta", "min_std"})


class MixtureSettings(HeadSettings):
    """Methods whose prediction mixes several passes or members."""

    predictive: Literal["mixture", "gaussian"] = "mixture"  # `gaussian` scores the Gaussian with the mixture's moments


@dataclass(frozen=True)
class Record:
    settings: type[MethodSettings]
    implementation: str  # a class in the module of this package that has the method's name
    title: str  # as it reads in "x is ..."
    uses: tuple[str, ...] = ()  # other modules with a revision whose code it inherits or calls
    layer_work: float = 1.0  # of a step, against a plain network's
    loss_work: float = 0.0  # in elements a row, beyond its head's


CATALOG: dict[str, Record] = {}


def method_settings(name: str) -> type[MethodSettings]:
    return CATALOG[name].settings if name in CATALOG else OwnMethodSettings


def network_methods() -> list[str]:
    """The built-in methods that train in packs. The others are estimators."""
    return [name for name, record in CATALOG.items() if not issubclass(record.settings, EstimatorSettings)]


def built_in[S: MethodSettings](
    implementation: str, title: str, *, revision: int, uses: tuple[str, ...] = (), **costs: Any
) -> Callable[[type[S]], type[S]]:
    def register(settings: type[S]) -> type[S]:
        name, heads = settings.model_fields["method"].default, ("heads",) * issubclass(settings, HeadSettings)
        CATALOG[name], REVISIONS[name] = Record(settings, implementation, title, (*heads, *uses), **costs), revision
        return settings

    return register


@built_in("Dropout", "Monte Carlo dropout", revision=1, layer_work=1.5)
class DropoutSettings(MixtureSettings):
    method: Literal["dropout"] = "dropout"
    p: Rate = 0.02  # the share of units that is dropped
    passes: Count = 50

    per_run = (*HeadSettings.per_run, "p")


@built_in("DropConnect", "Monte Carlo DropConnect", revision=1, layer_work=1.3)
class DropConnectSettings(MixtureSettings):
    method: Literal["dropconnect"] = "dropconnect"
    p: Rate = 0.02  # the share of weights that is dropped
    passes: Count = 50

    per_run = (*HeadSettings.per_run, "p")


@built_in("Ensemble", "a deep ensemble", revision=1)
class EnsembleSettings(MixtureSettings):
    method: Literal["ensemble"] = "ensemble"
    members: Count = 5


@built_in("Bayesian", "a mean-field Bayesian network", revision=1, layer_work=2.5)
class BayesianSettings(MixtureSettings):
    method: Literal["bayesian"] = "bayesian"
    objective: Literal["elbo", "data"] = "elbo"  # `data` is the head's own loss, with no KL term
    kl_weight: NonNegativeFloat = 1.0
    prior_std: PositiveFloat = 1.0
    posterior_std: PositiveFloat = 0.01  # at the start
    passes: Count = 50

    per_run = (*HeadSettings.per_run, "kl_weight", "prior_std", "posterior_std")

    @model_validator(mode="after")
    def _has_likelihood(self) -> Self:
        if self.head == "quantile" and self.objective == "elbo":
            raise ValueError("the ELBO needs a likelihood, which `head: quantile` lacks. Use `head: mixture`")
        return self

    def unused(self) -> set[str]:
        return super().unused() | ({"beta"} if self.objective == "elbo" else {"kl_weight", "prior_std"})


@built_in("Evidential", "deep evidential regression", revision=1, loss_work=55)
class EvidentialSettings(MethodSettings):
    method: Literal["evidential"] = "evidential"
    lam: NonNegativeFloat = 0.01  # the weight of the penalty on evidence

    per_run = ("lam",)


@built_in("BatchEnsemble", "BatchEnsemble", revision=1, layer_work=4.0)
class BatchEnsembleSettings(MixtureSettings):
    method: Literal["batchensemble"] = "batchensemble"
    members: Count = 4

    @property
    def networks(self) -> int:
        return 1  # its members share one network


@built_in("Vbll", "a variational Bayesian last layer", revision=1, uses=("bayesian",))
class VbllSettings(HeadSettings):
    method: Literal["vbll"] = "vbll"
    head: Literal["auto", "constant", "gaussian"] = "auto"  # its ELBO has a closed form for Gaussian noise only
    parameterization: Literal["dense", "diagonal"] = "diagonal"  # of the last layer's covariance
    prior_scale: PositiveFloat = 1.0
    kl_weight: NonNegativeFloat = 1.0

    per_run = (*HeadSettings.per_run, "kl_weight")

    def unused(self) -> set[str]:
        return super().unused() | {"beta"} | ({"head", "min_std"} if self.head == "auto" else set())  # as in format 1


@built_in("Single", "a single network", revision=1)
class SingleSettings(HeadSettings):
    method: Literal["single"] = "single"
