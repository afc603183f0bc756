"""Choosing how a kernel's loops use the processor's vector registers."""

import itertools
import math
from typing import NamedTuple

from ..ops import Shape
from .plan import Apply, Expr, Load, loads, parts

_LATENCY = 8  # Additions that must be in flight to keep two pipelines of four cycles busy.


class Target(NamedTuple):
    """The processor that code is generated for."""

    name: str
    features: str
    vector_bytes: int
    registers: int


class Block(NamedTuple):
    """`count` turns of a loop along one axis, each covering some pieces: (offset, lanes)."""

    start: int
    count: int  # type: ignore[assignment]
    pieces: list[tuple[int, int]]

    @property
    def span(self) -> int:
        return sum(lanes for _, lanes in self.pieces)


class Tiling(NamedTuple):
    """Vectors of `lanes` run along `axis`, and one turn covers `tile[a]` pieces of each axis a.

    A tile of a matrix product keeps all its sums in registers, so that each element loaded
    serves a whole row or column of them.
    """

    axis: int
    lanes: int
    tile: Shape

    def blocks(self, axis: int, length: int) -> list[Block]:
        """Cut an axis into whole turns, and a shorter one for what is left."""
        lanes = self.lanes if axis == self.axis else 1
        span = lanes * self.tile[axis]
        whole, rest = divmod(length, span)
        return [
            Block(start, count, [(at, min(lanes, size - at)) for at in range(0, size, lanes)])
            for start, count, size in ((0, whole, span), (whole * span, 1, rest))
            if count and size
        ]


def choose_tiling(shape: Shape, extent: Shape, hot: list[Expr], target: Target) -> Tiling:
    """Return the cheapest tiling by a rough count of instructions. `hot` is the innermost work."""
    sizes = shape + extent
    if math.prod(sizes) <= 4:  # Moving values between lanes would take longer than the arithmetic.
        return Tiling(-1, 1, sizes)
    everything = {part for expr in hot for part in parts(expr)}
    lanes = target.vector_bytes // max(part.dtype.itemsize for part in everything)
    arithmetic = sum(isinstance(part, Apply) for part in everything) or 1
    reads = set(loads(*hot))
    candidates = [
        Tiling(axis, min(lanes, sizes[axis]) if axis >= 0 else 1, tile)
        for axis in range(-1, len(sizes))
        for tile in _tiles(shape, extent, axis, lanes, target.registers // (1 + arithmetic // 3))
    ]
    return min(candidates, key=lambda tiling: _cost(tiling, shape, extent, reads, arithmetic))


def _tiles(shape: Shape, extent: Shape, axis: int, lanes: int, registers: int) -> list[Shape]:
    pieces = [-(-n // lanes) if a == axis else n for a, n in enumerate(shape + extent)]
    if math.prod(pieces) <= 12:
        return [tuple(pieces)]  # With no loop left, small buffers can live in registers.
    options = [[1] for _ in pieces]
    if extent:
        for a in sorted(range(len(shape)), key=lambda a: (a == axis, a))[-2:]:
            options[a] = list(range(1, min(pieces[a], 8) + 1))
        if math.prod(pieces[: len(shape)]) < _LATENCY:  # Too few sums: split each into several.
            options[-1] = [n for n in (1, 2, 4) if n <= pieces[-1]]
    tiles = list(itertools.product(*options))
    # Beside the sums, the registers hold one side of the tile and one element of the other.
    fitting = [t for t in tiles if math.prod(t) + math.prod(t) // max(t) + 2 <= registers]
    return fitting or tiles[:1]


def _cost(tiling: Tiling, shape: Shape, extent: Shape, reads: set[Load], arithmetic: int) -> float:
    total = 0.0
    for blocks in itertools.product(*(tiling.blocks(a, n) for a, n in enumerate(shape + extent))):
        counts = [len(block.pieces) for block in blocks]
        loading = 0.0
        for load in reads:
            steps = load.row.strides if load.row else [0] * len(counts)
            moves = [bool(s or r) for s, r in zip(load.at.strides, steps)]
            scattered = tiling.axis >= 0 and (
                steps[tiling.axis] or load.at.strides[tiling.axis] not in (0, 1)
            )
            each = 2 * tiling.lanes if scattered else 1
            loading += each * math.prod(itertools.compress(counts, moves))
        work = arithmetic * math.prod(counts)
        turn = max(work, loading, _LATENCY if extent else 0) + (work + loading) / 8 + 0.5
        total += math.prod(block.count for block in blocks) * turn + work  # Code has a cost too.
    if extent:  # Each sum is finished by adding across its lanes, and then stored.
        outputs = math.prod(shape)
        if tiling.axis >= len(shape):
            total += outputs * (2 + 2 * math.log2(tiling.lanes))
        else:
            total += 2 * outputs / (tiling.lanes if tiling.axis == len(shape) - 1 else 1)
    return total
