"""Differentiating a function: what `func` and `autograd.functional` are both made of.

Arguments and results may be nests of tuples, lists and dicts.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from ..common.trees import leaves, map_leaves, rebuild
from ..core.batching import moved
from ..core.forward import Level, levels
from ..core.modes import enable_grad, mode, set_grad_enabled
from ..core.shadows import moved_in_graph
from ..core.tensor import node_of, wrap
from ..core.vmap import FirstSlice, checked_chunk_size, vectorised
from ..core.walk import ancestors
from ..functions import Tensor, cat, zeros_like
from .gradients import grad

type Func = Callable[..., Any]
type Argnums = int | tuple[int, ...]
INDEPENDENT = (
    "An output, or a derivative of one, is independent of an input. Pass strict=False to get zeros "
    "for it."
)


def chosen_from(args: Sequence[Any], argnums: Argnums) -> Any:
    """Return the arguments to differentiate by, nested like `argnums`."""
    numbers = leaves(argnums)
    if len({n % len(args) for n in numbers if -len(args) <= n < len(args)}) < len(numbers):
        raise RuntimeError(f"argnums={argnums} must name distinct arguments of {len(args)}.")
    chosen = map_leaves(args.__getitem__, argnums)
    for x in leaves(chosen):
        if not isinstance(x, Tensor):
            raise ValueError(f"Only tensors can be differentiated by, not {type(x).__name__}.")
    return chosen


class Evaluation:
    """One call of a function, on stand-ins for the arguments to differentiate by.

    With stand-ins, a tensor that is given twice, or also closed over, counts once.
    """

    def __init__(
        self,
        func: Func,
        args: Sequence[Any],
        argnums: Argnums | None,
        has_aux: bool,
        stand_in: Callable[[Tensor], Tensor],
    ) -> None:
        argnums = tuple(range(len(args))) if argnums is None else argnums
        self.chosen = map_leaves(stand_in, chosen_from(args, argnums))
        args = list(args)
        map_leaves(args.__setitem__, argnums, self.chosen)
        result = func(*args)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError("With has_aux=True, the function must return (output, aux).")
        self.result = result[0] if has_aux else result
        self.aux: tuple[Any, ...] = result[1:] if has_aux else ()
        self.inputs: list[Tensor] = leaves(self.chosen)
        self.outputs: list[Tensor] = leaves(self.result)
        if not all(isinstance(out, Tensor) for out in self.outputs):
            raise RuntimeError(f"The function must return tensors, not {self.result!r}.")


class Reverse(Evaluation):
    """A call that records a graph, to pull vectors back through."""

    def __init__(
        self,
        func: Func,
        args: Sequence[Any],
        argnums: Argnums | None = None,
        has_aux: bool = False,
        create_graph: bool | None = None,
        strict: bool = False,
    ) -> None:
        """By default, the results keep their graph only if someone outside can care about it."""
        stays_attached = mode.grad_enabled if create_graph is None else create_graph

        def stand_in(x: Tensor) -> Tensor:
            is_attached = stays_attached and x.requires_grad
            return x.clone() if is_attached else moved_in_graph(x).requires_grad_()

        with enable_grad():
            super().__init__(func, args, argnums, has_aux, stand_in)
        self.strict = strict
        self.keeps_graph = stays_attached and (bool(create_graph) or self._has_other_leaves())

    def _has_other_leaves(self) -> bool:
        nodes = [node_of(x) for x in leaves((self.result, self.aux)) if isinstance(x, Tensor)]
        ours = {node_of(x) for x in self.inputs}
        return any(level.has_graph for level in levels()) or any(
            not node.parents and node not in ours for node in ancestors(filter(None, nodes))
        )

    def release(self, nest: Any) -> Any:
        """Cut values loose from the stand-ins, unless someone outside needs their graph."""
        if self.keeps_graph:
            return nest
        return map_leaves(lambda x: moved_in_graph(x) if isinstance(x, Tensor) else x, nest)

    def pull_back(self, vectors: Sequence[Tensor | None], create_graph: bool = False) -> Any:
        """Return vᵀJ, nested like the inputs."""
        return self._pulled(list(zip(self.outputs, vectors)), create_graph or self.keeps_graph)

    def _pulled(self, roots: list[tuple[Tensor, Tensor | None]], create_graph: bool) -> Any:
        live = [(out, vector) for out, vector in roots if out.requires_grad]
        outputs, seeds = [out for out, _ in live], [vector for _, vector in live]
        found = grad(outputs, self.inputs, seeds, True, create_graph, allow_unused=True)
        if self.strict and (len(live) < len(roots) or any(g is None for g in found)):
            raise RuntimeError(INDEPENDENT)
        return rebuild(self.chosen, _or_zeros(found, self.inputs))

    def jacobian(self, chunk_size: int | None) -> Any:
        """Return the Jacobian as [output][input]: a row for each element of an output."""

        def rows(out: Tensor) -> Any:
            def row(unit: Tensor) -> Any:
                return self._pulled([(out, unit)], self.keeps_graph)

            stacks = _for_each_unit(row, [out], "different", chunk_size)
            return map_leaves(lambda x: _shaped(x, (*out.shape, *x.shape[1:])), stacks)

        with set_grad_enabled(self.keeps_graph):
            return map_leaves(rows, self.result)


def push_forward(
    func: Func,
    args: Sequence[Any],
    argnums: Argnums | None,
    tangents: Iterable[Tensor],
    has_aux: bool = False,
    strict: bool = False,
    level: Level | None = None,
) -> tuple[Any, ...]:
    """Return the function's value and J·v, from one call in forward mode, and then any aux."""
    given = iter(tangents)
    level = level or Level()
    with level:
        call = Evaluation(func, args, argnums, has_aux, lambda x: dual(level, x, next(given)))
        found = list(map(level.get, call.outputs))
    if strict and any(tangent is None for tangent in found):
        raise RuntimeError(INDEPENDENT)
    for i, (out, tangent) in enumerate(zip(call.outputs, found)):
        is_wanted = out.requires_grad or level.has_graph or any(x.has_graph for x in levels())
        if tangent is not None and tangent.requires_grad and not is_wanted:
            found[i] = moved_in_graph(tangent)  # Its graph leads only to an inner stand-in.
    return call.result, rebuild(call.result, _or_zeros(found, call.outputs)), *call.aux


def dual(level: Level, primal: Tensor, tangent: Tensor) -> Tensor:
    if not isinstance(tangent, Tensor) or tangent.shape != primal.shape:
        given = tuple(tangent.shape) if isinstance(tangent, Tensor) else type(tangent).__name__
        raise RuntimeError(
            f"A tangent must be a tensor of its primal's shape {tuple(primal.shape)}, not {given}."
        )
    if not primal.is_floating_point():
        raise RuntimeError(
            f"Only floating point tensors can have tangents, but this one is {primal.dtype}. "
            "Write 1.0 instead of 1, or convert it with .float()."
        )
    return level.dual(primal, tangent)


class _Columns(Level):
    """Only tangents differ between a Jacobian's columns, so reading a value needs no loop."""

    def __enter__(self) -> Self:
        super().__enter__()
        if isinstance(self.under, FirstSlice):
            self.trace = self.under.under.trace
        return self


def forward_jacobian(
    func: Func,
    args: Sequence[Any],
    argnums: Argnums,
    has_aux: bool = False,
    randomness: str = "same",
    strict: bool = False,
) -> tuple[Any, ...]:
    """Return the Jacobian as [output][input], a column for each input element, and then any aux."""
    chosen = chosen_from(args, argnums)
    inputs = leaves(chosen)

    def column(*units: Tensor) -> Any:
        level = Level() if randomness == "different" else _Columns()
        _, tangents, *extra = push_forward(func, args, argnums, units, has_aux, strict, level)
        return tangents, extra

    def blocks(columns: Tensor) -> Any:
        whole = moved(columns, 0, -1)
        parts = whole.split([x.numel() for x in inputs], -1) if inputs[1:] else [whole]
        return rebuild(
            chosen, [_shaped(p, (*p.shape[:-1], *x.shape)) for p, x in zip(parts, inputs)]
        )

    tangents, aux = _for_each_unit(column, inputs, randomness)
    first = map_leaves(lambda x: x[0].clone() if isinstance(x, Tensor) else x, aux)
    return map_leaves(blocks, tangents), *first


def _for_each_unit(
    function: Func, like: Sequence[Tensor], randomness: str, chunk_size: int | None = None
) -> Any:
    """Stack the results for each way to set one element of some tensors to 1, and the rest to 0."""
    *starts, total = itertools.accumulate((x.numel() for x in like), initial=0)
    count = max(total, 1)  # With no elements, one call still gives the shapes.
    step, chunks = checked_chunk_size(chunk_size) or count, []
    for first in range(0, count, step):
        rows = min(step, count - first)
        units = [
            wrap(np.eye(rows, x.numel(), first - start, x.dtype.dtype).reshape(rows, *x.shape))
            for x, start in zip(like, starts)
        ]
        chunks.append(vectorised(function, units, randomness))
    stacks = map_leaves(lambda *parts: cat(parts), *chunks) if chunks[1:] else chunks[0]
    return stacks if total else map_leaves(lambda x: x[:0], stacks)


def _shaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return (x if x.shape == shape else x.reshape(shape)).contiguous()


def _or_zeros(found: Sequence[Tensor | None], like: Sequence[Tensor]) -> list[Tensor]:
    return [zeros_like(x) if g is None else g for g, x in zip(found, like)]
