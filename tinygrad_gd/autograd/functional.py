"""Jacobians, Hessians and their products with vectors, for functions of tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..common.packages import is_users
from ..common.trees import leaves
from ..core.modes import enable_grad
from ..core.node import Node, Shares
from ..core.tensor import differentiate, node_of, required_node, wrap
from ..core.walk import ancestors
from ..functions import Tensor, ones_like, stack, zeros_like
from .gradients import grad

__all__ = ["jacobian", "hessian", "vjp", "jvp", "vhp", "hvp"]

Function = Callable[..., Any]


def pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    vectors: Sequence[Tensor | None],
    create_graph: bool,
    strict: bool = False,
) -> tuple[Tensor, ...]:
    """Return vᵀJ for each input. It is zero for one that the outputs do not depend on."""
    live = [(out, vector) for out, vector in zip(outputs, vectors) if out.requires_grad]
    roots, seeds = [out for out, _ in live], [vector for _, vector in live]
    found = grad(roots, inputs, seeds, True, create_graph, allow_unused=True) if live else ()
    found = found or (None,) * len(inputs)
    if strict and (len(live) < len(outputs) or any(g is None for g in found)):
        raise RuntimeError(
            "An output, or a derivative of one, is independent of an input. Pass strict=False to "
            "get zeros for it."
        )
    return tuple(zeros_like(x) if g is None else g for x, g in zip(inputs, found))


def jacobian_blocks(
    output: Tensor, inputs: Sequence[Tensor], create_graph: bool, strict: bool = False
) -> tuple[Tensor, ...]:
    """Return ∂output/∂input for each input, by one backward pass for each output element."""
    rows = []
    for element in range(math.prod(output.shape)):
        unit = np.zeros(output.shape, output.dtype)
        unit.flat[element] = 1
        rows.append(pull_back([output], inputs, [wrap(unit)], create_graph, strict))
    if not rows:
        return tuple(wrap(np.zeros((*output.shape, *x.shape), x.dtype)) for x in inputs)
    return tuple(stack(r).reshape((*output.shape, *x.shape)) for r, x in zip(zip(*rows), inputs))


def push_forward(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    vectors: Sequence[Tensor | None],
    create_graph: bool,
    strict: bool = False,
) -> tuple[Tensor, ...]:
    """Return Jv for each output. uᵀJ is linear in u, so its own backward pass multiplies by J."""
    probes = [ones_like(out, requires_grad=True) for out in outputs]
    roots: Any = [pair for pair in zip(outputs, probes) if pair[0].requires_grad]
    if any(map(_has_users_rule, ancestors(required_node(out) for out, _ in roots))):
        differentiate(roots, {required_node(x): x for x in inputs}, True, True, _check_is_in_graph)
    pulled = pull_back(outputs, inputs, probes, True, strict)
    return pull_back(pulled, probes, vectors, create_graph, strict)


def _has_users_rule(node: Node) -> bool:
    if node.op is None:
        return hasattr(node, "function")
    return any(map(is_users, node.op.gradients.values()))


def _check_is_in_graph(node: Node, grad: Any, shares: Shares, totals: object) -> None:
    """A rule that leaves the graph would make its part of Jv come out as 0."""
    arrived = {node_of(x) for x in leaves(grad)} - {None}
    for _, share in shares if arrived and _has_users_rule(node) else ():
        sources = ancestors([required_node(share)]) if share.requires_grad else []
        if arrived.isdisjoint(sources) and share.any():
            raise RuntimeError(
                f"jvp differentiates the backward pass, but that of {node.name()} leaves the "
                "graph. Write it with tensor operations, without detach() or numpy(), or use vjp."
            )


def _tensors(value: Any, role: str) -> tuple[Tensor, ...]:
    parts = value if isinstance(value, tuple) else (value,)
    for part in parts:
        if not isinstance(part, Tensor):
            raise TypeError(f"The {role} must be a Tensor or a tuple of them, not {type(part)}.")
    return parts


def _like(model: Any, parts: Sequence[Any]) -> Any:
    return tuple(parts) if isinstance(model, tuple) else parts[0]


def _run(func: Function, inputs: Any, create_graph: bool) -> tuple[tuple[Tensor, ...], Any]:
    """Call `func` on stand-ins, so that an input given twice, or closed over, counts once."""
    fresh = tuple(
        x.clone() if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _tensors(inputs, "inputs")
    )
    return fresh, func(*fresh)


def _vectors(v: Any, partners: Sequence[Tensor]) -> Sequence[Tensor | None]:
    shapes = [tuple(partner.shape) for partner in partners]
    if v is None and len(shapes) == 1 == math.prod(shapes[0]):
        return [None]
    given = None if v is None else [tuple(part.shape) for part in _tensors(v, "vector v")]
    if given != shapes:
        raise RuntimeError(f"v must hold tensors of shapes {shapes}, but got {given}.")
    return _tensors(v, "vector v")


def _value(result: Any, create_graph: bool) -> Any:
    return _like(result, [x if create_graph else x.detach() for x in _tensors(result, "outputs")])


def _slopes(result: Any, inputs: Sequence[Tensor], strict: bool) -> tuple[Tensor, ...]:
    if not isinstance(result, Tensor) or result.numel() != 1:
        raise RuntimeError("A Hessian needs a function that returns one tensor of one element.")
    return pull_back([result], inputs, [None], True, strict)


@enable_grad
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Return ∂output/∂input with shape (*output.shape, *input.shape), nested as [output][input].

    `vectorize` and `strategy` choose among ways to the same numbers. All are one loop here.

    >>> jacobian(lambda x: x * x, Tensor([1.0, 3.0]))
    tensor([[2., 0.],
            [0., 6.]])
    """
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"The strategy is 'reverse-mode' or 'forward-mode', not {strategy!r}.")
    fresh, result = _run(func, inputs, create_graph)
    blocks = [jacobian_blocks(y, fresh, create_graph, strict) for y in _tensors(result, "outputs")]
    return _like(result, [_like(inputs, block) for block in blocks])


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Return the second derivatives of a function that gives one number, as [input][input]."""

    def gradient(*fresh: Tensor) -> Any:
        return _like(inputs, _slopes(func(*fresh), fresh, strict))

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


@enable_grad
def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return the function's value, and v times its Jacobian."""
    fresh, result = _run(func, inputs, create_graph)
    outputs = _tensors(result, "outputs")
    product = pull_back(outputs, fresh, _vectors(v, outputs), create_graph, strict)
    return _value(result, create_graph), _like(inputs, product)


@enable_grad
def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return the function's value, and its Jacobian times v."""
    fresh, result = _run(func, inputs, create_graph)
    outputs = _tensors(result, "outputs")
    product = push_forward(outputs, fresh, _vectors(v, fresh), create_graph, strict)
    return _value(result, create_graph), _like(result, product)


@enable_grad
def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Return the function's value, and its Hessian times v, without forming the Hessian."""
    fresh, result = _run(func, inputs, create_graph)
    slopes = _slopes(result, fresh, strict)
    product = pull_back(slopes, fresh, _vectors(v, fresh), create_graph, strict)
    return _value(result, create_graph), _like(inputs, product)


vhp = hvp  # A Hessian is symmetric.
