"""Matrix products."""

from .. import ops
from .promotion import Operand, operand
from .tensor import Tensor, apply

__all__ = ["matmul"]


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
        check_same_dtype("matmul", left=a, right=b)
    if len(b_shape) == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if len(a_shape) == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    if len(a_shape) > 2 and len(b_shape) == 2:  # One tall product is faster than many short ones.
        return matmul(a.flatten(0, -2), b).reshape(*a_shape[:-1], b_shape[1])
    return apply(ops.matmul, a, b)
