"""How large a step may be, and how large a batch is worth having."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..autograd import grad
from ..functions import Tensor, cat, manual_seed, tensor
from ..nn import Module
from ..ops import Array
from ..utils.data import DataLoader
from ..utils.data.sampler import positive_integer
from .feeds import LossFunction, batch_loss
from .probing import Batch, on_copies, shuffled_rows, some_batches, trainable

_MOST_PASSES = 32


def max_stable_lr(
    model: Module,
    loss_fn: LossFunction,
    loader: Iterable[Any],
    *,
    max_batches: int = 512,
    max_passes: int = _MOST_PASSES,
) -> float:
    """Return the largest learning rate at which plain SGD on these batches is stable.

    For one full batch that is 2/λmax of the Hessian. Smaller batches have a lower limit. For a
    non-linear model it is a local estimate: the curvature changes as the model trains. Where the
    loss does not curve upwards at all, the answer is infinity.
    """
    positive_integer("max_batches", max_batches)
    positive_integer("max_passes", max_passes)
    with on_copies(model, loader):
        batches = some_batches(loader, 16 * max_batches, max_batches)
        return stable_step(model, loss_fn, trainable(model), batches, passes=max_passes)


def stable_step(
    model: Module,
    loss_fn: LossFunction,
    trained: list[Tensor],
    batches: Sequence[Batch],
    seconds: float = math.inf,
    passes: int = _MOST_PASSES,
) -> float:
    """A step on a batch with Hessian B turns the error v into (I − lr·B)v. On average,

        |(I − lr·B)v|² = |v|² − 2·lr·vᵀHv + lr²·vᵀMv,   where H = mean(B) and M = mean(B²).

    So no error grows while lr ≤ 2·vᵀHv / vᵀMv for every v. With one batch, the worst v is the top
    eigenvector.
    """

    def products(v: Array) -> Array:
        total = np.zeros((2, len(v)))
        for number, batch in enumerate(batches):
            manual_seed(number)  # A batch keeps its dropout mask from one product to the next.
            slope = _gradient(batch_loss(model, loss_fn, batch), trained, create_graph=True)
            once = _hessian_times(v, slope, trained)
            total[0] += once
            if len(batches) > 1 and (size := np.linalg.norm(once)):  # B² could overflow float32.
                total[1] += size * _hessian_times(once / size, slope, trained)
        return _finite(total / len(batches))

    count = sum(x.numel() for x in trained)
    ratio = _worst_ratio(products, count, len(batches) > 1, passes, time.perf_counter() + seconds)
    return 2 / ratio if ratio > 0 else math.inf


def _worst_ratio(
    products: Callable[[Array], Array], count: int, noisy: bool, passes: int, deadline: float
) -> float:
    """Return the maximum of vᵀMv / vᵀHv, or without noise the top eigenvalue of H.

    Solve the problem exactly within a few directions, add the direction in which that solution
    most wants to move, and repeat. Without noise, this is Lanczos's method.
    """
    store = np.empty((3, min(count, passes), count))
    direction = np.random.default_rng(0).standard_normal(count)
    for known in range(store.shape[1]):
        basis, H, M = store[:, : known + 1]  # Rows of H and M are products with rows of the basis.
        for _ in range(2):  # The second pass removes the rounding errors of the first.
            direction = direction - basis[:known].T @ (basis[:known] @ direction)
            direction /= np.linalg.norm(direction)
        basis[known], (H[known], M[known]) = direction, products(direction)
        curvatures, axes = np.linalg.eigh(basis @ H.T)
        ratio, v = curvatures[-1], axes[:, -1]
        image, pull = v @ H, ratio * (v @ basis)
        if noisy and ratio > 0:
            # Leave out flat directions, where rounding or a saddle makes the ratio meaningless.
            curved = curvatures >= min(ratio, max(-curvatures[0], 1e-4 * ratio))
            axes = axes[:, curved] / np.sqrt(curvatures[curved])  # Now vᵀHv = 1 along each.
            ratios, mixtures = np.linalg.eigh(axes.T @ (basis @ M.T) @ axes)
            ratio, v = ratios[-1], axes @ mixtures[:, -1]
            image, pull = v @ M, ratio * (v @ H)
        direction = image - pull
        new = direction - basis.T @ (basis @ direction)
        if np.linalg.norm(new) <= 1e-4 * np.linalg.norm(image) or time.perf_counter() > deadline:
            break
    return float(ratio)


def gradient_noise_scale(
    model: Module, loss_fn: LossFunction, loader: Iterable[Any], *, max_rows: int = 65_536
) -> float:
    """Return the batch size at which a gradient's noise is as large as its signal.

    That is tr(Σ) / |g|², where the gradients of single rows have mean g and covariance Σ. Larger
    batches barely help. It grows as the model nears a minimum, and is infinite if no signal shows.
    """
    with on_copies(model, loader):
        trained = trainable(model)
        data, collate, population = shuffled_rows(loader, max_rows)
        mixes_rows = any("BatchNorm" in type(module).__name__ for module in model.modules())
        size = max(16 if mixes_rows else 1, -(-len(data) // 4096))
        if (groups := len(data) // size) < 2:
            raise ValueError(f"Noise shows in {2 * size} rows or more, but got {len(data)}.")
        mean: Array = 0.0
        scatter = 0.0
        for seen, batch in enumerate(DataLoader(data, size, collate_fn=collate, drop_last=True), 1):
            slope = _gradient(batch_loss(model, loss_fn, batch), trained)
            change = _finite(slope.numpy().astype(np.float64)) - mean
            mean, scatter = mean + change / seen, scatter + change @ change * (1 - 1 / seen)
    variance = size * scatter / (groups - 1)
    # The mean of a sample still has some noise in it, which would pass for signal.
    signal = mean @ mean - variance * (1 / (groups * size) - 1 / population)
    return float(variance * (1 - 1 / population) / signal) if signal > 0 else math.inf


def _gradient(output: Tensor, inputs: Sequence[Tensor], create_graph: bool = False) -> Tensor:
    """Return the gradients end to end, with zeros for inputs that the output does not depend on."""
    parts = grad(output, inputs, None, True, create_graph, materialize_grads=True)
    return cat([part.reshape(-1) for part in parts])


def _hessian_times(v: Array, slope: Tensor, inputs: Sequence[Tensor]) -> Array:
    if not slope.requires_grad:
        return np.zeros_like(v)
    return _gradient(slope @ tensor(v, dtype=slope.dtype), inputs).numpy().astype(np.float64)


def _finite(derivatives: Array) -> Array:
    if not np.isfinite(derivatives).all():
        raise ValueError(
            "The loss has derivatives that are not finite. Look for NaN, infinity or huge values "
            "in the data and the weights."
        )
    return derivatives
