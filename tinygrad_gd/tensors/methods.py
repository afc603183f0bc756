"""The table of `Tensor`'s methods and operators. Each is a function from one of the families."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import (
    comparisons,
    conversion,
    dtypes,
    gradients,
    indexing,
    inplace,
    linalg,
    numpy_protocol,
    pointwise,
    printing,
    random,
    reductions,
    shapes,
)
from .inplace import in_place
from .tensor import Tensor, apply

Operator = Callable[[Any, Any], Tensor]


def _reflected(function: Operator) -> Operator:
    return lambda right, left: function(left, right)


def _equality(function: Operator) -> Callable[[Any, object], Any]:
    """Let `tensor == None` be False, as for any two unrelated objects."""
    comparable = Tensor | int | float | np.ndarray | np.generic
    return lambda a, b: function(a, b) if isinstance(b, comparable) else NotImplemented


class Methods:
    """Type checkers and editors see this as the base class of `Tensor`."""

    backward = gradients.backward
    retain_grad = gradients.retain_grad
    register_hook = gradients.register_hook

    add = __add__ = __radd__ = pointwise.add
    mul = __mul__ = __rmul__ = pointwise.mul
    sub = __sub__ = pointwise.sub
    div = __truediv__ = pointwise.div
    pow = __pow__ = pointwise.pow
    neg = __neg__ = pointwise.neg
    abs = __abs__ = pointwise.abs
    matmul = __matmul__ = linalg.matmul
    __rsub__ = _reflected(pointwise.sub)
    __rtruediv__ = _reflected(pointwise.div)
    __rpow__ = _reflected(pointwise.pow)
    __rmatmul__ = _reflected(linalg.matmul)
    square = pointwise.square
    sqrt = pointwise.sqrt
    exp = pointwise.exp
    log = pointwise.log
    log1p = pointwise.log1p
    sin = pointwise.sin
    cos = pointwise.cos
    tanh = pointwise.tanh
    sigmoid = pointwise.sigmoid
    relu = pointwise.relu
    sign = pointwise.sign
    maximum = pointwise.maximum
    minimum = pointwise.minimum
    clamp = pointwise.clamp

    eq = comparisons.eq
    ne = comparisons.ne
    __eq__: Any = _equality(comparisons.eq)
    __ne__: Any = _equality(comparisons.ne)
    lt = __lt__ = comparisons.lt
    le = __le__ = comparisons.le
    gt = __gt__ = comparisons.gt
    ge = __ge__ = comparisons.ge
    __and__ = __rand__ = comparisons.bitwise_and
    __or__ = __ror__ = comparisons.bitwise_or
    __xor__ = __rxor__ = comparisons.bitwise_xor
    __invert__ = comparisons.bitwise_not
    isfinite = comparisons.isfinite
    isnan = comparisons.isnan
    equal = comparisons.equal
    allclose = comparisons.allclose

    sum = reductions.sum
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    amax = reductions.amax
    amin = reductions.amin
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all

    size = shapes.size
    dim = shapes.dim
    numel = shapes.numel
    reshape = shapes.reshape
    view = shapes.view
    flatten = shapes.flatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    permute = shapes.permute
    transpose = shapes.transpose
    t = shapes.t
    T = property(shapes.reverse_axes)
    mT = property(shapes.matrix_transpose)
    expand = broadcast_to = shapes.broadcast_to
    clone = shapes.clone
    contiguous = shapes.contiguous
    is_contiguous = shapes.is_contiguous

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __len__ = indexing.length
    __iter__ = indexing.rows

    add_ = __iadd__ = inplace.add_
    sub_ = __isub__ = inplace.sub_
    mul_ = __imul__ = inplace.mul_
    div_ = __itruediv__ = inplace.div_
    pow_ = __ipow__ = in_place(pointwise.pow)
    relu_ = in_place(pointwise.relu)
    clamp_ = in_place(pointwise.clamp)
    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    uniform_ = random.uniform_
    normal_ = random.normal_

    to = cpu = conversion.to
    float = conversion.converter(dtypes.float32)
    double = conversion.converter(dtypes.float64)
    int = conversion.converter(dtypes.int32)
    long = conversion.converter(dtypes.int64)
    bool = conversion.converter(dtypes.bool)
    is_floating_point = conversion.is_floating_point
    numpy = conversion.numpy
    item = conversion.item
    tolist = conversion.tolist
    __bool__ = conversion.as_bool
    __float__ = conversion.as_float
    __int__ = conversion.as_int
    __index__ = conversion.as_index
    __repr__ = printing.represent
    __format__ = printing.formatted

    __array__ = conversion.as_array
    __array_ufunc__ = numpy_protocol.array_ufunc
    __array_function__ = numpy_protocol.array_function
    __primitive__ = staticmethod(apply)


for name, method in vars(Methods).items():
    if name not in vars(Tensor) and name != "__weakref__":
        setattr(Tensor, name, method)
