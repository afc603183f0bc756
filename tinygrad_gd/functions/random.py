"""Random tensors. Every draw goes through one primitive, so that a compiled step draws afresh."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from .. import ops
from ..core import dtypes
from ..core.inplace import copy_
from ..core.tensor import Operand, Tensor, apply, operand
from .creation import Ints, Options, checked_shape, like, with_options
from .generator import Generator, default_generator
from .public import public
from .shapes import broadcast_shapes

__all__ = [
    "rand", "randn", "rand_like", "randn_like", "randint", "randperm", "normal", "bernoulli",
    "multinomial", "randint_like",
]  # fmt: skip


def draw(generator: Generator | None, method: str, shape: ops.Shape, *args: Any) -> Tensor:
    flat = apply(ops.draw, generator or default_generator, method, math.prod(shape), *args)
    return flat if len(shape) == 1 else apply(ops.reshape, flat, tuple(shape)).detach()


def _memory_order(tensor: Tensor) -> list[int] | None:
    """Return the axes from the longest stride to the shortest, if that reorders the elements."""
    array = tensor._array
    if array.flags.c_contiguous or not all(array.strides):
        return None
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    long_axes = [axis for axis in order if array.shape[axis] > 1]
    return None if long_axes == sorted(long_axes) else order


def draw_for(target: Tensor, generator: Generator | None, method: str, *args: Any) -> Tensor:
    """Draw a number for each element, in the order in which they lie in memory, as PyTorch does."""
    shape, order = target._array.shape, _memory_order(target)
    if order is None:
        return draw(generator, method, shape, *args)
    drawn = draw(generator, method, tuple(shape[axis] for axis in order), *args)
    return drawn.permute([order.index(axis) for axis in range(len(shape))]).detach()


def _range(low: int, high: int | None, dtype: dtypes.dtype | None) -> tuple[int, int]:
    """Return the checked bounds of random integers. A single bound is the upper one."""
    low, high = (0, int(low)) if high is None else (int(low), int(high))
    if not low < high:
        raise RuntimeError(f"Random integers need low < high, but got low={low} and high={high}.")
    kind = dtypes.numpy_dtype(dtype, np.int64)
    if kind.kind in "iu" and (low < np.iinfo(kind).min or high - 1 > np.iinfo(kind).max):
        raise RuntimeError(f"{dtype} cannot hold all of {low} to {high - 1}. Use a wider dtype.")
    return low, high


def _float_dtype(dtype: dtypes.dtype | None) -> np.dtype[Any]:
    if dtypes.numpy_dtype(dtype).kind != "f":
        raise RuntimeError(f"Random reals need a floating point dtype, not {dtype}. Use randint().")
    return dtypes.numpy_dtype(dtype)


@public
def rand(
    *sizes: Ints,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return numbers that are uniform on [0, 1)."""
    dtype = _float_dtype(options.get("dtype"))
    return with_options(draw(generator, "uniform", checked_shape(sizes, size), dtype), **options)


@public
def randn(
    *sizes: Ints,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return numbers from the standard normal distribution."""
    dtype = _float_dtype(options.get("dtype"))
    return with_options(draw(generator, "normal", checked_shape(sizes, size), dtype), **options)


@public
def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    return _reals_like(input, generator, "uniform", "uniform", options)


@public
def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    return _reals_like(input, generator, "normal", "normal_singly", options)


def _reals_like(
    input: Tensor, generator: Generator | None, method: str, if_permuted: str, options: Options
) -> Tensor:
    dtype = _float_dtype(options.get("dtype") or input.dtype)
    if _memory_order(input) is None or options.get("memory_format") == dtypes.contiguous_format:
        return with_options(draw(generator, method, input.shape, dtype), **options)
    return with_options(draw_for(input, generator, if_permuted, dtype), **options)


@public
def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return integers from [low, high), as `randint(high, size)` or `randint(low, high, size)`."""
    if size is None and isinstance(high, Sequence):
        high, size = None, high
    if size is None or isinstance(high, Sequence):
        raise TypeError(
            "Call randint(high, size) or randint(low, high, size), with a tuple as size."
        )
    bounds = _range(low, high, options.get("dtype"))
    return with_options(draw(generator, "integers", checked_shape((size,)), *bounds), **options)


@public
def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return integers from [low, high), or from [0, high) if there is only one bound."""
    options = like(input, options)
    bounds = _range(low, high, options["dtype"])
    return with_options(draw_for(input, generator, "integers", *bounds), **options)


@public
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Return the integers below n in random order."""
    _range(0, max(n, 1), options.get("dtype"))
    return with_options(draw(generator, "permutation", checked_shape((n,))), **options)


def uniform_(
    target: Tensor, a: float = 0, to: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if a > to:
        raise RuntimeError(f"uniform_() cannot draw from {a} up to {to}. Swap the bounds.")
    # PyTorch rounds the bounds to the dtype, then multiplies and adds with a single rounding.
    low, high = np.array([a, to], target.dtype)
    unit = draw_for(target, generator, "uniform", _float_dtype(target.dtype)).double()
    return copy_(target, unit * (high - low) + low)


def normal_(
    target: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if std < 0:
        raise RuntimeError(f"normal_() needs std >= 0, but got {std}.")
    method = "normal" if target.is_contiguous() else "normal_singly"
    standard = draw_for(target, generator, method, _float_dtype(target.dtype))
    return copy_(target, standard * std + mean)


@public
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return normal numbers of the given size, or one for each mean and std."""
    mean, std = operand(mean), operand(std)
    given = [x for x in (mean, std) if isinstance(x, Tensor)]
    _require(std >= 0, "normal() needs std >= 0")
    if size is None and not given:
        raise TypeError("normal() needs a size, unless mean or std is a tensor.")
    shape = broadcast_shapes(*(x.shape for x in given)) if size is None else size
    dtype = given[0].dtype if given else options.get("dtype")
    sample = randn(shape, generator=generator, dtype=dtype) * std + mean
    if sample.requires_grad:  # As in PyTorch, it stays in the graph with a gradient of 0.
        return apply(ops.overwrite, sample, sample.detach())
    return with_options(sample, **options)


def _require(holds: Any, message: str) -> None:
    holds = holds if isinstance(holds, Tensor) else np.asarray(holds)
    apply(ops.require, holds, RuntimeError, message + ".")


def bernoulli_(target: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at probability p, and otherwise 0."""
    p = operand(p)
    _require((p >= 0) & (p <= 1), "bernoulli() needs probabilities between 0 and 1")
    if not isinstance(p, Tensor):
        return copy_(target, draw_for(target, generator, "coins", float(p)))
    return copy_(target, draw_for(target, generator, "uniform", _float_dtype(p.dtype)) < p)


@public
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    return bernoulli_(input.clone(), input if p is None else p, generator=generator)


def exponential_(target: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    _float_dtype(target.dtype)
    _require(lambd > 0, f"exponential_() needs lambd > 0, but got {lambd}")
    unit = draw_for(target, generator, "uniform", np.dtype(np.float64))
    return copy_(target, (-unit).log1p() * (-1 / lambd))


def random_(
    target: Tensor, low: int = 0, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with integers from [low, to) or [0, low); by default, any that the dtype holds."""
    if to is not None or low:
        bounds = _range(low, to, target.dtype)
        return copy_(target, draw_for(target, generator, "integers", *bounds))
    dtype = target._array.dtype
    if dtype.kind == "f":
        largest = 2 ** (np.finfo(dtype).nmant + 1)
    else:
        largest = 1 if dtype.kind == "b" else np.iinfo(dtype).max
    return copy_(target, draw_for(target, generator, "integers", 0, largest + 1, dtype.itemsize))


@public
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draw indices from each row, with probabilities in proportion to its weights."""
    weights = input.detach()
    most = math.inf if replacement or not input.ndim else input.size(-1)
    if input.ndim not in (1, 2) or not 0 < num_samples <= most:
        raise RuntimeError(
            f"multinomial() cannot draw {num_samples} samples from shape {tuple(input.shape)} with "
            f"replacement={replacement}. It takes a vector or matrix of weights."
        )
    _float_dtype(input.dtype)
    _require(
        (weights >= 0) & (weights < math.inf) & (weights.sum(-1, True) > 0),
        "multinomial() needs finite weights that are at least 0 and not all 0, but the probability "
        "tensor contains inf, nan, an element < 0 or a row of zeros. Apply softmax() to logits",
    )
    if num_samples == 1 or not replacement:
        # A race: index i arrives after an exponential time of rate wᵢ, and the first ones win.
        speeds = weights / exponential_(weights.clone(), generator=generator)
        return speeds.argmax(-1, True) if num_samples == 1 else speeds.topk(num_samples).indices
    darts = rand(*input.shape[:-1], num_samples, generator=generator, dtype=dtypes.float64)
    return apply(ops.pick_by_weight, weights, darts)
