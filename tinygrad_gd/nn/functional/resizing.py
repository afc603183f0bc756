"""Padding and resampling."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import ops
from ...core.tensor import apply, storage_of, wrap
from ...functions import Tensor, uint8
from ...functions.promotion import floating
from .arguments import Sizes, input_shape, per_axis
from .stencil import Stencil

__all__ = ["pad", "interpolate", "pixel_shuffle"]


def pad_last_axes(input: Tensor, widths: ops.Widths, value: float = 0) -> Tensor:
    """Add (before, after) elements to each of the last axes. A negative width cuts instead."""
    if any(width > 0 for pair in widths for width in pair):
        added = tuple((max(before, 0), max(after, 0)) for before, after in widths)
        input = apply(ops.pad, input, ((0, 0),) * (input.ndim - len(widths)) + added, value)
    if any(width < 0 for pair in widths for width in pair):
        kept = (slice(max(-before, 0), after if after < 0 else None) for before, after in widths)
        input = input[(..., *kept)]
    return input


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad the last axes. `pad` runs backwards: (left, right, top, bottom, ...).

    >>> pad(Tensor([[1.0, 2.0, 3.0]]), (2, 1), "reflect")
    tensor([[3., 2., 1., 2., 3., 2.]])
    """
    shape, pad = input_shape(input), tuple(map(operator.index, pad))
    if len(pad) % 2 or len(pad) > 2 * len(shape):
        raise RuntimeError(f"pad takes two widths for each of up to {len(shape)} axes, not {pad}.")
    widths = tuple(zip(pad[-2::-2], pad[::-2]))
    axes = range(len(shape) - len(widths), len(shape))
    lengths = [shape[axis] + sum(pair) for axis, pair in zip(axes, widths)]
    if any(length < (mode != "constant") for length in lengths):
        raise RuntimeError(f"pad={pad} cuts away too much of an input of shape {shape}.")
    if mode == "constant":
        result = pad_last_axes(input, widths, value or 0)
        return result.clone() if storage_of(result) is storage_of(input) else result.contiguous()
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}."
        )
    if value or axes.start not in (1, 2) or not widths:
        raise RuntimeError(
            f"mode={mode!r} takes no value, and pads every axis after (batch, channels) or "
            f"(channels,), but got value={value} and pad={pad} for shape {shape}."
        )
    batch, size = shape[: axes.start], shape[axes.start :]
    planes = input.reshape(*batch, math.prod(size))
    return apply(ops.index, planes, ops.along(len(batch), ops.SLOT), _sources(size, mode, widths))


@functools.lru_cache(maxsize=64)
def _sources(size: ops.Shape, mode: str, widths: ops.Widths) -> Tensor:
    """Return where in the flattened plane each element of the padded one comes from."""
    along_each = [_sources_along(n, mode, *pair) for n, pair in zip(size, widths)]
    return wrap(np.asarray(np.ravel_multi_index(np.ix_(*along_each), size), np.int64))


def _sources_along(n: int, mode: str, before: int, after: int) -> NDArray[Any]:
    start, length = 0, n
    if mode == "circular":  # What wraps around is what is left after cutting.
        start, length = max(-before, 0), max(n + min(before, 0) + min(after, 0), 0)
    most = length - (mode == "reflect")
    if max(before, after, 0) > most and not (mode == "replicate" and n):
        raise RuntimeError(
            f"mode={mode!r} can add at most {most} to an axis of length {length}, not "
            f"{before, after}."
        )
    places = np.arange(-before, n + after)
    if mode == "circular":
        return start + (places - start) % length
    return np.clip(places, 0, n - 1) if mode == "replicate" else most - abs(most - abs(places))


def copying(n: int, sources: NDArray[Any]) -> Stencil:
    """Return the stencil that takes the given ones of n elements."""
    return Stencil((len(sources), n), np.arange(len(sources)), sources)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Lay each r² channels out as one, in blocks of r × r pixels."""
    shape, r = input_shape(input), upscale_factor
    if len(shape) < 3 or r < 1 or shape[-3] % r**2:
        raise RuntimeError(
            "pixel_shuffle() takes (..., channels, height, width), with channels divisible by the "
            f"square of a positive upscale_factor, but got shape {shape} and {r}."
        )
    *batch, channels, height, width = shape
    blocks = input.reshape(*batch, channels // r**2, r, r, height, width)
    blocks = blocks.movedim((-4, -3), (-3, -1)).clone()  # (..., height, r, width, r)
    return blocks.reshape(*batch, channels // r**2, height * r, width * r)


_LINEAR_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3}


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resample every axis after (batch, channels), to a size or by a factor."""
    old = input_shape(input)[2:]
    if mode not in ("nearest", "nearest-exact", "area", "bicubic", *_LINEAR_RANKS):
        raise NotImplementedError(f"interpolate has no mode={mode!r}.")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"antialias is for the modes 'bilinear' and 'bicubic', not {mode!r}.")
    if not old or len(old) != (_LINEAR_RANKS | {"bicubic": 2}).get(mode, len(old)):
        raise NotImplementedError(
            f"mode={mode!r} does not fit shape {tuple(input.shape)}. After (batch, channels), "
            "'linear' takes one axis, 'bilinear' and 'bicubic' two, and 'trilinear' three."
        )
    if align_corners is not None and not mode.endswith(("linear", "cubic")):
        raise ValueError(f"align_corners is for the linear and cubic modes, not {mode!r}.")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError(f"Give either size or scale_factor, but got {size} and {scale_factor}.")
    if size is None:
        factors = np.broadcast_to(np.array(scale_factor, float), len(old)).tolist()
        size = [math.floor(n * factor) for n, factor in zip(old, factors)]
    new = per_axis("The output size", size, len(old), 1)
    if scale_factor is None or recompute_scale_factor:
        factors = [m / n for n, m in zip(old, new)]
    if 0 in old:
        raise RuntimeError(f"There is nothing to interpolate in shape {tuple(input.shape)}.")
    is_bytes = input.dtype is uint8 and mode in ("bilinear", "bicubic")
    x = input if mode.startswith("nearest") or is_bytes else floating(input)
    for axis, sizes in reversed(list(enumerate(zip(old, new, factors), 2))):
        stencil = (_smoothing_stencil if antialias else resizing_stencil)(
            mode, *sizes, align_corners
        )
        x = _resample_bytes(x, stencil, axis) if is_bytes else stencil.resample(x, axis)
    return x


def _resample_bytes(x: Tensor, stencil: Stencil, axis: int) -> Tensor:
    """Round as PyTorch does: the weights to 16-bit integers, and the result after each axis."""
    n = stencil.shape[1]
    pairs, pair = np.unique(stencil.rows * n + stencil.columns, return_inverse=True)
    weights = np.bincount(pair, stencil.weights)  # An edge that repeats has one weight.
    largest = weights.max()
    unit = 2.0 ** -next((b for b in range(22) if largest * 2 ** (b + 1) + 0.5 >= 2**15), 22)
    rounded = np.trunc(weights / unit + np.copysign(0.5, weights)) * unit
    stencil = Stencil(stencil.shape, pairs // n, pairs % n, rounded)
    exact = stencil.resample(x.double(), axis)
    return (exact + (0.5 + unit / 2)).floor().clamp(0, 255).byte()


@functools.lru_cache(maxsize=64)
def _smoothing_stencil(mode: str, n: int, m: int, factor: float, corners: bool | None) -> Stencil:
    """Like `resizing_stencil`, but in shrinking, the kernel widens to miss no element."""
    step = ((n - 1) / (m - 1) if m > 1 else 0) if corners else 1 / factor
    width, rows = max(step, 1), np.arange(m)[:, None]
    reach = math.ceil(width * (2 if mode == "bicubic" else 1))
    places = (rows + 0.5) * step - 0.5
    neighbours = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)
    weights = _kernel(mode, abs(places - neighbours) / width, -0.5)
    weights *= (neighbours >= 0) & (neighbours < n)
    return Stencil((m, n), rows, neighbours, weights / weights.sum(1, keepdims=True))


def _kernel(mode: str, d: NDArray[Any], a: float) -> ops.Array:
    """Return the weight of an element at distance d: a triangle, or Keys' cubic."""
    if mode != "bicubic":
        return np.maximum(1 - d, 0)
    far = a * (d - 1) * np.minimum(d - 2, 0) ** 2
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def adaptive_parts(n: int, m: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Cut n elements into m nearly equal parts, which may overlap.

    Return each part's elements as a row, filled up by repeating the last, and their weights in
    the part's mean.
    """
    edges = np.arange(m + 1)[:, None] * n
    start, stop = edges[:-1] // m, -(-edges[1:] // m)
    elements = start + np.arange((stop - start).max(initial=1))
    return np.minimum(elements, stop - 1), (elements < stop) / (stop - start)


@functools.lru_cache(maxsize=64)
def resizing_stencil(
    mode: str, n: int, m: int, factor: float = 1, corners: bool | None = None
) -> Stencil:
    """Return the stencil that turns n elements into m."""
    if (mode == "nearest" and m in (n, 2 * n)) or (mode in _LINEAR_RANKS and m == n):
        factor = m / n  # Here PyTorch disregards the exact factor.
    if mode.startswith("nearest"):  # PyTorch finds these places in float32.
        centers = np.arange(m, dtype=np.float32) + (0.5 if mode == "nearest-exact" else 0)
        return copying(n, np.minimum((centers * np.float32(1 / factor)).astype(np.int64), n - 1))
    rows = np.arange(m)[:, None]
    if mode == "area":
        return Stencil((m, n), rows, *adaptive_parts(n, m))
    places = rows * ((n - 1) / max(m - 1, 1)) if corners else (rows + 0.5) / factor - 0.5
    neighbours = np.floor(places).astype(np.int64) + np.arange(-1, 3)
    weights = _kernel(mode, abs(places - neighbours), -0.75)
    return Stencil((m, n), rows, np.clip(neighbours, 0, n - 1), weights)  # The edge repeats.
