"""Writing a whole plan as one function, which runs the step for many batches in a row."""

import functools
import math

import numpy as np

from ..ops import Primitive
from .kernels import KernelWriter
from .llvm import C_FUNCTIONS, Builder, Vector, can_emit, element_type
from .plan import Buffer, Call, Check, Kernel, Literal, Load, Plan
from .prefetch import Prefetcher
from .program import REDUCTIONS, Value
from .tiling import Target

_LARGEST_PRODUCT = 2**22  # In multiplications. Beyond it, BLAS wins by cache blocking and threads.
_LONGEST_SUM = 2**16  # Beyond it, NumPy's pairwise summation keeps more digits.
_MOST_C_CALLS = 256  # Beyond it, NumPy's vectorised exp, log and the like repay the call to Python.
_LARGEST_LOCAL = 64  # In bytes. A buffer this small goes on the stack, and so into registers.


def generates(value: Value) -> bool:
    """Say whether a value is better computed by generated code than by a call to NumPy."""
    if isinstance(value.op, Primitive):
        return False
    first = value.operands[0]
    if value.op is np.matmul:
        small = value.size * first.shape[-1] <= _LARGEST_PRODUCT
        return small and first.shape[-1] <= _LONGEST_SUM
    if value.op in REDUCTIONS:
        return first.size // value.size <= _LONGEST_SUM
    if value.op in C_FUNCTIONS and value.size > _MOST_C_CALLS:
        return False
    return can_emit(value.op, first.dtype, value.dtype)


def write_module(plan: Plan, target: Target) -> str:
    """Return LLVM text that defines `run(pointers, order, count, results, callback)`.

    `pointers` lists the arena and then the plan's sources. `callback(i)` makes the plan's i-th
    call and returns whether it succeeded. `run` returns the number of steps completed.
    """
    code = Builder()
    pointers = _pointers(code, plan)
    code.loop("%count", functools.partial(_write_step, code, plan, target, pointers))

    # LLVM keeps small parameters in registers from step to step only if nothing else can see them.
    kind = "ptr" if plan.calls else "ptr noalias"
    slots = range(len(plan.sources) + 1)
    shared = "ptr noalias %order, i64 %count, ptr noalias %results, ptr %callback"
    bits = 8 * target.vector_bytes
    lines = [
        *code.declarations,
        f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" }}',
        f"define internal i64 @steps({''.join(f'{kind} %p{i}, ' for i in slots)}{shared}) #0 {{",
        *code.locals,
        *code.lines,
        "ret i64 %count }",
        f"define i64 @run(ptr %pointers, {shared}) #0 {{",
        *(f"%a{i} = getelementptr ptr, ptr %pointers, i64 {i}" for i in slots),
        *(f"%p{i} = load ptr, ptr %a{i}" for i in slots),
        f"%done = call i64 @steps({''.join(f'ptr %p{i}, ' for i in slots)}{shared}) noinline",
        "ret i64 %done }",
    ]
    return "\n".join(lines)


def _pointers(code: Builder, plan: Plan) -> dict[Buffer, str]:
    seen_by_numpy = {
        x for call in plan.calls for x in (*call.writes, *(y.buffer for y in call.reads))
    }
    pointers = {}
    for buffer in plan.last_use:
        if buffer.source is not None:
            pointers[buffer] = f"%p{plan.sources.index(buffer.source) + 1}"
        elif buffer.nbytes <= _LARGEST_LOCAL and buffer not in seen_by_numpy:
            kind = f"[{math.prod(buffer.shape)} x {element_type(buffer.dtype, stored=True)}]"
            pointers[buffer] = code.local(kind)
        else:
            pointers[buffer] = code.let(f"getelementptr i8, ptr %p0, i64 {buffer.arena_offset}")
    return pointers


def _write_step(
    code: Builder, plan: Plan, target: Target, pointers: dict[Buffer, str], step: str, _: object
) -> None:
    tables = {x: pointer for x, pointer in pointers.items() if x.source and x.source.kind == "rows"}
    rows = next((table.shape[0] for table in tables), 0)
    order = code.let(f"getelementptr [{rows} x i64], ptr %order, i64 {step}")
    kernels = {task: KernelWriter(task, target) for task in plan.tasks if isinstance(task, Kernel)}
    requests = Prefetcher(code, tables, step).spread(list(kernels.values()))

    def scalar(load: Load) -> Vector:
        kind = element_type(load.dtype, stored=True)
        address = code.let(
            f"getelementptr {kind}, ptr {pointers[load.buffer]}, i64 {load.at.offset}"
        )
        return code.load(address, load.dtype, 1)

    for time, task in enumerate(plan.tasks):
        if isinstance(task, Kernel):
            kept = {x for x in task.writes if x.source or plan.last_use[x] > time}
            writer = kernels[task]
            writer.write(code, pointers, order, kept, requests.get(writer, lambda: None))
        elif isinstance(task, Call):
            succeeded = code.let(f"call i64 %callback(i64 {plan.calls.index(task)})", reuse=False)
            code.leave_unless(code.let(f"icmp ne i64 {succeeded}, 0"), step)
        elif isinstance(task, Check):
            holds = task.holds
            verdict = (
                str(holds.bits[0]) if isinstance(holds, Literal) else code.lane(scalar(holds), 0)
            )
            code.leave_unless(verdict, step)
        code.known.clear()  # Memory has changed, so earlier loads no longer stand.
    result = code.cast(scalar(plan.result), np.dtype(np.float64))
    code.store(code.let(f"getelementptr double, ptr %results, i64 {step}"), result)


# The swaps that `generator.fisher_yates` describes, for each row of `words`.
SHUFFLE = """
define void @run(ptr noalias %words, ptr noalias %orders, i64 %epochs, i64 %n) nounwind {
entry:
  %swaps = sub i64 %n, 1
  br label %epoch
epoch:
  %e = phi i64 [0, %entry], [%e.next, %swapped]
  %order.start = mul i64 %e, %n
  %order = getelementptr i64, ptr %orders, i64 %order.start
  %word.start = mul i64 %e, %swaps
  %word.row = getelementptr i32, ptr %words, i64 %word.start
  br label %swap
swap:
  %i = phi i64 [0, %epoch], [%i.next, %swap]
  %word.at = getelementptr i32, ptr %word.row, i64 %i
  %word = load i32, ptr %word.at
  %left = sub i64 %n, %i
  %left.32 = trunc i64 %left to i32
  %jump.32 = urem i32 %word, %left.32
  %jump = zext i32 %jump.32 to i64
  %here = getelementptr i64, ptr %order, i64 %i
  %there = getelementptr i64, ptr %here, i64 %jump
  %a = load i64, ptr %here
  %b = load i64, ptr %there
  store i64 %a, ptr %there
  store i64 %b, ptr %here
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %swaps
  br i1 %more, label %swap, label %swapped
swapped:
  %e.next = add i64 %e, 1
  %again = icmp ult i64 %e.next, %epochs
  br i1 %again, label %epoch, label %done
done:
  ret void
}
"""
