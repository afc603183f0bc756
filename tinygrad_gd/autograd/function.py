"""`Function`: an operation whose forward and backward passes the user writes, on tensors."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from ..core.forward import levels, paused
from ..core.inplace import write
from ..core.modes import mode, set_grad_enabled
from ..core.tensor import array_of, node_of, storage_of, wrap
from ..functions import Tensor
from ..ops import Primitive
from .crossing import Crossing
from .nodes import FunctionCtx as FunctionCtx
from .nodes import FunctionNode, OutputNode, Saved, among, as_list, needs_grad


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
        attributes = {"function": cls, "output_class": type(name, (OutputNode,), {})}
        cls._node_class = type(name, (FunctionNode,), attributes)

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

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """Return the outputs' tangents. Without this, forward mode derives them from `backward`."""
        raise NotImplementedError("This Function has no static jvp method.")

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
        crossing = Crossing(cls, ctx, args, cls.jvp is not Function.jvp) if levels() else None
        before = [_snapshot(arg) for arg in args] if mode.tool.observes else []
        with set_grad_enabled(False), paused(levels()):
            result = cls.forward(*first, *args, **kwargs)
            if not first:
                cls.setup_context(ctx, args, result)
        outputs = raw = as_list(result)
        if mode.grad_enabled and any(inputs) and any(isinstance(x, Tensor) for x in outputs):
            outputs = _attach(cls._node_class(ctx, inputs, outputs), args, outputs)
            if mode.tool.observes:
                positions = [i for i, x in enumerate(outputs) if needs_grad(x)]
                call = FunctionCall(cls, kwargs, positions)
                for position in positions:
                    mode.tool.observe(call, tuple(before), outputs[position])
        else:
            outputs = [
                x.detach() if needs_grad(x) and not among(x, ctx._dirty) else x for x in outputs
            ]
        if crossing is not None:
            outputs = crossing.finish(raw, outputs)
        ctx._for_jvp = ctx._dirty = ctx._constant = ()
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


class FunctionCall(Primitive):
    """How an observer sees a `Function`: once for each differentiable output.

    Unlike a true primitive's, its `forward` takes tensors, and returns all of those outputs.
    """

    def __init__(self, function: type[Function], kwargs: Any, positions: list[int]) -> None:
        def forward(*args: Any) -> list[Tensor]:
            result = function.apply(*args, **kwargs)
            return [result[i] for i in positions] if isinstance(result, tuple) else [result]

        super().__init__(forward)
        self.name, self.function = function.__name__, function
        names = inspect.getfullargspec(function.forward).args
        self.argument_names = names[function.setup_context is Function.setup_context :]


def _snapshot(arg: Any) -> Any:
    """Return an argument as it is now, since `forward` may write to it."""
    return wrap(array_of(arg).copy(), node_of(arg)) if isinstance(arg, Tensor) else arg


def _attach(call: FunctionNode, args: tuple[Any, ...], outputs: list[Any]) -> list[Any]:
    """Return the outputs with their places in the graph, and stamp what `forward` saved."""
    ctx, results = call.ctx, list(outputs)
    if not all(among(tensor, args) and among(tensor, outputs) for tensor in ctx._dirty):
        raise RuntimeError(f"{call.function.__name__} may mark_dirty only inputs that it returns.")
    taken = {storage_of(arg) for arg in args if isinstance(arg, Tensor)}
    positions = {}
    for position, out in enumerate(outputs):
        if not isinstance(out, Tensor):
            continue
        result = out.detach()
        if out.is_floating_point() and not among(out, ctx._constant):
            if storage_of(out) in taken:  # A write to shared memory would bypass `backward`.
                result = result.clone()
            taken.add(storage_of(out))
            result = wrap(array_of(result), call.output(position), storage_of(result))
            if among(out, ctx._dirty) or not among(out, args):
                positions[id(out)] = position
        results[position] = write(out, result) if among(out, ctx._dirty) else result

    def stamped(tensor: Tensor) -> Saved:
        position = positions.get(id(tensor))
        node, storage = node_of(tensor) if position is None else None, storage_of(tensor)
        return Saved(wrap(array_of(tensor), node, storage), storage.version, position)

    call.saved = [None if tensor is None else stamped(tensor) for tensor in ctx._to_save]
    call.kept_outputs = {k: positions[id(v)] for k, v in vars(ctx).items() if id(v) in positions}
    ctx._to_save = ()
    return results


def once_differentiable[Backward: Callable[..., Any]](backward: Backward) -> Backward:
    """Mark a `backward` that cannot itself be differentiated, so that trying to is an error."""
    vars(backward)["once_differentiable"] = True
    return backward
