"""The host's time for each run of a GPU pack. Run it under `python -m tests.pretend_gpu`, whose own time is left out.

Two packs of different sizes are trained for one step, and the difference is divided by the extra runs.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.pretend_gpu import device
from tests.training.harness import METHODS, prepare, small, table
from uqjobs.planning import costs
from uqjobs.training.packs import train_pack

FEW, MANY = 50, 550
NET = """
from torch import nn

def make(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.SiLU(), nn.Linear(8, 8), nn.SiLU(), nn.Linear(8, outputs))
"""


def host_seconds(sweep, root):
    folder, (group,) = prepare(sweep, root, device="cuda")
    began = time.process_time() - device.state.seconds
    assert train_pack(folder, group.runs, device="cuda", compiled=False)
    return time.process_time() - device.state.seconds - began


def main():
    device.install()
    costs.GPU_BLOCK_FLOATS = 2**22
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        (root / "nets.py").write_text(NET)
        models = {"built-in": {"hidden": [50]}, "own network": {"factory": f"{root / 'nets.py'}:make"}}
        for name, model in models.items():
            for method in METHODS:
                settings = {"passes": 2} if method in ("dropout", "dropconnect", "bayesian") else {}
                sweep = small({method: settings}, epochs=None, steps=1) | {"data": table(root, 1000), "model": model}
                del sweep["train"]["epochs"]
                _, few, many = (host_seconds(sweep | {"seeds": seeds}, root / "out") for seeds in (FEW, FEW, MANY))
                print(f"{name:<12} {method:<14} {(many - few) / (MANY - FEW) * 1000:.2f} ms a run", flush=True)


if __name__ == "__main__":
    main()
