"""What a method is: how to build one model, its loss, and its prediction. The pack trainer does the rest."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from uqjobs.methods.catalog import MethodSettings
from uqjobs.methods.networks.base import Network
from uqjobs.scoring.prediction import Prediction


class Batch(NamedTuple):
    """One step's data, in the units that the network sees."""

    x: Tensor  # (rows, features)
    y: Tensor  # (rows,)
    train_rows: Tensor  # (): the size of the training set, which scales a KL term
    progress: Tensor  # (): the share of the training steps that is done
    noise_var: Tensor | None = None  # (): where the data set tells the noise level


class Method(MethodSettings):
    """Fields are settings. A field `passes` repeats `predict` with fresh noise, and `members` trains an ensemble."""

    method: str = ""

    @abstractmethod
    def build(self, network: Network) -> nn.Module:
        """Make one model. `network(outputs)` gives a freshly initialised base network."""

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """The scalar to minimise."""

    @abstractmethod
    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        """One pass. The model is in eval mode or, given `passes`, in training mode but for its BatchNorm layers."""

    # The hooks below are optional, and cost nothing unless overridden. Each changes the model's tensors in place.

    def update_parameters(
        self, model: nn.Module, batch: Batch, state: dict[Tensor, tuple[Tensor, Tensor]], lr: Tensor, step: Tensor
    ) -> None:
        """Take a step in place of the optimiser, from each parameter's `grad`. Steps count from 1.

        `state` maps each trainable parameter to two tensors of its shape, which start as zeros and last between steps.
        """

    def collect_state(self, model: nn.Module) -> None:
        """Copy what is needed of the parameters to buffers. No weights from before the first call are kept."""

    def collection_times(self) -> Sequence[float]:
        """The shares of training at which `collect_state` is called."""
        return [index / 40 for index in range(21, 41)]

    def after_training(self, model: nn.Module, rows: Batch) -> None:
        """A second stage for the weights that were kept, given all the rows that they were trained on."""


def has_hook(method: Method, name: str) -> bool:
    return getattr(type(method), name) is not getattr(Method, name)
