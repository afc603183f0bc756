"""The rest of `Tensor`'s methods. Each is a function from one of the families."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from ..core import dtypes, hooks
from ..core.inplace import copy_, detach_, fill_, in_place, zero_
from ..core.tensor import Operand, Tensor, apply
from . import (
    comparisons,
    conversion,
    creation,
    elementary,
    gathering,
    indexing,
    inplace,
    joining,
    linalg,
    matrices,
    norms,
    numpy_protocol,
    pointwise,
    printing,
    random,
    reductions,
    shapes,
    shorthands,
    sorting,
    statistics,
)

type Operator = Callable[[Any, Any], Tensor]


def _reflected(function: Operator) -> Operator:
    return lambda right, left: function(left, right)


def _equality(function: Operator) -> Callable[[Any, object], Tensor]:
    """Let `tensor == None` be False, as for any two unrelated objects."""
    comparable = Tensor | int | float | np.ndarray | np.generic
    return lambda a, b: function(a, b) if isinstance(b, comparable) else NotImplemented


def _attribute(function: Callable[[Tensor], Tensor]) -> Tensor:
    """Return a property, which type checkers would otherwise take for `Any`."""
    return cast(Tensor, property(function))


def _itself(input: Tensor) -> Tensor:
    return input


def _where(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return pointwise.choose(condition, input, other)


if TYPE_CHECKING:
    from .unary_methods import UnaryMethods
else:
    UnaryMethods = object


class Methods(UnaryMethods):
    """Type checkers and editors see this as the base class of `Tensor`."""

    retain_grad = hooks.retain_grad
    register_hook = hooks.register_hook
    device = dtypes.device("cpu")
    __getstate__ = conversion.get_state
    __setstate__ = conversion.set_state
    __deepcopy__ = conversion.deep_copy

    add = pointwise.add
    mul = pointwise.mul
    sub = pointwise.sub
    div = pointwise.div
    pow = pointwise.pow
    neg = pointwise.neg
    abs = __abs__ = pointwise.abs
    matmul = linalg.matmul
    __rpow__ = _reflected(pointwise.pow)
    __rmatmul__ = _reflected(linalg.matmul)
    remainder = __mod__ = pointwise.remainder
    floor_divide = __floordiv__ = pointwise.floor_divide
    __rmod__ = _reflected(pointwise.remainder)
    __rfloordiv__ = _reflected(pointwise.floor_divide)
    __pos__ = pin_memory = _itself
    subtract, multiply, divide, true_divide = sub, mul, div, div

    square, square_ = pointwise.square, in_place(pointwise.square)
    relu, relu_ = pointwise.relu, inplace.relu_
    sign, sign_ = pointwise.sign, in_place(pointwise.sign)
    reciprocal, reciprocal_ = pointwise.reciprocal, in_place(pointwise.reciprocal)
    fmod, fmod_ = pointwise.fmod, in_place(pointwise.fmod)
    clamp, clamp_ = pointwise.clamp, in_place(pointwise.clamp)
    clamp_min, clamp_min_ = pointwise.clamp_min, in_place(pointwise.clamp_min)
    clamp_max, clamp_max_ = pointwise.clamp_max, in_place(pointwise.clamp_max)
    masked_fill, masked_fill_ = pointwise.masked_fill, in_place(pointwise.masked_fill)
    lerp, lerp_ = pointwise.lerp, in_place(pointwise.lerp)
    addcmul, addcmul_ = pointwise.addcmul, in_place(pointwise.addcmul)
    addcdiv, addcdiv_ = pointwise.addcdiv, in_place(pointwise.addcdiv)
    clip, clip_ = clamp, clamp_
    maximum = pointwise.maximum
    minimum = pointwise.minimum
    where = _where

    atan, atan_ = elementary.atan, in_place(elementary.atan)
    atan2, atan2_ = elementary.atan2, in_place(elementary.atan2)
    rsqrt, rsqrt_ = elementary.rsqrt, in_place(elementary.rsqrt)
    floor, floor_ = elementary.floor, in_place(elementary.floor)
    ceil, ceil_ = elementary.ceil, in_place(elementary.ceil)
    trunc, trunc_ = elementary.trunc, in_place(elementary.trunc)
    round, round_ = elementary.round, in_place(elementary.round)
    frac, frac_ = elementary.frac, in_place(elementary.frac)
    nan_to_num, nan_to_num_ = elementary.nan_to_num, in_place(elementary.nan_to_num)
    softmax = elementary.softmax
    log_softmax = elementary.log_softmax
    logaddexp = elementary.logaddexp

    eq = comparisons.eq
    ne = comparisons.ne
    __eq__ = _equality(comparisons.eq)  # type: ignore[assignment]
    __ne__ = _equality(comparisons.ne)  # type: ignore[assignment]
    lt = __lt__ = comparisons.lt
    le = __le__ = comparisons.le
    gt = __gt__ = comparisons.gt
    ge = __ge__ = comparisons.ge
    bitwise_and = __and__ = __rand__ = comparisons.bitwise_and
    bitwise_or = __or__ = __ror__ = comparisons.bitwise_or
    bitwise_xor = __xor__ = __rxor__ = comparisons.bitwise_xor
    bitwise_not = __invert__ = comparisons.bitwise_not
    isfinite = comparisons.isfinite
    isnan = comparisons.isnan
    logical_and, logical_and_ = comparisons.logical_and, in_place(comparisons.logical_and)
    logical_or, logical_or_ = comparisons.logical_or, in_place(comparisons.logical_or)
    logical_xor = comparisons.logical_xor
    logical_not, logical_not_ = comparisons.logical_not, in_place(comparisons.logical_not)
    isinf = comparisons.isinf
    isclose = comparisons.isclose
    equal = comparisons.equal
    allclose = comparisons.allclose

    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    norm = norms.norm
    dist = norms.dist
    amax = reductions.amax
    amin = reductions.amin
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    prod = reductions.prod
    logsumexp = reductions.logsumexp
    count_nonzero = reductions.count_nonzero
    cumsum, cumsum_ = reductions.cumsum, in_place(reductions.cumsum)
    cumprod, cumprod_ = reductions.cumprod, in_place(reductions.cumprod)

    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    median = sorting.median
    unique = sorting.unique
    bincount = sorting.bincount
    histogram = sorting.histogram
    histc = sorting.histc
    cov = statistics.cov
    quantile = statistics.quantile

    aminmax = shorthands.aminmax
    logit = shorthands.logit
    atanh = shorthands.atanh
    cross = shorthands.cross
    rot90 = shorthands.rot90
    fliplr = shorthands.fliplr
    flipud = shorthands.flipud
    tensor_split = shorthands.tensor_split
    take_along_dim = shorthands.take_along_dim

    mm = linalg.mm
    bmm = linalg.bmm
    mv = linalg.mv
    dot = linalg.dot
    outer = linalg.outer
    baddbmm = linalg.baddbmm
    addmm, addmm_ = linalg.addmm, in_place(linalg.addmm)
    tril, tril_ = matrices.tril, in_place(matrices.tril)
    triu, triu_ = matrices.triu, in_place(matrices.triu)
    det = matrices.det
    logdet = matrices.logdet
    cholesky_solve = matrices.cholesky_solve
    inverse = matrices.inverse
    diagonal = matrices.diagonal
    diag = matrices.diag
    diag_embed = matrices.diag_embed
    trace = matrices.trace

    size = shapes.size
    dim = ndimension = shapes.dim
    numel = nelement = shapes.numel
    reshape = shapes.reshape
    view = shapes.view
    flatten = shapes.flatten
    squeeze, squeeze_ = shapes.squeeze, shapes.squeeze_
    unsqueeze, unsqueeze_ = shapes.unsqueeze, shapes.unsqueeze_
    unfold = shapes.unfold
    permute = shapes.permute
    transpose = swapaxes = swapdims = shapes.transpose
    t = shapes.t
    T = _attribute(shapes.reverse_axes)
    mT = _attribute(shapes.matrix_transpose)
    expand = broadcast_to = shapes.broadcast_to
    movedim = moveaxis = shapes.movedim
    ravel = shapes.ravel
    unflatten = shapes.unflatten
    view_as = shapes.view_as
    reshape_as = shapes.reshape_as
    expand_as = shapes.expand_as
    clone = shapes.clone
    contiguous = shapes.contiguous
    stride = shapes.stride
    is_contiguous = shapes.is_contiguous

    split = joining.split
    chunk = joining.chunk
    unbind = joining.unbind
    narrow = joining.narrow
    select = joining.select
    flip = joining.flip
    roll = joining.roll
    repeat = joining.repeat
    tile = joining.tile
    repeat_interleave = joining.repeat_interleave
    diff = joining.diff

    scatter, scatter_ = gathering.scatter, in_place(gathering.scatter)
    scatter_add, scatter_add_ = gathering.scatter_add, in_place(gathering.scatter_add)
    index_add, index_add_ = gathering.index_add, in_place(gathering.index_add)
    index_copy, index_copy_ = gathering.index_copy, in_place(gathering.index_copy)
    index_fill, index_fill_ = gathering.index_fill, in_place(gathering.index_fill)
    gather = gathering.gather
    index_select = gathering.index_select
    masked_select = gathering.masked_select
    nonzero = gathering.nonzero
    argwhere = gathering.argwhere
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __contains__ = indexing.contains
    __len__ = indexing.length
    __iter__ = indexing.rows

    add_, sub_, mul_, div_ = inplace.add_, inplace.sub_, inplace.mul_, inplace.div_
    if TYPE_CHECKING:  # After `p -= x`, a Parameter is still one.

        def __iadd__(self, other: Operand) -> Self: ...

        __isub__ = __imul__ = __itruediv__ = __iadd__
    else:
        __iadd__, __isub__, __imul__, __itruediv__ = add_, sub_, mul_, div_
    pow_ = __ipow__ = in_place(pointwise.pow)
    remainder_ = __imod__ = in_place(pointwise.remainder)
    floor_divide_ = __ifloordiv__ = in_place(pointwise.floor_divide)
    neg_, abs_ = in_place(pointwise.neg), in_place(pointwise.abs)
    __iand__ = in_place(comparisons.bitwise_and)
    __ior__ = in_place(comparisons.bitwise_or)
    __ixor__ = in_place(comparisons.bitwise_xor)
    detach_ = detach_
    copy_ = copy_
    fill_ = fill_
    zero_ = zero_
    uniform_ = random.uniform_
    normal_ = random.normal_
    bernoulli_ = random.bernoulli_
    exponential_ = random.exponential_
    random_ = random.random_
    bernoulli = random.bernoulli
    multinomial = random.multinomial

    new = creation.new
    new_tensor = creation.in_own_dtype(creation.tensor)
    new_zeros = new_empty = creation.in_own_dtype(creation.zeros)
    new_ones = creation.in_own_dtype(creation.ones)
    new_full = creation.in_own_dtype(creation.full)

    to = cpu = conversion.to
    cuda = conversion.cuda
    is_cuda = is_xpu = is_mps = is_meta = is_sparse = False
    is_cpu, layout = True, dtypes.strided
    type = conversion.tensor_type
    type_as = conversion.type_as
    byte = conversion.converter(dtypes.uint8)
    short = conversion.converter(dtypes.int16)
    float = conversion.converter(dtypes.float32)
    double = conversion.converter(dtypes.float64)
    int = conversion.converter(dtypes.int32)
    long = conversion.converter(dtypes.int64)
    bool = conversion.converter(dtypes.bool)
    is_floating_point = conversion.is_floating_point
    numpy = conversion.numpy
    element_size = conversion.element_size
    data_ptr = conversion.data_ptr
    item = conversion.item
    tolist = conversion.tolist
    __bool__ = conversion.as_bool
    __float__ = conversion.as_float
    __int__ = conversion.as_int
    __index__ = conversion.as_index
    __repr__ = printing.represent
    __format__ = printing.formatted

    __array__ = conversion.as_array
    __dlpack__ = conversion.to_dlpack
    __dlpack_device__ = conversion.dlpack_device
    __array_ufunc__ = numpy_protocol.array_ufunc
    __array_function__ = numpy_protocol.array_function
    __primitive__ = staticmethod(apply)


def attach() -> None:
    for name, method in vars(Methods).items():
        if name not in vars(Tensor):
            setattr(Tensor, name, getattr(method, "as_method", method))
