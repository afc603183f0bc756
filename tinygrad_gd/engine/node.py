"""The recorded graph: one node for each value that needs a gradient."""

import itertools
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..ops import OUT, Array, Primitive, Rule, Shape

next_serial = itertools.count().__next__


class Storage:
    """Counts the in-place writes to one block of memory. All its views share this counter."""

    version = 0
    exported = False  # Set once this memory is shared with an array that the user holds.
    borrowed: Array = None  # That array, if the memory came from it.

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, ()  # A pickle has memory of its own.

    def copy_view(self, view: Array, memo: dict[int, Any]) -> tuple[Array, "Storage"]:
        """Return the same view of a copy of this memory, which `memo` keeps for other views."""
        whole = view if self.borrowed is None else self.borrowed
        while self.borrowed is None and isinstance(inner := _base_of(whole), np.ndarray):
            whole = inner
        start, end = byte_bounds(whole)
        if id(self) not in memo:
            memo[id(self)] = np.empty(end - start, np.uint8), Storage(), self
            _same_place(whole, memo[id(self)][0], start, True)[...] = whole
        memory, storage, _ = memo[id(self)]
        is_stretched = any(n > 1 and not step for n, step in zip(view.shape, view.strides))
        return _same_place(view, memory, start, not is_stretched), storage


def _base_of(array: Array) -> Any:
    base = array.base  # as_strided puts a stand-in between a view and its base.
    return base if isinstance(base, np.ndarray) else getattr(base, "base", None)


def _same_place(view: Array, memory: Array, start: int, writable: bool) -> Array:
    if not view.size:
        return view.copy()
    twin = np.ndarray(view.shape, view.dtype, memory, view.ctypes.data - start, view.strides)
    twin.flags.writeable = writable
    return twin


# Turns a saved array back into a differentiable value, given its node and storage.
Revive: TypeAlias = Callable[[Array, "Node | None", Storage], Array]
# A saved array's identity: its index among the rule's arguments, node, storage and version.
Stamp: TypeAlias = tuple[int, "Node | None", Storage, int]
# An argument, for tools that look back: node, weak reference to the array, storage and version.
# An argument that is no tensor, such as an axis, stands as (None, itself, None, 0).
Operand: TypeAlias = tuple["Node | None", Any, Storage | None, int]
GONE = object()  # Stands for an array that has since been freed or overwritten.


class Node:
    """A value in the graph. This base class is a leaf: gradients arrive and go no further.

    Nodes point only at their parents, so a graph has no cycles and dies with its last tensor.
    """

    parents: Sequence["Node"] = ()
    hooks: dict[object, Callable[[Array], Array]] | None = None
    keeper: Callable[[], Any] | None = None  # A weak reference to the tensor that wants `.grad`.
    after_backward: Callable[[], None] | None = None  # Called once every `.grad` is filled.
    op: Primitive | None = None
    line: str | None = None  # The user's line that made it, noted only under anomaly detection.
    calls: tuple[tuple[Callable[[], Any], int, int], ...] = ()  # See `signed`.

    def __init__(self, shape: Shape, dtype: Any) -> None:
        self.shape = shape
        self.dtype = dtype
        self.serial = next_serial()

    def name(self) -> str:
        return "AccumulateGrad"

    def backward(
        self, grad: Array, wanted: Container["Node"] | None, revive: Revive | None
    ) -> list[tuple["Node", Array]]:
        """Return each wanted parent with its share of `grad`. None means that all are wanted."""
        return []

    def release(self) -> None:
        """Drop the arrays that were saved for `backward`."""

    def arguments(self) -> list[Any]:
        """Return what `op` was called with, as far as that still exists."""
        return []

    @property
    def next_functions(self) -> tuple[tuple["Node | None", int], ...]:
        """The nodes that this one passes gradients to, in PyTorch's form."""
        return tuple((parent, 0) for parent in self.parents)

    @property
    def variable(self) -> Any:
        """The tensor whose `.grad` this node fills."""
        return self.keeper and self.keeper()

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class OpNode(Node):
    """The result of a primitive. For each parent it holds a rule and the values the rule reads."""

    op: Primitive

    def __init__(
        self,
        op: Primitive,
        out: Array,
        parents: list[Node],
        saved: list[tuple[Node, Rule, list[Any], list[Stamp]]],
        operands: list[Operand],
    ) -> None:
        self.shape, self.dtype, self.serial = out.shape, out.dtype, next_serial()
        self.op = op
        self.operands = operands
        self.parents = parents
        self.saved = saved

    def name(self) -> str:
        return self.op.name.title().replace("_", "") + "Backward0"

    def backward(
        self, grad: Array, wanted: Container[Node] | None, revive: Revive | None
    ) -> list[tuple[Node, Array]]:
        if not self.saved:
            raise freed_error(self)
        shares = []
        for parent, rule, values, stamps in self.saved:
            if wanted is not None and parent not in wanted:
                continue
            for index, node, storage, version in stamps:
                if storage.version != version:
                    raise overwritten_error(self, values[index].shape)
                if revive is not None:
                    source = self if rule.reads[index][0] == OUT else node
                    values = values.copy()
                    values[index] = revive(values[index], source, storage)
            shares.append((parent, rule.function(grad, *values)))
        return shares

    def release(self) -> None:
        for _, rule, _, stamps in self.saved:
            if stamps or rule.saves_operand:
                self.saved = []

    def arguments(self) -> list[Any]:
        return [_look_up(*operand[1:]) for operand in self.operands]

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        rules = self.op.rules[len(self.operands)]
        return tuple((operand[0], 0) for operand, rule in zip(self.operands, rules) if rule)


def signed(module: object, start: int, output: Any) -> Any:
    """Note on a module's output that the module made the nodes from serial `start` until now."""
    node = output._node if hasattr(type(output), "__primitive__") else None
    if node is not None and node.serial > start and node.parents:
        node.calls += ((weakref.ref(module), start, next_serial()),)
    elif isinstance(output, (tuple, list, dict)):
        for part in output.values() if isinstance(output, dict) else output:
            signed(module, start, part)
    return output


def _look_up(reference: Any, storage: Storage | None, version: int) -> Any:
    if storage is None:
        return reference
    array = reference()
    return GONE if array is None or storage.version != version else array


def freed_error(node: Node) -> RuntimeError:
    return RuntimeError(
        f"Trying to backward through the graph a second time: the values that {node.name()} saved "
        "were freed by the first pass. Run the forward pass again, or pass retain_graph=True to "
        "the first backward()."
    )


def overwritten_error(node: Node, shape: Shape) -> RuntimeError:
    return RuntimeError(
        f"A tensor of shape {tuple(shape)} that {node.name()} needs for its gradient has been "
        "modified by an inplace operation. Write x = x + y instead of x += y, change a clone(), "
        "or call backward() before optimizer.step()."
    )
