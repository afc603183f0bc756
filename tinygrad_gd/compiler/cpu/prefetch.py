"""Fetching the next batch from memory while this one is computed.

Shuffled rows defeat the processor's own prefetching, and it can wait for only a few dozen cache
lines at once. So the requests are spread evenly over the inner loops of the step.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..passes.formulas import Buffer
from ..passes.plan import ALIGNMENT, Parallel, Plan, Task, kernels_of
from .llvm import Builder

_MOST_BYTES = 2**20  # More would push this batch out of the cores' own caches.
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
        code.prefetch(code.offset(f"[{ALIGNMENT} x i8]", pointer, line))


class Region(NamedTuple):
    """Where in a table a `Fetch` starts, and how much further on it does for each chunk."""

    table: Buffer
    first_row: int
    first_element: int
    fetch: Fetch
    row_step: int = 0
    element_step: int = 0

    def start_of(self, chunk: int) -> tuple[int, int]:
        """Return a chunk's first element and first row."""
        element = self.first_element + chunk * self.element_step
        return element, self.first_row + chunk * self.row_step


def _region(plan: Plan, table: Buffer, chunks: int = 1) -> Region:
    """Return the part of a batch that the first task to read any reads, cut as that task is."""
    assert table.source is not None
    size = table.dtype.itemsize
    task = next(task for task in plan.tasks if any(x.buffer is table for x in task.reads))
    reads = [
        (x, k.shape + k.extent) for k in kernels_of(task) for x in k.reads if x.buffer is table
    ]
    ends = [end for load, sizes in reads for end in load.at.bounds(sizes)]
    rows, elements = table.shape[0], max(ends) + 1 - min(ends)
    if isinstance(task, Parallel) and reads[0][0].at.strides[0]:
        row_step, element_step = 0, (elements := -(-elements // chunks))
    else:
        row_step, element_step = (rows := rows // chunks), 0
    lines = ((elements - 1) * size + ALIGNMENT - 1) // ALIGNMENT + 1
    rows = min(rows, _MOST_BYTES // (chunks * lines * ALIGNMENT))
    fetch = Fetch(rows, lines, table.source.strides[0] * size)
    return Region(table, 0, min(ends), fetch, row_step, element_step)


def plan_fetches(plan: Plan) -> tuple[list[Region], dict[Task, Region]]:
    """Return what to request at the start of a step, and what each busy task requests."""
    tables = sorted((x for x in plan.last_use if x.source and x.source.far), key=lambda x: x.nbytes)
    costs = {task: sum(x.cost for x in kernels_of(task)) for task in plan.tasks if tables}
    total = sum(costs.values())
    busy = {task: cost for task, cost in costs.items() if cost >= max(total / 8, 1000)}
    spread, done = {}, 0
    if busy:
        table = tables.pop()
        whole = _region(plan, table).fetch
        for task, cost in (
            busy.items() if total <= _MOST_WORK_PER_LINE * whole.rows * whole.lines else ()
        ):
            region = _region(plan, table, task.chunks if isinstance(task, Parallel) else 1)
            start, end = (region.fetch.rows * x // sum(busy.values()) for x in (done, done + cost))
            if end > start:
                fetch = region.fetch._replace(rows=end - start)
                spread[task] = region._replace(first_row=start, fetch=fetch)
            done += cost
    return [x for table in tables if (x := _region(plan, table)).fetch.rows], spread
