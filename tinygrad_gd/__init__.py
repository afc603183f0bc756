"""A small reverse-mode autograd framework on NumPy, with PyTorch's API."""

import importlib
import types
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import TYPE_CHECKING, Any

from . import autograd as autograd
from . import left_out
from . import nn as nn
from . import optim as optim
from . import utils as utils
from .engine.anomaly import is_anomaly_enabled as is_anomaly_enabled
from .engine.modes import enable_grad as enable_grad
from .engine.modes import is_grad_enabled as is_grad_enabled
from .engine.modes import no_grad as no_grad
from .engine.modes import set_grad_enabled as set_grad_enabled
from .tensors import *
from .tensors import front

__version__ = "0.1.0"


def inference_mode(mode: Any = True) -> Any:
    """Stop recording the graph, exactly as `no_grad` does."""
    if callable(mode):
        return no_grad(mode)
    return no_grad() if mode else enable_grad()


# These load on first use. Each maps to the module that holds it, or that it is.
_LAZY = {
    **{name: name for name in ("compiler", "distributed", "distributions", "explain", "func")},
    **{name: name for name in ("serialization", "testing", "training")},
    **{name: name for name in ("accelerator", "backends", "cuda", "linalg", "random")},
    "compile": "compiler",
    "save": "serialization",
    "load": "serialization",
    "fit": "training",
    "History": "training",
}

if TYPE_CHECKING:
    from . import accelerator as accelerator
    from . import backends as backends
    from . import compiler as compiler
    from . import cuda as cuda
    from . import distributed as distributed
    from . import distributions as distributions
    from . import explain as explain
    from . import func as func
    from . import linalg as linalg
    from . import random as random
    from . import serialization as serialization
    from . import testing as testing
    from . import training as training
    from .compiler import compile as compile
    from .serialization import load as load
    from .serialization import save as save
    from .training import History as History
    from .training import fit as fit
else:
    for _name, _thing in list(globals().items()):
        if isinstance(_thing, types.FunctionType) and ".tensors." in _thing.__module__:
            globals()[_name] = front.public(_name, _thing)
    for _name, _thing in list(globals().items()):  # The star also brought the families' modules.
        if isinstance(_thing, types.ModuleType) and ".tensors." in _thing.__name__:
            del globals()[_name]

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            left_out.missing(__name__, name)
        module = importlib.import_module(f"{__name__}.{_LAZY[name]}")
        return module if name == _LAZY[name] else getattr(module, name)
