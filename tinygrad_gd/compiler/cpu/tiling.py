"""Choosing how a kernel's loops use the processor's vector registers."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ...common.machine import Target
from ...ops import Shape
from ..passes.formulas import SHIFTED, Apply, Load, effort, loads, parts
from ..passes.plan import ALIGNMENT, Kernel
from ..passes.products import factors_of

SHORT_STRIDES = (1, 2, 3)  # A vector with such gaps is loaded whole, and then shuffled.
TURN = 4  # So many adjacent elements are loaded together, to be transposed in registers.
_MOST_TURNED_EFFORT = 24  # The formula is written out for each of those elements.
_SHORT_RUN, _LEAST_UNCACHED_TERMS = 5, 128  # As in a convolution over many channels that lie apart.
_LONG_FORMULA, _LONG_ROW, _MOST_LANES = 25, 512, 32
_LEAST_AWAITED = 2**20  # The cost of a chunk. Smaller products find their results in the cache.
_LEAST_STREAM, _AHEAD = 2**13, 512  # In elements.
_ROWS_AHEAD, _WIDE_ROW = 10, 1024  # The second is in bytes.
_LEAST_SCATTERED, _MOST_SCATTERED_EFFORT = 64, 2
_MOST_CACHED_WEIGHTS = 2**18  # In bytes.
_LATENCY = 8  # Additions that must be in flight to keep two pipelines of four cycles busy.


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
    turned: int = -1  # An axis along which some operand is loaded, and then transposed.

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


def loop_order(kernel: Kernel) -> list[int]:
    """Return the axes from the outermost loop inwards."""
    axes, sizes = range(len(kernel.shape)), kernel.shape + kernel.extent
    if axes and kernel.overlaps and all(kernel.overlaps[0].at.strides):  # These are windows.
        first = max(axes, key=lambda axis: kernel.overlaps[0].at.strides[axis])
        # Each row of results uses all the weights. If they are many, take them place by place.
        weights = [x for x in factors_of(kernel) if not x.moves(first)]
        if any(x.footprint(sizes) * x.dtype.itemsize > _MOST_CACHED_WEIGHTS for x in weights):
            first = -1
        return sorted(axes, key=lambda axis: (axis != first, axis not in kernel.window_axes))
    if not kernel.reduction or not kernel.hot_loads:
        return list(axes)
    # The largest operand passes by once, while the smaller ones stay in the cache.
    largest = max(kernel.hot_loads, key=lambda load: load.footprint(sizes))
    if math.prod(kernel.shape) * len(kernel.stores) > 2 * largest.footprint(sizes):
        return list(axes)  # The results are larger still.
    return sorted(axes, key=lambda axis: not largest.moves(axis))


def awaited(kernel: Kernel, tiling: Tiling) -> list[Load]:
    """Return what a tile of a product touches at its end, and should ask for before its sum."""
    is_large = kernel.cost >= _LEAST_AWAITED and not kernel.overlaps
    if not (is_large and factors_of(kernel) and 0 <= tiling.axis < len(kernel.shape)):
        return []
    accesses = dict.fromkeys(loads(*itertools.chain(*kernel.stores)))
    return [x for x in accesses if x.at.strides[tiling.axis] == 1 and all(x.at.strides)]


def is_scattering(kernel: Kernel, tiling: Tiling) -> bool:
    """Say whether a tile's sums go to so many separate places that storing them needs a loop."""
    rank = len(kernel.shape)
    if not 0 <= tiling.axis < rank:
        return False
    targets, formulas = zip(*kernel.stores)
    return (
        math.prod(tiling.tile[:rank]) * tiling.lanes >= _LEAST_SCATTERED
        and effort(*formulas) <= _MOST_SCATTERED_EFFORT
        and all(x.at.strides[tiling.axis] > max(SHORT_STRIDES) for x in targets)
    )


def streams(kernel: Kernel, tiling: Tiling) -> dict[Load, int]:
    """Return what a long loop passes over once, each with how many elements ahead to ask for it.

    The processor's own prefetching stops at each page, and does not follow long strides.
    """
    sizes = kernel.shape + kernel.extent
    if kernel.overlaps or tiling.axis < 0 or math.prod(sizes) < _LEAST_STREAM:
        return {}
    if factors := factors_of(kernel):  # Only a long sum down the columns of a wide matrix.
        goes_down = tiling.axis < len(kernel.shape) < len(sizes) and sizes[-1] >= 4 * _ROWS_AHEAD
        pitches = {x: x.at.strides[-1] for x in factors if goes_down and not x.row}
        return {x: _ROWS_AHEAD * n for x, n in pitches.items() if n * x.dtype.itemsize >= _WIDE_ROW}
    spans = [n * (tiling.lanes if a == tiling.axis else 1) for a, n in enumerate(tiling.tile)]
    for axis in reversed(range(len(sizes))):  # Find the innermost loop that is long enough.
        each_turn = math.prod([*spans[: axis + 1], *sizes[axis + 1 :]])
        ahead = -(-_AHEAD // each_turn) * spans[axis]
        if 4 * ahead <= sizes[axis]:
            break
    else:
        return {}
    adjacent = {tiling.axis, tiling.turned} - {-1}
    return {
        x: ahead * x.at.strides[axis]
        for x in kernel.hot_loads
        if not x.row and all(x.at.strides) and any(x.at.strides[a] == 1 for a in adjacent)
    }


def choose_tiling(kernel: Kernel, target: Target) -> Tiling:
    """Return the cheapest tiling by a rough count of instructions."""
    sizes = kernel.shape + kernel.extent
    if math.prod(sizes) <= 8:  # Moving values between lanes would take longer than the arithmetic.
        return Tiling(-1, 1, sizes)
    terms, registers = kernel.hot, target.registers
    match terms:
        case [Apply(np.astype, (term,))] if kernel.reduction and term.dtype == np.float32:
            terms, registers = [term], registers // 2  # Each total in float64 takes two.
    parts_of_all = [part for expr in terms for part in parts(expr)]
    widest = max(part.dtype.itemsize for part in parts_of_all)
    lanes = target.vector_bytes // widest
    arithmetic, reads = effort(*kernel.hot) or 1, list(set(kernel.hot_loads))
    shifted = [loads(x) for x in parts_of_all if isinstance(x, Apply) and x.op is SHIFTED]
    reads += [table._replace(row=offsets.at) for table, offsets in shifted]  # It picks the rows.
    if arithmetic <= _MOST_TURNED_EFFORT and (tiling := _transposing(kernel, lanes)):
        return tiling
    if arithmetic >= _LONG_FORMULA and sizes[-1] >= _LONG_ROW:
        # Each instruction waits for the one before. LLVM interleaves the parts of a wider vector.
        lanes = min(4 * lanes, _MOST_LANES)
    registers //= 1 + arithmetic // 3
    colliding = [a for x in kernel.overlaps for a in range(len(kernel.shape)) if not x.moves(a)]
    # Only the most promising axes for vectors: those with the least loading for each element.
    effort_along = {
        axis: (1 + sum(_loading(x, axis, min(lanes, n)) for x in reads)) / min(lanes, n)
        for axis, n in [(-1, 1), *enumerate(sizes)]
        if axis not in colliding
    }
    candidates = [
        Tiling(axis, min(lanes, sizes[axis]) if axis >= 0 else 1, tile)
        for axis, loading in effort_along.items()
        if loading <= 4 * min(effort_along.values())
        for tile in _tiles(kernel, axis, lanes, registers, arithmetic)
    ]
    return min(candidates, key=lambda tiling: _cost(tiling, kernel, reads, arithmetic))


def _transposing(kernel: Kernel, lanes: int) -> Tiling | None:
    """Return a tiling for a kernel that reads along one axis and writes along another.

    It uses up whole cache lines if it may: by the next visit to a row, its line would be gone.
    """
    written = kernel.stores[-1][0].at.strides
    if kernel.reduction or kernel.overlaps or 1 not in written or lanes % TURN:
        return None
    axis = written.index(1)
    for load in kernel.reads:
        if not load.row and load.at.strides[axis] > max(SHORT_STRIDES) and 1 in load.at.strides:
            turned = load.at.strides.index(1)
            span = min(ALIGNMENT // load.dtype.itemsize, 4 * TURN, kernel.shape[turned])
            if kernel.shape[axis] >= lanes and span >= TURN:
                tile = tuple(span - span % TURN if a == turned else 1 for a in range(len(written)))
                return Tiling(axis, lanes, tile, turned)
    return None


def _loading(load: Load, axis: int, lanes: int) -> int:
    """Return how many instructions it takes to fill one vector."""
    if axis < 0 or not load.moves(axis):
        return 1
    in_one_row = not (load.row and load.row.strides[axis])
    stride = load.at.strides[axis]
    return 2 * stride - 1 if in_one_row and stride in SHORT_STRIDES else 2 * lanes


def _tiles(kernel: Kernel, axis: int, lanes: int, registers: int, arithmetic: int) -> list[Shape]:
    count = len(kernel.shape)
    pieces = [
        -(-n // lanes) if a == axis else n for a, n in enumerate(kernel.shape + kernel.extent)
    ]
    if math.prod(pieces) <= 12 and math.prod(pieces) * arithmetic <= 100:
        return [tuple(pieces)]  # With no loop left, small buffers can live in registers.
    if not kernel.reduction or not kernel.extent:
        return [(1,) * len(pieces)]
    splits = [1]
    if math.prod(pieces[:count]) < _LATENCY:  # Too few sums: split each into several.
        splits = [n for n in (1, 2, 4) if n <= pieces[-1]]
    tiles = set()
    free = [a for a in range(count) if a not in kernel.window_axes]
    for pair in itertools.combinations(free, min(2, len(free))):
        for sides in itertools.product(*(_sides(pieces[a]) for a in pair), splits):
            chosen = dict(zip((*pair, len(pieces) - 1), sides))
            # Beside the sums, the registers hold one side of the tile and one element of the other.
            sums = math.prod(sides)
            if sums == 1 or sums + sums // max(sides) + 2 <= registers:
                tiles.add(tuple(chosen.get(a, 1) for a in range(len(pieces))))
    most = max(map(math.prod, tiles))
    return sorted(tile for tile in tiles if 2 * math.prod(tile) >= min(most, 2 * _LATENCY))


def _sides(pieces: int) -> list[int]:
    """Return the tile sides worth trying: of those that need equally many turns, the smallest."""
    return [n for n in range(1, min(pieces, 8) + 1) if n == -(-pieces // -(-pieces // n))]


def _from_outer_cache(factor: Load, tiling: Tiling, extent: Shape) -> tuple[int, list[bool]]:
    """Return what more it costs to load a factor, and along which axes of a tile that recurs.

    A vector brings many bytes, and an odd one needs a mask. A repeated element brings a whole line,
    if the sum leaves each line after a few terms.
    """
    strides = factor.at.strides
    if factor.moves(tiling.axis):
        return 1 + (tiling.lanes.bit_count() > 1), [factor.moves(a) for a in range(len(strides))]
    apart = [abs(stride) * factor.dtype.itemsize >= ALIGNMENT for stride in strides]
    in_short_runs = extent[-1] <= _SHORT_RUN and math.prod(extent) >= _LEAST_UNCACHED_TERMS
    return int(any(apart[-len(extent) :]) if in_short_runs else apart[-1]), apart


def _cost(tiling: Tiling, kernel: Kernel, reads: list[Load], arithmetic: int) -> float:
    sizes, total = kernel.shape + kernel.extent, 0.0
    moves = [[load.moves(axis) for axis in range(len(sizes))] for load in reads]
    each = [_loading(load, tiling.axis, tiling.lanes) for load in reads]
    if factors_of(kernel) and kernel.extent and 0 <= tiling.axis < len(kernel.shape):
        for extra, along in (_from_outer_cache(load, tiling, kernel.extent) for load in reads):
            each.append(extra)
            moves.append(along)
    finishing, lanes = _finishing(tiling, kernel)
    total += math.prod(kernel.shape) / lanes * finishing
    for blocks in itertools.product(*(tiling.blocks(a, n) for a, n in enumerate(sizes))):
        counts = [len(block.pieces) for block in blocks]
        loading = sum(n * math.prod(itertools.compress(counts, m)) for n, m in zip(each, moves))
        work = arithmetic * math.prod(counts)
        turn = max(work, loading, _LATENCY if kernel.extent else 0) + (work + loading) / 8 + 0.5
        total += math.prod(block.count for block in blocks) * turn
        total += work + finishing * math.prod(counts[: len(kernel.shape)])  # Code has a cost too.
    return total


def _finishing(tiling: Tiling, kernel: Kernel) -> tuple[float, int]:
    """Return what it costs to finish and store one register's sums, and how many those are."""
    if not kernel.extent:
        return 0, 1
    epilogue = 1 + effort(*(x for _, x in kernel.stores))
    if tiling.axis >= len(kernel.shape):  # One sum is spread across the lanes.
        return 1 + epilogue + 2 * math.log2(tiling.lanes), 1
    accesses = set(loads(*itertools.chain(*kernel.stores)))  # Any may go lane by lane.
    storing = sum(_loading(x, tiling.axis, tiling.lanes) for x in accesses)
    return epilogue + 2 * storing, tiling.lanes
