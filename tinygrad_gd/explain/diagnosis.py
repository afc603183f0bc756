"""Why a gradient is missing, zero, stale or not finite, for one tensor or a whole model."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Self

import numpy as np

from ..core.anomaly import describe, flaw
from ..core.node import Node
from ..core.tensor import array_of, node_of, storage_of
from ..functions import Tensor
from ..nn import Module
from ..ops import Array
from .causes import Finding, Inquiry
from .lookback import Lookback, edges
from .names import Given, Names, printable, table
from .source_reader import find_graph_cuts


class Diagnosis(str):
    """An explanation in words. `causes` names what it found, for a program to read."""

    causes: tuple[str, ...]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Self:
        distinct = dict.fromkeys(findings)
        diagnosis = cls("\n".join(text for _, text in distinct))
        diagnosis.causes = tuple(dict.fromkeys(cause for cause, _ in distinct if cause))
        return diagnosis

    def __repr__(self) -> str:
        return str(self)


def why(loss: Tensor, tensor: Tensor | Module, names: Given = None) -> Diagnosis:
    """Say why the gradient of `loss` for a tensor is None, zero or not finite, or that it is fine.

    Given a model, do so for each of its parameters.

    >>> x = Tensor([-1.0, -2.0], requires_grad=True)
    >>> why(x.relu().sum(), x)
    The gradient of x is zero.
    Dead ReLU: relu(x) passes nothing where its input is <= 0.
      x = [-1, -2]
    """
    if not isinstance(loss, Tensor) or not isinstance(tensor, Tensor | Module):
        kinds = f"{type(loss).__name__} and {type(tensor).__name__}"
        raise TypeError(
            f"why() takes the loss, and a tensor or a model, not {kinds}. Omit .item() and .grad."
        )
    if loss.numel() != 1:
        raise ValueError(
            f"The loss must be one number, but has shape {tuple(loss.shape)}. Try .sum()."
        )
    caller = sys._getframe(1)
    known = Names(names or (tensor if isinstance(tensor, Module) else None), caller)
    with np.errstate(all="ignore"):
        case = _Case(loss, known, caller)
        findings = case.survey(tensor) if isinstance(tensor, Module) else case.single(tensor, known)
        return Diagnosis.of([*findings, *case.about_the_loss()])


class _Case:
    """One walk back from the loss, which answers for every tensor."""

    def __init__(self, loss: Tensor, known: Names, caller: FrameType) -> None:
        self.loss, self.caller = loss, caller
        self.inquiry = Inquiry(Lookback(loss, known)) if loss.requires_grad else None

    def single(self, tensor: Tensor, known: Names) -> Iterator[Finding]:
        names: dict[Node | int, str] = self.inquiry.names if self.inquiry else {}
        variable = next((name for name, x in known.ranked(None) if x is tensor), "the tensor")
        name = names.get(node_of(tensor) or 0, variable)
        grad, findings = self.examine(tensor)
        is_stored = self.inquiry and self.inquiry.failure and node_of(tensor) in names
        subject = f"{name}.grad" if is_stored else f"The gradient of {name}"
        yield "", f"{subject} is {_verdict(grad)}."
        yield from findings

    def survey(self, model: Module) -> Iterator[Finding]:
        """List the parameters, then each finding once."""
        rows = [["parameter", "gradient", "cause"]]
        concerned: dict[Finding, list[str]] = defaultdict(list)
        for name, parameter in model.named_parameters():
            grad, findings = self.examine(parameter)
            rows.append([printable(name), _verdict(grad), ", ".join(Diagnosis.of(findings).causes)])
            for finding in dict.fromkeys(findings):
                concerned[finding].append(printable(name))
        yield "", table(rows)
        previous: list[str] = []
        for (cause, text), names in concerned.items():
            who = ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)
            yield cause, text if names == previous else f"\nFor {who}:\n{text}"
            previous = names

    def examine(self, tensor: Tensor) -> tuple[Array, list[Finding]]:
        """Return a tensor's gradient, and what there is to say about it."""
        node, inquiry = node_of(tensor), self.inquiry
        if node is None:
            remedy = "Call requires_grad_(), or compute it outside no_grad() from tensors that do."
            if not tensor.is_floating_point():
                remedy = f"Only floating point tensors can, and it is {tensor.dtype}."
            return None, [("no requires_grad", f"It does not require grad. {remedy}")]
        if inquiry is None or node not in inquiry.names:
            return None, [("not connected", self.disconnection(tensor))]
        stored = None if tensor.grad is None else array_of(tensor.grad)
        findings: list[Finding] = []
        if unkept := node.parents and node.variable is not tensor:
            text = (
                "It is not a leaf, so backward() leaves its .grad None: it was computed, by "
                f"{inquiry.lookback.formula(node)}. Call retain_grad() on it first, or to train "
                "it, make it a leaf with detach().requires_grad_()."
            )
            findings.append(("not a leaf", text))
        grad = inquiry.grads.get(node)
        if inquiry.failure:
            # An op that turns any gradient into zero or NaN does so to a stand-in gradient too.
            if stored is not None and _state(grad) == _state(stored) != "finite":
                return stored, [*findings, *inquiry.causes(node)]
            findings.append(("no walk", f"The gradient cannot be followed. {inquiry.failure}"))
            return stored, [*findings, *_rewrites(tensor.grad)]
        findings += inquiry.causes(node)
        if stored is not None and grad is not None:
            findings += _staleness(stored, grad, inquiry.noise(node), inquiry.lookback.is_freed)
        elif _state(grad) == "finite" and not unkept:
            findings.append(("", ".grad is None until backward() runs, and after zero_grad()."))
        return grad, findings

    def disconnection(self, tensor: Tensor) -> str:
        start = "It is not connected to the loss."
        if reasons := find_graph_cuts(self.caller, self.loss, tensor):
            return "\n  ".join([f"{start} On the way there:", *reasons])
        suspects = (
            "detach(), no_grad(), item(), numpy(), tensor(...), or an op without a gradient, such "
            "as argmax or a comparison"
        )
        if self.inquiry is None:
            return f"{start} The loss has no graph at all: look for {suspects}."
        for node in self.inquiry.lookback.nodes:
            if any(x.parent is None and x.storage is storage_of(tensor) for x in edges(node)):
                return (
                    f"{start} {self.inquiry.lookback.formula(node)} used its values without its "
                    "graph: look for detach(), .data, or a late requires_grad_()."
                )
        return f"{start} Either the loss does not use it, or the path is cut by {suspects}."

    def about_the_loss(self) -> Iterator[Finding]:
        if self.inquiry and flaw(value := array_of(self.loss)):
            yield "", f"The loss itself is {describe(value)}."
            yield from self.inquiry.forward_flaw(self.inquiry.lookback.root)


def _staleness(stored: Array, grad: Array, noise: float, has_run: bool) -> Iterator[Finding]:
    """Compare `.grad` with the gradient of this pass."""

    def is_multiple(factor: float) -> bool:
        return np.allclose(stored, factor * grad, 1e-3, abs(factor) * noise, equal_nan=True)

    if is_multiple(1) or not (has_run or np.any(stored)):
        return
    factor = np.sum(stored * np.float64(grad)) / np.sum(np.float64(grad) ** 2)
    remedy = "backward() adds to .grad, so call zero_grad() before each backward()."
    if not np.any(stored):
        yield "stale .grad", "Yet .grad is zero: it has been cleared since backward()."
    elif factor > 1.5 and is_multiple(np.round(factor)):
        yield "stale .grad", f"Yet .grad is {factor:.0f} times this pass's gradient. {remedy}"
    elif grad.size > 1 and 0 < factor < 1 and has_run and is_multiple(factor):
        yield "", f".grad is {factor:.3g} times this pass's gradient, as it is after clipping."
    else:
        text = "Yet .grad is not this pass's gradient. Unless you changed it, it holds older ones:"
        yield "stale .grad", f"{text} {remedy}"


def _rewrites(grad: Tensor | None) -> Iterator[Finding]:
    """With no gradient to compare, `.grad` still shows whether it is a fresh tensor."""
    if grad is not None and (count := storage_of(grad).version) > 1 and np.any(array_of(grad)):
        text = f".grad has been changed in place {count} times since it was last None."
        yield "", f"{text} If nothing clears it between passes, a zero_grad() is missing."


def _state(grad: Array) -> str:
    if grad is None:
        return "None"
    return "not finite" if flaw(grad) else "finite" if np.any(grad) else "zero"


def _verdict(grad: Array) -> str:
    if (state := _state(grad)) in ("None", "zero"):
        return state
    zeros = grad.size - np.count_nonzero(grad) if grad.size > 8 else 0
    return f"{state}: {describe(grad)}" + (f", of which {zeros} are 0" if zeros else "")
