"""A small reverse-mode autograd framework on NumPy, with PyTorch's API."""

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
lazy from . import compiler as compiler
lazy from . import distributed as distributed
lazy from . import distributions as distributions
lazy from . import explain as explain
lazy from . import func as func
lazy from . import serialization as serialization
lazy from . import testing as testing
lazy from . import training as training
lazy from .compiler import compile as compile
lazy from .func import vmap as vmap
lazy from .serialization import load as load
lazy from .serialization import save as save
lazy from .training import History as History
lazy from .training import fit as fit

__version__ = "0.1.0"

_paths.install()  # It answers for the rest of PyTorch's paths. Type checkers are shown a few.
if _typing.TYPE_CHECKING:
    from . import random as random
    from .compat import backends as backends
    from .compat import devices

    cuda = accelerator = devices
