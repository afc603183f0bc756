"""Distances between the rows of two matrices, without ever holding all their differences."""

import math
from collections.abc import Iterator

import numpy as np

from .movement import joined
from .pointwise import sign
from .primitives import Array, primitive
from .reductions import sum

MOST_DIFFERENCES = 2**20  # At a time.


def _differences(a: Array, b: Array) -> Iterator[tuple[slice, Array]]:
    """Yield some rows of a, and their differences from every row of b."""
    step = max(1, MOST_DIFFERENCES // math.prod(b.shape))
    for start in range(0, a.shape[-2], step):
        rows = slice(start, start + step)
        yield rows, a[..., rows, None, :] - b[..., None, :, :]


@primitive
def distances(a: Array, b: Array, p: float) -> Array:
    """The matrices are stacked alike, and are not empty."""
    result = np.empty((*a.shape[:-1], b.shape[-2]), a.dtype)
    for rows, gaps in _differences(a, b):
        squares = p == 2 and np.einsum("...i,...i->...", gaps, gaps)
        result[..., rows, :] = np.sqrt(squares) if p == 2 else np.linalg.norm(gaps, p, -1)
    return result


@distances.gradient("a")
def distances_backward_a(grad: Array, a: Array, b: Array, p: float, out: Array) -> Array:
    parts = []
    for rows, gaps in _differences(a, b):
        lengths, last = out[..., rows, :, None], gaps.ndim - 1
        # Between points that coincide, or all but, the gradient is 0 as in PyTorch.
        lengths = lengths + (lengths < np.finfo(gaps.dtype).tiny)
        if p == 2:  # The slope is gap / length, and a product sums over the rows of b.
            parts.append(((grad[..., rows, :, None] / lengths).mT @ gaps)[..., 0, :])
            continue
        if p == math.inf:  # The largest gaps share the gradient.
            largest = np.astype(np.abs(gaps) == lengths, gaps.dtype)
            slopes = sign(gaps) * largest / np.maximum(sum(largest, (last,), True), 1)
        else:
            sizes = np.abs(gaps) / lengths + (gaps == 0)
            slopes = sign(gaps) * sizes ** (p - 1) * (p != 0)
        parts.append(sum(slopes * grad[..., rows, :, None], (last - 1,), False))
    return joined(parts, a.ndim - 2)


@distances.gradient("b")
def distances_backward_b(grad: Array, a: Array, b: Array, p: float, out: Array) -> Array:
    return distances_backward_a(grad.mT, b, a, p, out.mT)
