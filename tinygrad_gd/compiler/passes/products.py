"""Laying out the factors of a matrix product, or a convolution, for vectors and for the cache.

Vectors run along one axis of the result. They load the factor that moves along it, and repeat
single elements of the other. So only the first must have adjacent elements, and is copied if not.
A large one is copied in panels as wide as a tile of registers, each of which stays in the cache
while the other factor passes by.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...ops import Shape
from ..tracing.program import contiguous_strides
from .formulas import Apply, Buffer, Expr, Load, Total, laid_out, memory_order, replace_loads
from .layout import Layout
from .plan import ALIGNMENT, Kernel, Task

_LANES = 16  # The costs below are in cycles, with two multiplications of such vectors in each.
_ACROSS_CYCLES = 3  # To add up the lanes of a vector that ran along the sum.
LARGE_PRODUCT = 2**22  # From this cost on, the factors outgrow the nearest cache.
_COPY_CYCLES = 0.7  # For each element.
_FAR_BYTES, _LEAST_BUSY = 1024, 160
_WAYS, _WAY_BYTES = 8, 4096  # The nearest cache holds so many lines that lie so far apart.
_NEXT_CACHE = 16  # And the next one holds so many times as many.
_SHORT_SUM = 256
_UNCACHED_BYTES = 2**22  # A larger factor comes from main memory.
_LEAST_REUSE = 4  # Of each element of a copy.
_LEAST_PANELLED_BYTES, _LEAST_PANEL_REUSE = 2**17, 32


def factors_of(task: Task) -> list[Load]:
    """Return the two factors, if the task is a sum of products of elements."""
    reduction = task.reduction if isinstance(task, Kernel) else None
    if reduction and reduction.combine is np.add and isinstance(term := reduction.term, Apply):
        factors = [arg for arg in term.args if isinstance(arg, Load)]
        return factors if term.op is np.multiply and len(factors) == 2 else []
    return []


def _moving_shape(load: Load, sizes: Shape) -> Shape:
    return tuple(n if load.moves(axis) else 1 for axis, n in enumerate(sizes))


def _is_scattered(load: Load, axis: int) -> bool:
    return load.moves(axis) and (
        load.at.strides[axis] != 1 or bool(load.row and load.row.strides[axis])
    )


def _idle_factor(length: int) -> float:
    """Return how much longer a product takes for lanes left empty, and for too few vectors."""
    return -(-length // _LANES) * _LANES / length * (1 if length >= 4 * _LANES else 1.05)


def _cycles(kernel: Kernel, axis: int, length: int, uses: Counter[Buffer]) -> float:
    """Estimate a product's time with vectors along an axis, with any copies that it needs."""
    sizes = kernel.shape + kernel.extent
    total, copying = math.prod(sizes) / (2 * _LANES) * _idle_factor(length), 0.0
    for x in factors_of(kernel):
        elements = math.prod(_moving_shape(x, sizes))
        if _is_scattered(x, axis):
            copying += _COPY_CYCLES * elements / max(1, uses[x.buffer])
        elif x.moves(axis):  # Vectors in overlapping windows straddle cache lines.
            total *= 1.2 if elements > x.footprint(sizes) else 1
        elif (
            1 not in x.at.strides and x.footprint(sizes) * x.dtype.itemsize > _LEAST_PANELLED_BYTES
        ):
            total *= 1.3  # Each element that is repeated costs a cache line.
    if axis < len(kernel.shape):
        return total + copying
    slowness = math.inf if copying else 1.3 if math.prod(sizes) > LARGE_PRODUCT else 1
    return total * slowness + math.prod(kernel.shape) * _ACROSS_CYCLES


def last_axis(kernel: Kernel, must_be_copied: bool, fold: Shape) -> int | None:
    """Return the axis that should go last in a product's result, if not the one that is last.

    Only convolutions gain: their rows are often short, and their channels many. If the result is
    windows that will be added up, `fold` is their stride.
    """
    sizes, factors = kernel.shape + kernel.extent, factors_of(kernel)
    axes = [axis for axis, n in enumerate(kernel.shape) if n > 1]
    has_windows = any(x.footprint(sizes) < math.prod(_moving_shape(x, sizes)) for x in factors)
    if not (axes and factors) or (len(sizes) <= 5 and not has_windows):
        return None
    *others, last = axes
    length = sizes[last]
    for outer in () if fold else reversed(others):  # Some may join the last in one loop.
        if all(x.at.strides[outer] == length * x.at.strides[last] for x in factors):
            length *= sizes[outer]
    turning = math.prod(kernel.shape) * _COPY_CYCLES * must_be_copied
    costs = {axis: _cycles(kernel, axis, sizes[axis], Counter()) + turning for axis in others}
    for axis, step in enumerate(fold, len(kernel.shape) - 2 * len(fold)):
        if step > 1 and axis in costs:
            costs[axis] += math.prod(kernel.shape)  # Lanes are stored with gaps between them.
    best = min(costs, key=costs.__getitem__, default=None)
    staying = _cycles(kernel, last, length, Counter())
    return best if best is not None and 1.1 * costs[best] < staying else None


def vector_axis(kernel: Kernel, uses: Counter[Buffer]) -> int:
    """Return the cheapest axis for a product's vectors. `uses` counts who would share a copy."""
    written, outputs = kernel.stores[-1][0].at.strides, math.prod(kernel.shape)
    storing = [outputs * min(1.5, (abs(stride) - 1) / 8) for stride in written]
    costs = [
        _cycles(kernel, axis, n, uses) + (storing[axis] if axis < len(storing) else 0)
        for axis, n in enumerate(kernel.shape + kernel.extent)
    ]
    return int(np.argmin(costs))


class Panels(NamedTuple):
    """A kernel must be cut along `axis` at every `width`. A factor's next panel is `pitch` on."""

    axis: int
    width: int
    buffer: Buffer
    pitch: int


Work = tuple[Kernel, Panels | None]


class Packer:
    """Copies factors into better layouts. Kernels that have one in common share its copy."""

    def __init__(self, tasks: list[Task], panel_bytes: int) -> None:
        self.panel_bytes = panel_bytes
        self.uses = Counter(load.buffer for task in tasks for load in factors_of(task))
        self.copies: dict[tuple[Load, Shape, int, int], Buffer] = {}

    def pack(self, kernel: Kernel) -> list[Work]:
        """Return any copies, then a kernel that reads them, and perhaps one that transposes."""
        if not factors_of(kernel) or math.prod(kernel.shape) == 1:
            return [(kernel, None)]
        kernel = kernel.simplified()
        axis, count = vector_axis(kernel, self.uses), len(kernel.shape)
        if axis >= count:
            return [(kernel, None)]
        after: list[Work] = []
        is_turned = abs(kernel.stores[-1][0].at.strides[axis]) > 3 and not kernel.overlaps
        if is_turned and kernel.cost >= LARGE_PRODUCT:
            kernel, turning = _turned_apart(kernel, axis)
            axis, after = count - 1, [(turning, None)]
        # The sum's axes follow the factor that is not copied, so that they join into long loops.
        kept = min(factors_of(kernel), key=lambda x: (x.moves(axis), _is_scattered(x, axis)))
        inner = [a for a in memory_order(kernel.shape + kernel.extent, kept) if a >= count]
        kernel = kernel.reordered([*range(count), *inner])
        before: list[Work] = []
        panels = None
        for factor in factors_of(kernel):
            if width := self._width(kernel, factor, axis):
                packed, panels = self._packed(kernel, factor, axis, width, before)
                kernel = _reading(kernel, factor, packed)
            elif not factor.moves(axis) and _crowds_the_cache(kernel, factor):
                packed, _ = self._packed(kernel, factor, count, kernel.extent[0], before)
                kernel = _reading(kernel, factor, packed)
            elif not factor.moves(axis) and (turned := _channels_first(kernel, factor)):
                before.append((turned[0], None))
                kernel = _reading(kernel, factor, turned[1])
        return [*before, (kernel, panels), *after]

    def _width(self, kernel: Kernel, factor: Load, axis: int) -> int | None:
        """Return the width of a factor's panels, or None if it is best read where it lies."""
        sizes, depth = kernel.shape + kernel.extent, math.prod(kernel.extent)
        shape, size = _moving_shape(factor, sizes), factor.dtype.itemsize
        reuse = math.prod(sizes) // math.prod(shape) * self.uses[factor.buffer]
        is_scattered = _is_scattered(factor, axis)
        # Rows that lie a round number of bytes apart compete for a few places in the cache.
        pitch = factor.at.strides[-1] * size
        compete = factor.moves(axis) and pitch and pitch % _FAR_BYTES == 0 and depth > _WAYS
        least = _LEAST_REUSE if is_scattered else _LEAST_PANEL_REUSE
        if math.prod(shape) * size > _UNCACHED_BYTES and not (is_scattered or compete):
            least = 2 * self.panel_bytes // size  # Such a copy goes at the pace of main memory.
        if reuse < least:
            return None
        # In a short sum it is the result that takes time, and that likes long rows.
        width = self.panel_bytes // size * max(1, min(4, _SHORT_SUM // depth))
        is_large = shape[axis] > width and depth * shape[axis] * size >= _LEAST_PANELLED_BYTES
        if is_large and kernel.can_cut(axis) and not all(x.moves(axis) for x in factors_of(kernel)):
            return width
        return shape[axis] if (is_scattered or compete) and shape[axis] >= _LANES // 2 else None

    def _packed(
        self, kernel: Kernel, factor: Load, axis: int, width: int, work: list[Work]
    ) -> tuple[Load, Panels | None]:
        """Return a copy of a factor. If it is the first, add the kernel that makes it to `work`."""
        shape = _moving_shape(factor, kernel.shape + kernel.extent)
        others, key = (*shape[:axis], *shape[axis + 1 :]), (factor, shape, axis, width)
        pitch = _in_odd_lines(width) if width == shape[axis] > 4 * _LANES else width
        strides, is_new = contiguous_strides((*others, pitch)), key not in self.copies
        buffer = Buffer(factor.dtype, (-(-shape[axis] // width), *others, pitch))
        buffer = self.copies.setdefault(key, buffer)
        packed = Load(buffer, Layout(0, (*strides[:axis], 1, *strides[axis:-1])))
        panels = (
            Panels(axis, width, buffer, math.prod(others) * pitch) if width < shape[axis] else None
        )
        if is_new:
            order = sorted(range(len(shape)), key=lambda a: a == axis)
            copy = Kernel(shape, [(packed, factor)]).reordered(order)
            work.append((copy, panels and panels._replace(axis=len(shape) - 1)))
        return packed, panels


def _in_odd_lines(length: int) -> int:
    """Pad a row so that no vector straddles two lines, and rows spread over the whole cache."""
    return (-(-length // _LANES) | 1) * _LANES


def _crowds_the_cache(kernel: Kernel, factor: Load) -> bool:
    """A sum down a long column takes a cache line for each term, so copy a factor that is busy."""
    sizes, pitch = kernel.shape + kernel.extent, factor.at.strides[-1] * factor.dtype.itemsize
    if len(kernel.extent) > 1 or pitch < ALIGNMENT:
        return False
    room = _WAYS * _WAY_BYTES // max(ALIGNMENT, math.gcd(pitch, _WAY_BYTES))
    fills_next_too = sizes[-1] > _NEXT_CACHE * room
    least_reuse = _LEAST_BUSY // 2 if fills_next_too else _LEAST_BUSY
    return sizes[-1] > 0.75 * room and math.prod(sizes) >= least_reuse * factor.footprint(sizes)


def _channels_first(kernel: Kernel, factor: Load) -> tuple[Kernel, Load] | None:
    """Return a kernel that transposes the memory under a factor, and the same windows on the copy.

    A convolution's weight gradient sums over pixels. With channels last, each takes a cache line.
    """
    sizes, strides = kernel.shape + kernel.extent, factor.at.strides
    if factor.row or strides.count(1) != 1 or min(strides) < 0 or len(kernel.extent) < 2:
        return None
    unit, apart = strides.index(1), math.gcd(*(stride for stride in strides if stride != 1))
    if unit >= len(kernel.shape) or apart < max(sizes[unit], ALIGNMENT // factor.dtype.itemsize):
        return None
    low, high = factor.at.bounds(sizes)
    channels, pixels = sizes[unit], (high - low) // apart + 1
    if math.prod(sizes) < _LEAST_BUSY * channels * pixels:
        return None
    pitch = _in_odd_lines(pixels)
    copy = Load(Buffer(factor.dtype, (channels, pitch)), Layout(0, (pitch, 1)))
    copying = Kernel((channels, pixels), [(copy, Load(factor.buffer, Layout(low, (1, apart))))])
    turned = tuple(pitch if stride == 1 else stride // apart for stride in strides)
    return copying, Load(copy.buffer, Layout(0, turned))


def _turned_apart(kernel: Kernel, axis: int) -> tuple[Kernel, Kernel]:
    """Store the sums with `axis` last. A second kernel, which can transpose, does the rest."""
    assert kernel.reduction is not None
    order = sorted(range(len(kernel.shape)), key=lambda a: a == axis)
    total = Total(kernel.reduction.term.dtype)
    sums = laid_out(total.dtype, kernel.shape, order)

    def finished(expr: Expr) -> Expr:
        if isinstance(expr, Apply):
            return expr._replace(args=tuple(map(finished, expr.args)))
        return sums if isinstance(expr, Total) else expr

    rest = Kernel(kernel.shape, [(target, finished(x)) for target, x in kernel.stores])
    return Kernel(kernel.shape, [(sums, total)], kernel.reduction).reordered(order), rest


def _reading(kernel: Kernel, old: Load, new: Load) -> Kernel:
    assert kernel.reduction is not None
    term = replace_loads(kernel.reduction.term, lambda load: new if load == old else load)
    return Kernel(kernel.shape, kernel.stores, kernel.reduction._replace(term=term))
