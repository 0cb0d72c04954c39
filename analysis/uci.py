"""Compare a finished `uqjobs run uci` with the published scores: python analysis/uci.py [results/uci]"""

import sys

import pandas as pd

from uqjobs.analysis import analyse
from uqjobs.analysis.published import PUBLISHED

NETWORKS = ["Deep Ensembles", "MC dropout", "Evidential"]


def compare(directory: str) -> pd.DataFrame:
    """Test scores of the method and setting that validation picks on each split, beside the published NLLs."""
    ours = analyse(directory, select="val_nll").across_methods.set_index("dataset")[
        ["replicates", "nll", "nll_se", "rmse", "rmse_se"]
    ]
    table = ours.join(PUBLISHED.pivot(index="dataset", columns="method", values="nll"))
    table["below Deep Ensembles"] = table["nll"] < table["Deep Ensembles"]
    table["below all networks"] = table["nll"] < table[NETWORKS].min(axis=1)
    return table


if __name__ == "__main__":
    comparison = compare(sys.argv[1] if len(sys.argv) > 1 else "results/uci")
    print(comparison.round(4).to_string())
    for mark in ("below Deep Ensembles", "below all networks"):
        print(f"NLL {mark}: {comparison[mark].sum()} of {len(comparison)}")
