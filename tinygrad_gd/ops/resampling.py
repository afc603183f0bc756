"""Resampling along one axis, where each new element is a weighted sum of a few old ones."""

import numpy as np

from .indexing import SLOT, index
from .movement import along
from .primitives import Array, primitive
from .reductions import sum

_FEW_TERMS = 4  # So short an axis is slow to reduce.


@primitive
def resample(
    x: Array, sources: Array, weights: Array, back_sources: Array, back_weights: Array, axis: int
) -> Array:
    """Return new[i] = Σₜ weights[t, i] · x[sources[t, i]]. Without weights, it has one term.

    That is a product with a sparse matrix. The other two tables hold its transpose.
    """
    key = along(axis, SLOT)
    if weights is None:
        return index(x, key, sources[0])
    weights = np.astype(weights, x.dtype).reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    if not 0 < len(sources) <= _FEW_TERMS:
        return sum(index(x, key, sources) * weights, (axis,), False)
    total = index(x, key, sources[0])
    total *= weights[0]
    for t in range(1, len(sources)):
        total += index(x, key, sources[t]) * weights[t]
    return total


@resample.gradient("x")
def resample_backward(
    grad: Array, sources: Array, weights: Array, back_sources: Array, back_weights: Array, axis: int
) -> Array:
    return resample(grad, back_sources, back_weights, sources, weights, axis)
