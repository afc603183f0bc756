"""Functions that watch, or change, what goes into and comes out of a module."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..autograd import Function
from ..autograd.nodes import as_list, needs_grad
from ..common.trees import leaves
from ..core.hooks import RemovableHandle
from ..core.modes import mode
from ..core.node import Node, next_serial
from ..core.tensor import node_of
from ..functions import Tensor

type Hook = Callable[..., Any]
type Grads = tuple[Tensor | None, ...]


class _ForwardHook(NamedTuple):
    function: Hook
    with_kwargs: bool
    always_call: bool = False

    def __call__(self, module: Any, args: Any, kwargs: Any, *output: Any) -> Any:
        return self.function(module, args, *[kwargs] * self.with_kwargs, *output)


def _noted(module: object, start: int, output: Any) -> Any:
    """Note on a module's output that it made the nodes from serial number `start` up to now."""
    if not isinstance(output, Tensor):
        for part in leaves(output):
            if isinstance(part, Tensor):
                _noted(module, start, part)
    elif (node := node_of(output)) is not None and node.serial > start and not node.is_leaf:
        node.notes += ((weakref.ref(module), start, next_serial()),)
    return output


def module_calls(node: Node) -> list[tuple[Any, int, int]]:
    """Return the modules that returned a node, each with the serial numbers of its call."""
    noted = [note for note in node.notes if type(note) is tuple]
    return [(module, start, end) for weak, start, end in noted if (module := weak()) is not None]


class Hookable:
    """The part of `Module` that calls `forward`, with any hooks around it."""

    # A module gets tables of its own with its first hook. These shared ones stay empty.
    _forward_pre_hooks: dict[object, Any] = {}  # noqa: RUF012
    _forward_hooks = _backward_hooks = _forward_pre_hooks

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward() method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        start = next_serial()  # The graph's nodes from here on are this module's.
        if not (self._forward_pre_hooks or self._forward_hooks or self._backward_hooks):
            return _noted(self, start, self.forward(*args, **kwargs))
        output, pending = None, list(self._forward_hooks.values())
        try:
            for hook in list(self._forward_pre_hooks.values()):
                if (new := hook(self, args, kwargs)) is not None:
                    args, kwargs = new if hook.with_kwargs else (tuple(as_list(new)), kwargs)
            watching = self._backward_hooks and mode.grad_enabled
            output = (
                _watched_call(self, args, kwargs) if watching else self.forward(*args, **kwargs)
            )
            while pending:
                if (new := pending.pop(0)(self, args, kwargs, output)) is not None:
                    output = new
            return _noted(self, start, output)
        finally:
            for hook in pending:  # Some are left only after an error.
                if hook.always_call:
                    hook(self, args, kwargs, output)

    def _add_hook(self, table: str, hook: Any, prepend: bool) -> RemovableHandle:
        hooks = vars(self).setdefault(table, OrderedDict())
        handle = RemovableHandle(hooks, hook)
        hooks.move_to_end(handle.key, last=not prepend)
        return handle

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return self._add_hook("_forward_pre_hooks", _ForwardHook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:  # fmt: skip
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        wrapped = _ForwardHook(hook, with_kwargs, always_call)
        return self._add_hook("_forward_hooks", wrapped, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return another `grad_input`."""
        return self._add_hook("_backward_hooks", hook, prepend)


def _watched_call(module: Hookable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `forward` between two taps. Gradients pass the second, then the first."""
    hooks, count = list(module._backward_hooks.values()), len(args)
    inputs_wanted = any(map(needs_grad, args))
    arrived: list[Grads] = []

    def at_outputs(grads: Grads) -> Grads:
        arrived[:] = [grads]
        if not inputs_wanted:  # No gradient will reach the other tap.
            at_inputs((None,) * count)
        return grads

    def at_inputs(grads: Grads) -> Grads:
        for grad_output in arrived:
            for hook in hooks:
                new = hook(module, grads, grad_output)
                grads = grads if new is None else new
                if not isinstance(grads, tuple | list) or len(grads) != count:
                    raise RuntimeError(
                        f"A backward hook must return None or a tuple of {count} gradients, one "
                        f"for each input, but {hook!r} returned {new!r}."
                    )
        arrived.clear()
        return grads

    output = module.forward(*_tapped(args, at_inputs), **kwargs)
    outputs = _tapped(as_list(output), at_outputs)
    if not isinstance(output, tuple):
        return outputs[0]
    return getattr(output, "_make", tuple)(outputs)  # A named tuple keeps its type.


def _tapped(values: Sequence[Any], watch: Callable[[Grads], Grads]) -> list[Any]:
    """Return the same values, whose gradients will go through `watch` together."""
    places = [i for i, value in enumerate(values) if needs_grad(value)]
    passed = _Tap.apply(watch, len(values), places, *(values[i] for i in places))
    tapped = dict(zip(places, passed))
    return [tapped.get(i, value) for i, value in enumerate(values)]


class _Tap(Function):
    @staticmethod
    def forward(ctx: Any, watch: Any, count: int, places: list[int], *tensors: Tensor) -> Any:
        ctx.watch, ctx.count, ctx.places = watch, count, places
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Grads:
        by_place = dict(zip(ctx.places, grads))
        replaced = ctx.watch(tuple(map(by_place.get, range(ctx.count))))
        return None, None, None, *(replaced[i] for i in ctx.places)
