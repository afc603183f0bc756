"""Writing a whole plan as one function, which runs the step for many batches in a row."""

import itertools
import math
import platform
from collections.abc import Callable

import numpy as np

from ... import ops
from ...common.machine import INTEGER, Target
from ...ops import Primitive
from ..passes.formulas import Buffer, Literal, Load, loads
from ..passes.plan import Call, Check, Kernel, Plan, kernels_of
from ..tracing.program import REDUCTIONS, Value
from .elementary import FUNCTIONS
from .entry import Request
from .kernels import write_kernel
from .llvm import Builder, Module, Vector, can_emit, element_type
from .prefetch import LINES_IN_FLIGHT, plan_fetches
from .routines import Routine, use_of
from .tables import TASK_WORDS

# Generated products keep up with BLAS, unless that has Apple's matrix unit, which they cannot use.
_HAS_MATRIX_UNIT = (platform.system(), platform.machine()) == ("Darwin", "arm64")
_LARGEST_FACTOR = 2**20  # In bytes.
_LONGEST_SUM = 2**16  # Beyond it, NumPy's pairwise summation keeps more digits.
_MOST_C_CALLS = 256  # Beyond it, NumPy's vectorised power repays the call to Python.
_LARGEST_LOCAL = 64  # In bytes. A buffer this small goes on the stack, and so into registers.
_MOST_INLINED = 16
_MOST_OPTIMISED = 100  # A longer list of calls takes LLVM long to optimise, and gains nothing.

_FIELDS = {name: "i64" if kind is INTEGER else "ptr" for name, kind, *_ in Request._fields_}
_TEAM = "ptr %slots, i64 %threads"
_PARAMETERS = ", ".join([*(f"{kind} %{name}" for name, kind in _FIELDS.items()), _TEAM])

_GIL = """
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
"""
# An exception stays set in the interpreter, and is raised when `run` returns. A ctypes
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
        axis = ops.indexed_axis(value.args[-2], (operands[1],), len(table.shape))
        if axis is None:
            return False
        return picked.shape == (*table.shape[:axis], *operands[1].shape, *table.shape[axis + 1 :])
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
    if op is np.power and value.size > _MOST_C_CALLS:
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
    raises, or a check fails, it stops and returns false.

    Unless the plan is one piece, it leaves the kernels to `runner`, and many plans share this text.
    """
    return _Driver(plan, target).text()


class _Driver:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target = plan, target
        calling = [_PYTHON] if plan.calls else []  # Each function costs LLVM a millisecond.
        self.module = Module(target.vector_bytes, _GIL, *calling)
        self.routines: dict[Routine, str] = {}
        self.at_start, self.fetches = plan_fetches(plan)
        self.is_one_piece = is_one_piece(plan)

    def text(self) -> str:
        code = Builder()
        shared = {load.buffer for result in self.plan.results for load in loads(result.expr)}
        on_stack = {
            x: code.local(f"[{math.prod(x.shape)} x {element_type(x.dtype, stored=True)}]")
            for x in (self.plan.last_use if self.is_one_piece else ())
            if x.source is None and x.nbytes <= _LARGEST_LOCAL and x not in shared
        }
        # LLVM keeps small parameters in registers from step to step only if they are `noalias`.
        numbers = range(len(self.plan.sources) + 1) if self.is_one_piece else ()
        base: Callable[[int], str] = "%p{}".format if numbers else lambda i: _pointer(code, i)

        def start(buffer: Buffer, offset: int) -> str:
            if buffer in on_stack:
                return code.offset("i8", on_stack[buffer], offset * buffer.dtype.itemsize)
            number, distance = self.plan.place(buffer, offset)
            return code.offset("i8", base(number), distance)

        code.loop("%count", lambda step, _: self._write_step(code, start, step))
        rest, own = _PARAMETERS, "".join(f"ptr noalias %p{i}, " for i in numbers)
        how = "noinline optnone" if len(self.plan.calls) > _MOST_OPTIMISED else "noinline"
        header = f"internal i64 @steps({own}{rest}, ptr %thread)"
        self.module.define(header, code, "ret i64 %count", how)
        code = Builder()
        for number, (name, kind) in enumerate(_FIELDS.items()):
            code.do(f"%{name} = load {kind}, ptr {code.offset('i64', '%request', number)}")
        given = "".join(f"ptr {_pointer(code, i)}, " for i in numbers)
        thread = code.let("call ptr @PyEval_SaveThread()")
        completed = code.let(f"call i64 @steps({given}{rest}, ptr {thread})")
        code.do(f"store i64 {completed}, ptr %completed")
        code.do(f"call void @PyEval_RestoreThread(ptr {thread})")
        finished = code.let(f"icmp eq i64 {completed}, %count")
        self.module.define(f"i1 @run(ptr %request, {_TEAM})", code, f"ret i1 {finished}")
        return self.module.text()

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
        for number, task in enumerate(plan.tasks):
            if isinstance(task, Call):
                place = code.offset("ptr", "%calls", next(calls))
                code.leave_unless(code.let(f"call i1 @python(ptr {place}, ptr %thread)"), step)
            elif isinstance(task, Check) and isinstance(task.holds, Literal):
                code.leave_unless(str(task.holds.bits[0]), step)
            elif isinstance(task, Check) and isinstance(task.holds, Load):
                code.leave_unless(code.lane(scalar(task.holds), 0), step)
            elif isinstance(task, Kernel) and self.is_one_piece:
                self._call_kernel(code, task, start, order, later)
            elif not (number and kernels_of(plan.tasks[number - 1])):  # A run of kernels begins.
                first = code.offset(f"[{TASK_WORDS} x i64]", "%tasks", number)
                batches = f"ptr {order}, ptr {later}"
                code.do(f"call void %runner(ptr {first}, ptr %pointers, {batches}, {_TEAM})")
            code.forget_loads()
        if plan.results and 0 not in plan.handed_over:
            for result in loads(plan.results[0].expr):
                loss = code.cast(scalar(result), np.dtype(np.float64))
                code.store(code.offset("double", "%losses", step), loss)

    def _call_kernel(
        self,
        code: Builder,
        kernel: Kernel,
        start: Callable[[Buffer, int], str],
        order: str,
        later: str,
    ) -> None:
        use, region = use_of(kernel, 0, self.plan.unstored), self.fetches.get(kernel)
        routine = use.routine._replace(fetch=region and region.fetch, inlined=kernel.cost < 2000)
        if (name := self.routines.get(routine)) is None:
            self.routines[routine] = name = f"@kernel{len(self.routines)}"
            parameters, body = write_kernel(routine, self.target)
            how = "alwaysinline" if routine.inlined else "noinline"
            self.module.define(f"internal void {name}({_pointers(parameters)})", body, how=how)
        args = [start(x.buffer, x.at.offset) for x in use.operands]
        args.append(code.offset("i64", order, use.rows.offset))
        if region:
            args.append(start(region.table, region.first_element))
            args.append(code.offset("i64", later, region.first_row))
        code.do(f"call void {name}({_pointers(args)})")


def _pointers(names: list[str]) -> str:
    return ", ".join(f"ptr {name}" for name in names)


def _pointer(code: Builder, number: int) -> str:
    return code.let(f"load ptr, ptr {code.offset('ptr', '%pointers', number)}")
