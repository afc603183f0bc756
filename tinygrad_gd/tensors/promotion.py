"""PyTorch's rules for the dtype of a result, which differ from NumPy's."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import ops
from .arrays import to_array
from .dtypes import numpy_dtype
from .tensor import Tensor, apply, wrap

Operand: TypeAlias = Tensor | float | np.number[Any] | NDArray[Any]

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2}


def operand(value: Any) -> Any:
    """Return a tensor or a Python number."""
    if isinstance(value, Tensor) or type(value) in (float, int, bool):
        return value
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, np.ndarray):
        return wrap(to_array(value))
    raise TypeError(
        f"Expected a tensor, an array or a number, not {type(value).__name__}. "
        "Convert it with tinygrad_gd.tensor(...)."
    )


def common_dtype(operands: Sequence[Any]) -> np.dtype[Any]:
    """The highest kind wins: bool < integer < float.

    Within that kind, tensors with axes choose the width; failing those, 0-d tensors; failing those,
    Python numbers. So float32 times an int64 tensor, or times a float64 scalar, stays float32.
    """
    ranked = []
    for value in operands:
        if isinstance(value, Tensor):
            dtype, priority = value._array.dtype, 2 if value.ndim else 1
        else:
            dtype, priority = numpy_dtype(None, type(value) is not float and type(value)), 0
        ranked.append(((_KINDS[dtype.kind], priority), dtype))
    top = max(rank for rank, _ in ranked)
    return np.result_type(*(dtype for rank, dtype in ranked if rank == top))


def converted(tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return tensor if tensor._array.dtype == dtype else apply(ops.cast, tensor, dtype)


def check_tensor(value: Any, function: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{function}() takes a Tensor, not {type(value).__name__}. Use tinygrad_gd.tensor()."
        )


def floating(tensor: Tensor) -> Tensor:
    """Return the tensor, in the default dtype if it holds integers or truth values."""
    return tensor if tensor._array.dtype.kind == "f" else converted(tensor, numpy_dtype(None))


def real(tensor: Tensor, dtype: Any = None) -> Tensor:
    """Apply `dtype=` for a function that, as in PyTorch, refuses integers."""
    tensor = tensor if dtype is None else converted(tensor, numpy_dtype(dtype))
    if tensor._array.dtype.kind != "f":
        raise RuntimeError(f"This needs floating point, not {tensor.dtype}. Call .float() first.")
    return tensor


def promote(a: Any, b: Any, to_float: bool = False) -> tuple[Any, Any]:
    """Return both operands in their common dtype. Beside floats, a number stays a number."""
    for x, y in (a, b), (b, a):  # The usual cases, quickly.
        if isinstance(x, Tensor) and x._array.dtype.kind == "f":
            if (
                y._array.dtype is x._array.dtype
                if isinstance(y, Tensor)
                else type(y) in (float, int)
            ):
                return a, b
            break
    operands = [operand(a), operand(b)]
    dtype = common_dtype(operands)
    if to_float and dtype.kind != "f":
        dtype = numpy_dtype(None)
    numbers_stay = dtype.kind == "f" and any(isinstance(value, Tensor) for value in operands)
    for i, value in enumerate(operands):
        if isinstance(value, Tensor):
            operands[i] = converted(value, dtype)
        else:
            operands[i] = float(value) if numbers_stay else wrap(np.array(value).astype(dtype))
    return operands[0], operands[1]


def apply_exactly(op: ops.Primitive, a: Any, b: Any, *others: Any) -> Tensor:
    """Compute on the true values, and only then give the result the common dtype."""
    result = apply(op, *promote_exactly(a, b), *others)
    is_integer = result._array.dtype.kind == "i"
    return converted(result, common_dtype([operand(a), operand(b)])) if is_integer else result


def promote_exactly(a: Any, b: Any) -> tuple[Any, Any]:
    """Like `promote`, but a single integer that does not fit the other's dtype widens both.

    PyTorch wraps it round, so that no byte is less than 256.
    """
    for x, y in (a, b), (b, a):
        if isinstance(x, Tensor) and x._array.itemsize < 8 and x._array.dtype.kind in "iu":
            limits, y = np.iinfo(x._array.dtype), operand(y)
            is_wide = isinstance(y, Tensor) and not y.ndim and y._array.dtype.kind in "iu"
            if is_wide or (type(y) is int and not limits.min <= y <= limits.max):
                wide = converted(x, np.dtype(np.int64))
                return promote(wide, b) if x is a else promote(a, wide)
    return promote(a, b)
