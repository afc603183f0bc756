"""Writing a whole plan as one function, which runs the step for many batches in a row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ...common.machine import Target
from ...ops import Primitive
from ..passes.formulas import Buffer, Literal, Load, loads, replace_loads
from ..passes.layout import Layout
from ..passes.plan import ALIGNMENT, Call, Check, Kernel, Parallel, Plan, kernels_of
from ..tracing.program import REDUCTIONS, Source, Value
from .elementary import FUNCTIONS
from .kernels import Routine, write_kernel
from .llvm import C_FUNCTIONS, Builder, Vector, can_emit, element_type
from .prefetch import LINES_IN_FLIGHT, plan_fetches
from .threads import protocol

_LARGEST_FACTOR = 2**20  # In bytes. If neither factor fits in the cache, BLAS wins by blocking.
_LONGEST_SUM = 2**16  # Beyond it, NumPy's pairwise summation keeps more digits.
_MOST_C_CALLS = 256  # Beyond it, NumPy's vectorised sin and cos repay the call to Python.
_LARGEST_LOCAL = 64  # In bytes. A buffer this small goes on the stack, and so into registers.
_MOST_INLINED = 16
_MOST_OPTIMISED = 100  # A longer list of calls takes LLVM long to optimise, and gains nothing.

# An exception stays set in the interpreter, and ctypes raises it when `run` returns. A ctypes
# callback would not do: it swallows whatever a signal handler raises as the callback is entered.
_PYTHON = """
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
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
        return smaller <= _LARGEST_FACTOR and operands[0].shape[-1] <= _LONGEST_SUM
    if isinstance(op, Primitive):
        has_empty = any(isinstance(arg, np.ndarray) for arg in value.args)
        alike = not has_empty and all(x.dtype == value.dtype for x in operands)
        by_slices = op is ops.scatter_add and len(operands) == 1
        return alike and (by_slices or op in (ops.contract, ops.fold, ops.pad, ops.cat))
    if op in REDUCTIONS:
        return value.dtype != np.float64 or operands[0].size // value.size <= _LONGEST_SUM
    if op in C_FUNCTIONS and value.size > _MOST_C_CALLS:
        return False
    return (
        value.dtype.kind == "f" if op in FUNCTIONS else can_emit(op, operands[0].dtype, value.dtype)
    )


def write_module(plan: Plan, target: Target) -> str:
    """Return LLVM text that defines `run(pointers, order, count, losses, calls, slots, completed)`.

    `pointers` lists the arena and then the plan's sources, and `calls` holds a Python function for
    each of the plan's calls. `run` is entered with the GIL, and lets go of it except around those.
    If one raises, or a check fails, it stops. It leaves the number of whole steps in `completed`.
    """
    return _Module(plan, target).text()


class _Module:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target = plan, target
        self.declarations: dict[str, None] = {}
        self.functions: list[str] = []
        self.routines: dict[Routine, str] = {}
        self.stand_ins: dict[tuple[Any, ...], Buffer] = {}
        self.numbers = {source: i + 1 for i, source in enumerate(plan.sources)}
        self.plain = "noinline optnone" if len(plan.tasks) > _MOST_OPTIMISED else "noinline"
        self.at_start, self.fetches = plan_fetches(plan)
        # In a step of a few small tasks, even the calls between them would show.
        self.is_one_piece = len(plan.tasks) <= _MOST_INLINED and not (
            plan.calls or plan.is_parallel
        )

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
        for task in self.plan.tasks:
            if isinstance(task, Call | Parallel):
                shared |= {*task.writes, *(load.buffer for load in task.reads)}
        on_stack = {
            x: code.local(f"[{math.prod(x.shape)} x {element_type(x.dtype, stored=True)}]")
            for x in self.plan.last_use
            if x.source is None and x.nbytes <= _LARGEST_LOCAL and x not in shared
        }
        # LLVM keeps small parameters in registers from step to step only if they are `noalias`.
        numbers = range(len(self.numbers) + 1) if self.is_one_piece else ()
        base: Callable[[int], str] = "%p{}".format if numbers else lambda i: _entry(code, i)

        def pointer(buffer: Buffer) -> str:
            return on_stack.get(buffer) or self._pointer(code, base, buffer)

        code.loop("%count", lambda step, _: self._write_step(code, pointer, step))
        rest = "ptr %pointers, ptr %order, i64 %count, ptr %losses, ptr %calls, ptr %slots"
        own = "".join(f"ptr noalias %p{i}, " for i in numbers)
        self._define(
            f"internal i64 @steps({own}{rest}, ptr %thread)", code, "ret i64 %count", self.plain
        )
        code = Builder()
        given = "".join(f"ptr {_entry(code, i)}, " for i in numbers)
        thread = code.let("call ptr @PyEval_SaveThread()")
        completed = code.let(f"call i64 @steps({given}{rest}, ptr {thread})")
        code.do(f"store i64 {completed}, ptr %completed")
        code.do(f"call void @PyEval_RestoreThread(ptr {thread})")
        self._define(f"void @run({rest}, ptr %completed)", code, "ret void")
        width = 8 * self.target.vector_bytes
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" }}'
        threading = [protocol(self.target, helper=False)] if self.plan.is_parallel else []
        return "\n".join([_PYTHON, *threading, *self.declarations, attributes, *self.functions])

    def _pointer(self, code: Builder, base: Callable[[int], str], buffer: Buffer) -> str:
        if buffer.source is not None:
            return base(self.numbers[buffer.source])
        return code.offset("i8", base(0), buffer.arena_offset)

    def _write_step(self, code: Builder, pointer: Callable[[Buffer], str], step: str) -> None:
        plan = self.plan
        rows = next((x.shape[0] for x in plan.last_use if x.source and x.source.kind == "rows"), 1)
        order = code.offset(f"[{rows} x i64]", "%order", step)
        # Tiny steps must look several batches ahead, to give memory time to answer.
        ahead = 1 if self.fetches else -(-LINES_IN_FLIGHT // rows)
        later = code.smaller(code.let(f"add i64 {step}, {ahead}"), code.let("sub i64 %count, 1"))
        later = code.offset(f"[{rows} x i64]", "%order", later)
        for table, row, element, fetch in self.at_start:
            start = code.offset(element_type(table.dtype, stored=True), pointer(table), element)
            fetch.all_at_once(code, start, code.offset("i64", later, row))

        def scalar(load: Load) -> Vector:
            kind = element_type(load.dtype, stored=True)
            return code.load(code.offset(kind, pointer(load.buffer), load.at.offset), load.dtype, 1)

        for time, task in enumerate(plan.tasks):
            if isinstance(task, Kernel):
                self._call_kernel(code, task, time, pointer, order, later)
            elif isinstance(task, Parallel):
                own, *jobs = (self._job(kernel, time) for kernel in kernels_of(task))
                args = f"ptr %pointers, ptr {order}, ptr {later}"
                slots = [code.offset("i8", "%slots", i * ALIGNMENT) for i in range(len(jobs))]
                for slot, job in zip(slots, jobs):
                    code.do(f"call void @post(ptr {slot}, ptr {job}, {args})")
                code.do(f"call void {own}({args})")
                for slot in slots:
                    code.do(f"call void @finish(ptr {slot})")
            elif isinstance(task, Call):
                place = code.offset("ptr", "%calls", plan.calls.index(task))
                code.leave_unless(code.let(f"call i1 @python(ptr {place}, ptr %thread)"), step)
            elif isinstance(task, Check) and isinstance(task.holds, Literal):
                code.leave_unless(str(task.holds.bits[0]), step)
            elif isinstance(task.holds, Load):
                code.leave_unless(code.lane(scalar(task.holds), 0), step)
            code.forget_loads()
        for result in loads(*(result.expr for result in plan.results[:1])):
            loss = code.cast(scalar(result), np.dtype(np.float64))
            code.store(code.offset("double", "%losses", step), loss)

    def _job(self, kernel: Kernel, time: int) -> str:
        """Define a function that any thread can run, given the pointers and the batch's rows."""
        code = Builder()

        def pointer(buffer: Buffer) -> str:
            return self._pointer(code, lambda i: _entry(code, i), buffer)

        self._call_kernel(code, kernel, time, pointer, "%order", "%later")
        name = f"@job{len(self.functions)}"
        self._define(
            f"internal void {name}(ptr %pointers, ptr %order, ptr %later)",
            code,
            "ret void",
            self.plain,
        )
        return name

    def _call_kernel(
        self,
        code: Builder,
        kernel: Kernel,
        time: int,
        pointer: Callable[[Buffer], str],
        order: str,
        later: str,
    ) -> None:
        """Kernels that differ only in where their operands start share one routine."""
        starts: dict[tuple[Buffer, int], Buffer] = {}
        first_row = min((load.row.offset for load in kernel.reads if load.row), default=0)

        def rename(load: Load) -> Load:
            pitch = load.buffer.source.strides[:1] if load.row and load.buffer.source else ()
            key = len(starts), load.dtype, pitch
            stand_in = self.stand_ins.setdefault(
                key, Buffer(load.dtype, (), Source("", key[0], pitch))
            )
            row = load.row and Layout(load.row.offset - first_row, load.row.strides)
            buffer = starts.setdefault((load.buffer, load.at.offset), stand_in)
            return Load(buffer, Layout(0, load.at.strides), row)

        stores = tuple((rename(target), replace_loads(x, rename)) for target, x in kernel.stores)
        reduction = kernel.reduction
        reduction = reduction and reduction._replace(term=replace_loads(reduction.term, rename))
        unused = {x for x in kernel.writes if not x.source and self.plan.last_use[x] == time}
        starts_used = {start: x for start, x in starts.items() if start[0] not in unused}
        region = self.fetches.get(kernel)
        operands = tuple(starts_used.values())
        inlined = self.is_one_piece and kernel.cost < 2000
        fetch = region.fetch if region else None
        routine = Routine(kernel.shape, stores, reduction, operands, fetch, inlined)
        if routine not in self.routines:
            self.routines[routine] = name = f"@kernel{len(self.routines)}"
            parameters, body = write_kernel(routine, self.target)
            how = "alwaysinline" if inlined else "noinline"
            self._define(f"internal void {name}({parameters})", body, "ret void", how)

        def at(buffer: Buffer, offset: int) -> str:
            return code.offset(element_type(buffer.dtype, stored=True), pointer(buffer), offset)

        args = [at(*start) for start in starts_used] + [code.offset("i64", order, first_row)]
        if region:
            args += [
                at(region.table, region.first_element),
                code.offset("i64", later, region.first_row),
            ]
        code.do(f"call void {self.routines[routine]}({', '.join(f'ptr {x}' for x in args)})")


def _entry(code: Builder, number: int) -> str:
    return code.let(f"load ptr, ptr {code.offset('ptr', '%pointers', number)}")
