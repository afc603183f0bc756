"""Following a zero, a NaN or an infinity through a backward walk, to the op that made it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from ..core.anomaly import GONE, describe, flaw, line_of
from ..core.node import Node
from ..functions import Tensor
from ..ops import Array
from .lookback import Lookback, Turn, op_name
from .names import printable

type Finding = tuple[str, str]  # A cause, or "" for a remark, and what to tell the user.

_SQUASHING, _SOFTMAX = ("tanh", "sigmoid"), ("softmax", "masked_softmax")
_FLAT_SLOPE = 0.01


class Inquiry:
    """One backward walk. If its values are gone, it has a `failure`, and stand-in gradients."""

    def __init__(self, lookback: Lookback, gradient: Tensor | None = None) -> None:
        self.lookback, self.names = lookback, lookback.names
        self.failure: RuntimeError | None = None
        self.turns: list[Turn] = []
        try:
            self.turns = lookback.walk(gradient)
        except RuntimeError as error:
            self.failure = error.with_traceback(None)
            with suppress(RuntimeError):  # A Function's freed values have no stand-in.
                self.turns = lookback.walk(gradient, probe=True)
        self.grads = {turn.node: turn.grad for turn in self.turns}
        self.received: dict[Node, list[tuple[Turn, Array]]] = defaultdict(list)
        for turn in self.turns:
            for parent, share in turn.shares:
                self.received[parent].append((turn, share))
        self.culprits: dict[Node | int, str] = {}  # Where the inquiries so far have ended.

    def causes(self, target: Node) -> Iterator[Finding]:
        grad = self.grads.get(target)
        if grad is None:
            yield "not connected", "On every path to it, a Function's backward returned None."
        elif flaw(grad):
            yield from self._backward_flaw(target)
        else:
            yield from self._dampers(target) if np.any(grad) else self._blockers(target)

    def first_flaw(self) -> tuple[Node | None, str]:
        """Return the first step that meets a NaN or an infinity, and where that came from."""
        root, findings = self.lookback.root, list[Finding]()
        spoilt = [
            (turn.node, node)
            for turn in ([] if self.failure else self.turns)
            for node, grad in [(turn.node, turn.grad), *turn.totals.items()]
            if _is_flawed(grad)
        ]
        if spoilt:
            findings += self._backward_flaw(spoilt[0][1])
        if flaw(self.lookback.values[root]):
            findings += self.forward_flaw(root)
        first = spoilt[0][0] if spoilt else root if findings else None
        return first, "\n".join(text for _, text in dict.fromkeys(findings))

    def noise(self, target: Node) -> float:
        """Return how far rounding could move a gradient. Its terms may be larger than it is."""
        terms = [self.grads[target], *(turn.grad for turn, _ in self.received[target])]
        parts = [part for term in terms for part in _parts(term)]
        return 1e-4 * max(float(np.max(abs(x), initial=0, where=np.isfinite(x))) for x in parts)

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
                self.culprits[node] = f"the {found} began here or earlier"
                return
            if not carriers:
                text = f"{self._where(node)} made the first {found}, in the forward pass, from:"
                yield "forward", text + self._inputs(node)
                self.culprits[node] = f"made the first {found}"
                carriers, found = [key for key, x in inputs if flaw(x)], "infinity"  # As in ∞ − ∞.
                if not carriers:
                    return
            oldest = min(carriers, key=lambda key: getattr(key, "serial", -1))
            if not isinstance(oldest, Node):
                text = f"{self.names[oldest]}, an input of {self._where(node)}, already held"
                yield "data", f"{text} {found}. It has no graph to follow."
                self.culprits[oldest] = f"already held {found}"
                return
            node = oldest
        yield "data", f"{self.names[node]} already held {found}."
        self.culprits[node] = f"already held {found}"

    def _backward_flaw(self, node: Node) -> Iterator[Finding]:
        """Climb towards the loss for as long as the gradient was already spoilt."""
        while spoilt := [pair for pair in self.received[node] if _is_flawed(pair[1])]:
            turn, share = spoilt[0]
            if not _is_flawed(turn.grad):
                break
            node = turn.node
        else:
            text = "is not finite, although its shares are: their sum overflowed, or a hook did it"
            yield "backward", f"The gradient of {self.names[node]} {text}."
            self.culprits[node] = "its gradient is the first that is not finite"
            return
        node, rule = turn.node, f"The rule of {self._where(turn.node)}"
        inputs = self.lookback.inputs(node)
        if flaw(self.lookback.values.get(node)) or any(flaw(x) for _, x in inputs):
            yield "", f"{rule} met a value that was not finite."
            yield from self.forward_flaw(node)
        else:
            text = f"{rule} made the first {flaw(share)}, in the backward pass, from:"
            yield "backward", f"{text}\n  gradient = {describe(turn.grad)}{self._inputs(node)}"
            self.culprits[node] = f"its rule made the first {flaw(share)}"
        nans = np.isnan(share)
        if nans.any() and nans.shape == np.shape(turn.grad) and np.all((turn.grad == 0) | ~nans):
            text = "The gradient that it received there was 0, but 0 times infinity or NaN is NaN."
            yield "", f"{text} If where() masks the result, mask the input as well."

    def _blockers(self, target: Node) -> Iterator[Finding]:
        """Find, on every path from the loss, the op that received something and passed nothing."""
        stack, seen = [target], {target}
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
            text = f"Dead ReLU: {where} passes nothing where its input is <= 0."
            return "dead ReLU", text + inputs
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

    def _dampers(self, target: Node) -> Iterator[Finding]:
        """Of the ops between the target and the loss, report those that stop most of a gradient."""
        between, has_zeros = {target}, not np.all(self.grads[target])
        for node in self.lookback.nodes:
            if not between.isdisjoint(node.parents):
                between.add(node)
                if (damping := self._damping.get(node)) and (has_zeros or op_name(node) != "relu"):
                    yield damping

    @cached_property
    def _damping(self) -> dict[Node, Finding]:
        found: dict[Node, Finding] = {}
        for node, grad, shares, _ in self.turns:
            kind, where = op_name(node), self._where(node)
            if not node.op or kind not in ("relu", *_SQUASHING, *_SOFTMAX):
                continue
            arrived, share = grad != 0, shares[0][1]
            if kind == "relu":
                batch = 0 if len(node.shape) > 1 else ()
                if (dead := np.any(arrived, batch) & ~np.any(share, batch)).any():
                    text = f"Dead ReLU: {dead.sum()} of the {dead.size} units of {where}"
                    found[node] = "dead ReLU", f"{text} pass nothing for any row of this batch."
                continue
            stopped = arrived & (np.abs(share) < _FLAT_SLOPE * np.abs(grad))
            # A wide softmax has small slopes even when it is healthy.
            certain = np.any(self.lookback.values.get(node, 0) > 1 - _FLAT_SLOPE)
            if 2 * stopped.sum() > arrived.sum() and (kind in _SQUASHING or certain):
                text = (
                    f"Saturation: {where} has a slope below {_FLAT_SLOPE} for {stopped.sum()} of "
                    f"{stopped.size} elements. Scale down its input."
                )
                found[node] = "saturation", text + self._inputs(node)
        return found


def _parts(grad: Array) -> list[Array]:
    """A Function with several outputs gets their gradients as a dict."""
    return list(grad.values()) if isinstance(grad, dict) else [grad]


def _is_flawed(grad: Array) -> bool:
    return any(map(flaw, _parts(grad)))


def _is_nonzero(grad: Array) -> bool:
    return any(map(np.any, _parts(grad)))
