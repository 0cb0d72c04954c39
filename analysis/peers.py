"""Compare uqjobs's defaults with boosted trees, a forest and RealMLP, on a folder of tables.

The folder holds NAME.csv files, and targets.json, which maps each NAME to its target column. Scores are added to a CSV
file as they come, and those that it already holds are not measured again. docs/peers.md has the protocol.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from peer_models import LEVELS, PEERS, TREES, Array, Task
from threadpoolctl import threadpool_limits

import uqjobs

MOST_TRAINING_ROWS, MOST_TEST_ROWS = 8000, 4000
# The last is the ensemble as it is on a plain network.
OURS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("ensemble", "dropout", "dropconnect", "bayesian", "evidential")},
    "plain": {"method": "ensemble", "model": {"kind": "mlp"}},
}
COLUMNS = ["split", "table", "method", "crps", "coverage_95", "nll", "cpu_seconds"]

Score = dict[str, Any]


@dataclass(frozen=True)
class Table:
    name: str
    path: Path
    target: str
    dates: list[str]
    frame: pd.DataFrame

    def split(self, seed: int) -> tuple[Array, Array]:
        """The positions of the training rows and of the test rows. Rows without a target are in neither."""
        order = np.random.default_rng(seed).permutation(np.flatnonzero(self.frame[self.target].notna()))
        train, rest = np.split(order, [min(len(order) * 4 // 5, MOST_TRAINING_ROWS)])
        return train, rest[:MOST_TEST_ROWS]

    def crps(self, quantiles: Array, rows: Array) -> float:
        """Twice the mean pinball loss, which every method is scored by."""
        above = self.frame[self.target].to_numpy(float)[rows, None] - np.sort(quantiles)
        return 2 * float(np.mean(above * (LEVELS - (above < 0))))


def score_peer(method: str, tables: Sequence[Table], split: int) -> Iterator[Score]:
    for table in tables:
        (train, test), x = table.split(split), table.frame.drop(columns=table.target)
        task = Task(x.iloc[train], table.frame[table.target].to_numpy(float)[train], x.iloc[test])
        began = time.process_time()
        if (quantiles := PEERS[method](task)) is not None:
            yield {"table": table.name, "crps": table.crps(quantiles, test), "cpu_seconds": time.process_time() - began}


def score_ours(method: str, tables: Sequence[Table], split: int, overrides: Sequence[str]) -> Iterator[Score]:
    """One command trains on all the tables, with an empty compile cache. Its time is shared out equally."""
    with TemporaryDirectory() as temporary:
        root, entries = Path(temporary), []
        for index, table in enumerate(tables):
            indices = {part: str(root / f"{index}-{part}.txt") for part in ("train", "test")}
            for path, rows in zip(indices.values(), table.split(split), strict=True):
                np.savetxt(path, rows, "%d")
            entry = {"kind": "table", "name": table.name, "path": str(table.path.resolve()), "target": table.target}
            entries.append(entry | {"indices": indices, "dates": table.dates})
        sweep = {"data": entries, "methods": {method: OURS.get(method, {})}, "save_models": True}
        (root / "sweep.yaml").write_text(json.dumps(sweep))
        command = ["run", root / "sweep.yaml", *overrides, "--out", root / "out", "--no-report"]
        before = sum(os.times()[2:4])
        subprocess.run(
            [sys.executable, "-m", "uqjobs", *map(str, command), "--workers", "1", "--device", "cpu"],
            env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(root / "cache")},
            check=True,
        )
        seconds, runs = sum(os.times()[2:4]) - before, uqjobs.load_runs(root / "out").set_index("dataset")
        for table in tables:
            model, test = uqjobs.load_model(root / "out", dataset=table.name), table.split(split)[1]
            quantiles = np.stack(list(model.distribution(table.frame.iloc[test]).quantiles(LEVELS.tolist())), 1)
            scores = {"table": table.name, "crps": table.crps(quantiles, test), "cpu_seconds": seconds / len(tables)}
            yield scores | runs.loc[table.name, ["coverage_95", "nll"]].to_dict()


def summary(scores: pd.DataFrame) -> str:
    """For each split, each method's CRPS over that of the best trees, which are chosen on its test rows."""
    parts = []
    for split, rows in scores.groupby("split"):
        crps = rows.pivot(index="table", columns="method", values="crps")
        trees = crps.filter(items=list(TREES))
        ratios = crps.drop(columns=trees.columns).div(trees.min(axis=1), axis=0)
        ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean(skipna=False))
        ratios.loc["CPU seconds"] = rows.groupby("method")["cpu_seconds"].sum()
        best = {"best trees": trees.min(axis=1), "which": trees.idxmin(axis=1)} if len(trees.columns) else {}
        parts += [f"Split {split}", ratios.round(3).assign(**best).to_string(na_rep="")]
        if len(ours := rows.dropna(subset="nll")):
            parts.append(
                ours.pivot(index="table", columns="method", values=["coverage_95", "nll"]).round(3).to_string()
            )
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, nargs="+", default=[0], help="the seeds of the splits")
    parser.add_argument("--methods", nargs="+", default=[*PEERS, *OURS], help="peers, or methods of uqjobs")
    parser.add_argument("--dates", nargs="+", default=[], metavar="TABLE=COLUMN", help="date columns, for uqjobs")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides of uqjobs's sweep")
    parser.add_argument("--out", type=Path, default=Path("results/peers.csv"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)  # the peers' libraries are talkative

    tables = []
    for name, target in json.loads((arguments.folder / "targets.json").read_text()).items():
        dates = [each.removeprefix(f"{name}=") for each in arguments.dates if each.startswith(f"{name}=")]
        tables.append(Table(name, path := arguments.folder / f"{name}.csv", target, dates, pd.read_csv(path)))
    if not arguments.out.exists():
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns=COLUMNS).to_csv(arguments.out, index=False)
    done = set(pd.read_csv(arguments.out, dtype={"table": str})[COLUMNS[:3]].itertuples(index=False))
    for split in arguments.splits:
        for method in arguments.methods:
            if not (left := [table for table in tables if (split, table.name, method) not in done]):
                continue
            with threadpool_limits(1):
                is_peer = method in PEERS
                for score in (
                    score_peer(method, left, split) if is_peer else score_ours(method, left, split, arguments.set)
                ):
                    row = pd.DataFrame([score | {"split": split, "method": method}], columns=COLUMNS)
                    row.to_csv(arguments.out, mode="a", header=False, index=False)
    print(summary(pd.read_csv(arguments.out, dtype={"table": str})))


if __name__ == "__main__":
    main()
