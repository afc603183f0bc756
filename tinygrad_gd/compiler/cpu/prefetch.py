"""Fetching the next batch from memory while this one is computed.

Shuffled rows defeat the processor's own prefetching, and it can wait for only a few dozen cache
lines at once. So the requests are spread evenly over the inner loops of the step.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..passes.formulas import Buffer
from ..passes.plan import ALIGNMENT, Kernel, Plan, kernels_of
from .llvm import Builder

_MOST_BYTES = 2**19  # More would push this batch out of a core's own cache.
LINES_IN_FLIGHT = 32
_MOST_WORK_PER_LINE = 2500  # Such a step hardly waits for memory, and needs the cache for itself.


class Fetch(NamedTuple):
    """Some cache lines of each of some rows of a batch. `pitch` is the table's bytes per row."""

    rows: int
    lines: int
    pitch: int

    def all_at_once(self, code: Builder, table: str, order: str) -> None:
        def row(number: str, _: object) -> None:
            code.loop(self.lines, lambda line, _: self._request(code, table, order, number, line))

        code.loop(self.rows, row)

    def spread(self, code: Builder, table: str, order: str, turns: int) -> Callable[[], None]:
        """Return what to do in each of `turns` turns of a loop.

        It goes across the rows before along them, so that many pages are looked up at once.
        """
        per_turn = min(math.ceil(self.rows * self.lines / turns), self.rows, LINES_IN_FLIGHT)
        groups = math.ceil(self.rows / per_turn)
        cursor = code.local("i64")
        code.do(f"store i64 0, ptr {cursor}")

        def request() -> None:
            # The cursor counts requests in 32.32 fixed point, and has made them all after `turns`.
            position = code.let(f"load i64, ptr {cursor}", reuse=False)
            following = code.let(f"add i64 {position}, {(groups * self.lines << 32) // turns}")
            code.do(f"store i64 {following}, ptr {cursor}")
            count = code.let(f"lshr i64 {position}, 32")
            line = code.let(f"udiv i64 {count}, {groups}")
            first = code.let(f"mul i64 {code.let(f'urem i64 {count}, {groups}')}, {per_turn}")
            first = code.smaller(first, self.rows - per_turn)
            for i in range(per_turn):
                self._request(code, table, order, code.let(f"add i64 {first}, {i}"), line)

        return request

    def _request(self, code: Builder, table: str, order: str, number: str, line: str) -> None:
        """Request one line of a row. A request beyond the table's end is harmless."""
        row = code.let(f"load i64, ptr {code.offset('i64', order, number)}")
        pointer = code.offset("i8", table, code.let(f"mul i64 {row}, {self.pitch}"))
        pointer = code.offset(f"[{ALIGNMENT} x i8]", pointer, line)
        hints = "i32 0", "i32 2", "i32 1"  # To be read, into the second-level cache, as data.
        code.do(code.call("void", "llvm.prefetch.p0", f"ptr {pointer}", *hints))


class Region(NamedTuple):
    """Where in a table a `Fetch` starts."""

    table: Buffer
    first_row: int
    first_element: int
    fetch: Fetch


def _regions(plan: Plan, table: Buffer) -> Iterator[Region]:
    """Yield the part of a batch that each thread reads, in the first task that reads any."""
    assert table.source is not None
    size = table.dtype.itemsize
    task = next(task for task in plan.tasks if any(x.buffer is table for x in task.reads))
    for kernel in kernels_of(task):
        load = next(x for x in kernel.reads if x.buffer is table)
        assert load.row is not None
        (row, last_row), (first, last) = (
            layout.bounds(kernel.shape + kernel.extent) for layout in (load.row, load.at)
        )
        lines = ((last - first) * size + ALIGNMENT - 1) // ALIGNMENT + 1
        rows = min(last_row + 1 - row, _MOST_BYTES // (lines * ALIGNMENT))
        if rows:
            yield Region(table, row, first, Fetch(rows, lines, table.source.strides[0] * size))


def plan_fetches(plan: Plan) -> tuple[list[Region], dict[Kernel, Region]]:
    """Return what to request at the start of a step, and what each busy kernel requests."""
    tables = sorted((x for x in plan.last_use if x.source and x.source.far), key=lambda x: x.nbytes)
    shares = [kernels_of(task) for task in plan.tasks]
    total = sum(kernel.cost for share in shares for kernel in share[:1])
    busy = [share for share in shares if share and share[0].cost >= max(total / 8, 1000)]
    spread = {}
    for thread, region in enumerate(_regions(plan, tables.pop()) if busy and tables else ()):
        if total > _MOST_WORK_PER_LINE * region.fetch.rows * region.fetch.lines:
            continue
        kernels = [share[thread] for share in busy if thread < len(share)]
        start = done = 0
        for kernel in kernels:
            done += kernel.cost
            end = region.fetch.rows * done // sum(other.cost for other in kernels)
            if end > start:
                fetch = region.fetch._replace(rows=end - start)
                spread[kernel] = region._replace(first_row=region.first_row + start, fetch=fetch)
            start = end
    return [region for table in tables for region in _regions(plan, table)], spread
