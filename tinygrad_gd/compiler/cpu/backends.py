"""From a program to something that runs it: as machine code if LLVM is there, or else in NumPy."""

import threading
from collections.abc import Hashable
from types import ModuleType

from ...common.extras import with_llvm
from ...core.kernels import LARGE
from ...ops import Array
from ..passes.plan import Plan
from ..passes.schedule import schedule
from ..tracing.program import Program
from .replay import Replay, Workspace

_MOST_PLANS = 32
_plans: dict[Hashable, tuple[Plan, Program]] = {}
_lock = threading.Lock()


def native_backend() -> ModuleType | None:
    return with_llvm(".compiler.cpu.native")


def plan_for(program: Program, kept: slice = slice(0)) -> Plan:
    """Return a program's plan, from the cache if possible. Its machine code is cached in turn.

    The results that are `kept` are for another program to read.
    """
    numbers = range(len(program.results))
    large = [n for n in numbers if n not in numbers[kept] and program.results[n].size >= LARGE]
    native = native_backend()
    generator = native.code_generator() if native else None
    key = str(program), generator, *large
    with _lock:
        # The program is kept because its listing names some objects by address.
        found = _plans.pop(key, None) or (schedule(program, generator, large), program)
        _plans[key] = found
        if len(_plans) > _MOST_PLANS:
            del _plans[next(iter(_plans))]
    return found[0]


def bind(
    plan: Plan,
    state: list[Array],
    constants: list[Array],
    tables: list[Array],
    workspace: Workspace | None = None,
) -> Replay:
    native = native_backend()
    runner: type[Replay] = native.NativeReplay if native else Replay
    return runner(plan, state, constants, tables, workspace or Workspace())
