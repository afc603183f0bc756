"""`compile`: a function or module that behaves as the original does, only faster."""

import functools
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ..nn import Module
from .guards.kinds import Transparent
from .passes.formulas import Apply, parts
from .passes.plan import Call, Parallel, Plan, Task, kernels_of
from .step import CompiledStep
from .tracing.program import name_of

# They tune PyTorch's compiler, and change no result.
_PYTORCHS_TUNING = {"backend", "dynamic", "fullgraph", "mode", "options"}


def compile(model: Any = None, *, disable: bool = False, **options: Any) -> Any:
    """Return a training step, any function of tensors, or a module, compiled.

    Each call gives what the original would give, up to rounding, whatever has changed since the
    last. What cannot be replayed runs as plain Python, with one warning that says why.
    """
    if unknown := sorted(options.keys() - _PYTORCHS_TUNING):
        raise TypeError(f"compile() has no option {unknown[0]}=. Leave it out.")
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(
            f"compile() takes a function or a module, not a {type(model).__name__}. "
            "Write compile(step), not compile(step(x, y))."
        )
    function = CompiledFunction(model, not disable)
    return _compiled_module(model, function) if isinstance(model, Module) else function


class CompiledFunction(Transparent):
    def __init__(self, step: Callable[..., Any], enabled: bool) -> None:
        named = step if type(step) in (types.FunctionType, types.MethodType) else type(step)
        functools.update_wrapper(self, named, updated=())
        self.__wrapped__ = step
        self.step, self._compiled = step, CompiledStep(step, enabled)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self.step,)

    @property
    def backend(self) -> str:
        """How the last call ran: "native", "numpy" or "eager"."""
        return self._compiled.last_call

    def report(self) -> str:
        """Describe the programs and their kernels, the guards, and the reason for any fallback."""
        compiled = self._compiled
        lines = [f"The last call ran: {self.backend}."]
        if compiled.reason:
            lines.append(f"Fallback: {compiled.reason}.")
        for state in compiled.states[:1]:
            lines.append(
                "Guards: the arguments' shapes, dtypes and constants; the grad mode; and "
                f"{len(state.facts)} facts about the Python objects that the step has read, "
                f"among them {len(state.arrays)} tensors and {len(state.raw)} NumPy arrays."
            )
        for number, (signature, recording) in enumerate(reversed(compiled.recordings), 1):
            shapes = ", ".join(_shapes(signature)) or "no tensors"
            lines.append(f"Program {number}, for arguments {shapes}:")
            if recording.python_because is not None:
                lines.append(f"  It runs as Python, because {recording.python_because}.")
            elif recording.plan is None:
                lines.append("  Traced, and compiled when it is next needed.")
            else:
                lines += _tasks(recording.plan)
            if recording.graph is not None:
                lines.append("  It keeps values for a backward half, which no_grad() would spare.")
        return "\n".join(lines)


def _shapes(facts: Any) -> list[str]:
    """List the tensors in a signature."""
    if not isinstance(facts, tuple):
        return []
    if len(facts) == 4 and isinstance(facts[1], np.dtype):
        return [f"{facts[1]}{list(facts[0])}"]
    return [shape for part in facts for shape in _shapes(part)]


def _tasks(plan: Plan) -> list[str]:
    settings = sum(source.kind == "setting" for source in plan.sources)
    summary = f"  {plan.arena_bytes:,} bytes of temporaries; {settings} settings read at each call"
    return [summary, *(f"  {_task(task)}" for task in plan.tasks)]


def _task(task: Task) -> str:
    if isinstance(task, Call):
        reason = f": it {task.reason}" if task.reason else ""
        return f"NumPy {name_of(task.op).partition('@')[0]} {list(task.out.shape)}{reason}"
    if not (kernels := kernels_of(task)):
        return "check"
    kernel = kernels[0]
    formulas = {*kernel.hot, *(formula for _, formula in kernel.stores)}
    applied = {part for formula in formulas for part in parts(formula) if isinstance(part, Apply)}
    counts = Counter(sorted(name_of(part.op) for part in applied))
    work = ", ".join(name if n == 1 else f"{name} ×{n}" for name, n in counts.items()) or "copy"
    over = kernel.reduction and f" {kernel.reduction.combine.__name__} over {list(kernel.extent)}"
    if isinstance(task, Parallel):
        return (
            f"{task.chunks} chunks of kernel {list(kernel.shape[task.depth :])}{over or ''}: {work}"
        )
    return f"kernel {list(kernel.shape)}{over or ''}: {work}"


def _compiled_module(module: Module, function: CompiledFunction) -> Any:
    """Return a twin with the very same attributes, so that either can be trained or saved."""

    attributes = {
        "__module__": "compiled",  # The guards follow it as they would a class of the user's.
        "__new__": lambda cls, *args, **kwargs: type(module)(*args, **kwargs),
        "__call__": staticmethod(function),
        "__reduce_ex__": lambda self, protocol: (compile, (module,)),
        "_orig_mod": module,
        "backend": property(lambda self: function.backend),
        "report": lambda self: function.report(),
    }
    twin: Module = object.__new__(type(type(module).__name__, (type(module),), attributes))
    object.__setattr__(twin, "__dict__", vars(module))
    return twin
