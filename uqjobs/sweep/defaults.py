"""The defaults that depend on the data: which network, and how the tabular one is trained."""

from collections.abc import Collection
from math import ceil, sqrt
from typing import NamedTuple

from uqjobs.data.settings import DataSettings, FrameSettings
from uqjobs.methods.catalog import CATALOG, MethodSettings
from uqjobs.sweep.training import TrainSettings

FEWEST_STEPS, STEPS_PER_ROOT_OF_ROWS = 1000, 20
WARMUP, AVERAGED, PATIENCE = 0.04, 0.03, 0.3  # as shares of the steps
WEIGHT_DECAY = 0.35


def default_kind(data: DataSettings, given: Collection[str]) -> str:
    """Benchmarks keep the literature's network, and so does a sweep that lays out the layers itself.

    The tabular network learns a table by heart unless validation rows stop it.
    """
    return "tabular" if isinstance(data, FrameSettings) and data.validation and "hidden" not in given else "mlp"


def on_tabular(method: MethodSettings) -> MethodSettings:
    return method.with_defaults(**CATALOG[method.method].on_tabular) if method.method in CATALOG else method


class TabularTraining(NamedTuple):
    """All that the tabular network's training defaults depend on."""

    rows: int  # for training
    has_validation: bool = True
    own_rule: bool = False  # whether the method may update the parameters in place of the optimiser
    has_prior: bool = False

    def fill(self, train: TrainSettings) -> TrainSettings:
        """What the sweep gives is kept, and the other settings are made to suit it."""
        given = train.model_fields_set
        batch = 256 if self.rows < 2**15 else 512 if self.rows < 2**18 else 1024
        budget = max(FEWEST_STEPS, int(round(STEPS_PER_ROOT_OF_ROWS * sqrt(self.rows), -2)))
        train = train.with_defaults(optimizer="muon", batch_size=batch, steps=None if "epochs" in given else budget)
        steps, per_epoch = train.total_steps(self.rows), train.steps_per_epoch(self.rows)
        # As an L2 penalty, which the other rules take it for, a decay this strong would flatten the network.
        decays = train.optimizer in ("adamw", "muon") and not self.own_rule and not self.has_prior
        averages = not self.own_rule and train.swa_from is None and AVERAGED * steps > 1
        stops_early = self.has_validation and train.keep == "best" and not given & {"epochs", "steps"}
        return train.with_defaults(
            warmup_steps=round(WARMUP * steps),
            weight_decay=WEIGHT_DECAY if decays else 0.0,
            ema_decay=round(1 - 1 / (AVERAGED * steps), len(str(steps)) - 1) if averages else None,
            patience=ceil(PATIENCE * steps / per_epoch) if stops_early else None,
        )
