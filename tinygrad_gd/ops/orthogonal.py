"""The QR decomposition."""

import numpy as np

from .decompositions import lapack, solve
from .primitives import Array, primitive


@primitive
def qr(a: Array) -> Array:
    """Return Q above R, for a matrix that is no wider than tall."""
    return np.concatenate(lapack(np.linalg.qr, a), -2)


@qr.gradient("a")
def qr_backward(grad: Array, out: Array) -> Array:
    n = out.shape[-1]
    (q, r), (dq, dr) = ((x[..., :-n, :], x[..., -n:, :]) for x in (out, grad))
    # Qᵀ dQ is antisymmetric and dR R⁻¹ is upper triangular, so one triangle decides both.
    lower = (r @ dr.mT - dq.mT @ q) * (np.tri(n) - np.eye(n) / 2).astype(out.dtype)
    return solve(r, (dq + q @ (lower + lower.mT)).mT).mT
