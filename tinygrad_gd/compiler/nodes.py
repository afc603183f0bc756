"""How a replayed call sits in the graph: as one node, with a small one on top for each output."""

import weakref
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np

from ..core import errors
from ..core.bundles import Bundle
from ..core.modes import mode
from ..core.node import Node, Revive, Shares
from ..core.tensor import Tensor, borrow, required_node, wrap
from ..ops import Array
from .cpu.replay import StepFailed
from .halves import Outline, pull_back


class Pending(NamedTuple):
    """What a call leaves for its backward pass."""

    run: Callable[[dict[int, Array]], list[Array]]  # From the outputs' gradients to the inputs'.
    finish: Callable[[], None]  # Gives back the memory in which the forward half left its values.
    rerun: Callable[[], list[Tensor]]  # Computes the outputs again in Python, with their graph.


class CompiledCall(Node):
    def __init__(self, outline: Outline, inputs: dict[int, Tensor], pending: Pending) -> None:
        super().__init__(Bundle.shape, Bundle.dtype)
        self.outline, self.pending = outline, pending
        self.inputs = {number: required_node(x) for number, x in inputs.items()}
        self._finish = weakref.finalize(self, pending.finish)
        self._unused = set(outline.order)  # The outputs that have not had their last turn.

    @property
    def parents(self) -> list[Node]:
        return list(self.inputs.values())

    def name(self) -> str:
        return "CompiledFunctionBackward"

    @property
    def can_replay(self) -> bool:
        return self._finish.alive

    def backward(
        self, grad: Array, wanted: Container[Node] | None, revive: Revive | None
    ) -> Shares:
        try:
            grads = self.pending.run(grad)
        except StepFailed as failure:
            raise RuntimeError(f"The backward pass of a compiled call failed: {failure}") from None
        reached = set().union(*(self.outline.inputs_of[number] for number in grad))
        return [
            (self.inputs[number], share)
            for number, share in zip(self.outline.inputs, grads)
            if number in reached and (wanted is None or self.inputs[number] in wanted)
        ]

    def pull_in_python(
        self, number: int, grad: Array, earlier: dict[int, Node], on_tensors: bool
    ) -> Shares:
        """Return one output's shares for the inputs, and for the `earlier` outputs on its way."""
        outputs = self.pending.rerun()
        stops = {required_node(outputs[i]): node for i, node in earlier.items()}
        stops |= {node: node for node in self.inputs.values()}
        seed = grad if on_tensors else wrap(np.asarray(grad))
        found = pull_back([(outputs[number], seed)], stops.keys(), mode.grad_enabled)
        return [(stops[node], x if on_tensors else borrow(x)) for node, x in found.items()]

    def release(self) -> None:
        if self.outline.saves_values:
            self._finish()
            self.pending = self.pending._replace(run=lambda seeds: [])

    def release_output(self, number: int) -> None:
        """Once no output is left, the arguments need not be kept for a rerun."""
        self._unused.discard(number)
        if not self._unused and self.outline.saves_values:
            self.pending = self.pending._replace(rerun=list)


class CompiledOutput(Node):
    """It only labels its gradient, so that the backward half runs once for all the outputs."""

    is_freed = False

    def __init__(
        self, call: CompiledCall, number: int, layout: Any, earlier: dict[int, Node]
    ) -> None:
        super().__init__(*layout)
        self.call, self.number, self.earlier = call, number, earlier

    @property
    def parents(self) -> list[Node]:
        return [self.call, *self.earlier.values()]

    def name(self) -> str:
        return self.call.name()

    def backward(
        self, grad: Array, wanted: Container[Node] | None, revive: Revive | None
    ) -> Shares:
        if self.is_freed:
            raise errors.freed(self)
        # The backward half does not show what reaches one output by way of another.
        is_observed = any(wanted is not None or x.hooks or x.keeper for x in self.earlier.values())
        if revive is None and self.call.can_replay and not is_observed:
            return [(self.call, Bundle({self.number: grad}))]
        shares = self.call.pull_in_python(self.number, grad, self.earlier, revive is not None)
        return [share for share in shares if wanted is None or share[0] in wanted]

    def release(self) -> None:
        self.is_freed = self.call.outline.saves_values
        self.call.release_output(self.number)


def output_nodes(call: CompiledCall) -> list[Node]:
    nodes: dict[int, Node] = {}
    for number in call.outline.order:
        earlier = {i: nodes[i] for i in call.outline.outputs_of[number]}
        nodes[number] = CompiledOutput(call, number, call.outline.layouts[number], earlier)
    return [nodes[number] for number in range(len(nodes))]
