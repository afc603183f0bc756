"""How a call of a `Function` sits in the graph, and how the engine runs its `backward`."""

import copy
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from ..core import errors
from ..core.anomaly import note_line
from ..core.bundles import Bundle
from ..core.modes import mode, set_grad_enabled
from ..core.node import Node, Revive, Shares, Wanted
from ..core.tensor import array_of, borrow, node_of, storage_of, wrap
from ..functions import Tensor
from ..ops import Array


class FunctionCtx:
    """Carries values from `forward` to `backward`. Any attribute may be set on it."""

    needs_input_grad: tuple[bool, ...]
    _call: Callable[[], Any]
    _to_save: tuple[Tensor | None, ...] = ()
    _for_jvp: tuple[Tensor | None, ...] = ()
    _in_jvp = False
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which refuses any that has been overwritten since."""
        for tensor in tensors:
            if not isinstance(tensor, Tensor | None):
                raise TypeError(
                    f"save_for_backward takes tensors, not {type(tensor).__name__}. "
                    "Keep other values as attributes: ctx.name = value."
                )
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors` inside `jvp`."""
        self._for_jvp = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._in_jvp:
            return self._for_jvp
        return tuple(self._call().unpack()) if hasattr(self, "_call") else self._to_save

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that `forward` changed in place. It must also return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None instead of zeros for an output that was not used."""
        self._materialize = value


def among(tensor: Tensor, others: Iterable[object]) -> bool:
    return any(tensor is other for other in others)


def needs_grad(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def as_list(returned: object) -> list[Any]:
    """Hooks and a `Function`'s methods return one thing, or a tuple of several."""
    return list(returned) if isinstance(returned, tuple) else [returned]


class Saved(NamedTuple):
    tensor: Tensor
    version: int
    output: int | None  # A saved output is kept without its node, which would make a cycle.


class OutputNode(Node):
    """One of several outputs. It only labels its gradient, so that `backward` runs just once."""

    def __init__(self, call: FunctionNode, position: int) -> None:
        super().__init__(*call.layouts[position])
        self.call, self.position = call, position

    @property
    def parents(self) -> list[Node]:
        return [self.call]

    def backward(self, grad: Array, wanted: Wanted, revive: Revive | None) -> Shares:
        return [(self.call, Bundle({self.position: grad}))]


class FunctionNode(Node):
    """One call of a `Function`. Each `Function` has a subclass that is named after it."""

    function: ClassVar[Any]
    output_class: ClassVar[type[OutputNode]]

    def __init__(self, ctx: FunctionCtx, inputs: list[Node | None], outputs: list[Any]) -> None:
        self.layouts: list[Any] = [
            (array_of(out).shape, array_of(out).dtype) if isinstance(out, Tensor) else None
            for out in outputs
        ]
        super().__init__(*(self.layouts[0] if len(outputs) == 1 else (Bundle.shape, Bundle.dtype)))
        self.ctx, self.inputs = ctx, inputs
        self.saved: list[Saved | None] | None = []
        self.kept_outputs: dict[str, int] = {}  # Those kept as `ctx.name = out`.
        self.outputs = weakref.WeakValueDictionary[int, Node]()
        ctx._call = weakref.ref(self)
        note_line(self)

    @property
    def parents(self) -> list[Node]:
        return [node for node in self.inputs if node is not None]

    def output(self, position: int) -> Node:
        if len(self.layouts) == 1:
            return self
        return self.outputs.setdefault(position, self.output_class(self, position))

    def attached(self, output: Tensor, position: int) -> Tensor:
        return wrap(array_of(output), self.output(position), storage_of(output))

    def unpack(self) -> list[Tensor | None]:
        if self.saved is None:
            raise errors.freed(self)
        return [None if saved is None else self._unpacked(*saved) for saved in self.saved]

    def _unpacked(self, tensor: Tensor, version: int, output: int | None) -> Tensor:
        if storage_of(tensor).version != version:
            raise errors.overwritten(self, array_of(tensor).shape)
        return tensor if output is None else self.attached(tensor, output)

    def backward(self, grad: Array, wanted: Wanted, revive: Revive | None) -> Shares:
        arrived = grad if isinstance(grad, Bundle) else {0: grad}
        grads: list[Tensor | None] = []
        for position, layout in enumerate(self.layouts):
            if position in arrived:  # A copy, since others may share it and the user may write.
                given = arrived[position]
                grads.append(given.clone() if revive else wrap(np.array(given)))
            else:
                grads.append(wrap(np.zeros(*layout)) if layout and self.ctx._materialize else None)
        once = mode.grad_enabled and hasattr(self.function.backward, "once_differentiable")
        ctx = copy.copy(self.ctx) if self.kept_outputs and mode.grad_enabled else self.ctx
        for name, position in self.kept_outputs.items() if ctx is not self.ctx else ():
            setattr(ctx, name, self.attached(getattr(ctx, name), position))
        with set_grad_enabled(mode.grad_enabled and not once):
            shares = self._checked(self.function.backward(ctx, *grads))
        if once:
            sources = [*self.parents, *filter(None, (node_of(g) for g in grads if g is not None))]
            for k, (node, share) in enumerate(shares):
                refusal = _NoSecondDerivative(self.name(), share, sources)
                shares[k] = node, wrap(array_of(share), refusal, storage_of(share))
        return [
            (node, share if revive else borrow(share))
            for node, share in shares
            if wanted is None or node in wanted
        ]

    def _checked(self, returned: Any) -> list[tuple[Node, Tensor]]:
        grads = as_list(returned)
        name, count = f"{self.function.__name__}.backward", len(self.inputs)
        if len(grads) < count or any(grad is not None for grad in grads[count:]):
            raise RuntimeError(
                f"{name} returned an incorrect number of gradients (expected {count}, got "
                f"{len(grads)}). Return one for each argument of forward, None if it needs none."
            )
        shares = [(i, node, g) for i, (node, g) in enumerate(zip(self.inputs, grads)) if node]
        for position, node, grad in shares:
            if not isinstance(grad, Tensor | None):
                raise TypeError(f"{name} must return tensors or None, not {type(grad).__name__}.")
            if grad is not None and not _stretches_to(node.shape, grad.shape):
                raise RuntimeError(
                    f"{name} returned an invalid gradient of shape {tuple(grad.shape)} for input "
                    f"{position}, which has shape {node.shape}. Look for a missing sum, a missing "
                    "transpose, or gradients in the wrong order."
                )
        return [(node, grad) for _, node, grad in shares if grad is not None]

    def release(self) -> None:
        if self.saved:
            self.saved = None


class _NoSecondDerivative(Node):
    """Ties a gradient to everything that it depends on, and refuses to be differentiated."""

    def __init__(self, culprit: str, grad: Tensor, parents: list[Node]) -> None:
        super().__init__(array_of(grad).shape, array_of(grad).dtype)
        self.culprit, self.sources = culprit, parents

    @property
    def parents(self) -> list[Node]:
        return self.sources

    def name(self) -> str:
        return "Error"

    def backward(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            f"Trying to differentiate twice through {self.culprit}, which is marked with "
            "@once_differentiable. Write its backward with tensor operations and remove the mark."
        )


def _stretches_to(shape: tuple[int, ...], larger: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(larger))
    return len(shape) <= len(larger) and all(n in (1, m) for n, m in pairs)
