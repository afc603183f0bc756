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
from .common.cores import get_num_threads as get_num_threads
from .common.cores import set_num_threads as set_num_threads
from .compat import paths as _paths
from .core.anomaly import is_anomaly_enabled as is_anomaly_enabled
from .core.dtypes import *
from .core.kernels import (
    are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled,
)
from .core.kernels import use_deterministic_algorithms as use_deterministic_algorithms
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
from .functions.shorthands import *
from .functions.sorting import *
from .functions.statistics import *
from .functions.unary import *

__version__ = "0.1.0"

# These load on first use: some subpackages, and some names from them. With `lazy import` they would
# stand here unloaded, and the compiler's guards would take a step's `self.training` for one.
_LAZY_MODULES = {
    "compiler", "distributed", "distributions", "explain", "func", "random", "serialization",
    "testing", "training",
}  # fmt: skip
_LAZY_NAMES = {
    "compile": "compiler",
    "vmap": "func",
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
    from .compat import backends as backends
    from .compat import devices
    from .compiler import compile as compile
    from .func import vmap as vmap
    from .serialization import load as load
    from .serialization import save as save
    from .training import History as History
    from .training import fit as fit

    cuda = accelerator = devices
else:

    def __getattr__(name: str) -> _typing.Any:
        if name in _LAZY_MODULES:
            return _importlib.import_module(f".{name}", __name__)
        if name in _LAZY_NAMES:
            return getattr(__getattr__(_LAZY_NAMES[name]), name)
        return _paths.look_up(__name__, name)


_paths.install()
