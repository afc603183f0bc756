"""Pooling: the maximum or the mean of each window."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import ops
from ...tensors import Tensor
from ...tensors.promotion import converted
from ...tensors.tensor import apply, wrap
from .arguments import Sizes, check_window_fits, in_each_rank, per_axis, spatial_shape
from .resizing import adaptive_spans, area_shares, mix_along, pad_last_axes

__all__ = [
    "max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d",
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d",
]  # fmt: skip

OutputSize = int | Sequence[int | None]


class _Windows:
    """Where the windows lie on an input of a given size."""

    def __init__(
        self,
        size: ops.Shape,
        kernel: Sizes,
        stride: Sizes | None,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> None:
        rank = len(size)
        self.kernel = per_axis("kernel_size", kernel, rank, 1)
        self.stride = (
            self.kernel if stride in (None, (), []) else per_axis("stride", stride, rank, 1)
        )
        self.padding = per_axis("padding", padding, rank, 0)
        self.dilation = per_axis("dilation", dilation, rank, 1)
        widths = []
        for n, k, s, p, d in zip(size, self.kernel, self.stride, self.padding, self.dilation):
            if p > k // 2:
                raise RuntimeError(f"padding={padding} is more than half of kernel_size={kernel}.")
            # ceil_mode keeps a last window that overhangs, unless it would hold only padding.
            room = n + 2 * p - d * (k - 1) - 1
            overhang = -room % s if ceil_mode and room + -room % s < n + p else 0
            widths.append((p, p + overhang))
        self.widths = tuple(widths)
        check_window_fits(
            [n + sum(pair) for n, pair in zip(size, widths)], self.kernel, self.dilation
        )

    def of(self, input: Tensor, fill: float) -> Tensor:
        padded = pad_last_axes(input, self.widths, fill)
        patches = apply(ops.windows, padded, self.kernel, self.stride, self.dilation)
        return _kernel_first(patches, len(self.kernel))


def _kernel_first(patches: Tensor, rank: int) -> Tensor:
    """Copy windows to shape (*kernel, ...): NumPy reduces a leading axis far faster than a last."""
    axes = tuple(range(patches.ndim))
    return apply(ops.clone, apply(ops.permute, patches, axes[-rank:] + axes[:-rank]))


def _maxima(
    windows_of: Callable[[Tensor, float], Tensor],
    input: Tensor,
    size: ops.Shape,
    return_indices: bool,
) -> Any:
    """Return each window's maximum, and perhaps its flat index. Of equals, the first is taken."""
    dtype = input._array.dtype
    patches = windows_of(input, -math.inf if dtype.kind == "f" else np.iinfo(dtype).min)
    kernel = patches._array.shape[: len(size)]
    count = math.prod(kernel)
    numbers = np.arange(count, 0, -1, np.uint8 if count < 256 else np.int32)
    countdown = wrap(numbers.reshape(kernel))
    top = apply(ops.first_max, patches, countdown)
    if not return_indices:
        return top
    grid = np.arange(math.prod(size)).reshape((1,) * (input.ndim - len(size)) + size)
    places = windows_of(wrap(grid), -1)
    real = countdown.reshape(*kernel, *[1] * top.ndim) * (places >= 0)  # Padding has no index.
    axes = tuple(range(len(size)))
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
    ) -> Any:
        """Return the maximum of each window. Of equal elements, the first gets the gradient."""
        size = spatial_shape("max_pool", input, rank)
        windows = _Windows(size, kernel_size, stride, padding, dilation, ceil_mode)
        return _maxima(windows.of, input, size, return_indices)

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
        windows = _Windows(size, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override == 0:
            raise RuntimeError("divisor_override cannot be 0. Leave it None to take the mean.")
        axes, dtype = tuple(range(rank)), input._array.dtype
        divisor: Tensor | int = divisor_override or math.prod(windows.kernel)
        if not divisor_override and (ceil_mode or not count_include_pad):
            padding = windows.padding if count_include_pad else (0,) * rank
            ones = wrap(np.ones([n + 2 * p for n, p in zip(size, padding)], dtype))
            counter = copy.copy(windows)
            counter.widths = tuple((a - p, b - p) for (a, b), p in zip(windows.widths, padding))
            divisor = counter.of(ones, 0).sum(axes)
        return converted(apply(ops.sum, windows.of(input, 0), axes, False) / divisor, dtype)

    return avg_pool


def _output_size(size: ops.Shape, wanted: OutputSize) -> ops.Shape:
    """Read an adaptive pool's output size, in which None keeps an axis as it is."""
    if isinstance(wanted, Sequence):
        if len(wanted) != len(size):
            raise RuntimeError(f"output_size takes {len(size)} sizes or one integer, not {wanted}.")
        wanted = [n if m is None else m for n, m in zip(size, wanted)]
    return per_axis("output_size", wanted, len(size), 0)


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Any:
        """Cut the last axes into `output_size` nearly equal parts, and return their maxima."""
        size = spatial_shape("adaptive_max_pool", input, rank)
        wanted = _output_size(size, output_size)
        if all(m and n % m == 0 for n, m in zip(size, wanted)):
            kernel = [n // m for n, m in zip(size, wanted)]
            return _maxima(
                _Windows(size, kernel, None, 0, 1, False).of, input, size, return_indices
            )
        key = []
        for axis, (n, m) in enumerate(zip(size, wanted)):
            start, stop = adaptive_spans(n, m)
            # A short part repeats its last element, to be as long as the others.
            sources = np.minimum(start + np.arange((stop - start).max(initial=1)), stop - 1)
            others = [other for other in range(2 * rank) if other % rank != axis]
            key.append(wrap(np.expand_dims(sources, others)))
        return _maxima(
            lambda x, _: _kernel_first(x[(..., *key)], rank), input, size, return_indices
        )

    return adaptive_max_pool


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
        """Cut the last axes into `output_size` nearly equal parts, and return their means."""
        size = spatial_shape("adaptive_avg_pool", input, rank)
        wanted = _output_size(size, output_size)
        if wanted == (1,) * rank:
            return input.mean(tuple(range(-rank, 0)), True)
        for axis in range(-1, -rank - 1, -1):
            input = mix_along(input, axis, area_shares(size[axis], wanted[axis]))
        return input.contiguous()

    return adaptive_avg_pool


max_pool1d, max_pool2d, max_pool3d = in_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = in_each_rank(_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = in_each_rank(_adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = in_each_rank(_adaptive_avg_pool)
