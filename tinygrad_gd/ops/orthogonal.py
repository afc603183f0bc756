"""The QR decomposition."""

import numpy as np

from .decompositions import lapack, solve
from .primitives import Array, Shape, primitive


@primitive
def qr(a: Array) -> Array:
    """Return Q above R, for a matrix that is no wider than tall."""
    return np.concatenate(lapack(np.linalg.qr, a), -2)


@qr.gradient("a")
def qr_backward(grad: Array, a_shape: Shape, out: Array) -> Array:
    m, n = a_shape[-2:]
    (q, r), (dq, dr) = ((x[..., :m, :], x[..., m:, :]) for x in (out, grad))
    # Qᵀ dQ is antisymmetric and dR R⁻¹ is upper triangular, so one triangle decides both.
    lower = (r @ dr.mT - dq.mT @ q) * (np.tri(n) - np.eye(n) / 2).astype(out.dtype)
    return solve(r, (dq + q @ (lower + lower.mT)).mT).mT
