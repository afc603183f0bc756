"""Dropout: zero elements at random, and scale up the rest to keep the mean."""

from collections.abc import Callable

from ... import ops
from ...core.tensor import array_of, converted
from ...functions import Tensor
from ...functions.random import draw, draw_for
from .arguments import in_each_rank, input_shape

__all__ = ["dropout", "dropout1d", "dropout2d", "dropout3d"]


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout probability must be between 0 and 1, but got {p}.")


def _drop(input: Tensor, p: float, training: bool, inplace: bool, shape: ops.Shape) -> Tensor:
    """Multiply the input by noise of the given shape."""
    check_probability(p)
    if not training or p == 0:
        return input
    if not input.is_floating_point():
        raise RuntimeError(f"Dropout needs floating point, not {input.dtype}. Call .float() first.")
    noise: Tensor | float = 0.0
    if p < 1:
        if shape == array_of(input).shape:
            kept = draw_for(input, None, "coins", float(1 - p))
        else:
            kept = draw(None, "coins", shape, float(1 - p))
        noise = converted(kept, array_of(input).dtype) / (1 - p)
    return input.mul_(noise) if inplace else input * noise


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability p, and divide the others by 1 − p."""
    return _drop(input, p, training, inplace, input_shape(input))


def _channel_dropout(rank: int) -> Callable[..., Tensor]:
    def drop(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        """Zero each whole channel with probability p, and divide the others by 1 − p."""
        shape = input_shape(input)
        if len(shape) < 2 or (rank == 1 and len(shape) > 3):
            raise RuntimeError(f"dropout{rank}d finds no channels in an input of shape {shape}.")
        # PyTorch's dropout2d reads three axes as (batch, channels, length).
        lead = 2 if rank == 2 or len(shape) == rank + 2 else 1
        return _drop(input, p, training, inplace, shape[:lead] + (1,) * (len(shape) - lead))

    return drop


dropout1d, dropout2d, dropout3d = in_each_rank(_channel_dropout)
