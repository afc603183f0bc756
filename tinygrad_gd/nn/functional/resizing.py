"""Padding and resampling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import ops
from ...tensors import Tensor
from ...tensors.tensor import apply, wrap
from .arguments import Sizes, input_shape, per_axis

__all__ = ["pad", "interpolate"]


def pad_last_axes(input: Tensor, widths: ops.Widths, value: float = 0) -> Tensor:
    """Add (before, after) elements to each of the last axes. A negative width cuts instead."""
    if any(width > 0 for pair in widths for width in pair):
        added = tuple((max(before, 0), max(after, 0)) for before, after in widths)
        input = apply(ops.pad, input, ((0, 0),) * (input.ndim - len(widths)) + added, value)
    if any(width < 0 for pair in widths for width in pair):
        kept = (slice(max(-before, 0), after if after < 0 else None) for before, after in widths)
        input = input[(..., *kept)]
    return input


def take_along(input: Tensor, axis: int, sources: NDArray[Any]) -> Tensor:
    return input[(*[slice(None)] * axis, wrap(sources))]


def mix_along(input: Tensor, axis: int, shares: NDArray[Any]) -> Tensor:
    """Replace an axis by weighted sums along it: `shares` has shape (new length, old length)."""
    matrix = wrap(shares.T.astype(input._array.dtype))
    return (input.transpose(axis, -1) @ matrix).transpose(axis, -1)


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad the last axes. `pad` runs backwards: (left, right, top, bottom, ...).

    >>> pad(Tensor([[1.0, 2.0, 3.0]]), (2, 1), "reflect")
    tensor([[3., 2., 1., 2., 3., 2.]])
    """
    shape = input_shape(input)
    if len(pad) % 2 or len(pad) > 2 * len(shape):
        raise RuntimeError(f"pad takes two widths for each of up to {len(shape)} axes, not {pad}.")
    widths = tuple(zip(pad[-2::-2], pad[::-2]))
    axes = range(len(shape) - len(widths), len(shape))
    if any(shape[axis] + sum(pair) < (mode != "constant") for axis, pair in zip(axes, widths)):
        raise RuntimeError(f"pad={tuple(pad)} cuts away too much of an input of shape {shape}.")
    if mode == "constant":
        result = pad_last_axes(input, widths, value or 0)
        return result.clone() if result._storage is input._storage else result.contiguous()
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}."
        )
    if value or axes.start not in (1, 2) or not widths:
        raise RuntimeError(
            f"mode={mode!r} takes no value, and pads every axis after (batch, channels) or "
            f"(channels,), but got value={value} and pad={tuple(pad)} for shape {shape}."
        )
    for axis, (before, after) in zip(axes, widths):
        input = take_along(input, axis, _padding_sources(mode, shape[axis], before, after))
    return input.contiguous()


def _padding_sources(mode: str, n: int, before: int, after: int) -> NDArray[Any]:
    """Say which of n elements each element of the padded axis copies."""
    places = np.arange(-before, n + after)
    if mode == "replicate":
        return np.clip(places, 0, n - 1)
    if max(before, after) > (most := n - (mode == "reflect")):
        raise RuntimeError(
            f"mode={mode!r} can add at most {most} to an axis of length {n}, not {before, after}."
        )
    if mode == "reflect":
        return np.asarray(n - 1 - abs(n - 1 - abs(places)))
    start = max(-before, 0)  # What wraps around is what is left after cutting.
    return start + (places - start) % (n - start + min(after, 0))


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
    if antialias or mode not in ("nearest", "nearest-exact", "area", "bicubic", *_LINEAR_RANKS):
        raise NotImplementedError(f"interpolate has no mode={mode!r} with antialias={antialias}.")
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
    for axis, (n, m, factor) in enumerate(zip(old, new, factors), 2):
        if mode.startswith("nearest"):
            input = take_along(input, axis, _nearest_sources(mode, n, m, factor))
        elif mode == "area":
            input = mix_along(input, axis, area_shares(n, m))
        else:
            input = mix_along(input, axis, _smooth_shares(mode, n, m, factor, align_corners))
    return input.contiguous()


def _nearest_sources(mode: str, n: int, m: int, factor: float) -> NDArray[Any]:
    places = np.arange(m, dtype=np.float32) + (0.5 if mode == "nearest-exact" else 0)
    return np.minimum((places * np.float32(1 / factor)).astype(np.int64), n - 1)


def adaptive_spans(n: int, m: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return where each of m nearly equal parts of n elements starts and stops. They may overlap."""
    edges = np.arange(m + 1)[:, None] * n
    return edges[:-1] // m, -(-edges[1:] // m)


def area_shares(n: int, m: int) -> NDArray[Any]:
    start, stop = adaptive_spans(n, m)
    return np.asarray(((start <= np.arange(n)) & (np.arange(n) < stop)) / (stop - start))


def _smooth_shares(mode: str, n: int, m: int, factor: float, corners: bool | None) -> NDArray[Any]:
    """Weigh the four elements around each new place. Those beyond an edge repeat the edge."""
    places = np.linspace(0, n - 1, m) if corners else (np.arange(m) + 0.5) / factor - 0.5
    neighbours = np.floor(places[:, None]).astype(np.int64) + np.arange(-1, 3)
    d = abs(places[:, None] - neighbours)
    if mode == "bicubic":  # Keys' kernel, with a = −0.75.
        weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    else:
        weights = np.maximum(1 - d, 0)
    shares = np.zeros((m, n))
    np.add.at(shares, (np.arange(m)[:, None], np.clip(neighbours, 0, n - 1)), weights)
    return shares
