"""`Tensor` and the functions on it, by family. Each function also serves as the method."""

from . import methods as methods
from .comparisons import *
from .conversion import *
from .creation import *
from .dtypes import *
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
from .sorting import *
from .tensor import *
