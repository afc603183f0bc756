"""Cutting a large kernel into chunks that fit the cache, and that threads can share.

The chunks depend on the kernel alone, so results are the same on any number of threads.
"""

import itertools
import math
from collections.abc import Iterator

from ...ops import Shape
from .formulas import Buffer, Load, Total, replace_loads, whole
from .layout import Layout
from .plan import Kernel, Parallel, Reduction, Task
from .products import Packer, Panels, factors_of

_LEAST_COST = 30_000  # Handing work to another core and waiting for it must be worth it.
_CHUNK_COST, _MOST_CHUNKS = 2**19, 32
_ENOUGH_CHUNKS, _LEAST_TERMS = 8, 1024  # With so many chunks, sums are not cut shorter than that.
_FEW_CHUNKS = 4  # Only to reach so many is a convolution cut into rows too short for its tiles.
_LINE = 16  # Chunks end between cache lines, and so between vectors.
_WIDEST_ROW = 256  # In bytes. No tile reads more of a factor's row at once.
_LEAST_ROWS = 12  # Of a product's chunk, to fill some tiles of registers.
_CACHED_BYTES = 2**19  # What a panel may take of a core's own cache.
_CACHED_ROWS_BYTES = 2**18  # And what the rows that meet it may.
_LONGEST_SUM = 2**14  # A chunk adds its products one by one, which loses digits.

type ChunkSize = dict[int, int]  # Its length along each axis that is cut, the outermost first.


def divide(kernel: Kernel, packer: Packer) -> list[Task]:
    """Return tasks that do what the kernel does."""
    return [task for work in packer.pack(kernel) for task in _divided(*work)]


def _divided(kernel: Kernel, panels: Panels | None = None) -> list[Task]:
    # A second core also doubles how many rows can be on their way from memory.
    far = any(load.buffer.source and load.buffer.source.far for load in kernel.reads)
    if panels is None:
        if kernel.cost * (4 if far else 1) < _LEAST_COST:
            return [kernel]
        kernel = kernel.simplified()
    chunk = _chunk_of(kernel, panels)
    if not chunk:
        return [kernel]
    summed = {axis: size for axis, size in chunk.items() if axis >= len(kernel.shape)}
    if kernel.reduction is None or not summed:
        return [Parallel(list(_pieces(kernel, chunk, panels)), len(chunk))]

    # Each chunk reduces its share of the terms, and a second kernel combines their results.
    combine, dtype, counts = (
        kernel.reduction.combine,
        kernel.reduction.term.dtype,
        _counts(kernel, summed),
    )
    partial = whole(Buffer(dtype, (*counts, *kernel.shape)))
    between, within = partial.at.strides[: len(counts)], partial.at.strides[len(counts) :]
    target = Load(partial.buffer, Layout(0, within))
    shares = Kernel(kernel.shape, [(target, Total(dtype))], kernel.reduction)
    pieces = _pieces(shares, chunk, panels, dict(zip(summed, between)))
    term = Load(partial.buffer, Layout(0, within + between))
    final = Kernel(kernel.shape, kernel.stores, Reduction(combine, term, counts))
    is_large = math.prod(kernel.shape) > 128
    return [Parallel(list(pieces), len(chunk)), *(_divided(final) if is_large else [final])]


def _chunk_of(kernel: Kernel, panels: Panels | None) -> ChunkSize:
    """Cut for the cache, and then until there are as many chunks as the work is worth."""
    chunk = _chunk_for_cache(kernel, panels)
    wanted = min(_MOST_CHUNKS, 2 ** max(1, (kernel.cost // _CHUNK_COST).bit_length() - 1))
    while (more := wanted // math.prod(_counts(kernel, chunk))) > 1:
        if not (cut := _cheapest_cut(kernel, chunk, panels, more, is_first=more == wanted == 2)):
            break
        chunk |= cut
    # Each thread starts on a run of chunks, which should share what they load most of.
    sizes = kernel.shape + kernel.extent
    largest = max(kernel.hot_loads, key=lambda load: load.footprint(sizes), default=None)
    return dict(
        sorted(chunk.items(), key=lambda cut: (not (largest and largest.moves(cut[0])), cut))
    )


def _counts(kernel: Kernel, chunk: ChunkSize) -> Shape:
    return tuple(-(-(kernel.shape + kernel.extent)[axis] // size) for axis, size in chunk.items())


def _chunk_for_cache(kernel: Kernel, panels: Panels | None) -> ChunkSize:
    """Cut a product into its panels, and shorten the sum until one of them fits the cache."""
    chunk = {panels.axis: panels.width} if panels else {}
    if not (factors := factors_of(kernel)) or kernel.overlaps:
        return chunk
    terms, sizes = math.prod(kernel.extent), kernel.shape + kernel.extent
    row = min(x.footprint(sizes) * x.dtype.itemsize // terms for x in factors)
    row = panels.width * panels.buffer.dtype.itemsize if panels else max(1, row)
    most = min(_LONGEST_SUM, _CACHED_BYTES // min(row, _WIDEST_ROW))
    for axis, n in enumerate(kernel.extent, len(kernel.shape)):
        if terms > most and kernel.can_cut(axis):
            chunk[axis] = _chunk_length(n, min(n, -(-2 * terms // most)), 1)
            terms = terms // n * chunk[axis]
    other = next((x for x in factors if panels and not x.moves(panels.axis)), None)
    return chunk | _rows_for_cache(kernel, other, chunk) if other else chunk


def _rows_for_cache(kernel: Kernel, factor: Load, chunk: ChunkSize) -> ChunkSize:
    """Take so few of the other factor's rows that they stay in the cache from panel to panel."""
    sizes = _sizes(kernel, chunk)
    parts = -(-factor.footprint(sizes) * factor.dtype.itemsize // _CACHED_ROWS_BYTES)
    axes = [a for a in range(len(kernel.shape)) if factor.moves(a)]
    # Rows that lie side by side share their cache lines, and are best left together.
    if not axes or factor.at.strides[axes[0]] == 1 or not kernel.can_cut(axes[0]):
        return {}
    n, rows = sizes[axes[0]], math.prod(sizes[a] for a in axes)
    parts = min(parts, n, rows // (4 * _LEAST_ROWS))
    unit = 4 * _LEAST_ROWS if len(axes) == 1 else 1
    return {axes[0]: _chunk_length(n, parts, unit)} if parts > 1 else {}


def _sizes(kernel: Kernel, chunk: ChunkSize) -> Shape:
    return tuple(chunk.get(axis, n) for axis, n in enumerate(kernel.shape + kernel.extent))


def _cheapest_cut(
    kernel: Kernel, chunk: ChunkSize, panels: Panels | None, count: int, is_first: bool
) -> ChunkSize:
    """Return the next cut, into up to `count` parts, after which a chunk touches least memory."""
    sizes = _sizes(kernel, chunk)
    rank, accesses, factors = len(kernel.shape), set(kernel.hot_loads), factors_of(kernel)
    largest = max(kernel.hot_loads, key=lambda load: load.footprint(sizes), default=None)
    large = factors or [x for x in accesses if 8 * x.footprint(sizes) > math.prod(sizes)]
    # Windows that are added up can be cut along few axes, so their rows may be shorter.
    windows, chunks = kernel.window_axes, math.prod(_counts(kernel, chunk))
    row = _LINE if windows and (chunks < _FEW_CHUNKS or not factors) else 4 * _LINE
    options = []
    for axis, n in enumerate(sizes):
        adjacent = any(load.at.strides[axis] == 1 for load in large)
        least = row if adjacent or (axis >= rank and math.prod(sizes[rank:]) == n) else 1
        if factors and axis < rank and not all(x.moves(axis) for x in factors):
            tiled = (a for a in range(rank) if a == axis or a not in windows)
            alike = (a for a in tiled if all(x.moves(a) == x.moves(axis) for x in factors))
            least = max(least, -(-_LEAST_ROWS * n // math.prod(sizes[a] for a in alike)))
        if factors and axis >= rank and chunks >= _ENOUGH_CHUNKS:
            least = max(least, -(-_LEAST_TERMS * n // math.prod(sizes[rank:])))
        parts = min(count, n if is_first else n // least)
        for target in kernel.overlaps if axis < rank else ():  # Threads must not share its lines.
            adjacent |= target.at.strides[axis] == 1
            parts = min(parts, n * abs(target.at.strides[axis]) // _LINE)
        if parts < 2 or (panels and axis == panels.axis) or not kernel.can_cut(axis):
            continue
        length = _chunk_length(n, parts, _LINE if adjacent and n >= row * parts else 1)
        share = length / n
        touched = sum(x.footprint(sizes) * (share if x.moves(axis) else 1) for x in accesses)
        # Partial sums must also be written, then read.
        touched += math.prod(sizes[:rank]) * (2 if axis >= rank else share)
        # Neighbouring kernels agree on who holds what if all cut their data the same way.
        if largest is not None and axis == largest.outermost_axis():
            touched *= 0.9
        elif adjacent and not factors and count > 2:
            touched *= 2  # Memory is slow to deliver short pieces of rows.
        # Of two threads, the slower one counts. Among more chunks, a further cut can follow.
        if length < n:
            options.append((touched * share ** (1 if is_first else -0.75), axis, length))
    return dict([min(options)[1:]]) if options else {}


def _chunk_length(n: int, parts: int, unit: int) -> int:
    """Prefer a length that leaves nothing over, since what is left needs code of its own."""
    for count in range(parts, parts * 2 // 3, -1):
        if n % (count * unit) == 0 and (count % 2 == 0 or count == parts):
            return n // count
    return -(-n // (parts * unit)) * unit


def _pieces(
    kernel: Kernel,
    chunk: ChunkSize,
    panels: Panels | None,
    partial_pitches: dict[int, int] | None = None,
) -> Iterator[Kernel]:
    """Yield a kernel for the chunks of full size, and one for each kind of chunk at an edge."""
    sizes, rank = kernel.shape + kernel.extent, len(kernel.shape)
    runs = [  # (first chunk, how many, their length)
        [
            run
            for run in ((0, sizes[a] // size, size), (sizes[a] // size, 1, sizes[a] % size))
            if all(run[1:])
        ]
        for a, size in chunk.items()
    ]
    for chosen in itertools.product(*runs):
        firsts, counts, lengths = zip(*chosen)

        def moved(layout: Layout, pitches: dict[int, int], firsts: Shape = firsts) -> Layout:
            strides = (*layout.strides, *[0] * len(kernel.extent))
            steps = [pitches.get(axis, strides[axis] * size) for axis, size in chunk.items()]
            offset = layout.offset + sum(first * step for first, step in zip(firsts, steps))
            return Layout(offset, (*steps, *layout.strides))

        def chunked(load: Load) -> Load:
            pitches = partial_pitches or {} if load.buffer in kernel.writes else {}
            if panels and load.buffer is panels.buffer:
                pitches = {panels.axis: panels.pitch}
            return Load(load.buffer, moved(load.at, pitches), load.row and moved(load.row, {}))

        shape = tuple(dict(zip(chunk, lengths)).get(axis, n) for axis, n in enumerate(sizes))
        stores = [(chunked(target), replace_loads(x, chunked)) for target, x in kernel.stores]
        reduction = kernel.reduction and Reduction(
            kernel.reduction.combine, replace_loads(kernel.reduction.term, chunked), shape[rank:]
        )
        yield Kernel((*counts, *shape[:rank]), stores, reduction)
