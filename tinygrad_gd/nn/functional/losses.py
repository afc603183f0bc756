"""Loss functions."""

import math

from ... import ops
from ...core.errors import check_not_pytorch
from ...core.tensor import apply, array_of, promote
from ...functions import Tensor, sub, where

__all__ = [
    "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "kl_div",
]  # fmt: skip


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Return "none", "mean" or "sum". PyTorch's two older flags take precedence, if given."""
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    return reduction


def reduced(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    reduction = chosen_reduction(None, None, reduction)
    if weight is not None:
        losses = losses * weight.expand(losses.shape)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _weighted_errors(errors: Tensor, reduction: str, weight: Tensor | None) -> Tensor:
    """Unlike the other losses, the squared and absolute errors divide by the total weight."""
    if weight is not None and reduction == "mean":
        return reduced(errors, "sum", weight) / weight.sum()
    return reduced(errors, reduction, weight)


def paired(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Check that each prediction has one target, and bring both to one floating point dtype.

    Broadcasting (n, 1) against (n,) would compare every prediction with every target, and train
    the model to predict the mean.
    """
    if not isinstance(input, Tensor) or not isinstance(target, Tensor):
        check_not_pytorch(input, target)
        raise TypeError(
            f"A loss takes two Tensors, not {type(input).__name__} and {type(target).__name__}. "
            "Convert them with tinygrad_gd.tensor(...)."
        )
    shape, given = array_of(input).shape, array_of(target).shape
    if given != shape:
        count = target.numel()
        if count == input.numel() and count > 1:
            raise ValueError(
                f"The prediction has shape {shape} but the target has shape {given}. Give the "
                f"target the same shape, as in y.reshape{(-1, *shape[1:])}, or y.to_frame() for "
                "a pandas Series."
            )
        if count != 1:  # One target for all predictions is unambiguous.
            raise ValueError(
                f"The prediction has shape {shape} but the target has shape {given}. The model "
                "must give one output for each target; to share targets, expand() them."
            )
        target = target.reshape(()).expand(shape)
    return promote(input, target, to_float=True)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the mean of (input − target)². There is no factor ½."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    input, target = paired(input, target)
    if weight is not None or reduction == "none":
        return _weighted_errors((input - target) ** 2, reduction, weight)
    count = array_of(input).size if reduction == "mean" else 1
    return apply(ops.squared_error, input, target, 1 / count if count else math.nan)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the mean of |input − target|."""
    errors = sub(*paired(input, target)).abs()
    return _weighted_errors(errors, chosen_reduction(size_average, reduce, reduction), weight)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Return the mean of error² / 2, which continues as a straight line beyond ±delta."""
    if delta <= 0:
        raise RuntimeError(f"The width of the quadratic part must be positive, not {delta}.")
    input, target = paired(input, target)
    losses = apply(ops.huber, input, target, float(delta))
    return reduced(losses, reduction, weight)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Return the L1 loss with its corner rounded off within ±beta."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return huber_loss(input, target, reduction, beta) / beta


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Return the mean of t (log t − input). reduction="batchmean" gives the KL divergence."""
    log_q, target = paired(input, target)
    p = target.exp() if log_target else target
    losses = p * ((target if log_target else where(p == 0, 1.0, p).log()) - log_q)
    if reduction == "batchmean" and size_average is None and reduce is None:
        return losses.sum() / (len(losses) if losses.ndim else 1)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


def _not_probabilities(p: ops.Array, target: ops.Array) -> RuntimeError:
    return RuntimeError(
        f"Binary cross-entropy needs values between 0 and 1, but the input spans {p.min():g} to "
        f"{p.max():g} and the target {target.min():g} to {target.max():g}. End the model with a "
        "Sigmoid or use BCEWithLogitsLoss, and encode the classes as 0 and 1."
    )


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean of −t log p − (1 − t) log(1 − p), for probabilities p and targets t."""
    p, target = paired(input, target)
    apply(ops.require, apply(ops.in_unit_interval, p, target), _not_probabilities, p, target)
    losses = apply(ops.binary_cross_entropy, p, target)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction), weight)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return the binary cross-entropy of sigmoid(input), accurately even where that saturates."""
    x, target = paired(input, target)
    positive = target if pos_weight is None else pos_weight * target
    losses = apply(ops.logistic_loss, x, target, positive)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction), weight)
