"""Ranking and counting elements."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..core.arguments import axis_of
from ..core.tensor import Tensor, apply, values, wrap
from ..ops.searching import search_rows
from .creation import as_tensor
from .gathering import scatter_add
from .printing import result_of
from .promotion import promote_exactly
from .public import public

__all__ = [
    "sort", "argsort", "topk", "kthvalue", "median", "unique", "bincount", "histogram", "histc",
    "searchsorted",
]  # fmt: skip


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor

    def __reduce__(self) -> Any:
        return _result, (type(self).__name__, *self)


@functools.cache
def _result_type(name: str) -> type[ValuesAndIndices]:
    return result_of(name)(type(name, (ValuesAndIndices,), {"__slots__": ()}))


def _result(name: str, found: Tensor, indices: Tensor) -> ValuesAndIndices:
    return _result_type(name)(found, indices)


def picked(
    name: str, input: Tensor, dim: int, indices: Tensor, keepdim: bool = True
) -> ValuesAndIndices:
    """Return the elements that the function `name` chose along `dim`, and their indices."""
    if not input.ndim:
        return _result(name, input.clone(), indices.reshape(()))
    shape, axis = input._array.shape, axis_of(dim, input.ndim)
    places = apply(ops.flat_places, indices, shape, axis)
    if not keepdim:
        kept = shape[:axis] + shape[axis + 1 :]
        places, indices = apply(ops.reshape, places, kept), apply(ops.reshape, indices, kept)
    return _result(name, apply(ops.take, input, places), indices)


@public
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Tensor:
    """Return the indices that sort. Equal elements keep their order, whatever `stable` says."""
    axis = axis_of(dim, input.ndim)
    return apply(ops.argsort, input, axis, descending) if input.ndim else wrap(np.array(0))


@public
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> ValuesAndIndices:
    return picked("sort", input, dim, argsort(input, dim, descending))


@public
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """Return the k largest or smallest elements, best first, whatever `sorted` says."""
    axis, rows = axis_of(dim, input.ndim), input if input.ndim else input[None]
    if not 0 <= k <= rows.size(axis):
        raise RuntimeError(f"k={k} is out of range for a dimension of size {rows.size(axis)}.")
    return picked("topk", input, dim, apply(ops.argtop, rows, axis, int(k), largest))


def _ranked(input: Tensor, dim: int, rank: int) -> Tensor:
    order = argsort(input if input.ndim else input[None], dim)
    if not 0 <= rank < order.size(dim):
        raise RuntimeError(f"A dimension of size {order.size(dim)} has no element {rank + 1}.")
    return order.narrow(dim, rank, 1)


@public
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    return picked("kthvalue", input, dim, _ranked(input, dim, k - 1), keepdim)


@public
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the middle element, the lower of two, or NaN; along a dim, (values, indices)."""
    if dim is None:
        return median(input.reshape(-1), 0).values
    missing = input.isnan()
    middle = _ranked(input, dim, ((input.size(dim) if input.ndim else 1) - 1) // 2)
    indices = missing.argmax(dim, True).where(missing.any(dim, True), middle)
    return picked("median", input, dim, indices, keepdim)


@public
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Say where each number would go in a sorted vector, or in its own row of several.

    It goes before its equals, or with `right` after them.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"side must be 'left' or 'right' and fit right={right}, not {side!r}.")
    rows, wanted = promote_exactly(sorted_sequence, input)
    wanted, batch = as_tensor(wanted, rows.dtype), rows.shape[:-1]
    if not rows.ndim or (batch and wanted.shape[:-1] != batch):
        raise RuntimeError(
            "searchsorted() takes a sorted vector, or tensors that differ only in their last axis, "
            f"but got shapes {tuple(rows.shape)} and {tuple(wanted.shape)}."
        )
    rows = rows if sorter is None else rows.gather(-1, sorter)
    count, each = math.prod(batch), wanted.size(-1) if batch else wanted.numel()
    matrices = rows.reshape(count, rows.size(-1)), wanted.reshape(count, each)
    places = apply(search_rows, *matrices, "right" if right else side or "left")
    return (places.int() if out_int32 else places).reshape(wanted.shape)


@public
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct elements or slices in order, and if asked, the inverse and counts."""
    axis = None if dim is None else axis_of(dim, input.ndim)
    options: dict[str, Any] = {"return_inverse": return_inverse, "return_counts": return_counts}
    found = np.unique(values(input), axis=axis, equal_nan=False, **options)
    return tuple(wrap(np.asarray(x)) for x in found) if isinstance(found, tuple) else wrap(found)


@public
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Count how often each of 0, 1, 2, ... occurs, or add up its weights."""
    labels = values(input)
    are_integers = labels.ndim == 1 and labels.dtype.kind in "iu"
    if not are_integers or min(labels.min(initial=0), minlength) < 0:
        raise RuntimeError(f"bincount() takes a vector of integers of at least 0, not {input!r}.")
    counts = wrap(np.bincount(labels, minlength=minlength))
    if weights is None:
        return counts
    if weights.shape != input.shape:
        raise RuntimeError(f"There are {len(input)} labels, but weights of {weights.shape}.")
    weights = weights if weights.is_floating_point() else weights.double()
    return scatter_add(weights.new_zeros(counts.shape), 0, input.long(), weights)


@result_of("histogram")
class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


@public
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: tuple[float, float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """Count the elements in each bin. Only the last bin includes its upper edge."""
    edges, weights = (values(x) if isinstance(x, Tensor) else x for x in (bins, weight))
    try:
        with np.errstate(all="ignore"):
            found = np.histogram(values(input), edges, range, density, weights)  # type: ignore[call-overload]
    except ValueError as error:
        raise RuntimeError(f"histogram() failed: {error}") from None
    return Histogram(*(wrap(x.astype(input.dtype)) for x in found))


@public
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Like `histogram`, but each bin is found by arithmetic, so one on an edge may round down."""
    x = values(input if input.is_floating_point() else input.double())
    low, high = (x.min(), x.max()) if min == max and x.size else np.array([min, max], x.dtype)
    if low == high:
        low, high = np.float64(low) - 1, np.float64(high) + 1
    with np.errstate(all="ignore"):
        if bins < 1 or not 0 < (high - low) * bins < np.inf:
            raise RuntimeError(
                f"histc() needs at least one bin and a finite range, but got {bins} from {low} to "
                f"{high}. Give min < max, or remove NaN and infinity from the input."
            )
    places = ((x[(low <= x) & (x <= high)] - low) * bins / (high - low)).astype(np.int64)
    return wrap(np.bincount(np.minimum(places, bins - 1), minlength=bins).astype(input.dtype))
