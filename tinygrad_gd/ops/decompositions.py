"""Solving with matrices, and taking them apart. LAPACK computes; the rules are matrix calculus.

A primitive has one result, so a decomposition returns its factors stacked into one matrix.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .indexing import SLOT, index
from .movement import diagonal_matrix
from .primitives import Array, primitive
from .scans import prod_backward


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive definite, or could not be decomposed."""


def lapack(function: Callable[..., Array], a: Array, *args: Any, **options: Any) -> Array:
    try:
        return function(a, *args, **options)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"linalg.{function.__name__} on shape {a.shape}: {error}.") from None


@primitive
def solve(a: Array, b: Array) -> Array:
    """Return a⁻¹ b for a matrix b."""
    return lapack(np.linalg.solve, a, b)


@solve.gradient("b")
def solve_backward_b(grad: Array, a: Array) -> Array:
    return solve(a.mT, grad)


@solve.gradient("a")
def solve_backward_a(grad: Array, a: Array, out: Array) -> Array:
    return -solve_backward_b(grad, a) @ out.mT


@primitive
def inv(a: Array) -> Array:
    return lapack(np.linalg.inv, a)


@inv.gradient("a")
def inv_backward(grad: Array, out: Array) -> Array:
    return -out.mT @ grad @ out.mT


@primitive
def pinv(a: Array, cutoff: float) -> Array:
    return lapack(np.linalg.pinv, a, cutoff)


@pinv.gradient("a")
def pinv_backward(grad: Array, a: Array, out: Array) -> Array:
    # Beyond the inverse's rule, a can turn out of its column space, and out of its row space.
    # The brackets keep every product as small as a: a tall matrix's a @ out would be huge.
    m, n = a.shape[-2:]
    if m < n:
        return pinv_backward(grad.mT, a.mT, out.mT).mT
    left, right = grad.mT @ (out @ out.mT), out.mT @ (out @ grad.mT)
    return -out.mT @ (grad @ out.mT) + left - a @ (out @ left) + right - right @ (out @ a)


@primitive
def det(a: Array) -> Array:
    return np.linalg.det(a)


@det.gradient("a")
def det_backward(grad: Array, a: Array, out: Array) -> Array:
    if (out != 0).all():
        return (grad * out)[..., None, None] * inv(a).mT
    if a.shape[-1] > 16:  # Each singular value's cofactor is the product of the others.
        n, factors = a.shape[-1], svd(a)
        u, s, v = factors[..., :n, :], factors[..., n : n + 1, :], factors[..., n + 1 :, :]
        others = prod_backward((grad * det(u) * det(v))[..., None, None], s, s.ndim - 1)
        return (u * others) @ v.mT
    # Without an inverse, take each cofactor from the minor that lacks its row and column.
    steps = np.arange(a.shape[-1])
    others = steps[:-1] + (steps[:-1] >= steps[:, None])
    minors = index(a, (..., SLOT, SLOT), others[:, None, :, None], others[None, :, None, :])
    signs = (1 - (steps + steps[:, None]) % 2 * 2).astype(a.dtype)
    return grad[..., None, None] * signs * det(minors)


@primitive
def log_abs_det(a: Array) -> Array:
    return np.linalg.slogdet(a).logabsdet


@log_abs_det.gradient("a")
def log_abs_det_backward(grad: Array, a: Array) -> Array:
    return grad[..., None, None] * inv(a).mT


@primitive
def det_sign(a: Array) -> Array:
    return np.linalg.slogdet(a).sign


@det_sign.gradient("a")
def det_sign_backward(grad: Array, a: Array) -> Array:
    return np.zeros_like(a)


@primitive
def cholesky(a: Array) -> Array:
    return lapack(np.linalg.cholesky, a)


@cholesky.gradient("a")
def cholesky_backward(grad: Array, out: Array) -> Array:
    n = out.shape[-1]
    lower = (out.mT @ grad) * (np.tri(n) - np.eye(n) / 2).astype(out.dtype)
    return solve(out.mT, solve(out.mT, (lower + lower.mT) / 2).mT)


def _ratio(a: Array, b: Array) -> Array:
    """Return a / b, but 0 for 0 / 0: a factor that nothing depends on may be ill-defined."""
    return a / (b + ((a == 0) & (b == 0)))


def _turning(vectors: Array, grad: Array, values: Array) -> Array:
    """Return how much the result gains as each pair of vectors turns, per gap of their values."""
    overlap = vectors.mT @ grad
    return _ratio(overlap - overlap.mT, values - values.mT)


@primitive
def eigh(a: Array, triangle: str) -> Array:
    """Return the row of eigenvalues of a symmetric matrix, above its eigenvectors."""
    values, vectors = lapack(np.linalg.eigh, a, triangle)
    return np.concatenate([values[..., None, :], vectors], -2)


@eigh.gradient("a")
def eigh_backward(grad: Array, out: Array) -> Array:
    values, vectors = out[..., :1, :], out[..., 1:, :]
    inner = _turning(vectors, grad[..., 1:, :], values) / 2 + diagonal_matrix(grad[..., 0, :])
    return vectors @ inner @ vectors.mT


@primitive
def svd(a: Array) -> Array:
    """Return U, the row S and V, one above the other, where a = U diag(S) Vᵀ."""
    u, s, vt = lapack(np.linalg.svd, a, full_matrices=False)
    return np.concatenate([u, s[..., None, :], vt.mT], -2)


@svd.gradient("a")
def svd_backward(grad: Array, a_shape: tuple[int, ...], out: Array) -> Array:
    m, n = a_shape[-2:]
    parts = slice(m), slice(m, m + 1), slice(m + 1, None)
    (u, s, v), (du, ds, dv) = ([x[..., part, :] for part in parts] for x in (out, grad))
    inner = _turning(u, du, s * s) * s + s.mT * _turning(v, dv, s * s)
    total = u @ (inner + diagonal_matrix(ds[..., 0, :])) @ v.mT
    if m > n:  # The longer vectors can also turn out of the space that they span.
        total = total + _ratio(du - u @ (u.mT @ du), s) @ v.mT
    elif m < n:
        total = total + u @ _ratio(dv - v @ (v.mT @ dv), s).mT
    return total


@primitive
def complement(vectors: Array) -> Array:
    """Return the columns that complete orthonormal ones to a basis."""
    return np.linalg.qr(vectors, "complete").Q[..., vectors.shape[-1] :].copy()
