"""What the functions ask of their operands' types."""

from typing import Any

import numpy as np

from .. import ops
from ..core import dtypes
from ..core.dtypes import numpy_dtype
from ..core.errors import check_not_pytorch
from ..core.tensor import Tensor, apply, common_dtype, converted, operand, promote


def check_tensor(value: object, function: str) -> None:
    if not isinstance(value, Tensor):
        check_not_pytorch(value)
        raise TypeError(
            f"{function}() takes a Tensor, not {type(value).__name__}. Use tinygrad_gd.tensor()."
        )


def floating(tensor: Tensor) -> Tensor:
    """Return the tensor, in the default dtype if it holds integers or truth values."""
    return tensor if tensor._array.dtype.kind == "f" else converted(tensor, numpy_dtype(None))


def real(tensor: Tensor, dtype: dtypes.dtype | None = None) -> Tensor:
    """Apply `dtype=` for a function that, as in PyTorch, refuses integers."""
    tensor = tensor if dtype is None else converted(tensor, numpy_dtype(dtype))
    if tensor._array.dtype.kind != "f":
        raise RuntimeError(f"This needs floating point, not {tensor.dtype}. Call .float() first.")
    return tensor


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
