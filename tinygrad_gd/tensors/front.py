"""What a function gains under its public name: a check of its first argument, and `out=`."""

import functools
from collections.abc import Callable
from typing import Any

from ..engine.modes import unreplayable
from .inplace import copy_, is_watched
from .promotion import Operand, check_tensor
from .tensor import Tensor

_TAKE_TWO_NUMBERS = {"add", "sub", "mul", "div", "floor_divide", "normal"}


def public(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first = next(iter(function.__annotations__.values()), None)
    either = first == Operand and function.__name__ not in _TAKE_TWO_NUMBERS

    @functools.wraps(function)
    def call(*args: Any, out: Tensor | None = None, **kwargs: Any) -> Any:
        if args and not isinstance(args[0], Tensor) and (either or first is Tensor):
            check_tensor([*args, *kwargs.values()][:2][-1] if either else args[0], name)
        result = function(*args, **kwargs)
        return result if out is None else _deliver(name, result, out)

    call.__module__, call.__qualname__ = __name__.partition(".")[0], name  # For pickle.
    return call


def _deliver(name: str, result: Any, out: Any) -> Any:
    if isinstance(result, tuple):
        return type(result)(*(_deliver(name, *pair) for pair in zip(result, out, strict=True)))
    if any(x.requires_grad for x in (result, out)) and is_watched(result, out):
        raise RuntimeError(f"{name}(out=...) has no gradient. Use its result, or no_grad().")
    if result.is_floating_point() and not out.is_floating_point():
        raise RuntimeError(f"{name}() gives {result.dtype}, which does not fit into {out.dtype}.")
    if out.shape != result.shape:
        unreplayable("resizes a tensor through out=")
        out.data = out.new_empty(result.shape)
    return copy_(out, result)
