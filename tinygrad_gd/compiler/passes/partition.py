"""Dividing a large kernel among threads, so that each touches as little memory as it can."""

import math
import operator

import numpy as np

from .formulas import Buffer, Total, viewed, whole
from .plan import Kernel, Parallel, Reduction, Task

_LEAST_COST = 30_000  # Handing work to another core and waiting for it must be worth it.
_LINE = 16  # Cuts fall between cache lines, and so between vectors.


def divide(kernel: Kernel, threads: int) -> list[Task]:
    """Return tasks that do what the kernel does."""
    # A second core also doubles how many rows can be on their way from memory.
    far = any(load.buffer.source and load.buffer.source.far for load in kernel.reads)
    if threads == 1 or kernel.cost * (4 if far else 1) < _LEAST_COST:
        return [kernel]
    kernel = kernel.simplified()
    sizes, outputs = kernel.shape + kernel.extent, math.prod(kernel.shape)
    accesses = set(kernel.hot_loads)
    largest = max(kernel.hot_loads, key=lambda load: load.footprint(sizes), default=None)

    def traffic(axis: int) -> float:
        """Elements that one thread touches. Partial sums must also be written, then read."""
        share = max(b - a for a, b in _cuts(kernel, axis, threads)) / sizes[axis]
        touched = sum(x.footprint(sizes) * (share if x.moves(axis) else 1) for x in accesses)
        touched += outputs * (2 if axis >= len(kernel.shape) else share)
        # Neighbouring kernels agree on who holds what if all cut their data the same way.
        outermost = largest is not None and axis == largest.outermost_axis()
        return touched * share * (0.9 if outermost else 1)

    axes = [a for a, n in enumerate(sizes) if n >= threads and _is_independent(kernel, a)]
    if not axes:
        return [kernel]
    axis = min(axes, key=traffic)
    cuts = _cuts(kernel, axis, threads)
    if axis < len(kernel.shape) or kernel.reduction is None:
        return [Parallel([kernel.sliced(axis, *cut) for cut in cuts])]

    # Each thread reduces its share of the terms, and a second kernel combines their results.
    combine, dtype = kernel.reduction.combine, kernel.reduction.term.dtype
    shape = threads, *kernel.shape
    partial = whole(Buffer(dtype, shape))
    shares = [
        Kernel(
            kernel.shape,
            [(viewed(partial, shape, operator.getitem, (thread,)), Total(dtype))],
            kernel.sliced(axis, *cut).reduction,
        )
        for thread, cut in enumerate(cuts)
    ]
    term = viewed(partial, shape, np.transpose, (*range(1, len(shape)), 0))
    final = Kernel(kernel.shape, kernel.stores, Reduction(combine, term, (threads,)))
    return [Parallel(shares), *(divide(final, threads) if outputs > 64 * threads else [final])]


def _cuts(kernel: Kernel, axis: int, threads: int) -> list[tuple[int, int]]:
    n = (kernel.shape + kernel.extent)[axis]
    adjacent = any(load.at.strides[axis] == 1 for load in kernel.hot_loads)
    unit = _LINE if adjacent and n >= 4 * _LINE * threads else 1
    ends = [round(n * thread / threads / unit) * unit for thread in range(threads)]
    return list(zip(ends, [*ends[1:], n]))


def _is_independent(kernel: Kernel, axis: int) -> bool:
    """Say whether different indices of an axis never add into the same element."""
    if axis >= len(kernel.shape):
        return not kernel.overlaps
    for target in kernel.overlaps:
        spans = [(n - 1) * abs(stride) for n, stride in zip(kernel.shape, target.at.strides)]
        if abs(target.at.strides[axis]) <= sum(spans) - spans[axis]:
            return False
    return True
