"""Importing the parts of probly that the built-in methods use, and not the rest."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

USED = ("probly.layers.torch", "probly.train.evidential.torch")


def import_probly_layers() -> None:
    """probly's `__init__` imports scipy.stats and matplotlib, which take nearly as long as torch.

    An empty package stands in for it meanwhile. A later `import probly` runs as usual, and finds these modules loaded.
    """
    if "probly" in sys.modules or not (specification := find_spec("probly")):
        return
    sys.modules["probly"] = module_from_spec(specification)
    try:
        for name in USED:
            import_module(name)
    except (ImportError, AttributeError):  # they need the whole package in this version
        for name in [name for name in sys.modules if name.startswith("probly.")]:
            del sys.modules[name]
    finally:
        del sys.modules["probly"]
