"""Transforms that take a function and return one: `grad`, `vmap`, `jacrev` and their kin.

Arguments and results may be nests of tuples, lists and dicts. The transforms nest in any order.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .autograd.transforms import Argnums, Func, Reverse, forward_jacobian, push_forward
from .common.restoring import remember
from .common.trees import leaves, map_leaves, rebuild
from .core.arguments import axis_of
from .core.batching import moved
from .core.modes import mode, uncompiled
from .core.vmap import vectorised
from .functions import Tensor
from .nn import Module

__all__ = [
    "grad", "grad_and_value", "vjp", "jvp", "jacrev", "jacfwd", "hessian", "vmap",
    "functional_call",
]  # fmt: skip

type NestedDims = int | Sequence[NestedDims] | Mapping[Any, NestedDims] | None


def grad_and_value(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """Return a function that gives (gradient, value), or (gradient, (value, aux))."""

    def transformed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = Reverse(partial(func, **kwargs), args, argnums, has_aux)
        if not isinstance(call.result, Tensor) or call.result.ndim:
            raise RuntimeError(
                "grad needs a function that returns a 0-d tensor, but got shape "
                f"{map_leaves(lambda y: y.shape, call.result)}. Sum it, or use jacrev."
            )
        value = (call.result, *call.aux) if has_aux else call.result
        return call.pull_back([None]), call.release(value)

    return transformed


def grad(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """Return a function that gives the gradient of `func`, or (gradient, aux).

    >>> grad(grad(lambda x: x**3))(Tensor([2.0])[0])
    tensor(12.)
    """

    def transformed(*args: Any, **kwargs: Any) -> Any:
        slopes, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return transformed


def vjp(func: Func, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return the value, and a function that multiplies a vector by the Jacobian there."""
    call = Reverse(func, primals, None, has_aux)

    def multiply(cotangents: Any) -> Any:
        vectors = leaves(map_leaves(lambda _, v: v, call.result, cotangents))
        return call.pull_back(vectors, mode.grad_enabled and any(v.requires_grad for v in vectors))

    return call.release(call.result), multiply, *call.release(call.aux)


def jvp(
    func: Func, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """Return the value, and the Jacobian times `tangents`, from one call in forward mode.

    >>> jvp(lambda x: x * x, (Tensor([3.0]),), (Tensor([1.0]),))
    (tensor([9.]), tensor([6.]))
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp takes a tuple of primals, not {type(primals).__name__}.")
    vectors = leaves(map_leaves(lambda _, v: v, primals, tangents))
    value, product, *aux = push_forward(func, primals, None, vectors, has_aux, strict)
    return value, map_leaves(Tensor.clone, product), *aux  # Several values may share one tangent.


def jacrev(
    func: Func, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Func:
    """Return a function that gives the Jacobian as [output][input]. Its cost follows the outputs.

    `chunk_size` limits how many rows are in memory while they are computed.
    """

    def transformed(*args: Any) -> Any:
        call = Reverse(func, args, argnums, has_aux)
        jacobian = call.jacobian(chunk_size)
        return (jacobian, *call.release(call.aux)) if has_aux else jacobian

    return transformed


def jacfwd(
    func: Func, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "same"
) -> Func:
    """Return a function that gives the Jacobian by forward mode. Its cost follows the inputs."""

    def transformed(*args: Any) -> Any:
        found = forward_jacobian(func, args, argnums, has_aux, randomness)
        return found if has_aux else found[0]

    return transformed


def hessian(func: Func, argnums: Argnums = 0) -> Func:
    return jacfwd(jacrev(func, argnums), argnums)


def vmap(
    func: Func,
    in_dims: NestedDims = 0,
    out_dims: NestedDims = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Func:
    """Return a function that gives what `func` would for each slice along `in_dims`, stacked.

    `func` is called once, and its ops are then run on all slices together, or on `chunk_size` at a
    time. One that reads values into Python, or keeps them, is called for each slice instead.

    >>> vmap(lambda row: row @ row)(Tensor([[1.0, 2.0], [3.0, 4.0]]))
    tensor([ 5., 25.])
    """

    def transformed(*args: Any, **kwargs: Any) -> Any:
        parts, dims = leaves(args), _one_for_each_leaf(in_dims, args)
        batches = [_batch_first(x, dim) for x, dim in zip(parts, dims) if dim is not None]
        if len(sizes := set(map(len, batches))) != 1 or 0 in sizes:
            raise ValueError(
                f"vmap needs mapped axes of one length above 0, but got {sizes or None}."
            )

        def on_slice(*slices: Tensor) -> Any:
            remaining = iter(slices)
            row = [x if dim is None else next(remaining) for x, dim in zip(parts, dims)]
            return func(*rebuild(args, row), **kwargs)

        stacks = vectorised(on_slice, batches, randomness, chunk_size)
        return rebuild(stacks, map(_batch_at, leaves(stacks), _one_for_each_leaf(out_dims, stacks)))

    return transformed


def _batch_first(part: Any, dim: int) -> Tensor:
    if not isinstance(part, Tensor) or not -part.ndim <= dim < part.ndim:
        raise ValueError(f"vmap cannot map axis {dim} of {part!r}. Give None for it in in_dims.")
    return moved(part, dim, 0)


def _batch_at(stack: Any, dim: int | None) -> Any:
    if dim is None:
        return stack[0].clone() if isinstance(stack, Tensor) else stack
    if not isinstance(stack, Tensor):
        raise ValueError(
            f"vmap can stack only tensors, not {stack!r}. Give None for it in out_dims."
        )
    return moved(stack, 0, axis_of(dim, stack.ndim)).contiguous()


def _one_for_each_leaf(dims: NestedDims, nest: Any) -> list[Any]:
    """Spread `dims`, whose nesting may stop short of the leaves, over them."""
    if isinstance(dims, tuple) and len(dims) == 1 and isinstance(nest, Tensor):
        dims = dims[0]
    return leaves(map_leaves(lambda dim, part: [dim] * len(leaves(part)), dims, nest))


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: object = (),
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with the given tensors in place of its parameters and buffers, by name."""
    dicts = parameter_and_buffer_dicts
    pairs = [pair for d in ([dicts] if isinstance(dicts, Mapping) else dicts) for pair in d.items()]
    given = dict(pairs)
    if len(given) < len(pairs):
        raise ValueError("A name appears in more than one of the dicts. Give each tensor once.")
    places: dict[str, tuple[Any, str, Any]] = {
        f"{path}.{name}".lstrip("."): (registry, name, tensor)
        for path, owner in module.named_modules(remove_duplicate=False)
        for registry in (owner._parameters, owner._buffers)
        for name, tensor in registry.items()
    }
    unexpected = sorted(given.keys() - places.keys())
    if tie_weights:
        tied: dict[int, Tensor] = {}
        for path, new in pairs:
            old = places[path][2] if path in places else None
            if old is not None and tied.setdefault(id(old), new) is not new:
                raise ValueError(f"{path} is tied to another weight, but was given its own value.")
        given |= {path: tied[id(old)] for path, (*_, old) in places.items() if id(old) in tied}
    missing = [path for path, (*_, old) in places.items() if old is not None and path not in given]
    if strict and (missing or unexpected):
        raise RuntimeError(f"Missing key(s) {missing}, unexpected key(s) {unexpected}.")
    swapped = {path: place for path, place in places.items() if path in given}
    put_back = remember({id(x): x for x, _, _ in swapped.values()}.values())
    try:
        for path, (registry, name, _) in swapped.items():
            registry[name] = given[path]
        with uncompiled():  # A replay may have to call it again, when the tensors are gone.
            return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        put_back()
