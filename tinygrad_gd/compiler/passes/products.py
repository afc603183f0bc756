"""Laying out the factors of a matrix product, or a convolution, for vectors and for the cache.

Vectors run along one axis of the result. They load the factor that moves along it, and repeat
single elements of the other. So only the first must have adjacent elements, and is copied if not.
A large one is copied in panels of a few vectors' width, each of which stays in the cache while the
other factor passes by.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...ops import Shape
from ..tracing.program import contiguous_strides
from .formulas import Apply, Buffer, Load, memory_order, replace_loads
from .layout import Layout
from .plan import Kernel, Task

PANEL_BYTES = 256
_LANES = 16  # The costs below are in cycles, with two multiplications of such vectors in each.
_ACROSS_CYCLES = 3  # To add up the lanes of a vector that ran along the sum.
_LARGE_WORK = 2**22  # Beyond it, loading whole vectors of both factors outruns the cache.
_SHORT_SUM = 256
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


def vector_axis(
    kernel: Kernel, uses: Counter[Buffer] | None = None, joins: bool = False
) -> int | None:
    """Return the cheapest axis for vectors, counting copies, idle lanes and scattered stores.

    `uses` says how many kernels would share a copy. With `joins`, the last axes may act as one.
    """
    sizes, count, factors = kernel.shape + kernel.extent, len(kernel.shape), factors_of(kernel)
    work, outputs = math.prod(sizes), math.prod(kernel.shape)
    last = max((axis for axis in range(count) if sizes[axis] > 1), default=None)

    def cycles(axis: int) -> float:
        length = sizes[axis]
        for outer in reversed(range(axis) if joins and axis == last else ()):
            if all(x.at.strides[outer] == length * x.at.strides[axis] for x in factors):
                length *= sizes[outer]
        total = work / length * -(-length // _LANES) / 2
        for x in factors:
            copied = math.prod(_moving_shape(x, sizes))
            if _is_scattered(x, axis):
                total += copied / (uses[x.buffer] if uses else 1) if axis < count else math.inf
            elif x.moves(axis) and copied > x.footprint(sizes) and length < 4 * _LANES:
                total *= 1.2  # Vectors in overlapping windows straddle cache lines.
        if axis >= count:
            return total * (1.3 if work > _LARGE_WORK else 1) + outputs * _ACROSS_CYCLES
        if (
            not kernel.stores
        ):  # The result can still be laid out to suit, but row-major is the rule.
            return total if axis == last else total * 1.1
        stride = abs(kernel.stores[-1][0].at.strides[axis])
        return total + outputs * min(1, (stride - 1) / 8)

    axes = [axis for axis, n in enumerate(sizes if kernel.stores else kernel.shape) if n > 1]
    is_matrix_product = sum(n > 1 for n in kernel.extent) <= 1 and len(sizes) <= 5
    if (
        not kernel.stores
        and is_matrix_product
        and all(x.footprint(sizes) == math.prod(_moving_shape(x, sizes)) for x in factors)
    ):
        return last
    return min(axes, key=cycles, default=None) if factors else last


class Panels(NamedTuple):
    """A kernel must be cut along `axis` at every `width`. A factor's next panel is `pitch` on."""

    axis: int
    width: int
    buffer: Buffer
    pitch: int


class Packer:
    """Copies factors into better layouts. Kernels that have one in common share its copy."""

    def __init__(self, tasks: list[Task]) -> None:
        self.uses = Counter(load.buffer for task in tasks for load in factors_of(task))
        self.copies: dict[tuple[Load, Shape, int, int], Buffer] = {}

    def pack(
        self, kernel: Kernel
    ) -> tuple[list[tuple[Kernel, Panels | None]], Kernel, Panels | None]:
        """Return any copies that must be made first, and a kernel that reads them."""
        if not factors_of(kernel):
            return [], kernel, None
        kernel = kernel.simplified()
        axis, count = vector_axis(kernel, self.uses), len(kernel.shape)
        if axis is None or axis >= count:
            return [], kernel, None
        # The sum's axes follow the factor that is not copied, so that they join into long loops.
        sizes, factors = kernel.shape + kernel.extent, factors_of(kernel)
        kept = min(factors, key=lambda x: (x.moves(axis), _is_scattered(x, axis)))
        kernel = kernel.reordered(
            [*range(count), *(a for a in memory_order(sizes, kept) if a >= count)]
        )
        sizes, factors = kernel.shape + kernel.extent, factors_of(kernel)
        copies, panels = [], None
        for factor in factors:
            shape, width = _moving_shape(factor, sizes), PANEL_BYTES // factor.dtype.itemsize
            reuse = math.prod(sizes) // math.prod(shape) * self.uses[factor.buffer]
            # In a short sum it is the result that takes time, and that likes long rows.
            width *= max(1, min(4, _SHORT_SUM // math.prod(kernel.extent)))
            is_large = (
                math.prod(kernel.extent) * shape[axis] * factor.dtype.itemsize
                >= _LEAST_PANELLED_BYTES
            )
            in_panels = is_large and shape[axis] > width and not all(x.moves(axis) for x in factors)
            if reuse < (_LEAST_REUSE if _is_scattered(factor, axis) else _LEAST_PANEL_REUSE):
                continue
            if not (in_panels or (_is_scattered(factor, axis) and shape[axis] >= _LANES // 2)):
                continue
            width = width if in_panels else shape[axis]
            others = (*shape[:axis], *shape[axis + 1 :])
            strides = contiguous_strides((*others, width))
            layout = Layout(0, (*strides[:axis], 1, *strides[axis:-1]))
            is_new = (key := (factor, shape, axis, width)) not in self.copies
            if is_new:
                self.copies[key] = Buffer(factor.dtype, (-(-shape[axis] // width), *others, width))
            packed = Load(self.copies[key], layout)
            if in_panels:
                panels = Panels(axis, width, packed.buffer, math.prod(others) * width)
            if is_new:
                order = sorted(range(len(shape)), key=lambda a: a == axis)
                copy = Kernel(shape, [(packed, factor)]).reordered(order)
                copies.append((copy, panels and panels._replace(axis=len(shape) - 1)))
            kernel = _reading(kernel, factor, packed)
        return copies, kernel, panels


def _reading(kernel: Kernel, old: Load, new: Load) -> Kernel:
    assert kernel.reduction is not None
    term = replace_loads(kernel.reduction.term, lambda load: new if load == old else load)
    return Kernel(kernel.shape, kernel.stores, kernel.reduction._replace(term=term))
