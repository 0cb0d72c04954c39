"""What a user waits for besides training, at two sizes, and the `notebook` preset beside the tutorial's plain loop."""

import argparse
import os
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import yaml
from probly.method import bayesian, dropconnect, dropout, evidential_regression
from torch import nn
from torch.nn import functional as F

from tests.benchmarks.cases import METHODS
from tests.benchmarks.processes import UQJOBS, cost_of, empty_caches
from tests.benchmarks.torch_peers import evidential_loss, mlp
from uqjobs.training.packs import small_tensor_arithmetic

TRANSFORMS = {
    "dropout": lambda net: dropout(net, p=0.1),
    "dropconnect": lambda net: dropconnect(net, p=0.1),
    "ensemble": lambda net: net,
    "bayesian": bayesian,
    "evidential": evidential_regression,
}


def timed(label, *command):
    print(f"{label:<58}{(cost := cost_of(*command))}", flush=True)
    return cost


def table_sweep(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 20)).round(4)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=np.sin(x).sum(1) + rng.normal(size=rows))
    frame.to_csv(f"{rows}.csv", index=False)
    data = {"kind": "table", "path": f"{rows}.csv", "target": "y", "splits": 1}
    sweep = {"data": data, "methods": METHODS, "train": {"epochs": 2, "batch_size": 256}, "save_models": True}
    Path(f"{rows}.yaml").write_text(yaml.safe_dump(sweep))
    return f"{rows}.yaml"


def notebook_seed(seed):
    """The tutorial's five methods for one seed, from building to the table's numbers."""
    torch.manual_seed(seed)
    x, grid = torch.rand(256, 1) * 8 - 4, torch.linspace(-6, 6, 400)[:, None]
    y, y_test = (points**3 + 3**0.5 * torch.randn_like(points) for points in (x, grid))
    features, test_features = (torch.cat([points, points**2], 1) for points in (x, grid))
    inside, table = ((grid >= x.min()) & (grid <= x.max())), {}
    for method, transform in TRANSFORMS.items():
        bases = (mlp((2, 2, 1)) for _ in range(3 if method == "ensemble" else 1))
        models = nn.ModuleList(map(transform, bases))
        evidential = method == "evidential"
        optimiser = torch.optim.Adam(models.parameters(), lr=1e-3 if evidential else 1e-2, fused=True)
        for _ in range(800 if evidential else 500):
            optimiser.zero_grad()
            losses = ((evidential_loss if evidential else F.mse_loss)(model(features), y) for model in models)
            (sum(losses) / len(models)).backward()
            optimiser.step()
        with torch.no_grad():
            if evidential:
                gamma, nu, alpha, beta = models[0](test_features).values()
                law = torch.distributions.StudentT(2 * alpha, gamma, (beta * (1 + nu) / (nu * alpha)).sqrt())
            else:
                passes = torch.stack(
                    [model(test_features) for model in models for _ in range(1 if len(models) > 1 else 75)]
                )
                law = torch.distributions.Normal(passes.mean(0), (passes.var(0, correction=0) + 3).sqrt())
            scores = -law.log_prob(y_test)
            table[method] = (law.loc - grid**3).square().mean().sqrt(), scores[inside].mean(), scores[~inside].mean()
    return table


def notebook():
    notebook_seed(0)
    sampled, began = range(1, 11), time.process_time()
    for seed in sampled:
        notebook_seed(seed)
    plain = 1000 / len(sampled) * (time.process_time() - began)
    print(f"The plain loop over 1,000 seeds, from {len(sampled)} of them: {plain:.0f} s")
    for cache in ("cold", "warm"):
        command = "run", "notebook", "seeds=1000", "--no-report", "--out", f"notebook-{cache}"
        cost = timed(f"run notebook seeds=1000, {cache} cache", *UQJOBS, *command)
        print(f"  {plain / cost.cpu:.1f} × the plain loop")


def workers():
    sweep = "run", "cubic", "seeds=1000", "model.hidden=[50]", "--no-report"
    cost_of(*UQJOBS, *sweep, "--out", "compiling")
    one, two = (timed(f"run cubic seeds=1000 --workers {n}", *UQJOBS, *sweep, "--workers", n, "--out", n) for n in "12")
    print(f"  Two workers: {one.wall / two.wall:.2f} × one")


def waits():
    timed("--help", *UQJOBS, "--help")
    timed("run cubic (the demo)", *UQJOBS, "run", "cubic")
    timed("uqjobs.run('cubic')", sys.executable, "-c", "import uqjobs; uqjobs.run('cubic', out='from-python')")
    for runs in (10_000, 100_000):
        sweep = "run", "cubic", f"seeds={runs // 5}", "train.epochs=2", "data.n_test=50", "methods.dropout.passes=50"
        out = f"many-{runs}"
        timed(f"run {runs:,} short runs", *UQJOBS, *sweep, "--out", out, "--no-report")
        timed(f"--dry-run, {runs:,} runs done", *UQJOBS, *sweep, "--out", out, "--dry-run")
        timed(f"--dry-run, {runs:,} runs to do", *UQJOBS, *sweep, "--out", "nowhere", "--dry-run")
        timed(f"status, {runs:,} runs", *UQJOBS, "status", out)
        timed(f"report, {runs:,} runs", *UQJOBS, "report", out)
        timed(f"uqjobs.load_runs, {runs:,} runs", sys.executable, "-c", f"import uqjobs; uqjobs.load_runs('{out}')")
    for rows in (100_000, 1_000_000):
        sweep = table_sweep(rows)
        timed(f"run five methods on {rows:,} rows of CSV", *UQJOBS, "run", sweep, "--out", f"rows-{rows}")
        command = "predict", f"rows-{rows}", f"{rows}.csv", "--method", "dropout", "--out", f"{rows}.parquet"
        timed(f"predict {rows:,} rows, 50 passes", *UQJOBS, *command)


def main():
    parts = {part.__name__: part for part in (notebook, workers, waits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    torch.set_num_threads(1)
    for name in parser.parse_args().parts:
        with TemporaryDirectory() as root, chdir(root), small_tensor_arithmetic():  # the plain loop gets it too
            os.environ.update(empty_caches(Path(root)))
            parts[name]()


if __name__ == "__main__":
    main()
