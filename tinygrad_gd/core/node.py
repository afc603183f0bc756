"""The recorded graph: one node for each value that needs a gradient."""

import itertools
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

from ..ops import OUT, Array, Primitive, Rule, Shape
from . import errors
from .modes import mode
from .storage import Storage

Shares: TypeAlias = list[tuple["Node", Array]]  # Parents, each with its part of a gradient.
# Turns a saved array back into a tensor, so that a rule can itself be differentiated.
Revive: TypeAlias = Callable[[Array, "Node | None", Storage], Array]

next_serial = itertools.count().__next__


class Node:
    """A value in the graph. Nodes point only at their parents, so it dies with its last tensor."""

    is_leaf = False
    op: Primitive | None = None
    keeper: Callable[[], Any] | None = None  # A weak reference to the tensor that wants `.grad`.
    hooks: dict[object, Callable[[Array], Array]] | None = None
    after_backward: Callable[[], None] | None = None  # Called once every `.grad` is filled.
    notes: tuple[Any, ...] = ()  # For tools, which may add whatever they want to find again.

    def __init__(self, shape: Shape, dtype: Any) -> None:
        self.shape, self.dtype, self.serial = shape, dtype, next_serial()

    @property
    def parents(self) -> Sequence["Node"]:
        return ()

    def backward(
        self, grad: Array, wanted: Container["Node"] | None, revive: Revive | None
    ) -> Shares:
        """Return each wanted parent with its share of `grad`. None means that all are wanted."""
        return []

    def release(self) -> None:
        """Drop the arrays that were saved for `backward`."""

    # PyTorch's names, for those who inspect `grad_fn`.

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple["Node | None", int], ...]:
        return tuple((parent, 0) for parent in self.parents)

    @property
    def variable(self) -> Any:
        """The tensor whose `.grad` this node fills."""
        return self.keeper and self.keeper()

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Leaf(Node):
    """A tensor that the user made. Gradients arrive here, and go no further."""

    is_leaf = True

    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor._array.shape, tensor._array.dtype)
        self.keeper = weakref.ref(tensor)

    def name(self) -> str:
        return "AccumulateGrad"


class Edge:
    """A tensor that an op was given, as it was then."""

    __slots__ = ("array", "parent", "saved", "shape", "storage", "version")

    def __init__(self, tensor: Any, save: bool) -> None:
        self.parent: Node | None = tensor._node
        self.shape: Shape = tensor._array.shape
        self.saved: Array = tensor._array if save else None  # Only if a rule reads it.
        self.array = weakref.ref(tensor._array)  # This one keeps no memory alive.
        self.storage: Storage = tensor._storage
        self.version = self.storage.version  # It counts in-place writes.


class OpNode(Node):
    """The result of a primitive. `inputs` are its arguments, with an edge for each tensor."""

    op: Primitive

    def __init__(
        self, op: Primitive, array: Array, rules: list[Rule], inputs: list[Any], out: Edge | None
    ) -> None:
        self.shape, self.dtype, self.serial = array.shape, array.dtype, next_serial()
        self.op, self.rules, self.inputs, self.out = op, rules, inputs, out
        self.is_freed = False

    @property
    def parents(self) -> Sequence[Node]:
        return [self.inputs[rule.position].parent for rule in self.rules]

    def backward(
        self, grad: Array, wanted: Container[Node] | None, revive: Revive | None
    ) -> Shares:
        if self.is_freed:
            raise errors.freed(self)
        shares, derive = [], mode.tool.derive
        for rule in self.rules:
            parent = self.inputs[rule.position].parent
            if wanted is None or parent in wanted:
                values = self._read(grad, rule, revive)
                shares.append((parent, derive(rule.function, values, parent.shape)))
        return shares

    def _read(self, grad: Array, rule: Rule, revive: Revive | None) -> list[Any]:
        """Return the values that a rule names."""
        values = [grad]
        for position, shape_only in rule.reads:
            edge: Any = self.out if position == OUT else self.inputs[position]
            if shape_only:
                values.append(self.shape if position == OUT else edge.shape)
            elif type(edge) is not Edge:  # A number, an axis or the like.
                values.append(edge)
            elif edge.storage.version != edge.version:
                raise errors.overwritten(self, edge.shape)
            elif revive is None:
                values.append(edge.saved)
            else:
                source = self if position == OUT else edge.parent
                values.append(revive(edge.saved, source, edge.storage))
        return values

    def release(self) -> None:
        for edge in (*self.inputs, self.out):
            if type(edge) is Edge and edge.saved is not None:
                edge.saved, self.is_freed = None, True
        for rule in self.rules:
            self.is_freed |= rule.reads_operand  # As in PyTorch, even if that is a number.

    def name(self) -> str:
        return self.op.name.title().replace("_", "") + "Backward0"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        rules = self.op.rules_for((True,) * len(self.inputs))[0]
        return tuple((getattr(self.inputs[rule.position], "parent", None), 0) for rule in rules)
