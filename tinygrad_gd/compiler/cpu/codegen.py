"""Writing a whole plan as one function, which runs the step for many batches in a row."""

import ctypes
import itertools
import math
import platform
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ...common.machine import INTEGER, POINTER, Target
from ...ops import Primitive, Shape
from ..passes.formulas import Buffer, Literal, Load, loads, replace_loads
from ..passes.layout import Layout
from ..passes.plan import Call, Check, Kernel, Parallel, Plan, Task, kernels_of
from ..tracing.program import REDUCTIONS, Source, Value
from .elementary import FUNCTIONS
from .kernels import Routine, write_kernel
from .llvm import C_FUNCTIONS, Builder, Vector, can_emit, element_type
from .prefetch import LINES_IN_FLIGHT, Fetch, plan_fetches

# Generated products keep up with BLAS, unless that has Apple's matrix unit, which they cannot use.
_HAS_MATRIX_UNIT = (platform.system(), platform.machine()) == ("Darwin", "arm64")
_LARGEST_FACTOR = 2**20  # In bytes.
_LONGEST_SUM = 2**16  # Beyond it, NumPy's pairwise summation keeps more digits.
_MOST_C_CALLS = 256  # Beyond it, NumPy's vectorised sin and cos repay the call to Python.
_LARGEST_LOCAL = 64  # In bytes. A buffer this small goes on the stack, and so into registers.
_MOST_INLINED = 16
_MOST_OPTIMISED = 100  # A longer list of calls takes LLVM long to optimise, and gains nothing.


class Request(ctypes.Structure):
    """What `run` is asked to do. ctypes takes as long over each argument as over a tiny step."""

    _fields_ = (
        ("pointers", POINTER),  # To the arena, and then to each of the plan's sources.
        ("order", POINTER),  # The rows of each step's batch.
        ("count", INTEGER),  # Of steps.
        ("losses", POINTER),  # Takes each step's first result.
        ("calls", POINTER),  # A Python function for each of the plan's calls.
        ("runner", POINTER),  # From threads.py.
        ("completed", POINTER),  # Takes the number of whole steps.
    )


_FIELDS = {name: "i64" if kind is INTEGER else "ptr" for name, kind, *_ in Request._fields_}
_TEAM = "ptr %slots, i64 %threads"
_PARAMETERS = ", ".join([*(f"{kind} %{name}" for name, kind in _FIELDS.items()), _TEAM])

_GIL = """
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
"""
# An exception stays set in the interpreter, and ctypes raises it when `run` returns. A ctypes
# callback would not do: it swallows whatever a signal handler raises as the callback is entered.
_PYTHON = """
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)

define internal i1 @python(ptr %place, ptr %thread) nounwind noinline {
  %function = load ptr, ptr %place
  call void @PyEval_RestoreThread(ptr %thread)
  %result = call ptr @PyObject_CallNoArgs(ptr %function)
  call void @Py_DecRef(ptr %result)
  call ptr @PyEval_SaveThread()
  %succeeded = icmp ne ptr %result, null
  ret i1 %succeeded
}
"""


def generates(value: Value) -> bool:
    """Say whether a value is better computed by generated code than by a call to NumPy."""
    op, operands = value.op, value.operands
    if op is np.matmul:
        smaller = min(math.prod(x.shape[-2:]) for x in operands) * value.dtype.itemsize
        return not _HAS_MATRIX_UNIT or smaller <= _LARGEST_FACTOR
    if op in (ops.index, ops.scatter_add) and len(operands) == 2 and operands[1] is value.args[-1]:
        table, picked = (operands[0], value) if op is ops.index else (value, operands[0])
        by_rows = ops.takes_rows(value.args[-2], (operands[1],))
        is_whole = picked.shape == operands[1].shape + table.shape[1:]
        return by_rows and is_whole
    if isinstance(op, Primitive):
        has_empty = any(isinstance(arg, np.ndarray) for arg in value.args)
        alike = not has_empty and all(x.dtype == value.dtype for x in operands)
        by_slices = op is ops.scatter_add and len(operands) == 1
        return alike and (by_slices or op in (ops.contract, ops.fold, ops.pad, ops.cat))
    if op in REDUCTIONS:
        is_widened = operands[0].op is np.astype  # Then the total has digits to spare.
        return (
            value.dtype != np.float64
            or is_widened
            or operands[0].size // value.size <= _LONGEST_SUM
        )
    if op in C_FUNCTIONS and value.size > _MOST_C_CALLS:
        return False
    return (
        value.dtype.kind == "f" if op in FUNCTIONS else can_emit(op, operands[0].dtype, value.dtype)
    )


def is_one_piece(plan: Plan) -> bool:
    """In a step of a few small tasks, even the calls between them would show."""
    return len(plan.tasks) <= _MOST_INLINED and not (plan.calls or plan.is_parallel)


def write_module(plan: Plan, target: Target) -> str:
    """Return LLVM text that defines `run(request, slots, threads)`.

    It is entered with the GIL, and lets go of it except around the plan's calls. If one of those
    raises, or a check fails, it stops.

    Unless the plan is one piece, its tasks are rows of tables, for `runner` from threads.py. So
    only a new kind of kernel costs code, and not each further layer of the same kind.
    """
    return _Module(plan, target).text()


class _Module:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target = plan, target
        self.declarations: dict[str, None] = {}
        self.functions: list[str] = []
        self.routines: dict[Routine, str] = {}
        self.jobs: dict[tuple[str, ...], str] = {}
        self.stand_ins: dict[tuple[Any, ...], Buffer] = {}
        self.numbers = {source: i + 1 for i, source in enumerate(plan.sources)}
        self.at_start, self.fetches = plan_fetches(plan)
        self.is_one_piece = is_one_piece(plan)

    def _define(self, header: str, code: Builder, end: str, attributes: str = "") -> None:
        self.declarations |= code.declarations
        self.functions += [
            f"define {header} #0 {attributes} {{",
            *code.locals,
            *code.lines,
            end,
            "}",
        ]

    def text(self) -> str:
        code = Builder()
        shared = {load.buffer for result in self.plan.results for load in loads(result.expr)}
        on_stack = {
            x: code.local(f"[{math.prod(x.shape)} x {element_type(x.dtype, stored=True)}]")
            for x in (self.plan.last_use if self.is_one_piece else ())
            if x.source is None and x.nbytes <= _LARGEST_LOCAL and x not in shared
        }
        # LLVM keeps small parameters in registers from step to step only if they are `noalias`.
        numbers = range(len(self.numbers) + 1) if self.is_one_piece else ()
        base: Callable[[int], str] = "%p{}".format if numbers else lambda i: _pointer(code, i)

        def start(buffer: Buffer, offset: int) -> str:
            if buffer in on_stack:
                return code.offset("i8", on_stack[buffer], offset * buffer.dtype.itemsize)
            number, distance = self._place(buffer, offset)
            return code.offset("i8", base(number), distance)

        code.loop("%count", lambda step, _: self._write_step(code, start, step))
        rest, own = _PARAMETERS, "".join(f"ptr noalias %p{i}, " for i in numbers)
        how = "noinline optnone" if len(self.plan.calls) > _MOST_OPTIMISED else "noinline"
        self._define(f"internal i64 @steps({own}{rest}, ptr %thread)", code, "ret i64 %count", how)
        code = Builder()
        for number, (name, kind) in enumerate(_FIELDS.items()):
            code.do(f"%{name} = load {kind}, ptr {code.offset('i64', '%request', number)}")
        given = "".join(f"ptr {_pointer(code, i)}, " for i in numbers)
        thread = code.let("call ptr @PyEval_SaveThread()")
        completed = code.let(f"call i64 @steps({given}{rest}, ptr {thread})")
        code.do(f"store i64 {completed}, ptr %completed")
        code.do(f"call void @PyEval_RestoreThread(ptr {thread})")
        self._define(f"void @run(ptr %request, {_TEAM})", code, "ret void")
        width = 8 * self.target.vector_bytes
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" }}'
        calling = [_PYTHON] if self.plan.calls else []  # Each function costs LLVM a millisecond.
        return "\n".join([_GIL, *calling, *self.declarations, attributes, *self.functions])

    def _place(self, buffer: Buffer, offset: int) -> tuple[int, int]:
        """Return which of the pointers an element is reached from, and at how many bytes."""
        distance = offset * buffer.dtype.itemsize
        if buffer.source is None:
            return 0, buffer.arena_offset + distance
        return self.numbers[buffer.source], distance

    def _constant(self, kind: str, items: list[str]) -> str:
        name, listed = f"@table{len(self.functions)}", ", ".join(f"{kind} {x}" for x in items)
        self.functions.append(f"{name} = internal constant [{len(items)} x {kind}] [{listed}]")
        return name

    def _write_step(self, code: Builder, start: Callable[[Buffer, int], str], step: str) -> None:
        plan = self.plan
        rows = next((x.shape[0] for x in plan.last_use if x.source and x.source.kind == "rows"), 1)
        order = code.offset(f"[{rows} x i64]", "%order", step)
        # Tiny steps must look several batches ahead, to give memory time to answer.
        ahead = 1 if self.fetches else -(-LINES_IN_FLIGHT // rows)
        later = code.smaller(code.let(f"add i64 {step}, {ahead}"), code.let("sub i64 %count, 1"))
        later = code.offset(f"[{rows} x i64]", "%order", later)
        for region in self.at_start:
            region.fetch.all_at_once(code, start(region.table, region.first_element), later)

        def scalar(load: Load) -> Vector:
            return code.load(start(load.buffer, load.at.offset), load.dtype, 1)

        calls = itertools.count()
        for are_kernels, group in itertools.groupby(plan.tasks, lambda x: bool(kernels_of(x))):
            tasks = list(group)
            if are_kernels and not self.is_one_piece:
                entries = list(map(self._entry, tasks))
                table = f"ptr {self._constant('{ptr, ptr, i64}', entries)}, i64 {len(entries)}"
                rest = f"ptr %pointers, ptr {order}, ptr {later}, ptr %slots, i64 %threads"
                code.do(f"call void %runner({table}, {rest})")
                code.forget_loads()
                continue
            for task in tasks:
                if isinstance(task, Kernel):
                    self._call_kernel(
                        code, task, [], start, order, self._fetch(code, task, start, later)
                    )
                elif isinstance(task, Call):
                    place = code.offset("ptr", "%calls", next(calls))
                    code.leave_unless(code.let(f"call i1 @python(ptr {place}, ptr %thread)"), step)
                elif isinstance(task, Check) and isinstance(task.holds, Literal):
                    code.leave_unless(str(task.holds.bits[0]), step)
                elif isinstance(task, Check) and isinstance(task.holds, Load):
                    code.leave_unless(code.lane(scalar(task.holds), 0), step)
                code.forget_loads()
        for result in loads(*(result.expr for result in plan.results[:1])):
            loss = code.cast(scalar(result), np.dtype(np.float64))
            code.store(code.offset("double", "%losses", step), loss)

    def _entry(self, task: Task) -> str:
        """Return a task's row of a table: a function of one chunk, its operands, and a count."""
        code, depth = Builder(), task.depth if isinstance(task, Parallel) else 0
        places: list[int] = []

        def start(buffer: Buffer, offset: int) -> str:
            places.extend(self._place(buffer, offset))
            number, distance = (
                code.let(f"load i64, ptr {code.offset('i64', '%operands', len(places) - back)}")
                for back in (2, 1)
            )
            return code.offset("i8", _pointer(code, number), distance)

        fetch, first = self._fetch(code, task, start, "%later", "%chunk"), 0
        for kernel in kernels_of(task):
            count, rest = math.prod(kernel.shape[:depth]), code.let(f"sub i64 %chunk, {first}")
            with code.returning_if(code.let(f"icmp ult i64 {rest}, {count}")):
                indices = []
                for n in reversed(kernel.shape[:depth]):
                    indices.append(code.let(f"urem i64 {rest}, {n}"))
                    rest = code.let(f"udiv i64 {rest}, {n}")
                self._call_kernel(code, kernel, indices[::-1], start, "%order", fetch)
            first += count
        if (text := tuple(code.lines)) not in self.jobs:
            self.jobs[text] = name = f"@job{len(self.jobs)}"
            parameters = "ptr %operands, ptr %pointers, ptr %order, ptr %later, i64 %chunk"
            self._define(f"internal void {name}({parameters})", code, "ret void")
        operands = self._constant("i64", list(map(str, places)))
        return f"{{ptr {self.jobs[text]}, ptr {operands}, i64 {first}}}"

    def _fetch(
        self,
        code: Builder,
        task: Task,
        start: Callable[[Buffer, int], str],
        later: str,
        chunk: str = "0",
    ) -> tuple[Fetch, str, str] | None:
        """Return what a chunk should fetch of the next batch, with the table and the rows."""
        if (region := self.fetches.get(task)) is None:
            return None
        table, later = (
            start(region.table, region.first_element),
            code.offset("i64", later, region.first_row),
        )
        table = code.offset(
            f"[{region.element_step * region.table.dtype.itemsize} x i8]", table, chunk
        )
        return region.fetch, table, code.offset(f"[{region.row_step} x i64]", later, chunk)

    def _call_kernel(
        self,
        code: Builder,
        kernel: Kernel,
        indices: list[str],
        start: Callable[[Buffer, int], str],
        order: str,
        fetch: tuple[Fetch, str, str] | None,
    ) -> None:
        """Run a kernel at some indices of its first axes.

        Kernels that differ only in where their operands start share one routine.
        """
        starts: dict[tuple[Buffer, int, Shape], Buffer] = {}
        depth, rows = len(indices), [load.row for load in kernel.reads if load.row]
        first_row = min((row.offset for row in rows), default=0)

        def rename(load: Load) -> Load:
            pitch = load.buffer.source.strides[:1] if load.row and load.buffer.source else ()
            key = len(starts), load.dtype, pitch
            if key not in self.stand_ins:
                self.stand_ins[key] = Buffer(load.dtype, (), Source("", key[0], pitch))
            row = load.row and Layout(load.row.offset - first_row, load.row.strides[depth:])
            place = load.buffer, load.at.offset, load.at.strides[:depth]
            buffer = starts.setdefault(place, self.stand_ins[key])
            return Load(buffer, Layout(0, load.at.strides[depth:]), row)

        stores = tuple((rename(target), replace_loads(x, rename)) for target, x in kernel.stores)
        reduction = kernel.reduction
        reduction = reduction and reduction._replace(term=replace_loads(reduction.term, rename))
        used = {place: x for place, x in starts.items() if place[0] not in self.plan.unstored}
        inlined = self.is_one_piece and kernel.cost < 2000
        shape, operands = kernel.shape[depth:], tuple(used.values())
        routine = Routine(shape, stores, reduction, operands, fetch[0] if fetch else None, inlined)
        if (name := self.routines.get(routine)) is None:
            self.routines[routine] = name = f"@kernel{len(self.routines)}"
            parameters, body = write_kernel(routine, self.target)
            how = "alwaysinline" if inlined else "noinline"
            self._define(f"internal void {name}({parameters})", body, "ret void", how)

        def advanced(pointer: str, size: int, strides: Shape) -> str:
            for index, stride in zip(indices, strides):
                pointer = code.offset("i8", pointer, code.let(f"mul i64 {index}, {stride * size}"))
            return pointer

        args = [advanced(start(x, at), x.dtype.itemsize, strides) for x, at, strides in used]
        args.append(
            advanced(code.offset("i64", order, first_row), 8, rows[0].strides if rows else ())
        )
        args += fetch[1:] if fetch else ()
        code.do(f"call void {name}({', '.join(f'ptr {x}' for x in args)})")


def _pointer(code: Builder, number: int | str) -> str:
    return code.let(f"load ptr, ptr {code.offset('ptr', '%pointers', number)}")
