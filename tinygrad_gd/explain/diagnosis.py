"""Why a gradient is missing, zero or not finite. The graph's shape answers the first."""

import sys
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from ..core.anomaly import describe, flaw
from ..core.node import Node
from ..core.tensor import array_of, node_of, storage_of
from ..functions import Tensor
from ..ops import Array
from .causes import Finding, Inquiry
from .lookback import Lookback, edges
from .names import Given, Names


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


def why(loss: Tensor, tensor: Tensor, names: Given = None) -> Diagnosis:
    """Say why the gradient of `loss` for `tensor` is None, zero or not finite, or that it is fine.

    >>> x = Tensor([-1.0, -2.0], requires_grad=True)
    >>> why(x.relu().sum(), x)
    The gradient of x is zero.
    Dead ReLU: relu(x) passes nothing where its input is <= 0.
      x = [-1, -2]
    """
    if not isinstance(loss, Tensor) or not isinstance(tensor, Tensor):
        kinds = f"{type(loss).__name__} and {type(tensor).__name__}"
        raise TypeError(f"why() takes the loss and a tensor, not {kinds}. Omit .item() and .grad.")
    if loss.numel() != 1:
        raise ValueError(
            f"The loss must be one number, but has shape {tuple(loss.shape)}. Try .sum()."
        )
    known, node = Names(names, sys._getframe(1)), node_of(tensor)
    lookback = Lookback(loss, known) if loss.requires_grad else None
    if lookback is not None and node is not None and node in lookback.names:
        with np.errstate(all="ignore"):
            return Diagnosis.of(_findings(lookback, tensor, node))
    name = next((name for name, x in known.ranked(None) if x is tensor), "The tensor")
    if node is not None:
        text = f"{name} is not connected to the loss, so its gradient is None."
        return Diagnosis.of([("not connected", f"{text} {_disconnection(lookback, tensor)}")])
    remedy = "Call requires_grad_() on it, or compute it outside no_grad() from tensors that do."
    if not tensor.is_floating_point():
        remedy = f"Only floating point tensors can, and it is {tensor.dtype}."
    return Diagnosis.of([("no requires_grad", f"{name} does not require grad. {remedy}")])


def _disconnection(lookback: Lookback | None, tensor: Tensor) -> str:
    if lookback is None:
        return (
            "The loss has no graph at all: it was computed under no_grad(), or after detach(), "
            "item() or numpy()."
        )
    for node in lookback.nodes:
        for edge in edges(node):
            if edge.parent is None and edge.storage is storage_of(tensor):
                return (
                    f"{lookback.formula(node)} used its values without its graph: look for "
                    "detach(), .data, or a late requires_grad_()."
                )
    return (
        "Either the loss does not use it, or the path is cut by detach(), no_grad(), item(), "
        "numpy(), tensor(...), or an op without a gradient, such as argmax or a comparison."
    )


def _findings(lookback: Lookback, tensor: Tensor, node: Node) -> Iterator[Finding]:
    name, stored = lookback.names[node], None if tensor.grad is None else array_of(tensor.grad)
    if unkept := node.parents and node.variable is not tensor:
        text = (
            f"{name} is not a leaf, so backward() leaves its .grad None: it was computed, by "
            f"{lookback.formula(node)}. Call retain_grad() on it first, or to train it, make it "
            "a leaf with detach().requires_grad_()."
        )
        yield "not a leaf", text
    inquiry = Inquiry(lookback, node)
    try:
        grad = inquiry.walk()
    except RuntimeError as error:
        # An op that turns any gradient into zero or NaN does so to a stand-in gradient too.
        yield "", f"{name}.grad is {_verdict(stored)}."
        if stored is not None and _state(inquiry.probe()) == _state(stored) != "finite":
            yield from inquiry.causes()
        else:
            yield "no walk", f"The gradient cannot be followed. {error}"
    else:
        yield "", f"The gradient of {name} is {_verdict(grad)}."
        yield from inquiry.causes()
        if stored is None and _state(grad) == "finite" and not unkept:
            yield "", "Its .grad is None until backward() runs, and again after zero_grad()."
        elif stored is not None and _state(stored) != _state(grad):
            text = "that was cleared or changed since, or holds the sum of other backward() calls"
            yield "stale .grad", f"Yet its .grad is {_state(stored)}: {text}."
    if flaw(loss := lookback.values[lookback.root]):
        yield "", f"The loss itself is {describe(loss)}."
        yield from inquiry.forward_flaw(lookback.root)


def _state(grad: Array) -> str:
    if grad is None:
        return "None"
    return "not finite" if flaw(grad) else "finite" if np.any(grad) else "zero"


def _verdict(grad: Array) -> str:
    if (state := _state(grad)) in ("None", "zero"):
        return state
    zeros = grad.size - np.count_nonzero(grad) if grad.size > 8 else 0
    return f"{state}: {describe(grad)}" + (f", of which {zeros} are 0" if zeros else "")
