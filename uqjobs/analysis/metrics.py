"""How each metric is named, summarised and ranked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import inf, nan
from typing import Any

from uqjobs.analysis import statistics
from uqjobs.analysis.statistics import Estimate, Values
from uqjobs.scoring.levels import INTERVALS, REGIONS, in_region

ANY, SHARE = (-inf, inf), (0, 1)
ROWS = {"": "test rows", "in": "unshifted rows", "ood": "shifted rows"}


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    meaning: str = ""  # the title spelt out
    sign: int = 1  # 1 where lower is better, -1 where higher is, 0 where neither
    heavy_tailed: bool = False
    bounds: tuple[float, float] = (0, inf)
    ideal: str = ""  # what it should be close to, if it has no sign
    region: str = ""  # "in" or "ood" where it is of those rows alone

    @property
    def better(self) -> str:
        """Which way is better, in words. Empty where the metric only describes."""
        return {1: "lower is better", -1: "higher is better"}.get(self.sign, self.ideal and f"best near {self.ideal}")

    @property
    def base(self) -> str:
        """The name without the region."""
        return self.name.removesuffix(f"_{self.region}") if self.region else self.name

    @property
    def centre(self) -> str:
        """The summary's column by which methods are ranked."""
        return f"{self.name}_median" if self.heavy_tailed else self.name

    @property
    def centre_title(self) -> str:
        return f"median {self.title}" if self.heavy_tailed else self.title

    @property
    def empty_columns(self) -> dict[str, float]:
        """Its columns of the summary, as they are without a score."""
        suffixes = ["", "_se", "_low", "_high", *(["_median", "_median_low", "_median_high"] * self.heavy_tailed)]
        return {self.name + suffix: nan for suffix in suffixes} | {f"{self.name}_n": 0}

    @property
    def estimate(self) -> Callable[[Values, float], Estimate]:
        return statistics.median_interval if self.heavy_tailed else statistics.mean_interval

    @property
    def test(self) -> Callable[[Values, Values, float], Any]:
        return statistics.paired_rank_test if self.heavy_tailed else statistics.paired_t_test

    def with_regions(self) -> Iterator["Metric"]:
        """Itself, and the same on each region's rows."""
        yield self
        for region in REGIONS:
            yield replace(
                self,
                name=in_region(self.name, region),
                title=f"{self.title} {region}",
                meaning=f"{self.meaning}, on {ROWS[region]}",
                heavy_tailed=region == "ood" and self.name in LIKELIHOODS,
                region=region,
            )


LIKELIHOODS = ("nll", "nll_gaussian")  # on shifted rows they have no bound, and one run can be most of a mean
_IGNORING = "of a prediction that ignores the features"
_REGIONAL = (
    Metric("rmse", "RMSE", "root mean squared error"),
    Metric("mae", "MAE", "mean absolute error"),
    Metric("nll", "NLL", "negative log-likelihood", bounds=ANY),
    Metric("nll_gaussian", "Gaussian NLL", "NLL of a Gaussian with the same mean and variance", bounds=ANY),
    Metric("crps", "CRPS", "continuous ranked probability score"),
    Metric("skill", "skill", f"one minus the CRPS over that {_IGNORING}", sign=-1, bounds=(-inf, 1)),
    *(
        Metric(
            f"coverage_{n}", f"{n}% coverage", f"share inside the {n}% interval", 0, bounds=SHARE, ideal=f"{n / 100}"
        )
        for n in INTERVALS
    ),
    *(Metric(f"width_{n}", f"{n}% width", f"mean width of the {n}% interval", sign=0) for n in INTERVALS),
    *(
        Metric(f"interval_score_{n}", f"{n}% interval score", f"width of the {n}% interval, plus a cost for each miss")
        for n in INTERVALS
    ),
    Metric("calibration_error", "calibration error", "mean gap between stated and observed coverage"),
    Metric("aleatoric_var", "aleatoric variance", "predicted variance that is due to noise", sign=0),
    Metric("epistemic_var", "epistemic variance", "predicted variance that is due to the model's doubt", sign=0),
    Metric("std_ratio", "std over error", "predicted standard deviation over the error", sign=0, ideal="1"),
    Metric("baseline_crps", "baseline CRPS", f"CRPS {_IGNORING}", sign=0),
    Metric("baseline_rmse", "baseline RMSE", f"RMSE {_IGNORING}", sign=0),
    Metric("baseline_nll", "baseline NLL", f"Gaussian NLL {_IGNORING}", sign=0, bounds=ANY),
)

METRICS = {
    metric.name: metric
    for metric in (
        *(each for metric in _REGIONAL for each in metric.with_regions()),
        Metric(
            "auroc_ood",
            "AUROC",
            "area under the ROC curve of epistemic variance as a detector of shifted rows",
            sign=-1,
            bounds=SHARE,
        ),
        Metric("val_nll", "validation NLL", "negative log-likelihood on validation rows", sign=0, bounds=ANY),
        Metric("val_rmse", "validation RMSE", "root mean squared error on validation rows", sign=0),
        Metric("val_mae", "validation MAE", "mean absolute error on validation rows", sign=0),
        Metric("val_crps", "validation CRPS", "continuous ranked probability score on validation rows", sign=0),
    )
}


def main_metrics(shifted: bool, tied: bool) -> list[Metric]:
    """Those of a data set's main table. The first is the lead metric. On shifted data none pools the regions."""
    if not shifted:
        names = ["crps", "rmse"] if tied else ["nll", "rmse", "crps"]
        return [METRICS[name] for name in (*names, "skill", "coverage_95")]
    names = ["crps" if tied else "nll", "rmse", "skill", "coverage_95"]
    return [
        METRICS[name] for name in (*(f"{name}_{region}" for name in names for region in ("ood", "in")), "auroc_ood")
    ]
