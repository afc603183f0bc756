"""What a function gains by being public: a check of its first argument, `axis=` and `out=`."""

import functools
from collections.abc import Callable
from typing import Any, cast

from ..common.trees import map_leaves
from ..core.arguments import Flexible, numpy_keywords
from ..core.inplace import copy_, in_place, is_recorded
from ..core.modes import unreplayable
from ..core.tensor import Operand, Tensor, apply
from ..ops import Primitive
from .promotion import check_tensor, floating

_TAKE_TWO_NUMBERS = {"add", "sub", "mul", "div", "floor_divide", "normal"}


def public[**P, R](function: Callable[P, R]) -> Flexible[P, R]:
    name = function.__name__
    is_method = function.__qualname__.startswith("Tensor.")
    first = Tensor if is_method else next(iter(function.__annotations__.values()), None)
    either = first == Operand and name not in _TAKE_TWO_NUMBERS
    if "dim" in function.__annotations__ and not is_method:
        function = numpy_keywords(function)

    @functools.wraps(function)
    def call(*args: Any, out: Tensor | None = None, **kwargs: Any) -> Any:
        if is_method and "input" in kwargs:
            args = (kwargs.pop("input"), *args)
        if args and not isinstance(args[0], Tensor) and (either or first is Tensor):
            check_tensor([*args, *kwargs.values()][:2][-1] if either else args[0], name)
        result = function(*args, **kwargs)
        return result if out is None else _deliver(name, result, out)

    call.__module__, call.__qualname__ = __name__.partition(".")[0], name  # For pickle.
    vars(call)["as_method"] = function  # A method's first argument needs no check.
    return cast(Flexible[P, R], call)


def of_floats(op: Primitive) -> Flexible[[Tensor], Tensor]:
    """Return a primitive as a public function, and make it a method, also in place."""

    def function(input: Tensor) -> Tensor:
        return apply(op, floating(input))

    function.__name__ = function.__qualname__ = op.name
    setattr(Tensor, op.name, function)
    setattr(Tensor, f"{op.name}_", in_place(function))
    return public(function)


def _deliver(name: str, result: Any, out: Any) -> Any:
    if isinstance(result, tuple):
        return map_leaves(functools.partial(_deliver, name), result, out)
    if any(x.requires_grad for x in (result, out)) and is_recorded(result, out):
        raise RuntimeError(f"{name}(out=...) has no gradient. Use its result, or no_grad().")
    if result.is_floating_point() and not out.is_floating_point():
        raise RuntimeError(f"{name}() gives {result.dtype}, which does not fit into {out.dtype}.")
    if out.shape != result.shape:
        unreplayable("resizes a tensor through out=")
        out.data = out.new_empty(result.shape)
    return copy_(out, result)
