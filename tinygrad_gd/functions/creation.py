"""Making tensors from data, or from a shape."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core import dtypes
from ..core.arguments import shape_of
from ..core.arrays import legacy_array, plain, to_array
from ..core.dtypes import Device
from ..core.errors import check_same_dtype
from ..core.tensor import Tensor, common_dtype, converted, operand, wrap
from .public import public

__all__ = [
    "tensor", "as_tensor", "asarray", "from_numpy", "from_dlpack", "full", "zeros", "ones", "empty",
    "zeros_like", "ones_like", "full_like", "eye", "arange", "linspace", "logspace", "empty_like",
    "FloatTensor", "DoubleTensor", "LongTensor", "IntTensor", "ByteTensor", "BoolTensor",
    "frombuffer",
]  # fmt: skip


type Ints = SupportsIndex | Sequence[SupportsIndex]  # One size or axis, or several.
type Number = Tensor | float | np.number[Any]


class Options(TypedDict, total=False):
    """The keywords that every function for making a tensor takes."""

    dtype: dtypes.dtype | None
    device: Device
    requires_grad: bool
    pin_memory: bool
    memory_format: str | None


def with_options(
    new: Tensor,
    *,
    dtype: dtypes.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: str | None = None,
) -> Tensor:
    """Apply `Options` to a newly made tensor."""
    dtypes.check_device(device)
    dtypes.check_memory_format(memory_format)
    new = new if dtype is None else converted(new, dtypes.numpy_dtype(dtype))
    return new.requires_grad_(requires_grad)


def new_leaf(
    array: NDArray[Any], natural_dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Tensor:
    dtype = dtypes.numpy_dtype(options.pop("dtype", None), natural_dtype)
    return with_options(wrap(array.astype(dtype, copy=False)), **options)


def checked_shape(sizes: tuple[Any, ...], keyword: Sequence[int] | None = None) -> tuple[int, ...]:
    shape = shape_of(sizes, keyword)
    if min(shape, default=0) < 0:
        raise RuntimeError(f"A tensor cannot have a negative dimension, but the size is {shape}.")
    return shape


@public
def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """Return a copy of the data. Arrays keep their dtype; Python floats become float32.

    >>> import numpy as np
    >>> tensor([1.0, 2.0]).dtype, tensor(np.array([1.0, 2.0])).dtype
    (torch.float32, torch.float64)
    """
    dtype = options.get("dtype")
    array = to_array(plain(data), None if dtype is None else dtypes.numpy_dtype(dtype))
    return new_leaf(array.copy(), array.dtype, **options)


@public
def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: Device = None) -> Tensor:
    """Like `tensor`, but share the memory of an array or tensor that needs no conversion."""
    dtypes.check_device(device)
    if isinstance(data, Tensor):
        return converted(data, dtypes.numpy_dtype(dtype, data.dtype))
    array = to_array(plain(data), None if dtype is None else dtypes.numpy_dtype(dtype))
    result = wrap(array.view())  # The user may go on to reshape their own array in place.
    if not isinstance(data, list | tuple | int | float):
        result._storage.exported, result._storage.borrowed = True, result._array
    return result


@public
def asarray(
    obj: Any, *, dtype: dtypes.dtype | None = None, device: Device = None, copy: bool | None = None
) -> Tensor:
    result = as_tensor(obj, dtype, device)
    return result.clone() if copy else result


@public
def from_dlpack(ext_tensor: Any) -> Tensor:
    """Return a tensor that shares the memory of another library's array."""
    if not hasattr(ext_tensor, "__dlpack__"):
        raise TypeError(
            f"from_dlpack() takes an array with __dlpack__, not {type(ext_tensor).__name__}. "
            "Pass the array itself, and not a capsule."
        )
    is_ours = isinstance(ext_tensor, Tensor) and not ext_tensor.requires_grad
    return ext_tensor.detach() if is_ours else as_tensor(np.from_dlpack(ext_tensor))


@public
def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """Return a tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy() takes an array, not {type(ndarray).__name__}. Use tensor().")
    return as_tensor(ndarray)


@public
def frombuffer(
    buffer: Any,
    *,
    dtype: dtypes.dtype,
    count: int = -1,
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """Return a vector that shares the memory of a `bytearray` or the like, from a byte on."""
    memory = np.frombuffer(buffer, np.uint8, max(count * dtype.itemsize, -1), offset)
    return as_tensor(dtype.read(memory)).requires_grad_(requires_grad)


def _number(value: Number) -> float:
    given = operand(value)
    number: float = given.item() if isinstance(given, Tensor) else given
    return number


@public
def full(size: Sequence[int], fill_value: Number, **options: Unpack[Options]) -> Tensor:
    value = _number(fill_value)
    dtype = dtypes.numpy_dtype(options.get("dtype"), common_dtype([value]))
    return new_leaf(np.full(checked_shape((size,)), value, dtype), dtype, **options)


@public
def zeros(*sizes: Ints, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    dtype = dtypes.numpy_dtype(options.get("dtype"))
    return new_leaf(np.zeros(checked_shape(sizes, size), dtype), **options)


empty = zeros  # Fresh zeroed memory costs next to nothing, and makes runs repeatable.


@public
def ones(*sizes: Ints, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return full(shape_of(sizes, size), 1.0, **options)


def like(input: Tensor, options: Options) -> Options:
    return {**options, "dtype": options.get("dtype") or input.dtype}


@public
def full_like(input: Tensor, fill_value: Number, **options: Unpack[Options]) -> Tensor:
    return full(input.shape, fill_value, **like(input, options))


@public
def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return zeros(input.shape, **like(input, options))


empty_like = zeros_like


@public
def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return full_like(input, 1, **options)


@public
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    rows, columns = checked_shape((n, n if m is None else m))
    return new_leaf(np.eye(rows, columns), **options)


@public
def arange(
    start: Number = 0, end: Number | None = None, step: Number = 1, **options: Unpack[Options]
) -> Tensor:
    """Return start, start + step, ... before `end`. `arange(n)` counts from 0."""
    first, stop, gap = map(_number, (0, start, step) if end is None else (start, end, step))
    if gap == 0 or not 0 <= (stop - first) / gap < np.inf:
        raise RuntimeError(f"arange() cannot get from {first} to {stop} in steps of {gap}.")
    counts = np.arange(np.ceil((stop - first) / gap), dtype=np.int64)
    dtype = dtypes.numpy_dtype(options.get("dtype"), common_dtype([first, stop, gap]))
    if dtype.kind != "f":  # As in PyTorch, fractions decide how many there are, and are then cut.
        first, gap = int(first), int(gap)
    return new_leaf(first + counts * gap, dtype, **options)


def _evenly(start: Number, end: Number, steps: int, options: Options) -> NDArray[Any]:
    ends = _number(start), _number(end)
    first, last = ends if dtypes.numpy_dtype(options.get("dtype")).kind == "f" else map(int, ends)
    return np.linspace(first, last, checked_shape((steps,))[0])


@public
def linspace(start: Number, end: Number, steps: int, **options: Unpack[Options]) -> Tensor:
    return new_leaf(_evenly(start, end, steps, options), **options)


@public
def logspace(
    start: Number, end: Number, steps: int, base: float = 10, **options: Unpack[Options]
) -> Tensor:
    return new_leaf(base ** _evenly(start, end, steps, options), **options)


def in_own_dtype(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Turn `zeros` into the method `new_zeros`, and so on."""

    def method(input: Tensor, /, *args: Any, **options: Unpack[Options]) -> Tensor:
        return factory(*args, **like(input, options))

    return method


def new(input: Tensor, *data: Any, device: Device = None) -> Tensor:
    """Like `Tensor(...)`, which takes a shape or data, but in this tensor's dtype."""
    dtypes.check_device(device)
    if len(data) == 1 and isinstance(data[0], Tensor):
        check_same_dtype("new", tensor=input, data=data[0])
        return data[0].view_as(data[0])
    return wrap(legacy_array(data, input._array.dtype))


class TypedTensor(type):
    """`FloatTensor` and its kin: calling one makes a `Tensor`, and `isinstance` tests the dtype."""

    dtype: dtypes.dtype

    def __call__(cls, *data: Any) -> Tensor:
        return wrap(legacy_array(data, cls.dtype.dtype))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


FloatTensor, DoubleTensor, LongTensor, IntTensor, ByteTensor, BoolTensor = (
    TypedTensor(dtypes.TENSOR_TYPES[dtype].removeprefix("torch."), (), {"dtype": dtype})
    for dtype in list(dtypes.TENSOR_TYPES)[:6]
)
