"""How a tensor prints: as in PyTorch, one format for all elements, and the middle left out."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import dtypes
from ..core.tensor import Tensor, values

__all__ = ["set_printoptions"]

PREFIX = "tensor("
_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": np.inf, "edgeitems": 3, "linewidth": 80},
}
_options = SimpleNamespace(**_PROFILES["default"], sci_mode=None)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print. Above `threshold` elements, only `edgeitems` show at each end."""
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"profile is one of {list(_PROFILES)}, not {profile!r}.")
    given = zip(_PROFILES["default"], (precision, threshold, edgeitems, linewidth))
    vars(_options).update(_PROFILES[profile] if profile else {}, sci_mode=sci_mode)
    vars(_options).update((name, value) for name, value in given if value is not None)


def _element_format(shown: NDArray[Any]) -> tuple[Callable[[Any], str], int]:
    """Return how to write one element, and the width of a column."""
    if shown.dtype.kind != "f":
        return str, max((len(str(value)) for value in shown.ravel().tolist()), default=1)
    notable = shown[np.isfinite(shown) & (shown != 0)].astype(np.float64)
    whole = bool((notable == np.ceil(notable)).all())
    sizes = np.abs(notable) if notable.size else np.ones(1)
    low, high = float(sizes.min()), float(sizes.max())
    scientific = _options.sci_mode
    if scientific is None:
        scientific = high / low > 1000 or high > 1e8 or low < 1e-4

    def write(value: float) -> str:
        if scientific:
            return f"{value:.{_options.precision}e}"
        return f"{value:#.0f}" if whole else f"{value:.{_options.precision}f}"

    return write, max((len(write(value)) for value in notable.tolist()), default=1)


def _body(array: NDArray[Any]) -> str:
    is_large = array.size > _options.threshold
    is_abridged = [is_large and n > 2 * _options.edgeitems for n in array.shape]
    for axis in np.flatnonzero(is_abridged):
        array = array.take(np.r_[: _options.edgeitems, -_options.edgeitems : 0], axis)
    write, width = _element_format(array)

    def nested(part: Any, axis: int) -> str:
        if axis == array.ndim:
            return write(part).rjust(width)
        items = [nested(item, axis + 1) for item in part]
        indent, innermost = len(PREFIX) + axis, axis == array.ndim - 1
        if is_abridged[axis]:
            items.insert(_options.edgeitems, " ..." if innermost else "...")
        if innermost:
            count = max(1, (_options.linewidth - indent) // (width + 2))
            items = [", ".join(items[i : i + count]) for i in range(0, len(items), count)]
        separator = "," + "\n" * (array.ndim - axis - 1 or 1) + " " * (indent + 1)
        return f"[{separator.join(items)}]"

    return nested(array.tolist(), 0)


def represent(tensor: Tensor) -> str:
    array, notes = values(tensor), []
    implied = [dtypes.get_default_dtype(), *([dtypes.int64, dtypes.bool] if array.size else [])]
    if not array.size and array.ndim != 1:
        notes.append(f"size={array.shape}")
    if tensor.dtype not in implied:
        notes.append(f"dtype={tensor.dtype}")
    if tensor.requires_grad:
        notes.append("requires_grad=True" if tensor.is_leaf else f"grad_fn={tensor.grad_fn}")
    text = PREFIX + (_body(array) if array.size else "[]")
    used = len(text) - text.rfind("\n") + 1
    for note in notes:
        fits = used + len(note) + 2 <= _options.linewidth
        text += ", " + note if fits else ",\n" + " " * len(PREFIX) + note
        used = (used + 2 if fits else len(PREFIX)) + len(note)
    return text + ")"


def formatted(tensor: Tensor, spec: str) -> str:
    if tensor.ndim and spec:
        raise TypeError(
            f"The format {spec!r} is for one number, but this tensor has shape "
            f"{tuple(tensor.shape)}. Format tensor.item(), or use set_printoptions."
        )
    return repr(tensor) if tensor.ndim else format(tensor.item(), spec)


def result_of[Kind: type](function: str) -> Callable[[Kind], Kind]:
    """Make a named tuple of tensors print as the result of PyTorch's function does."""

    def describe(result: Any) -> str:
        fields = ",\n".join(f"{field}={value!r}" for field, value in result._asdict().items())
        return f"torch.return_types.{function}(\n{fields})"

    def decorate(kind: Kind) -> Kind:
        kind.__repr__ = describe  # type: ignore[assignment, method-assign]
        return kind

    return decorate
