"""The compiler's trace of a function and its derivative, with notes for a reader."""

import itertools
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from .. import ops
from ..common.packages import users_frame
from ..compiler.tracing.program import INPUT, Value
from ..compiler.tracing.trace import Trace, look_inside
from ..core.anomaly import set_detect_anomaly
from ..core.forward import Level
from ..core.modes import enable_grad, observing
from ..core.node import Node, Shares
from ..core.tensor import array_of, differentiate, node_of, required_node
from ..functions import Tensor, zeros_like
from ..ops import Array, Primitive
from .algebra import Tidier, origin
from .names import visible

MOST_CALLS = 5_000
_NOBODY = -100  # The default ignore_index.


class AnnotatedTrace(Trace):
    """A trace that also notes where each value came from, and what the user calls it."""

    def __init__(self, inputs: list[Tensor], known: list[tuple[str, Tensor]]) -> None:
        super().__init__(inputs)
        self.tidy = Tidier()
        self.makers: dict[Value, str] = {}  # The primitive that made each value, in their order.
        self.whole: set[Value] = set()  # Forward results, unlike the values inside a primitive.
        self.rules: dict[Value, Node] = {}  # For a derivative, the node whose rule made it.
        self.gradient_of: dict[Value, Value] = {}
        self.complete: set[Value | None] = set()  # The gradients to which nothing more is added.
        self.labels: dict[Value, str] = {}
        self.inputs = [self._held(array_of(x)) for x in inputs]
        self.nodes = {n: value for x, value in zip(inputs, self.inputs) if (n := node_of(x))}
        self._known = {id(array_of(x)): (name, array_of(x)) for name, x in reversed(known)}
        self._frame: FrameType | None = None
        self._calls = self._credited = 0

    def run_reverse(self, fn: Callable[..., Tensor], inputs: list[Tensor]) -> list[Value]:
        """Run `fn` and its backward pass. Return its value, then the gradients."""
        targets = {required_node(x): x for x in inputs if x.requires_grad}
        with set_detect_anomaly(False), enable_grad(), self:
            result, value = self._run(fn, inputs)
            if result.numel() != 1:
                raise ValueError(
                    f"fn must return a tensor of one number, but gave shape {tuple(result.shape)}. "
                    'Reduce it with .sum(), or pass mode="forward".'
                )
            self._credited = len(self.makers)
            grads = differentiate([(result, None)], targets, True, False, self._credit)
        return [value, *self._results_or_zeros([(grads.get(n), x) for n, x in targets.items()])]

    def run_forward(
        self, fn: Callable[..., Tensor], inputs: list[Tensor], tangents: list[Tensor]
    ) -> list[Value]:
        """Run `fn` with a tangent beside each value. Return its value and that value's tangent."""
        trace = self

        class CreditingLevel(Level):
            def observe(self, op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
                trace._credited = len(trace.makers)
                super().observe(op, args, result)
                if (node := node_of(result)) and (tangent := self.get(result)) is not None:
                    trace._credit(node, tangent, [(node, tangent)], {node: tangent})

        with set_detect_anomaly(False), enable_grad(), self, CreditingLevel() as level:
            for x, tangent in zip((x for x in inputs if x.requires_grad), tangents):
                level.put(x, tangent)
            result, value = self._run(fn, inputs)
            found = level.get(result)
        return [value, *self._results_or_zeros([(found, result)])]

    def _run(self, fn: Callable[..., Tensor], inputs: list[Tensor]) -> tuple[Tensor, Value]:
        with observing(self._observe):
            result = fn(*inputs)
        if not isinstance(result, Tensor):
            raise ValueError(f"fn must return one tensor, but gave a {type(result).__name__}.")
        self._read_variables()
        value = self._held(array_of(result))
        self.nodes |= {node: value} if (node := node_of(result)) else {}
        return result, value

    def _results_or_zeros(self, pairs: list[tuple[Tensor | None, Tensor]]) -> list[Value]:
        """Take derivatives, each beside a tensor of its shape."""
        if self.refusal is not None:
            deed, _, line = self.refusal
            where = line.quoted() if line else "an unknown line"
            raise NotImplementedError(
                f"No NumPy source can repeat fn, because it {deed} at {where}"
            )
        return [self._held(array_of(zeros_like(x) if d is None else d)) for d, x in pairs]

    def compute(self, op: Primitive, args: list[Any]) -> Array:
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise RuntimeError(
                f"This function and its gradient run more than {MOST_CALLS:,} ops, which is too "
                "long to read. Use fewer layers or time steps."
            )
        if op.has_effect:  # Checks are left out, and a random draw becomes a constant.
            out = np.asarray(op.compute(*args))
            self._known[id(out)] = "random_draw", out  # Held, so that no other array gets its id.
            self._remember(out, None)
            return out
        # The compiler would fold X.T into a new constant, and the reader would lose sight of X.
        for array in (x for x in args if isinstance(x, np.ndarray) and x.size > 1):
            is_new = self._varying(array) is None and self._held(array).op is INPUT
            if is_new and id(array) in self._known:
                self.labels[self._held(array)] = self._known[id(array)][0]
            if is_new and array.dtype.kind == "i" and np.array_equal(array, range(len(array))):
                self.tidy.ranges.add(self._held(array))
        if op is ops.labels_fit and args[2] == _NOBODY:
            self._assume_labels(*args[:2])
        out = super().compute(op, args)
        if self.refusal is None and self._varying(out) is not None:
            self._held(out, op.name)
        return out

    def _assume_labels(self, array: Array, count: int) -> None:
        """If no label is ignored, the code need not provide for that. It checks them instead."""
        value = origin(self._held(array))
        is_whole = value.op is INPUT and value.size == array.size and value.dtype.kind in "iu"
        if is_whole and np.all(array >= 0):
            self.tidy.labels.setdefault(value, count)

    def _expanded(self, whole: Value) -> Value:
        return look_inside(whole)

    def _held(self, array: Array, maker: str = "constant") -> Value:
        """Return the tidy value that an array holds."""
        stack = [root := self._value(array)]
        while stack:
            if missing := [x for x in stack[-1].operands if x not in self.tidy]:
                stack += missing[::-1]
            elif (value := stack.pop()) not in self.tidy:
                tidy = self.tidy.add(value)
                if tidy not in self.makers and value.op is np.reshape and tidy.op is not np.reshape:
                    inner = self.tidy[value.args[0]]  # The reshape has merged into what made this.
                    self.makers[tidy] = self.makers[inner]
                    self.rules |= {tidy: self.rules[inner]} if inner in self.rules else {}
                self._made(tidy, maker)
        return self.tidy[root]

    def _made(self, value: Value, maker: str) -> None:
        """Tidying may have given a value new operands, which come before it."""
        for operand in value.operands:
            if operand not in self.makers:
                self._made(operand, maker)
        self.makers.setdefault(value, maker)

    def _peek(self, tensor: object) -> Value | None:
        """Like `_held`, but the trace does not take it for a read, and constants give None."""
        entry = self._entries.get(id(array_of(tensor))) if isinstance(tensor, Tensor) else None
        return self.tidy.get(entry.value) if entry and entry.value else None

    def _observe(self, op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
        for x in (*args, result):  # A Function's node is first seen on an argument.
            if value := self._peek(x):
                self.whole.add(value)
                if (node := node_of(x)) is not None:
                    self.nodes.setdefault(node, value)
        self._read_variables()
        self._frame = users_frame()

    def _read_variables(self) -> None:
        """Name values after the variables that hold them, in the function that ran the last op."""
        for name, x in visible(self._frame.f_locals if self._frame else {}):
            if value := self._peek(x):
                self.labels.setdefault(value, name)

    def _credit(self, node: Node, grad: Tensor, shares: Shares, totals: dict[Node, Tensor]) -> None:
        """Credit this node's rule with whatever has been computed since the last node's turn."""
        new = itertools.islice(reversed(self.makers), len(self.makers) - self._credited)
        self.rules |= {value: node for value in new if value not in self.rules}
        self._credited = len(self.makers)
        self.complete.add(self._peek(grad))
        for parent, _ in shares:
            if parent in self.nodes and (total := self._peek(totals[parent])) in self.rules:
                self.gradient_of.setdefault(total, self.nodes[parent])
