"""Jacobians, Hessians and their products with vectors, for functions of tensors."""

import math
from collections.abc import Sequence
from typing import Any

from ..common.trees import map_leaves
from ..core.modes import set_grad_enabled
from ..functions import Tensor, ones_like
from .transforms import Func, Reverse, forward_jacobian, push_forward

__all__ = ["jacobian", "hessian", "vjp", "jvp", "vhp", "hvp"]

type Vector = Tensor | tuple[Tensor, ...] | None  # It may be left out for a single number.


def _tensors(value: Any, role: str = "inputs") -> tuple[Tensor, ...]:
    parts = value if isinstance(value, tuple) else (value,)
    for part in parts:
        if not isinstance(part, Tensor):
            raise TypeError(f"The {role} must be a Tensor or a tuple of them, not {type(part)}.")
    return parts


def _all_of(inputs: Any) -> int | tuple[int, ...]:
    return tuple(range(len(inputs))) if isinstance(inputs, tuple) else 0


def _reverse(func: Func, inputs: Any, create_graph: bool, strict: bool) -> Reverse:
    return Reverse(func, _tensors(inputs), _all_of(inputs), False, create_graph, strict)


def _vectors(v: Vector, partners: Sequence[Tensor]) -> Sequence[Tensor]:
    shapes = [tuple(partner.shape) for partner in partners]
    if v is None and len(shapes) == 1 == math.prod(shapes[0]):
        return [ones_like(partners[0])]
    given = None if v is None else [tuple(part.shape) for part in _tensors(v, "vector v")]
    if given != shapes:
        raise RuntimeError(f"v must hold tensors of shapes {shapes}, but got {given}.")
    return _tensors(v, "vector v")


def _slopes(func: Func, inputs: Any, args: Sequence[Tensor], strict: bool) -> tuple[Any, Any]:
    """Return the gradient, which can be differentiated again, and the value."""
    call = Reverse(func, args, _all_of(inputs), False, True, strict)
    if not isinstance(call.result, Tensor) or call.result.numel() != 1:
        raise RuntimeError("A Hessian needs a function that returns one tensor of one element.")
    return call.pull_back([None]), call.result


def jacobian(
    func: Func,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Return ∂output/∂input with shape (*output.shape, *input.shape), nested as [output][input].

    Reverse mode makes a backward pass for each row, or with `vectorize`, one for all of them.

    >>> jacobian(lambda x: x * x, Tensor([1.0, 3.0]))
    tensor([[2., 0.],
            [0., 6.]])
    """
    if strategy == "reverse-mode":
        return _reverse(func, inputs, create_graph, strict).jacobian(None if vectorize else 1)
    if strategy != "forward-mode":
        raise ValueError(f"The strategy is 'reverse-mode' or 'forward-mode', not {strategy!r}.")
    with set_grad_enabled(create_graph):
        return forward_jacobian(func, _tensors(inputs), _all_of(inputs), strict=strict)[0]


def hessian(
    func: Func,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Return the second derivatives of a function that gives one number, as [input][input]."""

    def gradient(*args: Tensor) -> Any:
        return _slopes(func, inputs, args, strict)[0]

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vjp(
    func: Func, inputs: Any, v: Vector = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return the function's value, and v times its Jacobian."""
    call = _reverse(func, inputs, create_graph, strict)
    return call.release(call.result), call.pull_back(_vectors(v, call.outputs))


def jvp(
    func: Func, inputs: Any, v: Vector = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return the function's value, and its Jacobian times v."""
    vectors = _vectors(v, _tensors(inputs))

    def run(*args: Tensor) -> Any:  # The function may itself call `autograd.grad` on its arguments.
        call = Reverse(func, args, None, False, create_graph)
        return call.release(call.result)

    with set_grad_enabled(create_graph):
        value, product = push_forward(run, _tensors(inputs), None, vectors, strict=strict)
        return value, map_leaves(Tensor.clone, product)


def hvp(
    func: Func, inputs: Any, v: Vector = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return the function's value, and its Hessian times v, without forming the Hessian."""

    def gradient(*args: Tensor) -> Any:
        return _slopes(func, inputs, args, strict)

    call = Reverse(gradient, _tensors(inputs), _all_of(inputs), True, create_graph, strict)
    return call.release(call.aux[0]), call.pull_back(_vectors(v, call.inputs))


vhp = hvp  # A Hessian is symmetric.
