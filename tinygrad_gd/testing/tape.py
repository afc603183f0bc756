"""A record of the differentiable ops in one run, which can be run again in float64."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..common.packages import Line, is_users, users_line
from ..core.modes import observing, set_grad_enabled
from ..core.node import Node
from ..core.tensor import apply, array_of, become, node_of, required_node, wrap
from ..functions import Tensor
from ..ops import Array, Primitive
from .subject import Settings, TensorFunction, subject_of, unflatten

# As in PyTorch, these read one triangle, but their rules assume that both triangles move together.
ON_SYMMETRIC_MATRICES = ops.cholesky, ops.eigh


class OpCall(NamedTuple):
    op: Primitive
    args: tuple[Any, ...]  # A node stands for a value of the graph. All else is a constant.
    outputs: list[Node]
    place: Line

    @property
    def variables(self) -> list[int]:
        return [i for i, arg in enumerate(self.args) if isinstance(arg, Node)]

    @property
    def names(self) -> list[str]:
        own = getattr(self.op, "argument_names", None)
        return inspect.getfullargspec(self.op.forward).args if own is None else list(own)

    @property
    def is_function(self) -> bool:
        """Whether it is a user's `autograd.Function`, and not a primitive."""
        return hasattr(self.op, "function")

    @property
    def is_users(self) -> bool:
        functions = self.op.forward, *self.op.gradients.values()
        return self.is_function or any(map(is_users, functions))

    def rule(self, position: int, forward: bool) -> Any:
        """Return the function that gives an argument's gradient."""
        if hasattr(self.op, "function"):
            jvp = self.op.function.jvp
            return jvp if forward and is_users(jvp) else self.op.function.backward
        rules = self.op.recipe_for(*(i == position for i in range(len(self.args)))).rules
        return rules[0].written if rules else None

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        remaining = iter(inputs)
        args = [next(remaining) if isinstance(arg, Node) else arg for arg in self.args]
        if not self.is_function:
            return [apply(self.op, *args)]
        try:  # The user's Function gets copies, since it may write to them.
            return list(self.op.forward(*(_copy(arg, np.float64) for arg in args)))
        except RuntimeError:  # It uses float32 tensors of its own.
            return list(self.op.forward(*(_copy(arg, np.float32) for arg in args)))


def _copy(arg: object, dtype: type) -> Any:
    if not isinstance(arg, Tensor):
        return arg
    return apply(ops.cast, arg, np.dtype(dtype) if arg.is_floating_point() else array_of(arg).dtype)


class Tape:
    """Masks, indices, random draws and detached values are constants of the record.

    Replaying it therefore gives exactly the function that `backward()` differentiates.
    """

    def __init__(
        self, function: TensorFunction, point: list[Array], reset: Callable[[], None]
    ) -> None:
        inputs = [wrap(array).requires_grad_() for array in point]
        self.function, self.point, self.reset = function, point, reset
        self.inputs = [node_of(x) for x in inputs]
        self.recorded = dict(zip(self.inputs, point))  # Each node's value, in the caller's dtype.
        self.calls: list[OpCall] = []
        with set_grad_enabled(True), observing(self._observe):
            results = function(inputs)
            results = [apply(ops.clone, out) if out.requires_grad else out for out in results]
        for result in results:  # Even an output outside the graph gets a call, to be a constant of.
            if node_of(result) not in self.recorded:
                become(result, wrap(array_of(result), Node(result.shape, array_of(result).dtype)))
                self._add(ops.clone, (self._argument(result.detach()),), result)
        self.outputs = [node_of(result) for result in results]
        needed, calls = set(self.outputs), []
        for call in reversed(self.calls):
            if not needed.isdisjoint(call.outputs):
                needed.update(call.args[i] for i in call.variables)
                calls.append(call)
        self.calls = calls[::-1]

    def _observe(self, op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
        if node_of(result) is None:
            return
        if self.calls and self.calls[-1].op is op and self.calls[-1].is_function:  # Another output.
            self.calls[-1].outputs.append(required_node(result))
            self.recorded[node_of(result)] = array_of(result).copy()
        elif any(isinstance(arg, Tensor) and node_of(arg) in self.recorded for arg in args):
            self._add(op, tuple(map(self._argument, args)), result)

    def _add(self, op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
        self.calls.append(OpCall(op, args, [required_node(result)], users_line()))
        self.recorded[node_of(result)] = array_of(result).copy()

    def _argument(self, arg: Any) -> Any:
        if not isinstance(arg, Tensor):
            return np.dtype(np.float64) if isinstance(arg, np.dtype) and arg.kind == "f" else arg
        array = array_of(arg)
        if node_of(arg) not in self.recorded:
            return wrap(array.astype(np.float64 if array.dtype.kind == "f" else array.dtype))
        if np.array_equal(array, self.recorded[node_of(arg)], equal_nan=True):
            return node_of(arg)
        # It was overwritten through `.data` or under no_grad, which adds a constant.
        added = wrap(array.astype(np.float64) - self.recorded[node_of(arg)])
        self._add(ops.add, (node_of(arg), added), wrap(array, Node(array.shape, array.dtype)))
        return self.calls[-1].outputs[0]

    def run(self, call: OpCall, inputs: list[Tensor]) -> list[Tensor]:
        if call.is_function:
            self.reset()  # It may draw random numbers.
        return call.run(inputs)

    def run_alone(self, call: OpCall, inputs: list[Tensor]) -> list[Tensor]:
        if call.op in ON_SYMMETRIC_MATRICES:
            inputs = [(a + a.mT) / 2 for a in inputs]
        return self.run(call, inputs)

    def values(self, inputs: list[Tensor], calls: list[OpCall]) -> dict[Node | None, Tensor]:
        values = dict(zip(self.inputs, inputs))
        for call in calls:
            results = self.run(call, [values[call.args[i]] for i in call.variables])
            values.update(zip(call.outputs, (result.double() for result in results)))
        return values

    def replay(self, inputs: list[Tensor], calls: list[OpCall] | None = None) -> list[Tensor]:
        values = self.values(inputs, calls or self.calls)
        return [values[node] for node in self.outputs]

    def again(self, point: list[Array]) -> Tape:
        return Tape(self.function, point, self.reset)

    def operands(self) -> list[tuple[OpCall, list[Array]]]:
        """Return each op with the float64 values that it is differentiated by."""
        with set_grad_enabled(False):
            values = self.values([wrap(x) for x in self.point], self.calls)
        calls = [call for call in self.calls if call.variables]
        return [(c, [array_of(values[c.args[i]]) for i in c.variables]) for c in calls]

    def pull_op_by_op(self, weights: Array, settings: Settings) -> list[Array]:
        """Apply the chain rule without the engine, running each op afresh just before its rule."""
        totals = {node: np.zeros(value.shape) for node, value in self.recorded.items()}
        parts = unflatten(weights, [totals[node].shape for node in self.outputs])
        for node, part in zip(self.outputs, parts):
            totals[node] += part
        for call, point in reversed(self.operands()):
            incoming = np.concatenate([totals[node] for node in call.outputs], None)
            shares = subject_of(partial(self.run, call), point, settings).pull(incoming)
            for position, share in zip(call.variables, shares):
                totals[call.args[position]] += share
        return [totals[node] for node in self.inputs]
