"""`Tensor` and the functions on it, by family. Each function also serves as the method."""

from . import methods as methods
from .comparisons import *
from .conversion import *
from .creation import *
from .dtypes import *
from .generator import *
from .linalg import *
from .pointwise import *
from .random import *
from .reductions import *
from .shapes import *
from .tensor import *
