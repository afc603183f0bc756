"""Turning users' data into arrays of a supported dtype, or saying why that cannot be done."""

import numbers
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common.frames import numbers_in
from .dtypes import DTYPES, Size, numpy_dtype
from .modes import unreplayable


def plain(data: Any, nested: bool = False) -> Any:
    """Replace tensors by their values. Inside a list, one of a single element is a number."""
    if isinstance(data, list | tuple | deque) and not set(map(type, data)) <= {float, int}:
        return [plain(item, True) for item in data]
    if not hasattr(type(data), "__primitive__"):
        return data
    unreplayable("reads a tensor's values into Python", "Read it outside the step, or use where()")
    return data._array.reshape(()) if nested and data._array.size == 1 else data._array


def to_array(data: Any, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """Return numbers, nested lists, an array or a pandas object as an array, copying if need be.

    Arrays keep their dtype; Python floats take the default one.
    """
    if hasattr(data, "iloc"):
        data = _from_pandas(data)
    if np.any(getattr(data, "_mask", False)):
        raise ValueError("A tensor has no mask. Replace the masked values with .filled(value).")
    if hasattr(data, "toarray"):
        raise TypeError(f"A tensor is dense, not a {type(data).__name__}. Call .toarray() first.")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"Every row of a tensor must have the same length. {error}") from None
    if array.dtype.kind not in "biuf":
        array = _from_objects(array)
    elif dtype is None and array.dtype == np.float64 and not _holds_float64(data):
        dtype = numpy_dtype(None)
    if dtype is None:
        dtype = array.dtype.newbyteorder("=")
        dtype = _WIDER.get(dtype.name, dtype) if dtype not in DTYPES else dtype
    if dtype not in DTYPES:
        raise TypeError(f"{dtype} is not supported. Convert the data with .astype(np.float32).")
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=not array.flags.aligned)


# Types that we lack, and one of ours that holds all their values.
_WIDER: dict[str, Any] = {
    "float16": np.dtype("f4"),
    "uint16": np.dtype("i4"),
    "uint32": np.dtype("i8"),
}


def _holds_float64(data: Any) -> bool:
    """Say whether the data asks for float64 itself, as arrays can and Python floats do not."""
    if isinstance(data, list | tuple | deque):
        kinds = set(map(type, data))
        return not kinds <= {float, int, bool} and any(map(_holds_float64, data))
    return hasattr(data, "dtype") and np.dtype(data.dtype) == np.float64


def _from_objects(array: NDArray[Any]) -> NDArray[Any]:
    items = array.ravel().tolist() if array.dtype.kind in "OUSTc" else [array.dtype]
    for item in items:
        if isinstance(item, complex) or not isinstance(item, numbers.Number | np.bool_):
            raise TypeError(
                f"A tensor holds real numbers, but the data has {item!r} ({type(item).__name__}). "
                "Encode text and dates as numbers, and fill or drop missing values."
            )
    inferred = np.array(items).reshape(array.shape)
    return inferred.astype(np.float64) if inferred.dtype == object else inferred


def _from_pandas(table: Any) -> NDArray[Any]:
    """Convert column by column: pandas alone turns any mix with booleans into Python objects."""
    if table.ndim == 1:
        return numbers_in(table)
    columns = [numbers_in(column) for _, column in table.items()]
    return np.stack(columns, axis=1) if columns else np.empty(table.shape)


def legacy_array(args: tuple[Any, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Read the arguments of `Tensor(...)`: integers are a shape, anything else is data."""
    if len(args) == 1 and isinstance(args[0], Size):
        return np.zeros(args[0], dtype)
    if all(isinstance(arg, int) for arg in args):
        return np.zeros(args or 0, dtype)
    if len(args) > 1:
        raise TypeError(f"Tensor() takes a shape or one list of data, not {args}. Add brackets.")
    return np.array(to_array(plain(args[0]), dtype))
