"""Fetching the next batch from memory while this one is computed.

Shuffled rows defeat the processor's own prefetching, and it can wait for only a few dozen cache
lines at once. So the requests are spread evenly over the inner loops of the step.
"""

import math
from collections.abc import Callable, Sequence

from .kernels import KernelWriter
from .llvm import Builder
from .plan import ALIGNMENT, Buffer

_MOST_BYTES = 2**19  # More would push this batch out of a core's own cache.
_LINES_IN_FLIGHT = 32


class Prefetcher:
    def __init__(self, code: Builder, tables: dict[Buffer, str], step: str) -> None:
        self.code, self.step = code, step
        self.tables = {x: pointer for x, pointer in tables.items() if x.source and x.source.far}

    def spread(self, kernels: Sequence[KernelWriter]) -> dict[KernelWriter, Callable[[], None]]:
        """Return what the busy kernels should request in each turn of their inner loop."""
        if not self.tables:
            return {}
        widest = max(self.tables, key=lambda table: table.nbytes)
        rows, row_bytes = widest.shape[0], widest.nbytes // widest.shape[0]
        # Tiny steps must look several batches ahead, to give memory time to answer.
        ahead = -(-_LINES_IN_FLIGHT // (rows * self._lines(widest)))
        last = self.code.let("sub i64 %count, 1")
        later = self.code.let(f"add i64 {self.step}, {ahead}")
        later = self.code.let(self.code.call("i64", "llvm.umin.i64", f"i64 {later}", f"i64 {last}"))
        self.order = self.code.let(f"getelementptr [{rows} x i64], ptr %order, i64 {later}")

        total = sum(kernel.work for kernel in kernels)
        busy = [kernel for kernel in kernels if kernel.work * 8 >= total and kernel.turns >= 16]
        for table in self.tables:
            if table.nbytes <= _MOST_BYTES and (table is not widest or not busy):
                self._all_at_once(table)
        rows = min(rows, _MOST_BYTES // row_bytes)
        shares, start, work = {}, 0, 0
        for kernel in busy:
            work += kernel.work
            end = rows * work // sum(other.work for other in busy)
            if end > start:
                shares[kernel] = self._share(widest, start, end, kernel.turns)
            start = end
        return shares

    def _lines(self, table: Buffer) -> int:
        """Return how many cache lines a row can touch."""
        row_bytes = table.nbytes // table.shape[0]
        return (row_bytes - table.dtype.itemsize + ALIGNMENT - 1) // ALIGNMENT + 1

    def _all_at_once(self, table: Buffer) -> None:
        def row(number: str, _: object) -> None:
            self.code.loop(self._lines(table), lambda line, _: self._fetch(table, number, line))

        self.code.loop(table.shape[0], row)

    def _share(self, table: Buffer, start: int, end: int, turns: int) -> Callable[[], None]:
        """Go across the rows before along them, so that many pages are looked up at once."""
        code, lines, rows = self.code, self._lines(table), end - start
        per_turn = min(math.ceil(rows * lines / turns), rows, _LINES_IN_FLIGHT)
        groups = math.ceil(rows / per_turn)
        cursor = code.local("i64")
        code.do(f"store i64 0, ptr {cursor}")

        def request() -> None:
            # The cursor counts requests in 32.32 fixed point, and has made them all after `turns`.
            position = code.let(f"load i64, ptr {cursor}", reuse=False)
            following = code.let(f"add i64 {position}, {(groups * lines << 32) // turns}")
            code.do(f"store i64 {following}, ptr {cursor}")
            count = code.let(f"lshr i64 {position}, 32")
            line = code.let(f"udiv i64 {count}, {groups}")
            first = code.let(f"mul i64 {code.let(f'urem i64 {count}, {groups}')}, {per_turn}")
            first = code.let(
                code.call("i64", "llvm.umin.i64", f"i64 {first}", f"i64 {rows - per_turn}")
            )
            for i in range(per_turn):
                self._fetch(table, code.let(f"add i64 {first}, {start + i}"), line)

        return request

    def _fetch(self, table: Buffer, number: str, line: str) -> None:
        """Request one line of a row. A request beyond the table's end is harmless."""
        code, source = self.code, table.source
        assert source is not None
        row = code.let(
            f"load i64, ptr {code.let(f'getelementptr i64, ptr {self.order}, i64 {number}')}"
        )
        start = code.let(f"mul i64 {row}, {source.strides[0] * table.dtype.itemsize}")
        pointer = code.let(f"getelementptr i8, ptr {self.tables[table]}, i64 {start}")
        pointer = code.let(f"getelementptr [{ALIGNMENT} x i8], ptr {pointer}, i64 {line}")
        hints = "i32 0", "i32 2", "i32 1"  # To be read, into the second-level cache, as data.
        code.do(code.call("void", "llvm.prefetch.p0", f"ptr {pointer}", *hints))
