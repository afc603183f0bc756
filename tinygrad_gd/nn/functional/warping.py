"""Reading images at any places: rotations, zooms and other warps."""

import itertools
import math
from collections.abc import Sequence

from ...core.errors import check_same_dtype
from ...functions import Tensor, arange, linspace, meshgrid, minimum, stack
from ...functions.promotion import real
from .activations import hardtanh
from .arguments import input_shape

__all__ = ["grid_sample", "affine_grid"]


def _padded(place: Tensor, n: int, padding_mode: str, corners: bool) -> Tensor:
    """Bring places beyond an axis of n pixels back onto it, unless zeros lie there."""
    if padding_mode == "reflection" and n > 1:
        edge, span = (0, n - 1) if corners else (-0.5, n)
        along = (place - edge).abs() % (2 * span)
        place = minimum(along, 2 * span - along) + edge
    return place if padding_mode == "zeros" else hardtanh(place, 0, n - 1)


def _taps(
    coordinate: Tensor, n: int, mode: str, padding_mode: str, corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Return the pixels that each coordinate reads along one axis, with their weights."""
    place = (coordinate + 1) * ((n - 1) / 2) if corners else (coordinate + 1) * (n / 2) - 0.5
    if mode != "bicubic":
        place = _padded(place, n, padding_mode, corners)
    if mode == "nearest":
        return [(place.round(), place.floor().clamp(1, 1))]  # A weight of 1 and a gradient of 0.
    left = place.detach().floor()
    t = place - left
    if mode == "bilinear":
        return [(left, 1 - t), (left + 1, t)]
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]  # Keys' kernel, with a = −0.75.
    weights = -0.75 * t * (1 - t) ** 2, *near, -0.75 * (1 - t) * t**2
    return [(_padded(left + i, n, padding_mode, corners), w) for i, w in enumerate(weights, -1)]


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read images at the points (x, y) of `grid`, or volumes at (x, y, z). Each spans −1 to 1."""
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"mode must be 'bilinear', 'nearest' or 'bicubic', not {mode!r}.")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"padding_mode must be 'zeros', 'border' or 'reflection', not {padding_mode!r}."
        )
    shape, points = input_shape(input), input_shape(grid)
    sizes = shape[2:]
    fits = len(sizes) in (2, 3) and len(points) == len(shape) and 0 not in sizes
    if not fits or (points[0], points[-1]) != (shape[0], len(sizes)):
        raise RuntimeError(
            "grid_sample() takes images (batch, channels, height, width) and a grid (batch, rows, "
            f"columns, 2), or volumes and a grid that ends in 3, but got {shape} and {points}."
        )
    check_same_dtype("grid_sample", input=real(input), grid=grid)
    coordinates = reversed(grid.flatten(1, -2).unsqueeze(1).unbind(-1))  # x runs along the last.
    axes = [
        _taps(c, n, mode, padding_mode, bool(align_corners)) for c, n in zip(coordinates, sizes)
    ]
    pixels, planes = input.reshape(-1), arange(shape[0] * shape[1]).reshape(*shape[:2], 1)
    total = input.new_zeros(())
    for corner in itertools.product(*axes):
        index, is_inside = planes.new_zeros(()), planes.new_ones(()).bool()
        for (place, _), n in zip(corner, sizes):
            index = index * n + place.long().clamp(0, n - 1)
            is_inside = is_inside & (place >= 0) & (place < n)
        read = pixels[planes * math.prod(sizes) + index].where(is_inside, 0)
        total = total + read * math.prod(weight for _, weight in corner)
    return total.reshape((*shape[:2], *points[1:-1]))


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return the places to which each matrix takes the pixels of an image, for `grid_sample`."""
    rank = len(size) - 2
    if input_shape(theta) != (size[0], rank, rank + 1):
        raise ValueError(
            f"For size {tuple(size)}, theta must have shape {size[0], rank, rank + 1}, not "
            f"{tuple(theta.shape)}."
        )
    ends = [1 if align_corners and n > 1 else (n - 1) / n for n in size[2:]]
    axes = [linspace(-end, end, n, dtype=theta.dtype) for end, n in zip(ends, size[2:])]
    places = stack([*meshgrid(*axes, indexing="ij")[::-1], theta.new_ones(size[2:])], -1)
    return (places.flatten(0, -2) @ theta.mT).unflatten(1, size[2:])
