"""Primitive operations on arrays, each with its derivative rules beside it.

Nothing here knows about `Tensor`. A rule is plain NumPy, so the same rule gives an ordinary
gradient when handed arrays and a differentiable one when handed tensors.
"""

from .convolution import *
from .decompositions import *
from .distances import *
from .effects import *
from .elementary import *
from .fused import *
from .indexing import *
from .linalg import *
from .losses import *
from .movement import *
from .neural import *
from .normalization import *
from .pointwise import *
from .pooling import *
from .primitives import *
from .recurrence import *
from .reductions import *
from .resampling import *
from .scans import *
from .shortcuts import *
from .sliding import *
