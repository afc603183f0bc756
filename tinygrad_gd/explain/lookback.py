"""Looking back at a graph without disturbing it.

The engine keeps only what its rules read, and frees that in `backward()`. But each node has weak
references to its arguments, so whatever is gone can be computed again from what is still alive.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..common.restoring import remember
from ..core.anomaly import GONE, argument_names, last_seen
from ..core.modes import QUIET, uncompiled
from ..core.node import Edge, Node, OpNode, Shares
from ..core.tensor import array_of, differentiate, required_node, storage_of, values
from ..core.views import view_of
from ..core.walk import ancestors
from ..functions import Tensor
from ..nn import Parameter
from ..ops import Array
from .names import Distinct, Names, call_stacks, key_of, printable, subscript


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


class Lookback:
    """The graph behind a tensor, with names and values."""

    def __init__(self, tensor: Tensor, names: Names) -> None:
        self.tensor, self.root = tensor, required_node(tensor)
        self.nodes = ancestors([self.root])
        self.modules = names.modules(self.nodes)
        self.stacks = call_stacks(self.nodes)
        self.results = {call: node for node, stack in self.stacks.items() for call in stack}
        self.is_freed = any(isinstance(node, OpNode) and node.is_freed for node in self.nodes)
        ranked = names.ranked(self.nodes)[::-1]
        owners = {storage_of(x): (name, x) for name, x in ranked if view_of(x) is None}
        constants = [edge for node in self.nodes for edge in edges(node) if edge.parent is None]
        self._views = {edge: owners[edge.storage] for edge in constants if edge.storage in owners}
        self.named: dict[Node | int, str] = {
            _constant_key(edge.array): f"view of {name}" for edge, (name, _) in self._views.items()
        }
        self.named |= {key_of(x): name for name, x in ranked}
        distinct = Distinct()
        keys = dict.fromkeys([*self.nodes, *(k for node in self.nodes for k in _keys(node))])
        self.names = {key: distinct(self.named[key]) for key in keys if key in self.named}
        for key in keys:
            if key not in self.names:
                self.names[key] = distinct(self._own_name(key))

    def _own_name(self, node: Node | int) -> str:
        """A layer's result is `linear2`, and an op inside one is `self_attn.softmax`."""
        if not isinstance(node, Node):
            return "constant"
        path = self.modules[stack[-1][0]] if (stack := self.stacks.get(node)) else ""
        is_number = path.rpartition(".")[2].isdigit()  # Alone, it would read as a constant.
        if stack and not is_number and self.results[stack[-1]] is node:
            return path
        return f"{path}.{op_name(node)}".removeprefix(".")

    @cached_property
    def values(self) -> dict[Node, Array]:
        """Return each value that is still alive, or that follows from those."""
        known: dict[Node, Array] = {}
        for node in self.nodes:
            if isinstance(node, OpNode):
                for edge in edges(node):
                    if edge.parent is not None and known.get(edge.parent, GONE) is GONE:
                        known[edge.parent] = last_seen(edge)
        for node in self.nodes:
            if node not in known and node.variable is not None:
                known[node] = array_of(node.variable)
        for node in self.nodes:
            if isinstance(node, OpNode) and known.get(node, GONE) is GONE:
                arguments = self._arguments(node, known)
                if not any(argument is GONE for argument in arguments):
                    known[node] = np.asarray(QUIET.copy().run(node.op.compute, *arguments))
        # A write through NumPy counts no version. If one has changed the result, trust nothing.
        result, again = values(self.tensor), known.get(self.root, GONE)
        if again is not GONE and not QUIET.copy().run(np.allclose, again, result, 1e-4, 0, True):
            known = {}
        return {node: x for node, x in known.items() if x is not GONE} | {self.root: result}

    def arguments(self, node: OpNode) -> list[Any]:
        return self._arguments(node, self.values)

    def _arguments(self, node: OpNode, known: dict[Node, Array]) -> list[Any]:
        return [self._recover(x, known) if isinstance(x, Edge) else x for x in node.inputs]

    def _recover(self, edge: Edge, known: dict[Node, Array]) -> Array:
        """A leaf that was overwritten has lost its old value. Other nodes' are recomputed."""
        value = last_seen(edge)
        if edge.parent and (not edge.parent.is_leaf or value is not GONE):
            return known.get(edge.parent, GONE)
        if value is GONE and edge in self._views and edge.version == edge.storage.version:
            # Take it for a flattened batch. If it was none, the result will not come out again.
            batch = array_of(self._views[edge][1])
            has_same_rows = batch.shape[:1] == edge.shape[:1] and batch.ndim != len(edge.shape)
            if has_same_rows and batch.size == math.prod(edge.shape):
                return batch.reshape(edge.shape)
        return value

    def inputs(self, node: Node) -> list[Input]:
        if not isinstance(node, OpNode):
            return [Input(parent, self.values.get(parent, GONE)) for parent in node.parents]
        given = zip(node.inputs, self.arguments(node))
        return list(map(Input, _keys(node), (x for edge, x in given if isinstance(edge, Edge))))

    def formula(self, node: Node, renamed: Mapping[Any, str] = {}) -> str:
        """Write the call that made a node, such as `pow(error, 2)`."""
        names = (renamed.get(key) or self.names[key] for key in _keys(node))
        if not isinstance(node, OpNode):
            return f"{op_name(node)}({', '.join(names)})" if node.parents else op_name(node)
        parts = []
        for value, label in zip(node.inputs, argument_names(node.op, len(node.inputs))):
            if isinstance(value, Edge):
                parts.append(next(names))
            elif value is not None and value is not False:
                text = printable(str(getattr(value, "__name__", value)))
                text = f"{value:.4g}" if isinstance(value, float) else text
                text = subscript(value) if label == "key" and isinstance(value, tuple) else text
                text = text if len(text) <= 24 else text[:23] + "…"
                parts.append(text if label in node.op.gradients else f"{label}={text}")
        return f"{op_name(node)}({', '.join(parts)})"

    def walk(self, gradient: Tensor | None = None, probe: bool = False) -> list[Turn]:
        """Run the engine's backward walk, and leave every `.grad` and the graph as they were.

        With `probe`, a rule that has lost its values passes ones, to try the rules below it.
        """
        turns = []

        def note(node: Node, grad: Array, shares: Shares, totals: dict[Node, Array]) -> None:
            turns.append(Turn(node, grad, shares, {parent: totals[parent] for parent, _ in shares}))

        freed = [node for node in self.nodes if isinstance(node, OpNode) and node.is_freed]
        put_back = remember(freed)
        try:
            for node in freed:
                self._refill(node, probe)
            with uncompiled():  # No shortcut may pass a node by.
                differentiate([(self.tensor, gradient)], None, True, False, note)
        finally:
            put_back()
        return turns

    def _refill(self, node: OpNode, probe: bool) -> None:
        """Give a node's rules back what they read."""
        frame = [*self.arguments(node), self.values.get(node, GONE)]
        node.frame, node.is_freed = list(map(_holding, node.frame, frame)), False
        node.recipe = replace(node.recipe, rules=(rules := node.recipe.rules.copy()))
        for number, rule in enumerate(rules):
            if all(frame[position] is not GONE for position in rule.saves):
                continue
            if not probe:
                raise RuntimeError(
                    f"backward() has freed what the rule of {op_name(node)} reads. Run the "
                    "forward pass again, and look before backward() and optimizer.step()."
                )
            reads = ((rule.position, True),)
            rules[number] = replace(rule, function=lambda _, shape: np.ones(shape), reads=reads)


def _holding(edge: Any, value: Array) -> Any:
    if isinstance(edge, Edge):
        edge = copy.copy(edge)
        edge.saved, edge.version = value, edge.storage.version
    return edge


def edges(node: Node) -> list[Edge]:
    return [x for x in node.inputs if isinstance(x, Edge)] if isinstance(node, OpNode) else []


def _keys(node: Node) -> list[Node | int]:
    """Identify each tensor that an op was given."""
    if not isinstance(node, OpNode):
        return list(node.parents)
    return [edge.parent or _constant_key(edge.array) for edge in edges(node)]


def _constant_key(weak: Any) -> int:
    return id(weak if weak() is None else weak())  # A dead array's reference stands in for it.


def op_name(node: Node) -> str:
    if not node.parents:
        return "parameter" if isinstance(node.variable, Parameter) else "leaf"
    return printable(node.op.name if node.op else node.name().removesuffix("Backward"))
