"""The lengths of vectors and the sizes of matrices."""

import math
from collections.abc import Sequence

from .. import ops
from ..core import dtypes
from ..core.arguments import Dims, axes_of, numpy_keywords
from ..core.tensor import Tensor, apply, promote
from .pointwise import masked_fill
from .promotion import real
from .public import public
from .reductions import amax, amin, sum
from .shapes import broadcast_shapes

__all__ = ["norm", "dist", "cdist"]


def _largest(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return amax(x, dim, keepdim) if x.numel() else sum(x, dim, keepdim)


@numpy_keywords
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Return (Σ |x|ᵖ)^(1/p) for p = ord. Order 0 counts the elements that are not 0."""
    x = real(x, dtype)
    if ord == 2:
        return apply(ops.euclidean_norm, x, axes_of(dim, x.ndim), keepdim)
    if math.isinf(ord):
        return (_largest if ord > 0 else amin)(x.abs(), dim, keepdim)
    if ord in (0, 1):
        return sum(x.abs() if ord else x.sign().abs() + x.isnan(), dim, keepdim)
    if ord > 1:
        powers = x.abs() ** ord
    else:  # At 0 the slope is infinite, so keep the power away from there.
        zero = x == 0
        powers = masked_fill(masked_fill(x.abs(), zero, 1) ** ord, zero, 0 if ord > 0 else math.inf)
    return apply(ops.root, sum(powers, dim, keepdim), ord)


def singular_values(a: Tensor) -> Tensor:
    return apply(ops.svd, a)[..., a.size(-2), :]


@numpy_keywords
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: int | Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Return the Frobenius or nuclear norm, or the most (±: least) that a matrix stretches."""
    x = real(input, dtype)
    if x.ndim < 2 or len(axes := axes_of(dim, x.ndim)) != 2:
        raise RuntimeError(f"A matrix norm needs two dims, but got {dim} of {tuple(x.shape)}.")
    if ord == "fro":
        return vector_norm(x, 2, dim, keepdim)
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"A matrix norm's ord is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}.")
    matrices = x.movedim(dim, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = singular_values(matrices)
    else:
        sizes = sum(matrices.abs(), -2 if ord in (1, -1) else -1)
    result = (sum if isinstance(ord, str) else _largest if ord > 0 else amin)(sizes, -1, False)
    kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return result.reshape(kept) if keepdim else result


@public
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Return the p-norm of the elements along `dim`: by default, the Euclidean length."""
    if p is None or p == "fro":
        p = 2
    if isinstance(p, str):
        return matrix_norm(input, p, dim or axes_of(None, input.ndim), keepdim, dtype=dtype)
    return vector_norm(input, p, dim, keepdim, dtype=dtype)


@numpy_keywords
def linalg_norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Return a vector norm over one dim, or a matrix norm over two."""
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    if isinstance(ord, str) or len(axes_of(dim, input.ndim)) > 1:
        return matrix_norm(input, ord, dim or axes_of(None, input.ndim), keepdim, dtype=dtype)
    return vector_norm(input, ord, dim, keepdim, dtype=dtype)


@public
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return vector_norm(input - other, p)


@public
def cdist(x1: Tensor, x2: Tensor, p: float = 2, compute_mode: str | None = None) -> Tensor:
    """Return the distance from each row of x1 to each row of x2, always from their differences."""
    if min(x1.ndim, x2.ndim) < 2 or x1.size(-1) != x2.size(-1) or p < 0:
        raise RuntimeError(
            "cdist() takes two matrices with as many columns, and p >= 0, but got shapes "
            f"{tuple(x1.shape)} and {tuple(x2.shape)}, and p={p}."
        )
    stack = broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    if stack.numel() * x1.size(-2) * x2.shape[-2:].numel() <= ops.MOST_DIFFERENCES:
        return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)  # The compiler fuses this.
    a, b = (real(x).expand(*stack, -1, -1) for x in promote(x1, x2))
    return apply(ops.distances, a, b, float(p))
