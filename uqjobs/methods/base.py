"""What a method is: how to build one model, its loss, and its prediction. The pack trainer does the rest."""

from abc import abstractmethod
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
