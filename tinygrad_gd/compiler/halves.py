"""A call that returns a graph, as a forward program and a backward one.

The backward pass is traced straight after the forward pass, with stand-ins for the gradients that
will arrive. Whatever it reads of the forward pass becomes a further result of the forward half.
"""

import dataclasses
from collections.abc import Callable, Collection, Container, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..common.packages import is_users
from ..common.restoring import remember
from ..core.node import Node, OpNode, next_serial
from ..core.tensor import Tensor, array_of, differentiate, node_of, required_node, wrap
from ..ops import Array, Primitive, Shape
from .guards.state import State
from .tracing.program import INPUT, LITERAL, VIEWS, Program, Source, Value, contiguous_strides
from .tracing.trace import Trace


class NeedsPython(Exception):
    """Says why a graph cannot be replaced by one node."""


class SplittingTrace(Trace):
    def __init__(self, tensors: list[Tensor], tables: list[Array] | None, state: State) -> None:
        super().__init__(tensors, tables, state)
        self.first_serial, self.ran_backward = next_serial(), False
        self.graph_before = [(node_of(x), x.grad) for x in tensors]

    def onlooker(self, *turn: object) -> None:
        self.ran_backward = True

    def add_argument(self, array: Array, number: int) -> None:
        self._input(array, Source("argument", number, contiguous_strides(array.shape)))


def pull_back(
    roots: list[tuple[Tensor, Tensor | None]], stops: Collection[Node], create_graph: bool
) -> dict[Node, Tensor]:
    """Return the gradients that reach some nodes. Call none of their hooks, and go no further."""
    put_back = remember(stops)
    try:
        for node in stops:
            node.is_leaf, node.hooks = True, None
        return differentiate(roots, stops, True, create_graph)
    finally:
        put_back()


class Outline(NamedTuple):
    """How the outputs of a call hang together in the graph. Inputs and outputs are numbered."""

    inputs: list[int]  # Those that get a gradient, in the order of the backward half's results.
    inputs_of: list[set[int]]  # For each output.
    outputs_of: list[list[int]]  # For each output, the others that it is computed from.
    order: list[int]  # Of the outputs, by age.
    layouts: list[tuple[Shape, np.dtype[Any]]]  # Of the outputs.
    saves_values: bool


def trace_backward(
    trace: SplittingTrace, outputs: list[Tensor], tensors: dict[int, Tensor]
) -> tuple[Outline, list[Array]]:
    """Go on to trace the backward pass from the outputs to the inputs, and return its gradients."""
    inputs = {node: number for number, x in tensors.items() if (node := node_of(x))}
    roots = list(map(required_node, outputs))
    above = [_reach([root], lambda x: () if x in inputs else x.parents) for root in roots]
    inner = set().union(*above) - inputs.keys()
    for node in inner:
        _check(node, trace.first_serial)
    seeds = [np.ones(x.shape, array_of(x).dtype) for x in outputs]
    for number, seed in enumerate(seeds, len(trace.batch)):
        trace.add_argument(seed, number)
    stops = {node: tensors[number] for node, number in inputs.items()}
    try:
        with trace:
            grads = pull_back([(x, wrap(seed)) for x, seed in zip(outputs, seeds)], stops, False)
    except RuntimeError as error:  # The user's own backward() will meet it, if it is ever called.
        raise NeedsPython(f"its backward pass fails: {error}") from None
    if trace.refusal:
        raise NeedsPython(f"its backward pass {trace.refusal.deed}")
    outline = Outline(
        [inputs[node] for node in grads],
        [{inputs[node] for node in nodes & inputs.keys()} for nodes in above],
        [
            [i for i, x in enumerate(roots) if x in nodes and x is not own]
            for own, nodes in zip(roots, above)
        ],
        sorted(range(len(roots)), key=lambda i: roots[i].serial),
        [(seed.shape, seed.dtype) for seed in seeds],
        any(map(_saves_values, inner)),
    )
    return outline, list(map(array_of, grads.values()))


def _check(node: Node, first_serial: int) -> None:
    if node.serial < first_serial:
        raise NeedsPython("it joins an earlier graph, other than through its arguments")
    if node.hooks or node.variable is not None:
        raise NeedsPython("a tensor inside it has a hook, or keeps its gradient")
    rules = [rule.written for rule in node.recipe.rules] if isinstance(node, OpNode) else []
    if any(map(is_users, rules)) or is_users(getattr(node, "function", Node)):
        raise NeedsPython(f"{node.name()} is your own code, which may do more than compute")


def _saves_values(node: Node) -> bool:
    if isinstance(node, OpNode):
        return any(rule.saves for rule in node.recipe.rules)
    return not node.is_leaf


class Halves:
    """Splits a program whose last results are gradients, and whose last arguments are seeds."""

    def __init__(self, whole: Program, gradients: int, arguments: int, state: int) -> None:
        self.whole, self._arguments = whole, arguments
        results = whole.results[: len(whole.results) - gradients]
        self._gradients = whole.results[len(results) :]
        seeded = self._following({x for x in whole.values if self._seed_number(x) is not None})
        effects = [x for x in whole.values if _has_effect(x) and x not in seeded]
        early = _needed([*results, *effects, *(x for store in whole.stores for x in store)])
        # Views and constants cost nothing to make again, nor does memory that stays as it was.
        written = {old for old, _ in whole.stores}
        free = {x for x in early if x.op in (*VIEWS, INPUT, LITERAL) and x not in written}
        self._late = _needed(self._gradients, early - free)
        saved = [x for x in whole.values if x in self._late and x in early and x not in free]
        self.forward = Program(
            [x for x in whole.values if x in early], whole.stores, results + saved
        )
        self.saved = slice(len(results), None)  # Among the results of `forward`.
        self._stand_ins = {
            x: Value(
                INPUT, (Source("state", number, contiguous_strides(x.shape)),), x.shape, x.dtype
            )
            for number, x in enumerate(saved, state)
        }
        self._seeded = seeded
        # The state and the arguments that must not be overwritten before the backward pass.
        self.borrowed = [
            x.args[0] for x in self._late - set(saved) if x.op is INPUT and x not in seeded
        ]

    def _seed_number(self, value: Value) -> int | None:
        is_argument = value.op is INPUT and value.args[0].kind == "argument"
        number = value.args[0].number - self._arguments if is_argument else -1
        return number if number >= 0 else None

    def _following(self, sources: set[Value]) -> set[Value]:
        found = set(sources)
        for value in self.whole.values:
            if not found.isdisjoint(value.operands):
                found.add(value)
        return found

    def backward(self, arrived: frozenset[int]) -> Program:
        """Return the backward half for the outputs that got a gradient.

        A gradient is linear in the seeds, so what follows from absent ones alone is 0. Computing
        that would not do: an unused output may have an infinite slope.
        """
        values = [x for x in self.whole.values if x in self._late]
        absent = self._seeded - self._following(
            {x for x in values if self._seed_number(x) in arrived}
        )
        new: dict[Value, Value] = {}
        ordered = []
        for value in values:
            if value in self._stand_ins:
                new[value] = self._stand_ins[value]
            elif value in absent:
                ordered.append(zero := Value(LITERAL, (0,), (), value.dtype))
                new[value] = Value(np.broadcast_to, (zero, value.shape), value.shape, value.dtype)
            else:
                args = tuple(new[x] if isinstance(x, Value) else x for x in value.args)
                new[value] = dataclasses.replace(value, args=args)
            ordered.append(new[value])
        results = [new[x] for x in self._gradients]
        needed = _needed(results)
        return Program([x for x in ordered if x in needed], [], results)


def _has_effect(value: Value) -> bool:
    return isinstance(value.op, Primitive) and value.op.has_effect


def _needed(roots: list[Value], given: Container[Value] = ()) -> set[Value]:
    """Return the roots and all that they are computed from, as far as the given values."""
    return _reach(roots, lambda value: () if value in given else value.operands)


def _reach[T](roots: Iterable[T], onward: Callable[[T], Iterable[T]]) -> set[T]:
    found = set(roots)
    stack = list(found)
    while stack:
        new = set(onward(stack.pop())) - found
        found |= new
        stack += new
    return found
