"""A small reverse-mode autograd framework on NumPy, with PyTorch's API."""

import importlib as _importlib
import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from . import autograd as autograd
from . import linalg as linalg
from . import nn as nn
from . import optim as optim
from . import utils as utils
from .compat import accelerator as accelerator
from .compat import backends as backends
from .compat import cuda as cuda
from .compat import left_out as _left_out
from .core.anomaly import is_anomaly_enabled as is_anomaly_enabled
from .core.dtypes import *
from .core.modes import enable_grad as enable_grad
from .core.modes import inference_mode as inference_mode
from .core.modes import is_grad_enabled as is_grad_enabled
from .core.modes import no_grad as no_grad
from .core.modes import set_grad_enabled as set_grad_enabled
from .core.tensor import Tensor as Tensor
from .functions.comparisons import *
from .functions.conversion import *
from .functions.creation import *
from .functions.einsum import *
from .functions.elementary import *
from .functions.gathering import *
from .functions.generator import *
from .functions.joining import *
from .functions.linalg import *
from .functions.matrices import *
from .functions.norms import *
from .functions.pointwise import *
from .functions.printing import *
from .functions.random import *
from .functions.reductions import *
from .functions.shapes import *
from .functions.sorting import *
from .functions.statistics import *
from .functions.unary import *

__version__ = "0.1.0"

# These load on first use: some subpackages, and some names from them.
_LAZY_MODULES = {
    "compiler", "distributed", "distributions", "explain", "func", "random", "serialization",
    "testing", "training",
}  # fmt: skip
_LAZY_NAMES = {
    "compile": "compiler",
    "save": "serialization",
    "load": "serialization",
    "fit": "training",
    "History": "training",
}

if _typing.TYPE_CHECKING:
    from . import compiler as compiler
    from . import distributed as distributed
    from . import distributions as distributions
    from . import explain as explain
    from . import func as func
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

    def __getattr__(name: str) -> _typing.Any:
        if name in _LAZY_MODULES:
            return _importlib.import_module(f".{name}", __name__)
        if name in _LAZY_NAMES:
            return getattr(__getattr__(_LAZY_NAMES[name]), name)
        _left_out.missing(__name__, name)
