"""Functions of one floating point tensor. A line here makes `tg.f`, `x.f()` and `x.f_()`."""

from .. import ops as _ops
from ..ops import gamma as _gamma
from .public import of_floats as _of_floats

sqrt = _of_floats(_ops.sqrt)
exp = _of_floats(_ops.exp)
expm1 = _of_floats(_ops.expm1)
log = _of_floats(_ops.log)
log1p = _of_floats(_ops.log1p)
log2 = _of_floats(_ops.log2)
log10 = _of_floats(_ops.log10)
sin = _of_floats(_ops.sin)
cos = _of_floats(_ops.cos)
tan = _of_floats(_ops.tan)
asin = _of_floats(_ops.asin)
acos = _of_floats(_ops.acos)
sinh = _of_floats(_ops.sinh)
cosh = _of_floats(_ops.cosh)
tanh = _of_floats(_ops.tanh)
sigmoid = _of_floats(_ops.sigmoid)
erf = _of_floats(_ops.erf)
lgamma = _of_floats(_gamma.lgamma)
arcsin, arccos = asin, acos
