"""`Function`: an operation whose forward and backward passes the user writes, on tensors."""

import copy
import inspect
import weakref
from collections.abc import Callable, Container
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ..engine.anomaly import note_line
from ..engine.modes import mode, set_grad_enabled
from ..engine.node import Node, Revive, freed_error, overwritten_error
from ..ops import Array, Primitive
from ..tensors import Tensor
from ..tensors.gradients import borrow
from ..tensors.inplace import write
from ..tensors.tensor import node_of, wrap

Backward = TypeVar("Backward", bound=Callable[..., Any])


class _Saved(NamedTuple):
    tensor: Tensor
    version: int
    output: int | None  # A saved output is kept without its node, which would make a cycle.


class FunctionCtx:
    """Carries values from `forward` to `backward`. Any attribute may be set on it."""

    needs_input_grad: tuple[bool, ...]
    _node: Callable[[], Any]
    _to_save: tuple[Tensor | None, ...] = ()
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

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self._node().unpack()) if hasattr(self, "_node") else self._to_save

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that `forward` changed in place. It must also return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None instead of zeros for an output that was not used."""
        self._materialize = value


class Bundle(dict[int, Array]):
    """The gradients of several outputs, by position. The engine adds them up like one array."""

    shape, dtype = (), np.dtype(np.float64)

    def __add__(self, other: "Bundle") -> "Bundle":
        return Bundle(self | {i: self[i] + g if i in self else g for i, g in other.items()})


class OutputNode(Node):
    """One of several outputs. It only labels its gradient, so that `backward` runs just once."""

    def __init__(self, call: "FunctionNode", position: int) -> None:
        super().__init__(*call.layouts[position])
        self.parents, self.position = [call], position

    def name(self) -> str:
        return type(self).__name__

    def backward(
        self, grad: Array, wanted: Container[Node] | None, revive: Revive | None
    ) -> list[tuple[Node, Array]]:
        return [(self.parents[0], Bundle({self.position: grad}))]


class FunctionNode(Node):
    """One call of a `Function`. Each `Function` has a subclass that is named after it."""

    function: ClassVar[type["Function"]]
    output_class: ClassVar[type[OutputNode]]

    def __init__(self, ctx: FunctionCtx, inputs: list[Node | None], outputs: list[Any]) -> None:
        self.layouts: list[Any] = [
            (out._array.shape, out._array.dtype) if isinstance(out, Tensor) else None
            for out in outputs
        ]
        super().__init__(*(self.layouts[0] if len(outputs) == 1 else (Bundle.shape, Bundle.dtype)))
        self.ctx, self.inputs = ctx, inputs
        self.parents = [node for node in inputs if node is not None]
        self.saved: list[_Saved | None] | None = []
        self.kept_outputs: dict[str, int] = {}  # Those kept as `ctx.name = out`.
        self.outputs = weakref.WeakValueDictionary[int, Node]()
        ctx._node = weakref.ref(self)
        note_line(self)

    def name(self) -> str:
        return type(self).__name__

    def output(self, position: int) -> Node:
        if len(self.layouts) == 1:
            return self
        return self.outputs.setdefault(position, self.output_class(self, position))

    def attached(self, output: Tensor, position: int) -> Tensor:
        return wrap(output._array, self.output(position), output._storage)

    def unpack(self) -> list[Tensor | None]:
        if self.saved is None:
            raise freed_error(self)
        tensors: list[Tensor | None] = []
        for saved in self.saved:
            tensor = None if saved is None else saved.tensor
            if saved is not None and saved.tensor._storage.version != saved.version:
                raise overwritten_error(self, saved.tensor._array.shape)
            if saved is not None and saved.output is not None:
                tensor = self.attached(saved.tensor, saved.output)
            tensors.append(tensor)
        return tensors

    def backward(
        self, grad: Array, wanted: Container[Node] | None, revive: Revive | None
    ) -> list[tuple[Node, Array]]:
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
            sources = [*grads, *(wrap(np.zeros(()), parent) for parent in self.parents)]
            shares = [(node, _Final.apply(self.name(), g, *sources)) for node, g in shares]
        return [
            (node, share if revive else borrow(share))
            for node, share in shares
            if wanted is None or node in wanted
        ]

    def _checked(self, returned: Any) -> list[tuple[Node, Tensor]]:
        grads = list(returned) if isinstance(returned, tuple) else [returned]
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


def _stretches_to(shape: tuple[int, ...], larger: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(larger))
    return len(shape) <= len(larger) and all(n in (1, m) for n, m in pairs)


class Function:
    """Subclass this with static `forward` and `backward` methods, and call `apply`.

    >>> class Cube(Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x**3
    ...
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         (x,) = ctx.saved_tensors
    ...         return 3 * x**2 * grad
    >>> Cube.apply(Tensor([2.0], requires_grad=True))
    tensor([8.], grad_fn=<CubeBackward>)

    Or leave `ctx` out of `forward`, and fill it in `setup_context(ctx, inputs, output)`.
    """

    _node_class: ClassVar[type[FunctionNode]]

    def __init_subclass__(cls) -> None:
        name = f"{cls.__name__}Backward"
        members = {"function": cls, "output_class": type(name, (OutputNode,), {})}
        cls._node_class = type(name, (FunctionNode,), members)

    def __call__(self, *args: Any) -> Any:
        raise RuntimeError(f"Call {type(self).__name__}.apply(...), without making an instance.")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("A Function needs a static forward method.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("This Function has no setup_context: forward fills its ctx.")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("A Function needs a static backward method to be differentiated.")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and put the call in the graph as a single step."""
        ctx = FunctionCtx()
        first = (ctx,) if cls.setup_context is Function.setup_context else ()
        if kwargs or not first:
            bound = inspect.signature(cls.forward).bind(*first, *args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args[len(first) :], bound.kwargs
        inputs = [node_of(arg) if isinstance(arg, Tensor) else None for arg in args]
        ctx.needs_input_grad = tuple(node is not None for node in inputs)
        before = [_snapshot(arg) for arg in args] if mode.observer else []
        with set_grad_enabled(False):
            result = cls.forward(*first, *args, **kwargs)
            if not first:
                cls.setup_context(ctx, args, result)
        outputs = list(result) if isinstance(result, tuple) else [result]
        if mode.grad_enabled and any(inputs) and any(isinstance(x, Tensor) for x in outputs):
            outputs = _attach(cls._node_class(ctx, inputs, outputs), args, outputs)
            if mode.observer is not None:
                call = Call(cls, kwargs, [i for i, x in enumerate(outputs) if _needs_grad(x)])
                for position in call.positions:
                    mode.observer(call, tuple(before), outputs[position])
        else:
            outputs = [
                x.detach() if _needs_grad(x) and not _among(x, ctx._dirty) else x for x in outputs
            ]
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


class Call(Primitive):
    """How an observer sees a `Function`: once for each differentiable output.

    Unlike a true primitive's, its `forward` takes tensors, and returns all of those outputs.
    """

    def __init__(self, function: type[Function], kwargs: Any, positions: list[int]) -> None:
        def forward(*args: Any) -> list[Tensor]:
            result = function.apply(*args, **kwargs)
            return [result[i] for i in positions] if isinstance(result, tuple) else [result]

        super().__init__(forward)
        self.name, self.function, self.positions = function.__name__, function, positions
        names = inspect.getfullargspec(function.forward).args
        self.argument_names = names[function.setup_context is Function.setup_context :]


def _snapshot(arg: Any) -> Any:
    """Return an argument as it is now, since `forward` may write to it."""
    return wrap(arg._array.copy(), node_of(arg)) if isinstance(arg, Tensor) else arg


def _needs_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _among(tensor: Tensor, others: Any) -> bool:
    return any(tensor is other for other in others)


def _attach(call: FunctionNode, args: tuple[Any, ...], outputs: list[Any]) -> list[Any]:
    """Return the outputs with their places in the graph, and stamp what `forward` saved."""
    ctx, results = call.ctx, list(outputs)
    if not all(_among(tensor, args) and _among(tensor, outputs) for tensor in ctx._dirty):
        raise RuntimeError(f"{call.function.__name__} may mark_dirty only inputs that it returns.")
    taken = {arg._storage for arg in args if isinstance(arg, Tensor)}
    positions = {}
    for position, out in enumerate(outputs):
        if not isinstance(out, Tensor):
            continue
        result = out.detach()
        if out.is_floating_point() and not _among(out, ctx._constant):
            if out._storage in taken:  # A write to shared memory would bypass `backward`.
                result = result.clone()
            taken.add(out._storage)
            result._node = call.output(position)
            if _among(out, ctx._dirty) or not _among(out, args):
                positions[id(out)] = position
        results[position] = write(out, result) if _among(out, ctx._dirty) else result

    def stamped(tensor: Tensor) -> _Saved:
        position = positions.get(id(tensor))
        kept = wrap(tensor._array, node_of(tensor) if position is None else None, tensor._storage)
        return _Saved(kept, tensor._storage.version, position)

    call.saved = [None if tensor is None else stamped(tensor) for tensor in ctx._to_save]
    call.kept_outputs = {k: positions[id(v)] for k, v in vars(ctx).items() if id(v) in positions}
    ctx._to_save = ctx._dirty = ctx._constant = ()
    return results


def once_differentiable(backward: Backward) -> Backward:
    """Mark a `backward` that cannot itself be differentiated, so that trying to is an error."""
    vars(backward)["once_differentiable"] = True
    return backward


class _Final(Function):
    """Ties a gradient to everything that it depends on, and refuses to be differentiated."""

    @staticmethod
    def forward(ctx: Any, name: str, grad: Tensor, *sources: Tensor | None) -> Tensor:
        ctx.name = name
        return grad

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError(
            f"Trying to differentiate twice through {ctx.name}, which is marked with "
            "@once_differentiable. Write its backward with tensor operations and remove the mark."
        )
