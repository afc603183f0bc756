"""The rest of `torch.*`, by family. Each function of a tensor also serves as its method."""

from ..core.dtypes import *
from ..core.tensor import Tensor as Tensor
from . import methods
from .comparisons import *
from .conversion import *
from .creation import *
from .einsum import *
from .elementary import *
from .gathering import *
from .generator import *
from .joining import *
from .linalg import *
from .matrices import *
from .norms import *
from .pointwise import *
from .printing import *
from .random import *
from .reductions import *
from .shapes import *
from .shorthands import *
from .sorting import *
from .statistics import *
from .unary import *

methods.attach()
