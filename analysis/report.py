"""Aggregate results folders and report on them. Copy this script and edit it.

Usage: python analysis/report.py results/cubic [more folders]
"""

import sys

import uqjobs
from uqjobs.analysis.terminal import print_report

folders = sys.argv[1:] or ["results/cubic"]

try:
    report = uqjobs.report(
        folders,
        select=None,  # the validation metric that chooses hyperparameters; None for the one that suits the target
        metrics={},  # your own, as in {"worst_error": function}
        where={},  # such as {"method": ["dropout", "ensemble"], "train.lr": 0.01}
        seed=None,  # the seed that band plots show; None for the median one
        out=None,  # None for report/ in the first folder
    )
except uqjobs.InputError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
print_report(report)

# Your own analysis goes here. `report.findings` has the tables as DataFrames (runs, summary, comparisons,
# choices, ranks), and `uqjobs.analysis.figures.plots(report.findings)` gives the figures.
print(report.findings.runs.groupby(["dataset", "method"])["seconds"].sum().rename("training seconds").to_string())
