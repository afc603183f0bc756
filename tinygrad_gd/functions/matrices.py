"""Diagonals, triangles, determinants and inverses."""

import math
from collections.abc import Callable

import numpy as np

from .. import ops
from ..core.errors import check_same_dtype
from ..core.tensor import Tensor, apply, wrap
from .joining import cat
from .public import public
from .shapes import broadcast_shapes, movedim

__all__ = [
    "tril", "triu", "diagonal", "diag_embed", "diag", "trace", "det", "logdet", "inverse",
    "cholesky_solve",
]  # fmt: skip


def _triangle(input: Tensor, diagonal: int, compare: np.ufunc) -> Tensor:
    if input.ndim < 2:
        raise RuntimeError(f"Only matrices have a triangle, not shape {tuple(input.shape)}.")
    rows, columns = input._array.shape[-2:]
    # The mask is the same along each diagonal, so its rows are windows on one line.
    line = compare(np.arange(-rows, columns), diagonal)
    keep = wrap(np.ndarray((rows, columns), bool, line, rows, (-1, 1)))
    input = input.contiguous()
    return input & keep if input._array.dtype == bool else apply(ops.mask, input, keep)


@public
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero the elements above a diagonal. Diagonal 1 lies just above the main one."""
    return _triangle(input, diagonal, np.less_equal)


@public
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return _triangle(input, diagonal, np.greater_equal)


@public
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a view whose last axis runs along the diagonal of two others."""
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    n = max(0, min(matrices.size(-2) - row, matrices.size(-1) - column))
    return apply(ops.diagonal, matrices[..., row : row + n, column : column + n])


@public
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices that are 0 except for a diagonal, which is the last axis of `input`."""
    n = input.size(-1) + abs(offset)
    steps = np.arange(input.size(-1))
    places = wrap(steps + max(-offset, 0)), wrap(steps + max(offset, 0))
    key = ..., ops.SLOT, ops.SLOT
    matrices = apply(ops.scatter_add, input, (*input.shape[:-1], n, n), key, *places)
    return movedim(matrices, (-2, -1), (dim1, dim2))


@public
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """Turn a vector into a diagonal matrix, or a matrix into a copy of its diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag() takes a vector or a matrix, not shape {tuple(input.shape)}.")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@public
def trace(input: Tensor) -> Tensor:
    if input.ndim != 2:
        raise RuntimeError(f"trace() takes a matrix, not shape {tuple(input.shape)}.")
    return diagonal(input).sum()


def checked_matrices(a: Tensor, square: bool = True) -> Tensor:
    if a.ndim < 2 or (square and a.size(-1) != a.size(-2)) or not a.is_floating_point():
        raise RuntimeError(
            f"Expected {'square ' * square}floating point matrices, but got {a.dtype} of shape "
            f"{tuple(a.shape)}."
        )
    return a


@public
def det(input: Tensor) -> Tensor:
    return apply(ops.det, checked_matrices(input))


@public
def logdet(input: Tensor) -> Tensor:
    """Return log(det), without overflow. It is NaN where the determinant is negative."""
    is_negative = apply(ops.det_sign, checked_matrices(input).detach()) < 0
    return apply(ops.log_abs_det, input).masked_fill(is_negative, math.nan)


@public
def inverse(input: Tensor) -> Tensor:
    return apply(ops.inv, checked_matrices(input))


def side_by_side(function: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Return `function(a, b)`, which solves with square matrices a, or multiplies by them.

    Matrices of b that share one of a become its further columns. Broadcasting would factor a once
    for each, and make a gradient of its size for each.
    """
    check_same_dtype("Solving", A=checked_matrices(a), B=b)
    if b.ndim < 2 or b.size(-2) != a.size(-1):
        raise RuntimeError(
            f"Matrices of shape {tuple(a.shape)} need a right side (..., {a.size(-1)}, k), "
            f"not {tuple(b.shape)}. unsqueeze(-1) makes a vector a column."
        )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    own = (1,) * (len(batch) + 2 - a.ndim) + a.shape[:-2]
    shared = [axis for axis, n in enumerate(own) if n == 1]
    if not shared:
        return function(a, b)
    last = list(range(-len(shared), 0))
    b = b.expand((*batch, -1, -1)).movedim(shared, last)
    a = a.reshape(b.shape[: -len(shared) - 2] + a.shape[-2:])
    result = function(a, b.flatten(-len(shared) - 1))
    return result.reshape(b.shape).movedim(last, shared).contiguous()


def substitute(a: Tensor, b: Tensor, upper: bool) -> Tensor:
    """Return a⁻¹ b, reading only one triangle of a."""
    if not upper:  # With its rows and columns reversed, a lower triangle is an upper one.
        return substitute(a.flip(-2, -1), b.flip(-2), True).flip(-2)
    # NumPy has only the general solver. It swaps no rows of an upper triangle, so it is as accurate
    # as substitution, but it takes n³ steps. So it gets only small blocks.
    if a.size(-1) <= 64:
        return apply(ops.solve, triu(a), b)
    half = a.size(-1) // 2
    bottom = substitute(a[..., half:, half:], b[..., half:, :], True)
    rest = b[..., :half, :] - a[..., :half, half:] @ bottom
    return cat([substitute(a[..., :half, :half], rest, True), bottom], -2)


def _solve_factored(lower: Tensor, b: Tensor) -> Tensor:
    return substitute(lower.mT, substitute(lower, b, False), True)


@public
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Return the X for which L Lᵀ X = `input`, where `input2` is L, or with `upper`, Lᵀ."""
    return side_by_side(_solve_factored, input2.mT if upper else input2, input)
