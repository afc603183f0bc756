"""Following a zero, a NaN or an infinity through a backward walk, to the op that made it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ..core.anomaly import GONE, describe, flaw, line_of
from ..core.node import Node
from ..ops import Array
from .lookback import Lookback, Turn, op_name
from .names import printable

Finding: TypeAlias = tuple[str, str]  # A cause, or "" for a remark, and what to tell the user.

_SQUASHING, _SOFTMAX = ("tanh", "sigmoid"), ("softmax", "masked_softmax")
_FLAT_SLOPE = 0.01


class Inquiry:
    """The gradients on their way to one target."""

    def __init__(self, lookback: Lookback, target: Node) -> None:
        self.lookback, self.names, self.target = lookback, lookback.names, target
        self.grads: dict[Node, Array] = {}
        self.received: dict[Node, list[tuple[Turn, Array]]] = defaultdict(list)

    def walk(self, probe: bool = False) -> Array:
        """Return the target's gradient, or None if none arrives."""
        for turn in self.lookback.walk(probe=probe):
            self.grads[turn.node] = turn.grad
            for parent, share in turn.shares:
                self.received[parent].append((turn, share))
        return self.grads.get(self.target)

    def probe(self) -> Array:
        try:
            return self.walk(probe=True)
        except RuntimeError:  # A Function's freed values have no stand-in.
            return None

    def causes(self) -> Iterator[Finding]:
        grad = self.grads.get(self.target)
        if grad is None:
            yield "not connected", "On every path to it, a Function's backward returned None."
        elif flaw(grad):
            yield from self._backward_flaw()
        else:
            yield from self._dampers(grad) if np.any(grad) else self._blockers()

    def _where(self, node: Node) -> str:
        text = self.lookback.formula(node)
        return f"{self.names[node]} = {text}" if node in self.lookback.named else text

    def _inputs(self, node: Node) -> str:
        lines = [f"{self.names[key]} = {describe(x)}" for key, x in self.lookback.inputs(node)]
        lines += [f"at {printable(line)}"] if (line := line_of(node)) else []
        return "".join(f"\n  {line}" for line in dict.fromkeys(lines))

    def forward_flaw(self, node: Node) -> Iterator[Finding]:
        """Go back to the op that made a NaN or an infinity, or to the data that held it."""
        given = (flaw(x.value) for x in self.lookback.inputs(node))
        found = flaw(self.lookback.values.get(node)) or next(filter(None, given))
        while node.parents:
            inputs = self.lookback.inputs(node)
            carriers = [key for key, x in inputs if flaw(x) == found]
            if not carriers and any(x is GONE for _, x in inputs):
                text = f"The {found} goes back at least to {self._where(node)}, whose inputs are"
                yield "forward", f"{text} gone. Run it again under set_detect_anomaly(True)."
                return
            if not carriers:
                text = f"{self._where(node)} made the first {found}, in the forward pass, from:"
                yield "forward", text + self._inputs(node)
                carriers, found = [key for key, x in inputs if flaw(x)], "infinity"  # As in ∞ − ∞.
                if not carriers:
                    return
            oldest = min(carriers, key=lambda key: getattr(key, "serial", -1))
            if not isinstance(oldest, Node):
                text = f"{self.names[oldest]}, an input of {self._where(node)}, already held"
                yield "data", f"{text} {found}. It has no graph to follow."
                return
            node = oldest
        yield "data", f"{self.names[node]} already held {found}."

    def _backward_flaw(self) -> Iterator[Finding]:
        """Climb towards the loss for as long as the gradient was already spoilt."""
        node = self.target
        while spoilt := [pair for pair in self.received[node] if _is_flawed(pair[1])]:
            turn, share = spoilt[0]
            if not _is_flawed(turn.grad):
                break
            node = turn.node
        else:
            text = "is not finite, although its shares are: their sum overflowed, or a hook did it"
            yield "backward", f"The gradient of {self.names[node]} {text}."
            return
        node, rule = turn.node, f"The rule of {self._where(turn.node)}"
        inputs = self.lookback.inputs(node)
        if flaw(self.lookback.values.get(node)) or any(flaw(x) for _, x in inputs):
            yield "", f"{rule} met a value that was not finite."
            yield from self.forward_flaw(node)
        else:
            text = f"{rule} made the first {flaw(share)}, in the backward pass, from:"
            yield "backward", f"{text}\n  gradient = {describe(turn.grad)}{self._inputs(node)}"
        nans = np.isnan(share)
        if nans.any() and nans.shape == np.shape(turn.grad) and np.all((turn.grad == 0) | ~nans):
            text = "The gradient that it received there was 0, but 0 times infinity or NaN is NaN."
            yield "", f"{text} If where() masks the result, mask the input as well."

    def _blockers(self) -> Iterator[Finding]:
        """Find, on every path from the loss, the op that received something and passed nothing."""
        stack, seen = [self.target], {self.target}
        while stack:
            node = stack.pop()
            name, received = self.names[node], self.received[node]
            if not received or _is_nonzero(received[-1][0].totals[node]):
                yield "hook", f"A hook replaced the gradient of {name} with zero."
            elif any(_is_nonzero(share) for _, share in received):
                yield "cancellation", f"The shares that {name} receives cancel: they sum to zero."
            else:
                for turn, _ in received:
                    if _is_nonzero(turn.grad):
                        yield self._blocker(turn, node)
                    elif turn.node not in seen:
                        seen.add(turn.node)
                        stack.append(turn.node)

    def _blocker(self, turn: Turn, starved: Node) -> Finding:
        node = turn.node
        where, inputs, out = self._where(node), self._inputs(node), self.lookback.values.get(node)
        if op_name(node) == "relu":
            return (
                "dead ReLU",
                f"Dead ReLU: {where} passes nothing where its input is <= 0.{inputs}",
            )
        if op_name(node) in _SQUASHING or (op_name(node) in _SOFTMAX and np.any(out == 1)):
            return "saturation", f"Saturation: {where} is so flat that its slope is 0.{inputs}"
        if node.op and np.abs(turn.grad).max() < np.finfo(node.dtype).tiny:
            return "underflow", f"The gradient vanished: it shrank until {where} rounded it to 0."
        for key, value in self.lookback.inputs(node):
            if key is not starved and value is not GONE and not np.any(value):
                text = f"{where} passes nothing, and its input {self.names[key]} is all 0."
                while isinstance(key, Node) and key.op and key.op.is_view:
                    key = key.parents[0]
                if isinstance(key, Node) and op_name(key) == "relu":
                    dead = f"Dead ReLU: {self._where(key)} has no positive input."
                    return "dead ReLU", f"{text}\n{dead}{self._inputs(key)}"
                return "zero factor", text
        return "flat", f"{where} is flat here: a change of {self.names[starved]} is lost.{inputs}"

    def _dampers(self, grad: Array) -> Iterator[Finding]:
        """Of the ops between the target and the loss, report those that stop most of a gradient."""
        between = {self.target}
        for node in self.lookback.nodes:
            if between.isdisjoint(node.parents):
                continue
            between.add(node)
            kind = op_name(node)
            if (
                kind not in ("relu", *_SQUASHING, *_SOFTMAX)
                or not node.op
                or node not in self.grads
            ):
                continue
            share = next(g for turn, g in self.received[node.parents[0]] if turn.node is node)
            arrived = self.grads[node] != 0
            stopped = arrived & (np.abs(share) < _FLAT_SLOPE * np.abs(self.grads[node]))
            # A wide softmax has small slopes even when it is healthy.
            certain = np.any(self.lookback.values.get(node, 0) > 1 - _FLAT_SLOPE)
            if kind == "relu" and not np.all(grad):
                batch = 0 if len(node.shape) > 1 else ()
                if (dead := np.any(arrived, batch) & ~np.any(share, batch)).any():
                    text = (
                        f"Dead ReLU: {dead.sum()} of the {dead.size} units of {self._where(node)}"
                    )
                    yield "dead ReLU", f"{text} pass nothing for any row of this batch."
            elif (
                kind != "relu"
                and 2 * stopped.sum() > arrived.sum()
                and (kind in _SQUASHING or certain)
            ):
                text = (
                    f"Saturation: {self._where(node)} has a slope below {_FLAT_SLOPE} for "
                    f"{stopped.sum()} of {stopped.size} elements. Scale down its input."
                )
                yield "saturation", text + self._inputs(node)


def _parts(grad: Array) -> list[Array]:
    """A Function with several outputs gets their gradients as a dict."""
    return list(grad.values()) if isinstance(grad, dict) else [grad]


def _is_flawed(grad: Array) -> bool:
    return any(map(flaw, _parts(grad)))


def _is_nonzero(grad: Array) -> bool:
    return any(map(np.any, _parts(grad)))
