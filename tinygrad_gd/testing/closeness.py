"""`assert_close`, with PyTorch's tolerances."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.tensor import values
from ..functions import Tensor
from ..ops import Array

_TOLERANCES = {"float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}  # (rtol, atol)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless |actual − expected| ≤ atol + rtol·|expected| everywhere.

    It takes tensors, arrays, numbers, and sequences or mappings of them.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("Give both rtol and atol, or neither.")

    def difference(a: Any, b: Any) -> str | None:
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            return items(a, b, b) if a.keys() == b.keys() else f"Keys differ: {[*a]} != {[*b]}."
        if all(isinstance(x, Sequence) and not isinstance(x, str) for x in (a, b)):
            same = len(a) == len(b)
            return items(a, b, range(len(b))) if same else f"Lengths differ: {len(a)} != {len(b)}."
        if a is None and b is None:
            return None
        if _kind(a) != _kind(b) or not _kind(a) or not (allow_subclasses or type(a) is type(b)):
            raise TypeError(f"Cannot compare {type(a).__name__} with {type(b).__name__}.")
        x, y = _array(a), _array(b)
        for name, wanted in ("shape", True), ("dtype", check_dtype), ("strides", check_stride):
            if wanted and getattr(x, name) != getattr(y, name):
                return f"The {name} does not match: {getattr(x, name)} != {getattr(y, name)}."
        loosest = map(max, *(_TOLERANCES.get(v.dtype.name, (0, 0)) for v in (x, y)))
        relative, absolute = loosest if rtol is None or atol is None else (rtol, atol)
        return _mismatch(x, y, relative, absolute, equal_nan)

    def items(a: Any, b: Any, keys: Any) -> str | None:
        found = ((key, difference(a[key], b[key])) for key in keys)
        return next((f"{text}\nIn item [{key!r}]." for key, text in found if text), None)

    if text := difference(actual, expected):
        raise AssertionError(msg(text) if callable(msg) else msg or text)


def _array(value: object) -> Array:
    if isinstance(value, Tensor):
        return values(value)
    return np.asarray(value.item() if isinstance(value, np.generic) else value)


def _kind(value: Any) -> Any:
    kinds = Tensor, np.ndarray, bool | np.bool_, int | float | np.number
    return next((kind for kind in kinds if isinstance(value, kind)), None)


@np.errstate(all="ignore")
def _mismatch(x: Array, y: Array, rtol: float, atol: float, equal_nan: bool) -> str | None:
    is_exact = not (rtol or atol) and x.dtype.kind != "f"  # isclose would round large integers.
    wrong = x != y if is_exact else ~np.isclose(x, y, rtol, atol, equal_nan)
    if not wrong.any():
        return None
    gap = np.where(wrong, np.abs(x.astype(np.float64) - y), -1)
    worst = tuple(map(int, np.unravel_index(gap.argmax(), gap.shape)))
    return (
        f"Values are not close: {wrong.sum()} of {wrong.size} differ by more than rtol={rtol} and "
        f"atol={atol} allow. The worst is at index {worst}: {x[worst]} against {y[worst]}."
    )
