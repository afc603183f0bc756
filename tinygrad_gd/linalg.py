"""Linear algebra on matrices, or stacks of them. All of it is differentiable."""

import math
from functools import partial
from typing import NamedTuple

from . import ops
from .core import dtypes
from .core.errors import check_same_dtype
from .core.forward import has_tangent
from .core.modes import is_grad_enabled
from .core.tensor import Tensor, apply
from .functions import cat, eye, matmul, zeros
from .functions.matrices import checked_matrices, side_by_side, substitute
from .functions.norms import linalg_norm as norm
from .functions.norms import matrix_norm, singular_values, vector_norm
from .functions.printing import result_of
from .ops import LinAlgError, orthogonal

__all__ = [
    "LinAlgError", "norm", "vector_norm", "matrix_norm", "matmul", "solve", "inv", "pinv", "det",
    "slogdet", "cholesky", "eigh", "eigvalsh", "svd", "svdvals", "lstsq", "solve_triangular", "qr",
    "matrix_exp",
]  # fmt: skip


def _is_vectors(A: Tensor, B: Tensor) -> bool:
    check_same_dtype("Solving", A=A, B=B)
    return B.ndim == 1 or B.shape == A.shape[:-1]


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Return the X for which A X = B; or X A = B, if not `left`."""
    if not left:
        return side_by_side(ops.solve, A.mT, B.mT).mT
    if _is_vectors(checked_matrices(A), B):
        return side_by_side(ops.solve, A, B.unsqueeze(-1)).squeeze(-1)
    return side_by_side(ops.solve, A, B)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Like `solve`, but read only one triangle of A. `unitriangular` takes its diagonal to be 1."""
    if unitriangular:
        A = checked_matrices(A).masked_fill(eye(A.size(-1), dtype=dtypes.bool), 1)
    if not left:
        return solve_triangular(A.mT, B.mT, upper=not upper).mT
    return side_by_side(partial(substitute, upper=upper), A, B)


def inv(A: Tensor) -> Tensor:
    return A.inverse()


def det(A: Tensor) -> Tensor:
    return A.det()


def _cutoff(A: Tensor, rcond: float | None) -> float:
    """Singular values below this fraction of the largest count as 0."""
    return dtypes.finfo(A.dtype).eps * max(A.shape[-2:]) if rcond is None else float(rcond)


def pinv(
    A: Tensor,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    atol: float | None = None,
    rtol: float | None = None,
) -> Tensor:
    if hermitian or atol is not None:
        raise NotImplementedError("pinv() has neither hermitian= nor atol=. Leave them out.")
    return apply(ops.pinv, checked_matrices(A, False), _cutoff(A, rcond if rtol is None else rtol))


@result_of("linalg_slogdet")
class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def slogdet(A: Tensor) -> SignAndLog:
    return SignAndLog(apply(ops.det_sign, checked_matrices(A)), apply(ops.log_abs_det, A))


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """Return the lower triangular L for which L Lᵀ = A."""
    return cholesky(A.mT).mT if upper else apply(ops.cholesky, checked_matrices(A))


@result_of("linalg_qr")
class OrthogonalAndUpper(NamedTuple):
    Q: Tensor
    R: Tensor


def qr(A: Tensor, mode: str = "reduced") -> OrthogonalAndUpper:
    """Return A = Q R, with orthonormal columns in Q. "complete" makes Q square; "r" omits it."""
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"mode is 'reduced', 'complete' or 'r', not {mode!r}.")
    m, n = checked_matrices(A, False).shape[-2:]
    Q, R = apply(orthogonal.qr, A[..., :m]).split([m, min(m, n)], -2)
    Q, R = Q.clone(), cat([R.triu(), Q.mT @ A[..., m:]], -1)  # A wide matrix has further columns.
    if mode == "complete" and m > n:
        if (A.requires_grad and is_grad_enabled()) or has_tangent(A):
            raise RuntimeError(
                "The columns that mode='complete' adds to Q are not unique, and have no "
                "derivative. Use mode='reduced', or detach A."
            )
        Q = cat([Q, apply(ops.complement, A)], -1)
        R = cat([R, R.new_zeros(*A.shape[:-2], m - n, n)], -2)
    return OrthogonalAndUpper(A.new_zeros(0) if mode == "r" else Q, R)


# Near 0, eˣ ≈ p(x) / p(−x) for this polynomial, Padé's. Up to |x| = 1, that is exact in float64.
_PADE = [math.comb(9, k) / math.perm(18, k) for k in range(10)]


def matrix_exp(A: Tensor) -> Tensor:
    """Return I + A + A² / 2! + ..., by halving A until it is small and squaring as often."""
    if not checked_matrices(A).numel():
        return A.clone()
    size = A.detach().abs().sum(-2, True).amax(-1, True)
    halvings = size.log2().ceil().nan_to_num(0, 0, 0).clamp(min=0)
    x, identity = A * 0.5**halvings, eye(A.size(-1), dtype=A.dtype)
    powers = [identity, square := x @ x]
    while len(powers) < len(_PADE) // 2:
        powers.append(powers[-1] @ square)
    even, odd = (sum(c * power for c, power in zip(_PADE[start::2], powers)) for start in (0, 1))
    odd = x @ odd
    result = apply(ops.solve, even - odd, even + odd)
    for done in range(int(halvings.max())):
        result = (result @ result).where(halvings > done, result)
    return result


@result_of("linalg_eigh")
class Eigensystem(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eigh(A: Tensor, UPLO: str = "L") -> Eigensystem:
    """Decompose a symmetric matrix, given by its lower or upper triangle. Eigenvalues ascend."""
    stacked = apply(ops.eigh, checked_matrices(A), UPLO)
    return Eigensystem(stacked[..., 0, :].clone(), stacked[..., 1:, :].clone())


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    return eigh(A, UPLO).eigenvalues


@result_of("linalg_svd")
class Factors(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def svd(A: Tensor, full_matrices: bool = True) -> Factors:
    """Return the factors of A = U diag(S) Vh. Singular values descend."""
    u, s, v = apply(ops.svd, checked_matrices(A, False)).split([A.size(-2), 1, A.size(-1)], -2)
    u, v = (cat([x, apply(ops.complement, x)] if full_matrices else [x], -1) for x in (u, v))
    return Factors(u, s.squeeze(-2).clone(), v.mT)


def svdvals(A: Tensor) -> Tensor:
    return singular_values(checked_matrices(A, False)).clone()


@result_of("linalg_lstsq")
class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """Return the shortest X that minimises |A X − B|.

    Every driver solves by the pseudo-inverse. As in PyTorch, it decides which fields are empty.
    """
    if driver not in (None, "gelsy", "gels", "gelsd", "gelss"):
        raise RuntimeError(f"driver is 'gelsy', 'gels', 'gelsd' or 'gelss', not {driver!r}.")
    (m, n), vectors = checked_matrices(A, False).shape[-2:], _is_vectors(A, B)
    B = B.unsqueeze(-1) if vectors else B
    if A.ndim != B.ndim:
        raise RuntimeError(f"A of shape {tuple(A.shape)} does not fit B of {tuple(B.shape)}.")
    X, sizes = pinv(A, rcond) @ B, svdvals(A.detach())
    rank, nothing = (sizes > _cutoff(A, rcond) * sizes[..., :1]).sum(-1), zeros(0, dtype=A.dtype)
    overdetermined = driver not in (None, "gelsy") and m > n and (rank == n).all()
    return LeastSquares(
        X.squeeze(-1) if vectors else X,
        ((A @ X - B) ** 2).sum(-2) if overdetermined else X.reshape(-1)[:0].clone(),
        nothing.long() if driver == "gels" else rank,
        sizes if driver in ("gelsd", "gelss") else nothing,
    )
