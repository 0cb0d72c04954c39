"""How each metric is named, summarised and ranked."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from uqjobs.analysis import statistics
from uqjobs.analysis.statistics import Estimate, Values
from uqjobs.scoring.levels import INTERVALS

ANY, SHARE = (-inf, inf), (0, 1)


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    sign: int = 1  # 1 where lower is better, -1 where higher is, 0 where neither
    heavy_tailed: bool = False
    bounds: tuple[float, float] = (0, inf)

    @property
    def centre(self) -> str:
        """The summary's column by which methods are ranked."""
        return f"{self.name}_median" if self.heavy_tailed else self.name

    @property
    def centre_title(self) -> str:
        return f"median {self.title}" if self.heavy_tailed else self.title

    @property
    def estimate(self) -> Callable[[Values, float], Estimate]:
        return statistics.median_interval if self.heavy_tailed else statistics.mean_interval

    @property
    def test(self) -> Callable[[Values, Values, float], float]:
        return statistics.paired_rank_test if self.heavy_tailed else statistics.paired_t_test


METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", "RMSE"),
        Metric("mae", "MAE"),
        Metric("nll", "NLL", bounds=ANY),
        Metric("nll_in", "NLL in", bounds=ANY),
        Metric("nll_ood", "NLL ood", heavy_tailed=True, bounds=ANY),
        Metric("nll_gaussian", "Gaussian NLL", bounds=ANY),
        Metric("nll_gaussian_in", "Gaussian NLL in", bounds=ANY),
        Metric("nll_gaussian_ood", "Gaussian NLL ood", heavy_tailed=True, bounds=ANY),
        Metric("crps", "CRPS"),
        *(Metric(f"coverage_{percent}", f"{percent}% coverage", sign=0, bounds=SHARE) for percent in INTERVALS),
        *(Metric(f"width_{percent}", f"{percent}% width", sign=0) for percent in INTERVALS),
        Metric("calibration_error", "calibration error"),
        Metric("aleatoric_var", "aleatoric variance", sign=0),
        Metric("epistemic_var", "epistemic variance", sign=0),
        Metric("auroc_ood", "AUROC", sign=-1, bounds=SHARE),
        Metric("val_nll", "validation NLL", sign=0, bounds=ANY),
        Metric("val_rmse", "validation RMSE", sign=0),
        Metric("val_mae", "validation MAE", sign=0),
    )
}

# The main table's metrics. The first one orders its rows.
HEADLINE = ("nll", "rmse", "crps", "coverage_95")
HEADLINE_UNDER_SHIFT = ("nll_ood", "nll_in", "rmse", "crps", "coverage_95", "auroc_ood")
