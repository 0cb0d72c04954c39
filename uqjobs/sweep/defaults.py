"""The defaults that depend on the data: which network, and how the tabular one is trained."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from uqjobs.data.settings import DataSettings

DECOUPLED = ("adamw", "muon")


def default_kind(data: DataSettings, given: Collection[str]) -> str:
    """Benchmarks keep the literature's network, and so does a sweep that lays out the layers itself."""
    return "mlp"


class TabularTraining(NamedTuple):
    """All that the tabular network's training defaults depend on."""

    rows: int  # for training
    own_rule: bool  # whether the method may update the parameters in place of the optimiser

    def fill(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A `train` section, with defaults that suit what it gives."""
        defaults: dict[str, Any] = {"optimizer": "muon", "lr": 0.007, "batch_size": 256, "warmup_steps": 100}
        if "epochs" not in given:
            defaults["steps"] = 1500
        # As an L2 penalty, which other rules take it for, a decay this strong would flatten the network.
        if given.get("optimizer", defaults["optimizer"]) in DECOUPLED and not self.own_rule:
            defaults["weight_decay"] = 0.2
        return {**defaults, **given}
