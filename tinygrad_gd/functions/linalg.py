"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

from .. import ops
from ..core.arguments import axis_of, shape_of
from ..core.tensor import Operand, Tensor, promote
from .pointwise import scaled
from .public import public

__all__ = ["matmul", "mm", "bmm", "mv", "dot", "outer", "addmm", "baddbmm", "tensordot"]


@public
def matmul(input: Operand, other: Operand) -> Tensor:
    """Multiply matrices, or stacks of them. A vector acts as a row or column, as fits."""
    if isinstance(input, Tensor):
        return input @ other
    product: Tensor = ops.product(*promote(input, other))
    return product


def _check_ranks(name: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    if (a._array.ndim, b._array.ndim) != ranks or a._array.shape[:-2] != b._array.shape[:-2]:
        raise RuntimeError(
            f"{name}() takes tensors with {ranks[0]} and {ranks[1]} dimensions and does not "
            f"broadcast, but got shapes {tuple(a.shape)} and {tuple(b.shape)}. Use matmul()."
        )
    if a._array.dtype.kind == "b" and name != "outer":
        raise NotImplementedError(f"{name}() does not add up truth values. Call .float() first.")


@public
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_ranks("mm", input, mat2, (2, 2))
    return matmul(input, mat2)


@public
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_ranks("bmm", input, mat2, (3, 3))
    return matmul(input, mat2)


@public
def mv(input: Tensor, vec: Tensor) -> Tensor:
    _check_ranks("mv", input, vec, (2, 1))
    return matmul(input, vec)


@public
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    _check_ranks("dot", input, tensor, (1, 1))
    return matmul(input, tensor)


@public
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _check_ranks("outer", input, vec2, (1, 1))
    return input.unsqueeze(1) * vec2


def _paired_axes(a: Tensor, b: Tensor, dims: Any) -> list[list[int]]:
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(dims, Sequence):
        if not 0 <= dims <= (most := min(a.ndim, b.ndim)):
            raise RuntimeError(f"tensordot() takes dims from 0 to {most}: not {dims}.")
        dims = list(range(-dims, 0)), list(range(dims))
    pairs = zip((a, b), dims, strict=True)
    return [[axis_of(dim, x.ndim) for dim in shape_of((own,))] for x, own in pairs]


@public
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] | Tensor = 2) -> Tensor:
    """Sum products over the last `dims` axes of a and the first of b, or over two lists of axes."""
    left, right = _paired_axes(a, b, dims)
    sizes = [(a.size(i), b.size(j)) for i, j in zip(left, right)]
    is_paired = len(set(left)) == len(left) == len(right) == len(set(right))
    if not is_paired or any(m != n and 1 not in (m, n) for m, n in sizes):
        raise RuntimeError(
            f"tensordot() cannot pair axes {left} of shape {tuple(a.shape)} with axes {right} of "
            f"shape {tuple(b.shape)}."
        )
    shared = [n if m == 1 else m for m, n in sizes]
    a = a.movedim(left, list(range(-len(left), 0)))
    b = b.movedim(right, list(range(len(right))))
    rows, columns, inner = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(shared)
    a = a.expand((*rows, *shared)).reshape(rows.numel(), inner)
    b = b.expand((*shared, *columns)).reshape(inner, columns.numel())
    return (a @ b).reshape(rows + columns)


def _add_product(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if not product.is_floating_point():
        beta, alpha = int(beta), int(alpha)
    start = input.expand_as(product)
    start = scaled(start, beta) if beta else start.clone().zero_()  # 0 · NaN is ignored.
    return start.add(product, alpha=alpha)


@public
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Return beta · input + alpha · mat1 @ mat2."""
    return _add_product(input, mm(mat1, mat2), beta, alpha)


@public
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    return _add_product(input, bmm(batch1, batch2), beta, alpha)
