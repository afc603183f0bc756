"""Matrix products."""

from typing import Any

from .. import ops
from .pointwise import scaled
from .promotion import Operand, operand, promote
from .tensor import Tensor, apply

__all__ = ["matmul", "mm", "bmm", "mv", "dot", "outer", "addmm", "baddbmm"]


def check_same_dtype(what: str, **given: Tensor | None) -> None:
    """Products do not promote: float64 data would silently make a float32 model slow."""
    tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
    if len({tensor._array.dtype for tensor in tensors.values()}) > 1:
        seen = " and ".join(f"{name} is {tensor.dtype}" for name, tensor in tensors.items())
        raise RuntimeError(
            f"{what} needs one dtype, but {seen}. Convert the data with .float() or "
            ".astype(np.float32), or the model with .double()."
        )


def matmul(input: Operand, other: Operand) -> Tensor:
    """Multiply matrices, or stacks of them. A vector acts as a row or column, as fits."""
    a, b = operand(input), operand(other)
    a_shape, b_shape = (x._array.shape if isinstance(x, Tensor) else () for x in (a, b))
    if not a_shape or not b_shape or a_shape[-1] != b_shape[-min(2, len(b_shape))]:
        raise RuntimeError(
            f"Shapes {a_shape} and {b_shape} cannot be multiplied: the left one's columns must "
            "match the right one's rows. Transpose one with .T, or use * to multiply elementwise."
        )
    if a._array.dtype is not b._array.dtype:
        if isinstance(input, Tensor) and isinstance(other, Tensor):
            check_same_dtype("matmul", left=input, right=other)
        a, b = promote(a, b)  # With an ndarray, the rule is NumPy's.
    if len(b_shape) == 1:
        return apply(ops.reshape, matmul(a, apply(ops.reshape, b, (*b_shape, 1))), a_shape[:-1])
    if len(a_shape) == 1:
        product = apply(ops.matmul, apply(ops.reshape, a, (1, *a_shape)), b)
        return apply(ops.reshape, product, (*b_shape[:-2], b_shape[-1]))
    if len(a_shape) > 2 and len(b_shape) == 2:  # One tall product is faster than many short ones.
        return matmul(a.flatten(0, -2), b).reshape(*a_shape[:-1], b_shape[1])
    return apply(ops.matmul, a, b)


def _check_ranks(name: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    if (a._array.ndim, b._array.ndim) != ranks or a._array.shape[:-2] != b._array.shape[:-2]:
        raise RuntimeError(
            f"{name}() takes tensors with {ranks[0]} and {ranks[1]} dimensions and does not "
            f"broadcast, but got shapes {tuple(a.shape)} and {tuple(b.shape)}. Use matmul()."
        )


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_ranks("mm", input, mat2, (2, 2))
    return matmul(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_ranks("bmm", input, mat2, (3, 3))
    return matmul(input, mat2)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    _check_ranks("mv", input, vec, (2, 1))
    return matmul(input, vec)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    _check_ranks("dot", input, tensor, (1, 1))
    return matmul(input, tensor)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _check_ranks("outer", input, vec2, (1, 1))
    return input.unsqueeze(1) * vec2


def _add_product(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if not product.is_floating_point():
        beta, alpha = int(beta), int(alpha)
    start = input.expand_as(product)
    start = scaled(start, beta) if beta else start.clone().zero_()  # 0 · NaN is ignored.
    return start.add(product, alpha=alpha)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """Return beta · input + alpha · mat1 @ mat2."""
    return _add_product(input, mm(mat1, mat2), beta, alpha)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return _add_product(input, bmm(batch1, batch2), beta, alpha)
