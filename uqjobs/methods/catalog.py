"""One record for each built-in method: its settings, title, revision and cost, and the class that implements it.

No torch, so that sweeps can be checked, planned and reported without it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from uqjobs.digests import AddedLater
from uqjobs.settings import Settings

Rate = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=1000)]

SEED_KEYS = ("random_state", "random_seed", "seed")  # what estimators call their seed

# Raise a revision when a change alters results, and the runs that it touches are trained again. `shared` is for
# training, scoring and the building of networks. Every other key is a module of this package, and records add theirs.
REVISIONS = {"shared": 2, "heads": 1, "estimator": 1}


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
    def by_crps(self) -> bool:
        """Whether it is trained on CRPS. That pays little for light tails, so validation rows check them."""
        return isinstance(self, HeadSettings) and self.head == "crps"

    @property
    def weight_copies(self) -> int:
        """How many times a network holds its parameters, which bounds the size of a pack."""
        return 1

    def keep_from(self) -> float:
        """The share of training before which no weights are kept, however well they score. At 1, the last are."""
        return 0.0

    def with_head(self, *, constant: bool, tabular: bool = False) -> Self:
        """With `head: auto` resolved: to one noise level if `constant`, else to the noise at each point."""
        if isinstance(self, HeadSettings) and self.head == "auto":
            head = "constant" if constant else self.tabular_head() if tabular else "gaussian"
            return self.model_copy(update={"head": head})
        return self

    def unused(self) -> set[str]:
        """The settings that the others leave without effect, which a report does not list."""
        return set()


class OwnMethodSettings(MethodSettings):
    """The user's method: `method` is a reference such as `mine.py:Mine`, and every other key is one of its fields."""

    model_config = ConfigDict(extra="allow")


class EstimatorSettings(MethodSettings):
    """Methods that are fitted in one call, for which a sweep's `model` and `train` mean nothing."""

    libraries: ClassVar[tuple[str, ...]] = ()  # the distributions whose versions enter its run ids

    @property
    def draws(self) -> None:
        return None

    @property
    def as_gaussian(self) -> bool:
        return False

    def fit_seconds(self, rows: int, features: int) -> float:
        """A rough time on one core, for planning. An unknown estimator's is set high, so that its runs are spread."""
        return 2 + 2e-5 * rows * features


class OwnEstimatorSettings(EstimatorSettings):
    """`estimator` is a reference such as `sklearn.svm:SVR`, and every other key is one of its arguments."""

    model_config = ConfigDict(extra="allow")

    method: Literal["estimator"] = "estimator"
    estimator: str

    def unused(self) -> set[str]:
        return {"estimator"}  # it is the method's title


def _rising(levels: tuple[float, ...]) -> tuple[float, ...]:
    if len(levels) < 2 or list(levels) != sorted(set(levels)):
        raise ValueError("must be two or more levels, each above the one before")
    return levels


Levels = Annotated[tuple[Annotated[float, Field(ge=1e-6, le=1 - 1e-6)], ...], AfterValidator(_rising)]
LEVELS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.95, 0.975, 0.99)


class HeadSettings(MethodSettings):
    """Methods whose network outputs a mean, and perhaps the noise around it."""

    head: Literal["auto", "constant", "gaussian", "student_t", "mixture", "crps", "quantile"] = "auto"
    beta: Annotated[float, Field(ge=0, le=1)] = 0.5  # of the β-NLL
    min_std: NonNegativeFloat = 1e-3  # in the units of the standardised target
    components: Annotated[int, Field(ge=2, le=100), AddedLater(3)] = 3  # of the heads `mixture` and `crps`
    levels: Annotated[Levels, AddedLater(LEVELS)] = LEVELS  # of the quantile head

    per_run: ClassVar[tuple[str, ...]] = ("beta", "min_std")

    def tabular_head(self) -> str:
        """What `head: auto` is on the tabular network. A sweep that gives `beta` is asking for the β-NLL."""
        return "gaussian" if "beta" in self.model_fields_set else "crps"

    def unused(self) -> set[str]:
        used = {"constant": set(), "crps": {"min_std", "components"}, "quantile": {"min_std", "levels"}}
        used["mixture"] = {"beta", *used["crps"]}
        return {"beta", "min_std", "components", "levels"} - used.get(self.head, {"beta", "min_std"})


class MixtureSettings(HeadSettings):
    """Methods whose prediction mixes several passes or members."""

    predictive: Literal["mixture", "gaussian"] = "mixture"  # `gaussian` scores the Gaussian with the mixture's moments


@dataclass(frozen=True)
class MethodRecord:
    settings: type[MethodSettings]
    implementation: str  # a class in the module of this package that has the method's name
    title: str  # as it reads in "x is ..."
    uses: tuple[str, ...] = ()  # other modules with a revision whose code it inherits or calls
    layer_work: float = 1.0  # of a step, against a plain network's
    loss_work: float = 0.0  # in elements a row, beyond its head's
    own_rule: bool = False  # whether it updates the parameters in place of the optimiser
    has_prior: bool = False  # on every layer's weights, which weight decay would double
    on_tabular: Mapping[str, Any] = field(default_factory=dict)  # its defaults that differ on the tabular network


CATALOG: dict[str, MethodRecord] = {}


def method_settings(name: str) -> type[MethodSettings]:
    if name in CATALOG:
        return CATALOG[name].settings
    return OwnEstimatorSettings if name == "estimator" else OwnMethodSettings


def network_methods() -> list[str]:
    """The built-in methods that train in packs. The others are estimators."""
    return [name for name, record in CATALOG.items() if not issubclass(record.settings, EstimatorSettings)]


def built_in[S: MethodSettings](
    implementation: str, title: str, *, revision: int, uses: tuple[str, ...] = (), **others: Any
) -> Callable[[type[S]], type[S]]:
    def register(settings: type[S]) -> type[S]:
        name, heads = settings.model_fields["method"].default, ("heads",) * issubclass(settings, HeadSettings)
        bases = *heads, *("estimator",) * issubclass(settings, EstimatorSettings), *uses
        CATALOG[name], REVISIONS[name] = MethodRecord(settings, implementation, title, bases, **others), revision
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


@built_in("Ensemble", "a deep ensemble", revision=1, on_tabular={"members": 10})
class EnsembleSettings(MixtureSettings):
    method: Literal["ensemble"] = "ensemble"
    members: Count = 5


@built_in(
    "Bayesian",
    "a mean-field Bayesian network",
    revision=1,
    layer_work=2.5,
    has_prior=True,
    on_tabular={"posterior_std": 0.003},
)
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
        if self.head in ("quantile", "crps") and self.objective == "elbo":
            raise ValueError(f"the ELBO needs a likelihood, which `head: {self.head}` lacks. Use `head: mixture`")
        return self

    def tabular_head(self) -> str:
        return "student_t" if self.objective == "elbo" else super().tabular_head()

    def unused(self) -> set[str]:
        return super().unused() | ({"beta"} if self.objective == "elbo" else {"kl_weight", "prior_std"})


@built_in("Evidential", "deep evidential regression", revision=2, loss_work=55)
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

    def tabular_head(self) -> str:
        return "gaussian"

    def unused(self) -> set[str]:
        return super().unused() | {"beta"} | ({"head", "min_std"} if self.head == "auto" else set())  # as in format 1


@built_in("Laplace", "a last-layer Laplace approximation", revision=1)
class LaplaceSettings(HeadSettings):
    method: Literal["laplace"] = "laplace"
    head: Literal["auto", "constant", "gaussian"] = "auto"  # its posterior is Gaussian for Gaussian noise only
    prior_precision: PositiveFloat | Literal["auto"] = "auto"  # `auto` maximises the evidence on training rows

    def tabular_head(self) -> str:
        return "gaussian"


@built_in("Swag", "SWAG", revision=1, layer_work=1.5)
class SwagSettings(MixtureSettings):
    method: Literal["swag"] = "swag"
    start: Annotated[float, Field(gt=0, le=0.9)] = 0.5  # of the training so far, after which the snapshots lie
    snapshots: Annotated[int, Field(ge=2, le=100)] = 20
    scale: NonNegativeFloat = 0.5  # of the covariance; 0 predicts with the mean weights
    passes: Count = 50

    per_run = (*HeadSettings.per_run, "scale")

    @property
    def weight_copies(self) -> int:
        return self.snapshots + 3

    def keep_from(self) -> float:
        """The share of training by which it has all its snapshots: that of the first evaluation, by default."""
        return 0.05


@built_in(
    "Sghmc",
    "stochastic gradient Hamiltonian Monte Carlo",
    revision=1,
    uses=("bayesian",),
    layer_work=2.0,
    own_rule=True,
)
class SghmcSettings(MixtureSettings):
    method: Literal["sghmc"] = "sghmc"
    head: Literal["auto", "constant", "gaussian", "student_t", "mixture"] = "auto"  # it needs a likelihood
    prior_std: PositiveFloat = 1.0
    temperature: NonNegativeFloat = 1.0
    friction: Annotated[float, Field(gt=0, le=1)] = 0.1  # the share of the velocity that each step loses
    burn_in: Rate = 0.25  # the share of training before the first sample
    samples: Count = 50
    passes: Count = 50  # each with one of the samples

    per_run = (*HeadSettings.per_run, "prior_std", "temperature", "friction")

    @property
    def weight_copies(self) -> int:
        return self.samples + 1

    def keep_from(self) -> float:
        return 1.0

    def tabular_head(self) -> str:
        return "student_t"

    def unused(self) -> set[str]:
        return super().unused() | {"beta"}


@built_in("Single", "a single network", revision=1)
class SingleSettings(HeadSettings):
    method: Literal["single"] = "single"


@built_in("Linear", "Bayesian ridge regression", revision=1)
class LinearSettings(EstimatorSettings):
    method: Literal["linear"] = "linear"

    libraries = ("scikit-learn",)

    def fit_seconds(self, rows: int, features: int) -> float:
        return 0.005 + 1e-9 * rows * features * (features + 30)


@built_in("Gp", "a Gaussian process with a length scale for each feature", revision=1)
class GpSettings(EstimatorSettings):
    method: Literal["gp"] = "gp"
    kernel: Literal["matern52", "matern32", "rbf"] = "matern52"
    points: Annotated[int, Field(ge=2, le=10_000)] = 2000  # it is exact up to so many rows, and sparse beyond
    feature_cost: NonNegativeFloat = 4.0  # in nats, against the marginal likelihood

    libraries = ("gpytorch", "scikit-learn")

    def fit_seconds(self, rows: int, features: int) -> float:
        points = min(rows, self.points)
        return 0.2 + points**2 * (2e-6 + 1e-9 * points + 5e-11 * rows)


@built_in("Forest", "a quantile regression forest", revision=1)
class ForestSettings(EstimatorSettings):
    method: Literal["forest"] = "forest"
    trees: Annotated[int, Field(ge=2, le=10_000)] = 300
    min_leaf: PositiveInt = 5  # rows
    feature_share: Annotated[float, Field(gt=0, le=1)] = 0.5  # that each split chooses among
    tree_rows: PositiveInt = 20_000  # the most that a tree draws, which bounds the forest's time and size

    libraries = ("quantile-forest", "scikit-learn")

    def fit_seconds(self, rows: int, features: int) -> float:
        return self.trees * (1e-3 + 5e-7 * min(rows, self.tree_rows) * (2 + features * self.feature_share))


@built_in("Boosting", "a cross-validated ensemble of CatBoost models, with boosted noise", revision=1)
class BoostingSettings(EstimatorSettings):
    method: Literal["boosting"] = "boosting"
    members: Annotated[int, Field(ge=2, le=100)] = 5  # each holds out one fold of the training rows
    trees: PositiveInt = 1000  # at most
    depth: Annotated[int, Field(ge=1, le=16)] = 6
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.08

    libraries = ("catboost",)

    def fit_seconds(self, rows: int, features: int) -> float:
        return self.members * self.trees * (features + 2) * (1e-6 * 2**self.depth + 5e-9 * rows)
