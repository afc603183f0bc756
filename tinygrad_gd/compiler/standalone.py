"""One primitive, rule or optimiser's update as a kernel of its own, for the plain loop.

These are our own pure functions of arrays, so they need no guards: `core/kernels.py` calls a kernel
only with arguments of the shapes, strides and dtypes that it was made for.
"""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..ops import Array, ArrayFunction, Shape
from .cpu import native
from .cpu.replay import aligned
from .guards.memory import can_write
from .passes.plan import Plan
from .passes.schedule import schedule
from .tracing.program import INPUT, Program, Source, Value, element_strides
from .tracing.trace import in_order
from .tracing.tracer import Tracer, Untraceable

_MOST_VALUES = 4000  # A longer program, such as a long sequence unrolled, is too slow to compile.
_MOST_KEPT_BYTES = 2**26
_DOUBLE = np.dtype(np.float64)


class _Float(Tracer):
    """A Python float that is read on each call. Beside an array, it takes that array's dtype."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        dtype = next((x.dtype for x in args if type(x) is Tracer), None)
        plain = [np.astype(x, dtype or _DOUBLE) if _is_float(x) else x for x in args]
        result = getattr(ufunc, method)(*plain, **kwargs)
        return _Float(result.value) if dtype is None else result


def _is_float(x: object) -> bool:
    return type(x) is _Float


def _stand_in(number: int, arg: Any, floats_vary: bool) -> Any:
    if floats_vary and type(arg) is float:
        return _Float(Value(INPUT, (Source("state", number, ()),), (), _DOUBLE))
    if not isinstance(arg, np.ndarray | np.generic):
        return arg
    if not (arg.size and arg.flags.aligned and arg.dtype.isnative and arg.dtype.char != "e"):
        raise Untraceable
    source = Source("state", number, element_strides(arg))
    return Tracer(Value(INPUT, (source,), arg.shape, arg.dtype))


def kernel_for(
    function: ArrayFunction, args: Sequence[Any], result: Array, shape: Shape | None, updates: bool
) -> Standalone | None:
    """Compile a call that has just given `result` in NumPy, unless nothing would be gained."""
    outputs = [] if updates else list(result) if type(result) is tuple else [result]
    if shape is not None and result.shape != shape:
        outputs = [ops.sum_to(result, shape)]
    arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
    if any(not out.size or any(np.may_share_memory(out, x) for x in arrays) for out in outputs):
        return None
    likes = [np.empty_like(out) for out in outputs]  # Results must lie in memory as NumPy's do.
    try:
        program = _traced(function, args, likes)
    except Exception:  # The real arrays gave no error, so this is the tracer's limit.
        return None
    plan = schedule(program, native.code_generator(), range(len(likes)))
    if plan.calls or len(plan.handed_over) < len(likes):
        return None
    written = [old.args[0].number for old, _ in program.stores]
    return Standalone(function, plan, args, likes, written)


def _traced(function: ArrayFunction, args: Sequence[Any], likes: list[Array]) -> Program:
    """Trace a function that returns arrays like these, or else updates its arguments."""
    stand_ins = [_stand_in(number, arg, not likes) for number, arg in enumerate(args)]
    inputs = [(x, x.value) for x in stand_ins if isinstance(x, Tracer)]
    returned = function(*stand_ins)
    stores = [(old, x.value) for x, old in inputs if x.value is not old]
    results = []
    for out, like in zip(returned if type(returned) is tuple else [returned], likes):
        out = out if out.shape == like.shape else ops.sum_to(out, like.shape)
        if stores or (out.shape, out.dtype) != (like.shape, like.dtype):
            raise Untraceable
        in_memory_order = np.argsort(np.negative(like.strides), stable=True).tolist()
        results.append(out.transpose(tuple(in_memory_order)).value)
    values = in_order([*results, *(value for store in stores for value in store)])
    if len(values) > _MOST_VALUES:
        raise Untraceable
    return Program(values, stores, results)


class _Scratch(threading.local):
    """Memory for the temporaries of whichever kernel is running. New memory costs page faults."""

    memory = aligned(0)

    def of_size(self, size: int) -> Array:
        if size > _MOST_KEPT_BYTES:
            return aligned(size)
        if size > len(self.memory):
            self.memory = aligned(size)
        return self.memory


_scratch = _Scratch()


class Standalone:
    """Machine code that is handed new arrays on each call, and holds on to none."""

    def __init__(
        self,
        function: ArrayFunction,
        plan: Plan,
        args: Sequence[Any],
        likes: list[Array],
        written: list[int],
    ) -> None:
        """It takes arguments like `args`, and writes to some or returns arrays like `likes`."""
        self.plan, self._in_numpy, self._written = plan, function, written
        self._results = [(x.shape, x.dtype, None, 0, x.strides) for x in likes]
        # The code is handed the arguments, then the results, and last the memory for temporaries.
        places = [x.number + len(args) * (x.kind == "result") for x in plan.sources]
        self._code = native.MachineCode(plan, list(enumerate([len(args) + len(likes), *places])))
        # Where a 0-d array stands now, a later call may have a NumPy scalar, which has no address.
        self._scalars = [n for n in places if n < len(args) and not np.ndim(args[n])]

    def __call__(self, args: Sequence[Any]) -> Array:
        if self._written and not self._can_write(args):
            return self._in_numpy(*args)
        results = [np.ndarray(*layout) for layout in self._results]
        arrays = [*args, *results, _scratch.of_size(self.plan.arena_bytes)]
        for number in self._scalars:
            arrays[number] = np.asarray(arrays[number])
        # One kernel's own time would mislead a pacer: run alone, it lets the helpers doze.
        if not self._code.run(self._code.one_step, arrays, True):
            return self._in_numpy(*args)  # A check has failed, and NumPy will say why.
        return results[0] if len(results) == 1 else tuple(results)

    def _can_write(self, args: Sequence[Any]) -> bool:
        arrays = [x for x in args if type(x) is np.ndarray]
        if len({id(x) for x in arrays if x.flags.owndata}) == len(arrays):
            return True
        others = [x for i, x in enumerate(args) if type(x) is np.ndarray and i not in self._written]
        return can_write([args[i] for i in self._written], others)
