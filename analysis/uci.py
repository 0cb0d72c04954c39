"""Compare a finished sweep on the UCI sets with the published scores: python analysis/uci.py [results/uci]"""

import sys

import pandas as pd

from uqjobs.analysis import analyse
from uqjobs.analysis.published import PUBLISHED

NETWORKS = ["Deep Ensembles", "MC dropout", "Evidential"]
# Test NLL on the same splits, from the README of github.com/ayhamo/Probabilistic_Point_Estimations.
STRONGER = pd.DataFrame(
    {
        "TabResFlow": [2.90, 0.77, -1.29, -5.30, 2.60, 1.95, -0.85, 0.67],
        "TabPFN": [2.21, 0.15, -1.27, -7.33, 2.28, 1.73, -2.72, -0.73],
    },
    index=["concrete", "energy", "kin8nm", "naval", "power", "protein", "wine", "yacht"],
)


def compare(directory: str) -> pd.DataFrame:
    """Test scores of the method and setting that validation picks on each split, beside the published NLLs."""
    findings = analyse(directory, select="val_nll")
    ours = findings.summary if findings.across_methods.empty else findings.across_methods
    table = ours.set_index("dataset")[["replicates", "nll", "nll_se", "rmse", "crps", "coverage_95"]]
    return table.join(PUBLISHED.pivot(index="dataset", columns="method", values="nll")).join(STRONGER)


if __name__ == "__main__":
    comparison = compare(sys.argv[1] if len(sys.argv) > 1 else "results/uci")
    print(comparison.round(5).to_string())
    comparison["all three networks"] = comparison[NETWORKS].min(axis=1)
    for name in ("Deep Ensembles", "all three networks", *STRONGER):
        print(f"NLL below {name}: {(comparison['nll'] < comparison[name]).sum()} of {comparison[name].count()}")
