"""Looking back at a graph without disturbing it.

The engine keeps only what its rules read, and frees that in `backward()`. But each node has weak
references to its arguments, so whatever is gone can be computed again from what is still alive.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..engine.anomaly import argument_names
from ..engine.modes import QUIET
from ..engine.node import GONE, Node, OpNode
from ..engine.walk import Shares, ancestors
from ..nn import Parameter
from ..ops import Array
from ..tensors import Tensor
from ..tensors.gradients import differentiate, required_node
from ..tensors.tensor import values
from .names import Distinct, Names, key_of, printable, subscript


class Turn(NamedTuple):
    """One node's part in the backward walk."""

    node: Node
    grad: Array
    shares: Shares
    totals: dict[Node, Array]  # Of the nodes that got a share, afterwards.


class Input(NamedTuple):
    """A tensor that an op was given."""

    key: Node | int  # Its node, or a number that identifies a constant.
    value: Array  # Or GONE.


class Recording:
    """The graph behind a tensor, with names and values."""

    def __init__(self, tensor: Tensor, names: Names) -> None:
        self.tensor, self.root = tensor, required_node(tensor)
        self.nodes = ancestors([self.root])
        self.modules = names.modules(self.nodes)
        ranked = names.ranked(self.nodes)[::-1]
        self.named = _views(self.nodes, ranked) | {key_of(x): name for name, x in ranked}
        distinct = Distinct()
        keys = dict.fromkeys([*self.nodes, *(k for node in self.nodes for k in _keys(node))])
        self.names = {key: distinct(self.named[key]) for key in keys if key in self.named}
        for key in keys:
            if key not in self.names:
                self.names[key] = distinct(op_name(key) if isinstance(key, Node) else "constant")

    @cached_property
    def values(self) -> dict[Node, Array]:
        """Return each value that is still alive, or that follows from those."""
        alive: dict[Node, Array] = {}
        for node in self.nodes:
            if isinstance(node, OpNode):
                for (parent, *_), value in zip(node.operands, node.arguments()):
                    if parent is not None and alive.get(parent, GONE) is GONE:
                        alive[parent] = value
        for node in self.nodes:
            if node not in alive and node.variable is not None:
                alive[node] = node.variable._array
        known = dict(alive)
        for node in self.nodes:
            if isinstance(node, OpNode) and known.get(node, GONE) is GONE:
                arguments = _arguments(node, known)
                if not any(argument is GONE for argument in arguments):
                    known[node] = np.asarray(QUIET.copy().run(node.op.compute, *arguments))
        # A write through NumPy counts no version. If one has changed the result, trust nothing.
        result, again = values(self.tensor), known.get(self.root, GONE)
        if again is not GONE and not QUIET.copy().run(np.allclose, again, result, 1e-4, 0, True):
            known = {}
        return {node: x for node, x in known.items() if x is not GONE} | {self.root: result}

    def arguments(self, node: OpNode) -> list[Any]:
        return _arguments(node, self.values)

    def inputs(self, node: Node) -> list[Input]:
        if not isinstance(node, OpNode):
            return [Input(parent, self.values.get(parent, GONE)) for parent in node.parents]
        given = zip(node.operands, self.arguments(node))
        return list(map(Input, _keys(node), (x for operand, x in given if operand[2] is not None)))

    def formula(self, node: Node, renamed: Mapping[Any, str] = {}) -> str:
        """Write the call that made a node, such as `pow(error, 2)`."""
        names = (renamed.get(key) or self.names[key] for key in _keys(node))
        if not isinstance(node, OpNode):
            return f"{op_name(node)}({', '.join(names)})" if node.parents else op_name(node)
        parts = []
        for (_, value, storage, _), label in zip(
            node.operands, argument_names(node.op, len(node.operands))
        ):
            if storage is not None:
                parts.append(next(names))
            elif value is not None and value is not False:
                text = f"{value:.4g}" if isinstance(value, float) else printable(str(value))
                text = subscript(value) if label == "key" and isinstance(value, tuple) else text
                text = text if len(text) <= 24 else text[:23] + "…"
                parts.append(text if label in node.op.gradients else f"{label}={text}")
        return f"{op_name(node)}({', '.join(parts)})"

    def walk(self, gradient: Tensor | None = None, probe: bool = False) -> list[Turn]:
        """Run the engine's backward walk, and leave every `.grad` and the graph as they were.

        With `probe`, a rule that has lost its values passes ones, to try the rules below it.
        """
        turns = []

        def watch(node: Node, grad: Array, shares: Shares, totals: dict[Node, Array]) -> None:
            turns.append(Turn(node, grad, shares, {parent: totals[parent] for parent, _ in shares}))

        freed = [node for node in self.nodes if isinstance(node, OpNode) and not node.saved]
        try:
            for node in freed:
                self._refill(node, probe)
            differentiate([(self.tensor, gradient)], None, True, False, watch)
        finally:
            for node in freed:
                node.saved = []
        return turns

    def _refill(self, node: OpNode, probe: bool) -> None:
        """Give a node's rules back what they read."""
        frame = [*self.arguments(node), self.values.get(node, GONE)]
        owners = [*(operand[0] for operand in node.operands), node]
        for parent, rule in zip(owners, node.op.rules[len(node.operands)]):
            if parent is None or rule is None:
                continue
            read = [
                getattr(owners[i] or frame[i], "shape", GONE) if shape_only else frame[i]
                for i, shape_only in rule.reads
            ]
            if any(value is GONE for value in read):
                if not probe:
                    raise RuntimeError(
                        f"backward() has freed what the rule of {op_name(node)} reads. Run the "
                        "forward pass again, and look before backward() and optimizer.step()."
                    )
                rule, read = rule._replace(function=lambda _, ones: ones), [np.ones(parent.shape)]
            node.saved.append((parent, rule, read, []))


def _keys(node: Node) -> list[Node | int]:
    """Identify each tensor that an op was given."""
    if not isinstance(node, OpNode):
        return list(node.parents)
    tensors = [operand[:2] for operand in node.operands if operand[2] is not None]
    return [parent or _constant_key(weak) for parent, weak in tensors]


def _constant_key(weak: Any) -> int:
    return id(weak if weak() is None else weak())  # A dead array's reference stands in for it.


def _views(nodes: list[Node], ranked: list[tuple[str, Tensor]]) -> dict[Node | int, str]:
    """Name constants like X.T after the tensor whose memory they show."""
    owners = {x._storage: name for name, x in ranked if x._view is None}
    return {
        _constant_key(weak): f"view of {owners[storage]}"
        for node in nodes
        for parent, weak, storage, _ in getattr(node, "operands", ())
        if parent is None and storage in owners
    }


def _arguments(node: OpNode, known: dict[Node, Array]) -> list[Any]:
    """A leaf that was overwritten has lost its old value. Any other node's can be recomputed."""
    return [
        known.get(parent, GONE) if parent and (parent.parents or value is not GONE) else value
        for (parent, *_), value in zip(node.operands, node.arguments())
    ]


def op_name(node: Node) -> str:
    if not node.parents:
        return "parameter" if isinstance(node.variable, Parameter) else "leaf"
    return printable(node.op.name if node.op else node.name().removesuffix("Backward"))
