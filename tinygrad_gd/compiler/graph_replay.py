"""Replaying a call that returns a graph: the forward half now, and the backward half when asked."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..common.restoring import remember
from ..core import errors, kernels
from ..core.node import Node
from ..core.tensor import Tensor, array_of, storage_of, wrap
from ..functions.generator import Generator, remember_streams
from ..ops import Array
from .cpu import backends
from .cpu.replay import to_keep
from .guards.state import State
from .halves import Halves, Outline
from .nodes import CompiledCall, Pending, output_nodes
from .passes.plan import Plan

_MOST_IDLE_BYTES = 2**24  # That a shape may keep for itself while other shapes are being run.


class _Workspace:
    """The memory of one call, from its forward half until its backward half."""

    def __init__(self, owner: GraphReplay) -> None:
        self.owner, self.state = owner, owner.state_arrays
        self.forward = backends.bind(owner.plan, self.state, owner.constants, [])
        self._backward: dict[frozenset[int], Any] = {}

    def run_backward(self, arguments: list[Array], seeds: dict[int, Array]) -> list[Array]:
        owner, arrived = self.owner, frozenset(seeds)
        if arrived not in self._backward:
            state = [*self.state, *self.forward.results[owner.halves.saved]]
            self._backward[arrived] = backends.bind(
                owner.plan_for(arrived), state, owner.constants, []
            )
        replay = self._backward[arrived]
        given = [np.asarray(seeds.get(number, 0)) for number in range(len(owner.outline.order))]
        grads = replay.next_results()
        replay.run_once([*arguments, *given], grads)
        return [to_keep(grad) for grad in grads]


class GraphReplay:
    def __init__(self, halves: Halves, outline: Outline, constants: list[Array]) -> None:
        self.halves, self.outline, self.constants = halves, outline, constants
        self.plan_for = functools.cache(lambda arrived: backends.plan_for(halves.backward(arrived)))
        self.state_arrays: list[Array] = []
        self._idle: list[_Workspace] = []
        values = halves.forward.values
        self._generators = list({value.args[0] for value in values if value.op is ops.draw})
        self._written = {old.args[0].number for old, _ in halves.forward.stores}
        self._borrowed = {(source.kind, source.number) for source in halves.borrowed}

    def attach(self, plan: Plan, state: State) -> str:
        """Work on a state from now on, and return the name of the back end."""
        self.plan = plan
        kernels.expect_long_run()  # For the loss and the optimiser, which stay outside.
        if list(map(id, state.arrays)) != list(map(id, self.state_arrays)):
            self.state_arrays, self._idle = state.arrays, []
        self._idle = self._idle or [_Workspace(self)]
        held = [
            (n, x.thing) for n, x in enumerate(state.objects) if issubclass(type(x.thing), Tensor)
        ]
        numbered = [(state.array_numbers[id(array_of(x))], x) for _, x in held]
        self._leaves = {~n: x for n, x in held if ~n in self.outline.inputs}
        self._updated = [x for number, x in numbered if number in self._written]
        self._read = [(("state", n), x) for n, x in numbered if n not in self._written]
        return self._idle[0].forward.backend

    def rest(self) -> None:
        """Give up memory that is not in use, if it is large."""
        if self._idle and self.plan.arena_bytes * len(self._idle) > _MOST_IDLE_BYTES:
            self._idle.clear()

    def run(
        self, tensors: list[Tensor], rerun: Callable[[], list[Tensor]]
    ) -> tuple[list[Array], list[Node]]:
        """Run the forward half. Return its results, and a node for each output."""
        idle = self._idle
        space = idle.pop() if idle else _Workspace(self)
        arguments = list(map(array_of, tensors))
        read = [*self._read, *((("argument", i), x) for i, x in enumerate(tensors))]
        stamps = [
            (source, x, array_of(x), storage_of(x), storage_of(x).version) for source, x in read
        ]
        before = [(x, array_of(x).copy()) for x in self._updated]
        rewind = remember_streams(self._generators)
        results = space.forward.next_results()
        space.forward.run_once(arguments, results)

        def run_backward(seeds: dict[int, Array]) -> list[Array]:
            for source, _, array, storage, version in stamps:
                if storage.version != version and source in self._borrowed:
                    raise errors.overwritten(call(), array.shape)
            return space.run_backward(arguments, seeds)

        def rerun_as_it_was() -> list[Tensor]:
            for _, x, array, storage, version in stamps:
                if storage.version != version or array_of(x) is not array:
                    raise errors.overwritten(call(), array.shape)
            return _as_before(rerun, before, self._generators, rewind)

        inputs = {n: self._leaves[n] if n < 0 else tensors[n] for n in self.outline.inputs}
        pending = Pending(run_backward, lambda: idle.append(space), rerun_as_it_was)
        node = CompiledCall(self.outline, inputs, pending)
        call = weakref.ref(node)
        return results, output_nodes(node)


def _as_before(
    function: Callable[[], list[Tensor]],
    contents: list[tuple[Tensor, Array]],
    generators: list[Generator],
    rewind: Callable[[], None],
) -> list[Tensor]:
    """Call a function with some tensors and random streams as they were, and leave no trace."""
    put_back = remember(tensor for tensor, _ in contents)
    resume = remember_streams(generators)
    try:
        for tensor, array in contents:
            tensor.data = wrap(array.copy())
        rewind()
        return function()
    finally:
        put_back()
        resume()
