"""Pooling: the maximum or the mean of each window."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...core.tensor import apply, array_of, converted, wrap
from ...functions import Tensor
from ...functions.promotion import floating
from .arguments import Sizes, in_each_rank, per_axis, spatial_shape
from .resizing import adaptive_parts, copying, pad_last_axes, resizing_stencil
from .stencil import Stencil

__all__ = [
    "max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d",
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d",
]  # fmt: skip

type OutputSize = int | Sequence[int | None]
_MOST_COPIES = 16  # Unfolding copies an element once for each window that it is in.


class _Windows(NamedTuple):
    kernel: ops.Shape
    stride: ops.Shape
    dilation: ops.Shape
    widths: ops.Widths

    def of(self, padded: Tensor) -> Tensor:
        return apply(ops.unfold, padded, self.kernel, self.stride, self.dilation)

    def in_stages(self) -> list[_Windows]:
        """Return pools of two elements each, which after the padding give the same first maxima.

        A window is two of half its length, which may overlap. So k elements take log k stages.
        """
        rank, stages = len(self.kernel), []
        for axis in reversed(range(rank)):  # "First" is in reading order, so rows come first.
            k, gaps = self.kernel[axis], []
            while k > 1:
                gaps.append(k // 2 * self.dilation[axis])
                k -= k // 2
            steps = [(2, 1, gap) for gap in gaps[:0:-1]]
            steps.append((2, self.stride[axis], gaps[0]) if gaps else (1, self.stride[axis], 1))
            for step in steps:
                kernel, stride, dilation = (
                    (1,) * axis + (n,) + (1,) * (rank - axis - 1) for n in step
                )
                stages.append(_Windows(kernel, stride, dilation, ()))
        return stages

    def sums(self, input: Tensor) -> Tensor:
        rank, padded = len(self.kernel), pad_last_axes(input, self.widths)
        if math.prod(self.kernel) < 49:
            return apply(ops.sum, self.of(padded), tuple(range(rank)), False)
        # Large windows are long enough to add up where they lie, and too many to copy.
        view = apply(ops.windows, padded, self.kernel, self.stride, self.dilation)
        return apply(ops.sum, view, tuple(range(input.ndim, view.ndim)), False)


def _windows(size: ops.Shape, ceil_mode: bool, *settings: Any) -> _Windows:
    """Say where the windows lie, given kernel_size, stride, padding and dilation."""
    return _lay_out(size, ceil_mode, *[tuple(s) if type(s) is list else s for s in settings])


@functools.lru_cache(maxsize=256, typed=True)
def _lay_out(
    size: ops.Shape,
    ceil_mode: bool,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
) -> _Windows:
    kernel = per_axis("kernel_size", kernel, len(size), 1)
    stride = kernel if stride in (None, ()) else per_axis("stride", stride or 0, len(size), 1)
    padding = per_axis("padding", padding, len(size), 0)
    dilation = per_axis("dilation", dilation, len(size), 1)
    widths = []
    for n, k, s, p, d in zip(size, kernel, stride, padding, dilation):
        if p > k // 2:
            raise RuntimeError(f"padding={padding} is more than half of kernel_size={kernel}.")
        # ceil_mode keeps a last window that overhangs, unless it would hold only padding.
        room = n + 2 * p - d * (k - 1) - 1
        overhang = -room % s if ceil_mode and room + -room % s < n + p else 0
        widths.append((p, p + overhang))
    return _Windows(kernel, stride, dilation, tuple(widths))


def _lowest(input: Tensor) -> float:
    dtype = array_of(input).dtype
    return -math.inf if dtype.kind == "f" else int(np.iinfo(dtype).min)


@functools.lru_cache(maxsize=64)  # It must outlive backward(), for `explain` to look afterwards.
def _countdown(kernel: ops.Shape) -> Tensor:
    count = math.prod(kernel)
    numbers = np.arange(count, 0, -1).astype(np.uint8 if count < 256 else np.int32)
    return wrap(numbers.reshape(kernel))


def _numbered(input: Tensor, size: ops.Shape) -> Tensor:
    """Return the flat index of each place along the last axes."""
    return wrap(np.arange(math.prod(size)).reshape((1,) * (input.ndim - len(size)) + size))


def _maxima(patches: Tensor, places: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return each unfolded window's maximum and its place. Of equals, the first is taken."""
    countdown = _countdown(array_of(patches).shape[:rank])
    top = apply(ops.first_max, patches, countdown)
    real = countdown.reshape(*countdown.shape, *[1] * top.ndim) * (places >= 0)  # Not padding.
    axes = tuple(range(rank))
    first = (real * ((patches == top) | patches.isnan())).amax(axes)
    return top, (places * (real == first)).amax(axes)


def _max_pool(rank: int) -> Callable[..., Any]:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Return the maximum of each window. Of equal elements, the first gets the gradient."""
        size = spatial_shape("max_pool", input, rank)
        windows = _windows(size, ceil_mode, kernel_size, stride, padding, dilation)
        x = pad_last_axes(input, windows.widths, _lowest(input))
        ops.window_positions(array_of(x).shape[-rank:], *windows[:3])  # Or it says why none fit.
        is_dense = math.prod(windows.kernel) > _MOST_COPIES * math.prod(windows.stride)
        stages = windows.in_stages() if is_dense else [windows]
        if return_indices:
            places = pad_last_axes(_numbered(input, size), windows.widths, -1)
            for stage in stages:
                x, places = _maxima(stage.of(x), stage.of(places), rank)
            return x, places
        for stage in stages:
            x = apply(ops.max_pool, x, _countdown(stage.kernel), stage.stride, stage.dilation)
        return x

    return max_pool


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """Return the mean of each window."""
        size = spatial_shape("avg_pool", input, rank)
        windows = _windows(size, ceil_mode, kernel_size, stride, padding, 1)
        if divisor_override == 0:
            raise RuntimeError("divisor_override cannot be 0. Leave it None to take the mean.")
        dtype = array_of(input).dtype
        divisor: Tensor | int = divisor_override or math.prod(windows.kernel)
        if not divisor_override and (ceil_mode or not count_include_pad):
            counted = [before if count_include_pad else 0 for before, _ in windows.widths]
            ones = wrap(np.ones([n + 2 * p for n, p in zip(size, counted)], dtype))
            uncounted = tuple((a - p, b - p) for (a, b), p in zip(windows.widths, counted))
            divisor = windows._replace(widths=uncounted).sums(ones)
        return converted(windows.sums(input) / divisor, dtype)

    return avg_pool


def _output_size(size: ops.Shape, wanted: OutputSize) -> ops.Shape:
    """Read an adaptive pool's output size, in which None keeps an axis as it is."""
    if isinstance(wanted, Sequence):
        if len(wanted) != len(size):
            raise RuntimeError(f"output_size takes {len(size)} sizes or one integer, not {wanted}.")
        wanted = [n if m is None else m for n, m in zip(size, wanted)]
    return per_axis("output_size", wanted, len(size), 0)


def _evenly_spaced(size: ops.Shape, wanted: ops.Shape) -> tuple[ops.Shape, ops.Shape] | None:
    """Return the kernel and the stride of the plain pool that has the same windows, if any has."""
    pairs = list(zip(size, wanted))
    if not all(0 < m <= n and n % m <= 1 for n, m in pairs):
        return None
    return tuple(n // m + n % m for n, m in pairs), tuple(n // m for n, m in pairs)


@functools.lru_cache(maxsize=64)
def _side_by_side(n: int, m: int) -> tuple[Stencil | None, int]:
    """Return a stencil, if one is needed, that lays m parts end to end; and their length."""
    elements, _ = adaptive_parts(n, m)
    return copying(n, elements.ravel()) if n % m else None, elements.shape[1]


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    maximum = _max_pool(rank)

    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Any:
        """Cut the last axes into `output_size` nearly equal parts, and return their maxima."""
        size = spatial_shape("adaptive_max_pool", input, rank)
        wanted = _output_size(size, output_size)
        if 0 in wanted:
            empty = pad_last_axes(input, tuple((0, m - n) for n, m in zip(size, wanted))).clone()
            return (empty, empty.long()) if return_indices else empty
        if even := _evenly_spaced(size, wanted):
            return maximum(input, *even, return_indices=return_indices)
        stencils, kernel = zip(*map(_side_by_side, size, wanted))

        def parts(x: Tensor) -> Tensor:
            for axis, stencil in enumerate(stencils, x.ndim - rank):
                x = x if stencil is None else stencil.resample(x, axis)
            return apply(ops.unfold, x, kernel, kernel, (1,) * rank)

        if return_indices:
            return _maxima(parts(input), parts(_numbered(input, size)), rank)
        return apply(ops.first_max, parts(input), _countdown(kernel))

    return adaptive_max_pool


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    average = _avg_pool(rank)

    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
        """Cut the last axes into `output_size` nearly equal parts, and return their means."""
        size = spatial_shape("adaptive_avg_pool", input, rank)
        wanted = _output_size(size, output_size)
        if wanted == (1,) * rank:
            return input.contiguous().mean(tuple(range(-rank, 0)), True)
        if even := _evenly_spaced(size, wanted):
            return average(input, *even)
        for axis, (n, m) in enumerate(zip(size, wanted), input.ndim - rank):
            input = resizing_stencil("area", n, m).resample(floating(input), axis)
        return input

    return adaptive_avg_pool


max_pool1d, max_pool2d, max_pool3d = in_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = in_each_rank(_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = in_each_rank(_adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = in_each_rank(_adaptive_avg_pool)
