"""A small reverse-mode autograd framework on NumPy, with PyTorch's API."""

import importlib
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import TYPE_CHECKING, Any

from . import autograd as autograd
from . import nn as nn
from . import optim as optim
from . import utils as utils
from .engine.modes import enable_grad as enable_grad
from .engine.modes import is_grad_enabled as is_grad_enabled
from .engine.modes import no_grad as no_grad
from .engine.modes import set_grad_enabled as set_grad_enabled
from .tensors import *

__version__ = "0.1.0"

# These load on first use. Each maps to the module that holds it, or that it is.
_LAZY = {
    **{name: name for name in ("compiler", "distributed", "distributions", "explain", "func")},
    **{name: name for name in ("serialization", "testing", "training")},
    "compile": "compiler",
    "save": "serialization",
    "load": "serialization",
    "fit": "training",
    "History": "training",
}

if TYPE_CHECKING:
    from . import compiler as compiler
    from . import training as training
    from .training import History as History
    from .training import fit as fit
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_LAZY[name]}")
        return module if name == _LAZY[name] else getattr(module, name)
