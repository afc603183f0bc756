"""What a recorded call handed back, and how to make the same again after a replay.

A tensor that the step was given or can reach is handed back itself, and a view of one as a view.
Anything else is a copy of a result of the program.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..common.trees import leaves, map_leaves
from ..core import views
from ..core.node import Node, OpNode
from ..core.tensor import array_of, node_of, required_node, storage_of, wrap
from ..core.walk import ancestors
from ..functions import Tensor
from ..ops import Array
from .cpu.replay import to_keep
from .guards.arguments import is_plain_branch
from .guards.kinds import is_atom
from .guards.state import State
from .halves import NeedsPython, SplittingTrace


class Parts(NamedTuple):
    """What a replay makes its results from."""

    made: list[Any]  # The arguments, and then the objects made so far.
    arrays: list[Array]  # The program's results.
    nodes: list[Node]  # For those that have a graph.
    state: State


Maker = Callable[[Parts], Any]


class _Slot(int):
    """Stands for an argument, or for a made object. Those are numbered after the arguments."""


def has_live_graph(tensor: Tensor) -> bool:
    """Say whether `backward()` could still be called through a tensor."""
    node = node_of(tensor)
    nodes = ancestors([node]) if node is not None and not node.is_leaf else []
    return bool(nodes) and not any(isinstance(x, OpNode) and x.is_freed for x in nodes)


def _first_result(parts: Parts) -> Tensor:
    return wrap(to_keep(parts.arrays[0]))


class Results:
    def __init__(self, returned: Any, effects: list[Effect], makers: list[Maker]) -> None:
        self.returned, self.effects, self.makers = returned, effects, makers
        self.is_one_copy = type(returned) is _Slot and not effects and makers == [_first_result]

    def deliver(
        self, tensors: list[Tensor], results: list[Array], nodes: list[Node], state: State
    ) -> Any:
        """Do to the arguments what the step did, and return what it returns. It can be repeated."""
        if self.is_one_copy:
            return wrap(to_keep(results[0]))
        made: list[Any] = tensors.copy()
        parts = Parts(made, results, nodes, state)
        for make in self.makers:
            made.append(make(parts))
        for position, values, grad, requires_grad in self.effects:
            x = tensors[position].requires_grad_(requires_grad)
            if values is not None:
                x.detach().copy_(wrap(results[values]))
            x.grad = None if grad is None else made[grad]
        if type(self.returned) is _Slot:
            return made[self.returned]
        return map_leaves(lambda x: made[x] if type(x) is _Slot else x, self.returned)


# What became of an argument: its place, the result that it holds, its gradient, requires_grad.
Effect = tuple[int, int | None, _Slot | None, bool]


class ResultPlanner:
    """Works out `results`, and the `arrays` that the program must compute for them."""

    def __init__(
        self, trace: SplittingTrace, state: State, tensors: list[Tensor], returned: Any
    ) -> None:
        self.trace, self.state, self.tensors = trace, state, tensors
        self.arrays: list[Array] = []
        self.outputs: list[Tensor] = []  # Those that `backward()` can be called through.
        self._makers: list[Maker] = []
        self._slots = {id(x): _Slot(i) for i, x in reversed(list(enumerate(tensors)))}
        held = [x.thing for x in state.objects if issubclass(type(x.thing), Tensor)]
        self._owners = {id(array_of(x)): x for x in (*held, *tensors)}
        handed: list[Any] = [*leaves(returned, self._is_rebuilt), *(x.grad for x in tensors)]
        distinct = {id(x): x for x in handed if issubclass(type(x), Tensor)}
        self._sharers = Counter(storage_of(x) for x in distinct.values())
        self._sharers.update(storage_of(x) for x in self._owners.values())
        shape = map_leaves(self._slot, returned, descend=self._is_rebuilt)
        effects = [effect for i, x in enumerate(tensors) if (effect := self._effect(i, x))]
        self.results = Results(shape, effects, self._makers)

    def _is_rebuilt(self, thing: object) -> bool:
        return is_plain_branch(thing) and id(thing) not in self.state.numbers

    def _effect(self, position: int, x: Tensor) -> Effect | None:
        node, grad = self.trace.graph_before[position]
        is_moved = node_of(x) is not node
        if (is_moved and not x.is_leaf) or array_of(x) is not self.trace.batch[position]:
            deed = "puts an argument into the graph in place, or assigns its .data"
            self.trace.refuse(deed, "Work on a clone() of it")
            return None
        values = self._computed(x) if self.trace.has_written(array_of(x)) else None
        if values is None and not is_moved and x.grad is grad:
            return None
        return position, values, self._slot(x.grad), x.requires_grad

    def _computed(self, x: Tensor) -> int:
        self.arrays.append(array_of(x))
        return len(self.arrays) - 1

    def _slot(self, thing: Any) -> Any:
        if is_atom(thing):
            return thing
        if id(thing) not in self._slots:
            self._makers.append(self._maker(thing))
            self._slots[id(thing)] = _Slot(len(self.tensors) + len(self._makers) - 1)
        return self._slots[id(thing)]

    def _maker(self, thing: Any) -> Maker:
        if (number := self.state.numbers.get(id(thing))) is not None:
            return lambda parts: parts.state.objects[number].thing
        if type(thing) is not Tensor or vars(thing):
            kind = "tensor with attributes" if type(thing) is Tensor else type(thing).__name__
            self.trace.refuse(f"returns a {kind}", "Return tensors, tuples or dicts")
            return lambda parts: None
        make, grad = self._memory_maker(thing), self._slot(thing.grad)
        requires_grad = thing.requires_grad and thing.is_leaf
        if requires_grad and required_node(thing).hooks:
            self.trace.refuse("returns a tensor with a hook", "Register the hook outside the step")
        if grad is None and not requires_grad:
            return make

        def make_leaf(parts: Parts) -> Tensor:
            leaf: Tensor = make(parts).requires_grad_(requires_grad)
            leaf.grad = None if grad is None else parts.made[grad]
            return leaf

        return make_leaf

    def _memory_maker(self, x: Tensor) -> Maker:
        owner, is_live = self._owners.get(id(array_of(x))), has_live_graph(x)
        if owner is not None and owner is not x and not is_live:
            slot = self._slot(owner)
            return lambda parts: parts.made[slot].detach()
        view = views.view_of(x)
        if self._sharers[storage_of(x)] > 1 and view is not None and not view.is_hidden:
            slot, steps = self._slot(view.base), view.steps()
            return lambda parts: views.cut(parts.made[slot], steps)
        is_shared = self._sharers[storage_of(x)] > 1 or storage_of(x).exported
        others = [*(array_of(other) for other in self._owners.values()), *self.state.raw]
        if is_shared and any(np.may_share_memory(array_of(x), other) for other in others):
            self.trace.refuse("returns memory that something else shows", "Return a clone()")
        self._owners[id(array_of(x))] = x
        number, array, output = self._computed(x), array_of(x), len(self.outputs)
        self.outputs += [x] if is_live else []
        if number == 0 and array.flags.c_contiguous and not is_live:
            return _first_result
        # Dropout draws in the order of memory, so the copy must be laid out as the original is.
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        back, is_plain = [order.index(axis) for axis in range(array.ndim)], array.flags.c_contiguous

        def make(parts: Parts) -> Tensor:
            result = parts.arrays[number]
            result = to_keep(result) if is_plain else result.transpose(order).copy().transpose(back)
            return wrap(result, parts.nodes[output] if is_live else None)

        return make

    def places_of_outputs(self, returned: Any) -> list[tuple[int, bool]]:
        """Say which leaf of the results each output is, or is the base of."""
        places: dict[int, tuple[int, bool]] = {}
        for position, leaf in enumerate(leaves(returned, is_plain_branch)):
            view = views.view_of(leaf) if issubclass(type(leaf), Tensor) else None
            places |= {id(view.base): (position, True)} if view else {}
            places[id(leaf)] = position, False
        if not all(id(x) in places for x in self.outputs):
            raise NeedsPython("it leaves a gradient that has a graph")
        return [places[id(x)] for x in self.outputs]


def outputs_at(returned: Any, places: list[tuple[int, bool]]) -> list[Tensor]:
    found = leaves(returned, is_plain_branch)
    return [_base_of(found[i]) if is_base else found[i] for i, is_base in places]


def _base_of(x: Tensor) -> Tensor:
    view = views.view_of(x)
    return x if view is None else view.base
