"""Transforms that take a function and return one: `grad`, `vmap`, `jacrev` and their kin.

Arguments and results may be nests of tuples, lists and dicts. The transforms can be nested too.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from . import ops
from .autograd.functional import jacobian_blocks, pull_back, push_forward
from .common.restoring import remember
from .common.trees import leaves, map_leaves, rebuild
from .core.modes import enable_grad, mode, observing, set_grad_enabled
from .core.tensor import node_of
from .core.walk import ancestors
from .functions import Tensor, stack
from .nn import Module

__all__ = [
    "grad", "grad_and_value", "vjp", "jvp", "jacrev", "jacfwd", "hessian", "vmap",
    "functional_call",
]  # fmt: skip

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


class _Run:
    """One call of a function, on stand-ins for the arguments to differentiate by."""

    def __init__(
        self, func: Function, args: Sequence[Any], argnums: Argnums, has_aux: bool
    ) -> None:
        numbers = argnums if isinstance(argnums, tuple) else (argnums,)
        if len({n % len(args) for n in numbers if -len(args) <= n < len(args)}) < len(numbers):
            raise RuntimeError(f"argnums={argnums} must name distinct arguments of {len(args)}.")
        args = list(args)
        for number in numbers:
            args[number] = map_leaves(_stand_in, args[number])
        self.chosen = map_leaves(args.__getitem__, argnums)
        self.inputs = leaves(self.chosen)
        with enable_grad():
            result = func(*args)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError("With has_aux=True, the function must return (output, aux).")
        self.result = result[0] if has_aux else result
        self.aux: tuple[Any, ...] = result[1:] if has_aux else ()
        self.outputs = leaves(self.result)
        if not all(isinstance(out, Tensor) for out in self.outputs):
            raise RuntimeError(f"The function must return tensors, not {self.result!r}.")
        # An outer transform, or backward(), can care only if the graph has other leaves than ours.
        nodes = [node_of(x) for x in leaves(result) if isinstance(x, Tensor)]
        ours = {node_of(x) for x in self.inputs}
        self.nested = mode.grad_enabled and any(
            not node.parents and node not in ours for node in ancestors(filter(None, nodes))
        )

    def keeps_graph(self, vectors: Iterable[Tensor]) -> bool:
        return self.nested or (mode.grad_enabled and any(v.requires_grad for v in vectors))

    def release(self, nest: Any) -> Any:
        """Cut values loose from the stand-ins, unless someone outside needs their graph."""
        if self.nested:
            return nest
        return map_leaves(lambda x: x.detach() if isinstance(x, Tensor) else x, nest)


def _stand_in(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise ValueError(f"Only tensors can be differentiated by, not {type(x).__name__}.")
    return x.clone() if mode.grad_enabled and x.requires_grad else x.detach().requires_grad_()


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives (gradient, value), or (gradient, (value, aux))."""

    def transformed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        run = _Run(partial(func, **kwargs), args, argnums, has_aux)
        if not isinstance(run.result, Tensor) or run.result.ndim:
            raise RuntimeError(
                "grad needs a function that returns a 0-d tensor, but got shape "
                f"{map_leaves(lambda y: y.shape, run.result)}. Sum it, or use jacrev."
            )
        slopes = rebuild(run.chosen, pull_back(run.outputs, run.inputs, [None], run.nested))
        return slopes, run.release((run.result, *run.aux) if has_aux else run.result)

    return transformed


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `func`, or (gradient, aux).

    >>> grad(grad(lambda x: x**3))(Tensor([2.0])[0])
    tensor(12.)
    """

    def transformed(*args: Any, **kwargs: Any) -> Any:
        slopes, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return transformed


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return the value, and a function that multiplies a vector by the Jacobian there."""
    run = _Run(func, primals, tuple(range(len(primals))), has_aux)

    def multiply(cotangents: Any) -> Any:
        vectors = leaves(map_leaves(lambda _, v: v, run.result, cotangents))
        keep = run.keeps_graph(vectors)
        return rebuild(run.chosen, pull_back(run.outputs, run.inputs, vectors, keep))

    return run.release(run.result), multiply, *run.release(run.aux)


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """Return the value, and the Jacobian times `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp takes a tuple of primals, not {type(primals).__name__}.")
    run = _Run(func, primals, tuple(range(len(primals))), has_aux)
    vectors = leaves(map_leaves(lambda _, v: v, primals, tangents))
    product = push_forward(run.outputs, run.inputs, vectors, run.keeps_graph(vectors), strict)
    return run.release(run.result), rebuild(run.result, product), *run.release(run.aux)


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """Return a function that gives the Jacobian, nested as [output][input]. Chunks are one row."""

    def transformed(*args: Any) -> Any:
        run = _Run(func, args, argnums, has_aux)
        with set_grad_enabled(run.nested):
            blocks = [jacobian_blocks(out, run.inputs, run.nested) for out in run.outputs]
        jacobian = rebuild(run.result, [rebuild(run.chosen, block) for block in blocks])
        return (jacobian, *run.release(run.aux)) if has_aux else jacobian

    return transformed


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the same Jacobian as `jacrev`, by the same means: there is no forward mode."""
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    return jacrev(jacrev(func, argnums), argnums)


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """Return a function that calls `func` on each slice along `in_dims` and stacks the results.

    It is a Python loop, so every chunk is one slice.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"randomness is 'error', 'different' or 'same', not {randomness!r}.")

    def transformed(*args: Any, **kwargs: Any) -> Any:
        parts, dims = leaves(args), _one_for_each_leaf(in_dims, args)
        sizes = {_length(part, dim) for part, dim in zip(parts, dims) if dim is not None}
        if len(sizes) != 1 or 0 in sizes:
            raise ValueError(
                f"vmap needs mapped axes of one length above 0, but got {sizes or None}."
            )
        results, draws = [], _Draws(randomness)
        for i in range(sizes.pop()):
            row = [
                x if d is None else x[(slice(None),) * (d % x.ndim) + (i,)]
                for x, d in zip(parts, dims)
            ]
            with draws.for_slice(i):
                results.append(func(*rebuild(args, row), **kwargs))
        columns = zip(zip(*map(leaves, results)), _one_for_each_leaf(out_dims, results[0]))
        return rebuild(results[0], [c[0] if d is None else stack(c, d) for c, d in columns])

    return transformed


class _Draws:
    """Carries out vmap's `randomness` by watching the random draws of each slice."""

    def __init__(self, randomness: str) -> None:
        self.randomness = randomness
        self.first: list[Tensor] = []

    def for_slice(self, number: int) -> Any:
        earlier = iter(self.first)

        def watch(op: ops.Primitive, args: tuple[Any, ...], result: Tensor) -> None:
            if op is not ops.draw or self.randomness == "different":
                return
            if self.randomness == "error":
                raise RuntimeError(
                    "The function under vmap draws random numbers. Pass randomness='different' "
                    "for fresh ones in each slice, or randomness='same' to share them."
                )
            if number:
                result.copy_(next(earlier))
            else:
                self.first.append(result.clone())

        return observing(watch)


def _length(part: Any, dim: int) -> int:
    if not isinstance(part, Tensor) or not -part.ndim <= dim < part.ndim:
        raise ValueError(f"vmap cannot map axis {dim} of {part!r}. Give None for it in in_dims.")
    return int(part.shape[dim])


def _one_for_each_leaf(dims: Any, nest: Any) -> list[Any]:
    """Spread `dims`, whose nesting may stop short of the leaves, over them."""
    if isinstance(dims, tuple) and len(dims) == 1 and isinstance(nest, Tensor):
        dims = dims[0]
    return leaves(map_leaves(lambda dim, part: [dim] * len(leaves(part)), dims, nest))


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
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
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        put_back()
