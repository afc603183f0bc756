"""Distances between embeddings, and the losses that pull them together or push them apart."""

from ...functions import Tensor, minimum, where
from ...functions.norms import vector_norm
from .losses import reduced

__all__ = [
    "pairwise_distance", "triplet_margin_loss", "margin_ranking_loss", "cosine_embedding_loss",
]  # fmt: skip


def _check_same_rank(name: str, *tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        shapes = [tuple(x.shape) for x in tensors]
        raise RuntimeError(f"{name}() needs as many axes in each of {shapes}.")


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Penalise an anchor that is not nearer to its positive than to its negative, by a margin."""
    if margin <= 0:
        raise ValueError(f"margin must be greater than 0, but got {margin}.")
    _check_same_rank("triplet_margin_loss", anchor, positive, negative)
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = minimum(far, pairwise_distance(positive, negative, p, eps))
    near = pairwise_distance(anchor, positive, p, eps)
    return reduced((margin + near - far).clamp(min=0), reduction)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """A target of 1 wants `input1` to be the larger, and −1 the smaller."""
    _check_same_rank("margin_ranking_loss", input1, input2, target)
    return reduced((margin - target * (input1 - input2)).clamp(min=0), reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """A target of 1 wants two rows to be parallel, and −1 their cosine to be below the margin."""
    if target.ndim != input1.ndim - 1:
        raise RuntimeError(f"Give one target for each row, not shape {tuple(target.shape)}.")
    squares = [x.square().sum(-1) + 1e-12 for x in (input1, input2)]
    cosine = (input1 * input2).sum(-1) / (squares[0] * squares[1]).sqrt()
    apart = where(target == -1, (cosine - margin).clamp(min=0), 0)
    return reduced(where(target == 1, 1 - cosine, apart), reduction)
