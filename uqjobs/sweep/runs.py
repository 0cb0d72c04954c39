"""What a sweep expands into: settings, and a run for each setting, split and seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

from uqjobs.data.layout import Layout
from uqjobs.data.problem import DataRef, Sizes
from uqjobs.methods.catalog import EstimatorSettings, MethodSettings
from uqjobs.methods.networks.settings import ModelSettings
from uqjobs.sweep.training import TrainSettings


@dataclass(frozen=True, eq=False)
class Setting:
    """One point of the grid, fully resolved. It holds no path, so it can be sent to any worker."""

    digest: str  # of everything that decides the numbers, other than split and seed
    dataset: str
    label: str
    data: DataRef
    model: ModelSettings
    train: TrainSettings
    method: MethodSettings
    code: Mapping[str, str] = field(default_factory=dict)  # the user's reference -> the digest of its source
    axes: Mapping[str, Any] = field(default_factory=dict)  # searched key, such as `train.lr` or `p` -> its value here
    save_model: bool = False
    revision: int = 1  # of shared training and scoring, when the sweep was loaded; format 1 does not record it
    training_digest: str | None = None  # like `digest`, less the settings that only scoring reads; format 1 has none
    # Keys that are reported and not tuned, such as `members` or `data.train_size` -> their values here.
    compared: Mapping[str, Any] = field(default_factory=dict)
    # How the values of `compared` end the two names, as in " (members=3)".
    dataset_ending: str = ""
    label_ending: str = ""

    @property
    def base_dataset(self) -> str:
        return self.dataset.replace(self.dataset_ending, "", 1)

    @property
    def base_label(self) -> str:
        return self.label.replace(self.label_ending, "", 1)

    @property
    def is_estimator(self) -> bool:
        """If so, `model` and `train` hold their defaults, which have no effect, but for `train.refit`."""
        return isinstance(self.method, EstimatorSettings)

    @cached_property
    def config(self) -> dict[str, dict[str, Any]]:
        groups = {"data": self.data.settings, "model": self.model, "train": self.train, "method": self.method}
        config = {name: settings.model_dump(mode="json") for name, settings in groups.items()}
        return config | ({"model": {}, "train": {"refit": self.train.refit}} if self.is_estimator else {})


class Run(NamedTuple):
    run_id: str
    setting: Setting
    split: int
    seed: int

    @property
    def sizes(self) -> Sizes:
        return self.setting.data.sizes[self.split]

    @property
    def layout(self) -> Layout:
        return self.setting.data.layout(self.split)

    @property
    def training_id(self) -> str | None:
        """Equal for runs that train the same model, however they score it."""
        return self.setting.training_digest and run_id_of(self.setting.training_digest, self.split, self.seed)


def run_id_of(digest: str, split: int, seed: int) -> str:
    return blake2b(f"{digest}/{split}/{seed}".encode(), digest_size=10).hexdigest()


@dataclass(frozen=True)
class Sweep:
    """Two labels with equal settings share their run ids, and are trained once."""

    name: str
    seeds: Sequence[int]
    settings: Sequence[Setting]
    metrics: Mapping[str, Any] = field(default_factory=dict)  # the user's own, as JSON
    written: Mapping[str, Any] | None = None  # the file's name and text and the overrides; earlier formats lack it

    def runs(self) -> Iterator[Run]:
        for setting in self.settings:
            for split in range(len(setting.data.sizes)):
                for seed in self.seeds:
                    yield Run(run_id_of(setting.digest, split, seed), setting, split, seed)
