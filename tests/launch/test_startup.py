"""What a command imports before its first step decides how long a small sweep takes."""

import subprocess
import sys
from collections import Counter

from tests.launch.harness import write_yaml
from tests.training.harness import FIVE, SOAK, table

# Each takes a tenth of a second or more, and training a built-in network needs none.
SLOW = {"scipy", "matplotlib", "sympy", "sklearn", "submitit", "probly.method", "torch._dynamo", "torch._inductor"}


def test_a_small_sweep_imports_each_library_once_and_none_that_it_does_not_need(tmp_path):
    sweep = {"data": table(tmp_path, 1000), "model": {"kind": "tabular"}, "train": {"epochs": 1}, "methods": FIVE}
    arguments = "run", write_yaml(tmp_path / "sweep.yaml", sweep), "--no-report", "--device", "cpu"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "uqjobs", *arguments], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    imports = Counter(line.rpartition("|")[2].strip() for line in done.stderr.splitlines())
    assert SLOW.intersection(imports) == set()
    assert {imports[name] for name in ("torch.nn.init", "numpy.version", "pandas.core.frame", "pyarrow.lib")} == {1}


WHOLE = """
from uqjobs.launch.local.probly_layers import import_probly_layers
import_probly_layers()
from probly.layers.torch import DropConnectLinear
import sys, torch
assert "probly" not in sys.modules
import probly
net = probly.method.dropconnect(torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.Linear(2, 1)))
assert isinstance(net[1], DropConnectLinear) and probly.layers.torch.DropConnectLinear is DropConnectLinear
assert probly.train.evidential.torch.der_loss and probly.utils.switchdispatch and probly.__version__
"""


@SOAK
def test_probly_is_whole_when_it_is_imported_after_its_layers():
    subprocess.run([sys.executable, "-c", WHOLE], check=True)
