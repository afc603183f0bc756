"""A plan's kernels as tables of numbers, which the runner in threads.py works through.

Each chunk is one row: its routine's address, then two words for each of that routine's parameters.
They say which pointer it is reached from, and at how many bytes. So only a new routine costs code,
and not a further layer of the same kind, or another plan with chunks of the same shape.
"""

import itertools
import weakref
from collections.abc import Sequence

import numpy as np

from ...common.machine import Symbol, Target, address, compile_symbols
from ...ops import Array
from ..passes.plan import Parallel, Plan, Task, kernels_of
from .kernels import write_kernel
from .llvm import Module
from .prefetch import Region, plan_fetches
from .routines import Routine, use_of

TASK_WORDS = 3  # The address of its first row, the words in a row, and the number of rows.
_WORD = 8

_compiled = weakref.WeakValueDictionary[tuple[Routine, Target], Symbol]()


class Tables:
    """`tasks` has an entry for each of the plan's. Calls and checks have no rows."""

    def __init__(self, plan: Plan) -> None:
        self.routines: dict[Routine, int] = {}
        fetches = plan_fetches(plan)[1]
        self._rows = [self._rows_of(plan, task, fetches.get(task)) for task in plan.tasks]
        entries = [(address(rows), rows.shape[1], len(rows)) for rows in self._rows]
        self.tasks = np.array([*entries, (0,) * TASK_WORDS], np.int64)

    def _rows_of(self, plan: Plan, task: Task, region: Region | None) -> Array:
        """Return a task's rows, with each routine's number where its address will stand."""
        depth = task.depth if isinstance(task, Parallel) else 0
        rows: list[list[int]] = []
        for kernel in kernels_of(task):
            use = use_of(kernel, depth, plan.unstored)
            routine = use.routine._replace(fetch=region and region.fetch)
            number = self.routines.setdefault(routine, len(self.routines))
            for indices in itertools.product(*map(range, kernel.shape[:depth])):
                row = [number]
                for start in use.operands:
                    row += plan.place(start.buffer, start.at.position(indices))
                row += 0, _WORD * use.rows.position(indices)
                if region:
                    element, first_row = region.start_of(chunk=len(rows))
                    row += *plan.place(region.table, element), 0, _WORD * first_row
                rows.append(row)
        table = np.zeros((len(rows), max(map(len, rows), default=1)), np.int64)
        for words, row in zip(table, rows):
            words[: len(row)] = row
        return table

    def link(self, target: Target) -> None:
        """Compile the routines that no living plan has, and put their addresses into the rows."""
        symbols = {x: _compiled.get((x, target)) for x in self.routines}
        if new := [routine for routine, symbol in symbols.items() if symbol is None]:
            names = [f"kernel{number}" for number in range(len(new))]
            made = compile_symbols(write_routines(new, target), target, names, optimise=False)
            for routine, symbol in zip(new, made):
                _compiled[routine, target] = symbols[routine] = symbol
        self._symbols = list(filter(None, symbols.values()))
        addresses = np.array([symbol.address for symbol in self._symbols], np.int64)
        for rows in self._rows:
            rows[:, 0] = addresses[rows[:, 0]]


def write_routines(routines: Sequence[Routine], target: Target) -> str:
    """Return LLVM text with a function for each routine, which reads its parameters from a row."""
    module = Module(target.vector_bytes)
    for number, routine in enumerate(routines):
        names, body = write_kernel(routine, target)
        for place, name in enumerate(names):
            body.locals += _parameter_from_row(name, 1 + 2 * place)
        parameters = "ptr %row, ptr %pointers, ptr %order.from, ptr %later.from"
        module.define(f"void @kernel{number}({parameters})", body)
    return module.text()


def _parameter_from_row(name: str, word: int) -> list[str]:
    """The numbers of this batch's rows and of a later one's are not among the pointers."""
    finding = [
        f"{name}.number.at = getelementptr i64, ptr %row, i64 {word}",
        f"{name}.number = load i64, ptr {name}.number.at",
        f"{name}.from.at = getelementptr ptr, ptr %pointers, i64 {name}.number",
        f"{name}.from = load ptr, ptr {name}.from.at",
    ]
    return [
        *(() if name in ("%order", "%later") else finding),
        f"{name}.bytes.at = getelementptr i64, ptr %row, i64 {word + 1}",
        f"{name}.bytes = load i64, ptr {name}.bytes.at",
        f"{name} = getelementptr i8, ptr {name}.from, i64 {name}.bytes",
    ]
