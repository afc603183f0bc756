"""One traced call: its program, when replaying it is right, and what a replay must hand back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.modes import mode
from ..engine.node import OpNode
from ..engine.walk import ancestors
from ..ops import Array
from ..tensors import Tensor
from ..tensors.tensor import node_of, wrap
from . import backends
from .plan import Plan
from .purity import ATOMS
from .replay import Replay
from .state import State
from .trace import Trace
from .trees import map_leaves
from .watch import Pin, reference_counts


class _Result(int):
    """Stands for one of the program's results in what the step returned."""


def arrays_of(tensors: list[Tensor]) -> list[Array]:
    """The program's arguments: the tensors that a step is given, then their gradients."""
    arrays, grads = [], []
    for x in tensors:
        arrays.append(x._array)
        if x._grad is not None:
            grads.append(x._grad._array)
    return arrays + grads


def run_traced(trace: Trace, step: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    outer, mode.trace = mode.trace, trace
    try:
        return step(*args, **kwargs)
    finally:
        mode.trace = outer


def has_live_graph(tensor: Tensor) -> bool:
    """Say whether `backward()` could still be called through a tensor."""
    node = node_of(tensor)
    nodes = ancestors([node]) if node is not None and node.parents else []
    return bool(nodes) and not any(isinstance(x, OpNode) and not x.saved for x in nodes)


class Recording:
    """What a step did to the state `after`, to its argument `tensors`, and what it `returned`."""

    def __init__(
        self, trace: Trace, after: State, signature: object, tensors: list[Tensor], returned: Any
    ) -> None:
        self.signature, self.settings, self.constants = signature, trace.settings, trace.constants
        self.facts = after.facts(trace.settings)
        self.is_differentiable = False
        results: list[Array] = []

        def slot(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                self.is_differentiable |= has_live_graph(leaf)
                results.append(leaf._array)
                return _Result(len(results) - 1)
            if not isinstance(leaf, ATOMS):
                trace.refuse(f"returns a {type(leaf).__name__}; return tensors, tuples or dicts")
            return leaf

        self.returned = map_leaves(returned, slot)
        # For each argument that the step changed: its new values, and its new gradient.
        self.changes: list[tuple[int, Any, Any, bool]] = []
        for i, x in enumerate([] if trace.gathers else tensors):
            if not x.is_leaf or x._array is not trace.batch[i]:
                trace.refuse("puts an argument into the graph in place, or assigns its .data")
            elif trace.has_written(x._array) or x.requires_grad:
                values = slot(x.detach()) if trace.has_written(x._array) else None
                self.changes.append((i, values, slot(x._grad), x.requires_grad))
        self.program = trace.finish(results, after)
        self.plan: Plan | None = None
        self.replay: Replay | None = None
        self._state: State | None = None
        self._tables: list[Array] = []
        self._written = (
            {old.args[0].number for old, _ in self.program.stores} if self.program else set()
        )
        # Where the step makes a new tensor or new memory each time, a replay reuses the last one.
        self._renewed = [
            (place, part)
            for place, (old, new) in enumerate(zip(trace.state.tensors, after.tensors))
            for part in (0, 1)
            if old[part] is not new[part]
        ]

    def attach(self, state: State, tables: list[Array]) -> Replay:
        """Make the replay work on a state that has the same facts, and perhaps other arrays."""
        assert self.program is not None
        if state is not self._state or tables is not self._tables or self.replay is None:
            given = [*state.arrays, *tables]
            if self.replay is None or list(map(id, given)) != list(map(id, self._given)):
                self.plan = self.plan or backends.plan_for(self.program)
                self.replay = backends.bind(self.plan, state.arrays, self.constants, tables)
            self._state, self._tables = state, tables
            self._given: list[Array] = given
            self._storages = [storage for _, storage, n in state.tensors if n in self._written]
            self._storage_ids = {id(storage.thing) for storage in self._storages}
            pins: Any = [state.tensors[place][part] for place, part in self._renewed]
            self._reused: list[Pin] = pins
            self._reused_storages = [p for p in pins if not isinstance(p.thing, Tensor)]
            self._counts = [state.references[id(p.thing)] + 2 for p in pins]
        self.replay.load_settings(state.settings)
        return self.replay

    def would_overwrite(self) -> bool:
        """Say whether the user has kept something, such as a `.grad`, that a replay would reuse."""
        if reference_counts(self._reused) != self._counts:
            return True
        for storage in self._reused_storages:  # noqa: SIM110 (a generator is slower)
            if storage.thing.exported:
                return True
        return False

    def suits(self, tensors: list[Tensor]) -> bool:
        """Say whether the arguments are as separate, from the state and each other, as it needs."""
        for x in tensors:
            if id(x._storage) in self._storage_ids:
                return False
        if not self.changes:
            return True
        arrays = arrays_of(tensors)
        return all(
            tensors[i].is_leaf
            and not getattr(tensors[i]._node, "hooks", None)
            and (values is None or arrays[i].flags.writeable)
            and sum(np.may_share_memory(arrays[i], x) for x in (*arrays, *self._given)) == 1
            for i, values, _, _ in self.changes
        )

    def run(self, tensors: list[Tensor]) -> tuple[bool, Any]:
        """Replay the step once. Return whether that succeeded, and what the step returns."""
        replay: Any = self.replay
        if not replay.run_once(arrays_of(tensors)):
            return False, None
        for storage in self._storages:
            storage.thing.version += 1
        results = replay.results
        for i, values, grad, requires_grad in self.changes:
            x = tensors[i].requires_grad_(requires_grad)
            if values is not None:
                x.detach().copy_(wrap(results[values]))
            x._grad = None if grad is None else wrap(results[grad].copy())
        if type(self.returned) is _Result:
            return True, wrap(results[self.returned].copy())
        return True, map_leaves(
            self.returned, lambda x: wrap(results[x].copy()) if type(x) is _Result else x
        )
