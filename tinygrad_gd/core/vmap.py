"""`vmap`: run a function on the first slice, note its ops, and run those on the whole batch.

The first run is an ordinary call, so views, writes and inner transforms need nothing special. If it
does something that the notes cannot repeat, it was simply the first turn of a loop.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from .. import ops
from ..common.trees import leaves, map_leaves, rebuild
from ..ops import Array, Primitive
from ..ops.checks import needs_arrays
from . import batching
from .forward import levels
from .fused import FusedNode, apply_fused, fused_node
from .modes import mode, observing, set_grad_enabled
from .shadows import Transform, moved_in_graph, working_with
from .storage import Storage
from .tensor import Tensor, apply, become, node_of, wrap
from .walk import ancestors


class Recipe:
    """How a value that differs from slice to slice is computed. One with no op is given."""

    def __init__(self, op: Primitive | None, args: list[Any], first: Tensor) -> None:
        self.op, self.args, self.shape = op, args, first._array.shape
        self.uses = [(i, arg) for i, arg in enumerate(args) if type(arg) is Use]
        self.node = first._node and weakref.ref(first._node)
        self.grad_enabled = mode.grad_enabled


class Use(NamedTuple):
    """A recipe's value as an argument, and how a gradient would get back from there."""

    recipe: Recipe
    route: Literal["direct", "cut", "custom"]

    def read(self, values: dict[Recipe, Tensor]) -> Tensor:
        value = values[self.recipe]
        return value if self.route == "direct" else moved_in_graph(value)


class Draws:
    """Refuses random draws, or gives each turn of a loop those of the first."""

    def __init__(self, randomness: str) -> None:
        if randomness not in ("error", "different", "same"):
            raise RuntimeError(f"randomness is 'error', 'different' or 'same', not {randomness!r}.")
        self.randomness = randomness
        self.first: list[Tensor] = []

    def note(self, op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
        if op is ops.draw and self.randomness == "error":
            raise RuntimeError(
                "The function under vmap draws random numbers. Pass randomness='different' for "
                "fresh ones in each slice, or randomness='same' to share them."
            )
        if op is ops.draw and self.randomness == "same":
            self.first.append(result.clone())

    def repeater(self) -> Callable[[Primitive, tuple[Any, ...], Tensor], None]:
        earlier = iter(self.first)

        def repeat(op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
            if op is ops.draw and (same := next(earlier, None)) is not None:
                result.copy_(same)
            else:
                self.note(op, args, result)

        return repeat


class FirstSlice(Transform[Recipe]):
    """Notes the ops that depend on the slice. It hears of all else as the compiler does."""

    def __init__(self, size: int, draws: Draws) -> None:
        super().__init__()
        self.size, self.draws = size, draws
        self.recipes: list[Recipe] = []
        self.given: dict[Recipe, Tensor] = {}  # With their values for the whole batch.
        self.must_loop = False
        self._constants: defaultdict[Storage, list[Tensor]] = defaultdict(list)
        self._made: list[weakref.ref[Tensor]] = []

    def __enter__(self) -> Self:
        self.trace = self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self.trace = None
        super().__exit__()

    def give(self, first: Tensor, batch: Tensor) -> None:
        recipe = Recipe(None, [], first)
        self.given[recipe] = batch
        self.put(first, recipe)

    def use(self, value: Any) -> Any:
        """Return a `Use`, or else the value as it is now."""
        if not isinstance(value, Tensor):
            return value
        node, recipe = node_of(value), self.get(value)
        if recipe is None:
            constant = wrap(value._array, node, value._storage)
            self._constants[value._storage].append(constant)
            return constant
        # A fused node gives the same gradients as the ops inside it, whose recipes we have.
        is_direct = (node and weakref.ref(node)) == recipe.node or type(node) is FusedNode
        return Use(recipe, "direct" if is_direct else "custom" if node and node.parents else "cut")

    def compute(self, op: Primitive, arrays: list[Any]) -> Array:
        if op is not ops.draw or self.draws.randomness != "different":
            return self.under.compute(op, arrays)
        generator, method, count, *options = arrays
        with working_with(self.under):
            if method == "permutation":
                batch = apply(ops.stack, 0, *(apply(op, *arrays) for _ in range(self.size)))
            else:
                batch = apply(op, generator, method, self.size * count, *options)
                batch = batch.reshape(self.size, count)
            first = batch[0].clone()
        self.give(first, batch)
        return first._array

    def observe(self, op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
        self.under.observe(op, args, result)
        if op is ops.draw:
            self.draws.note(op, args, result)
        for arg in args:
            if isinstance(arg, Tensor) and self.get(arg) is not None:
                recipe = Recipe(op, list(map(self.use, args)), result)
                self.recipes.append(recipe)
                self.put(result, recipe)
                self._made.append(weakref.ref(result))
                return

    def is_changed_by(self, target: Tensor, result: Tensor) -> bool:
        with working_with(self.under), set_grad_enabled(True):
            for constant in self._constants.pop(target._storage, ()):
                become(constant, constant.clone())  # Recipes need the old values.
        return super().is_changed_by(target, result)

    def follow_write(self, base: Tensor, shadow: Recipe | None) -> None:
        super().follow_write(base, shadow)
        self._made.append(weakref.ref(base))

    def after_write(self, tensor: Tensor, old: Recipe | None) -> Recipe | None:
        self.must_loop |= tensor._view is None  # How it shares that memory is not known.
        recipe = super().after_write(tensor, old)
        if recipe and recipe.node and (node := node_of(tensor)):
            recipe.node = weakref.ref(node)
        return recipe

    def write(self, target: Array, value: Array) -> None:
        if self.under.trace is not None:
            self.under.trace.write(target, value)

    def setting(self, holder: dict[str, Any], key: str, index: int | None) -> Array:
        self.refuse("takes an optimiser's step under vmap", "Take it outside vmap")
        return np.array(holder[key] if index is None else holder[key][index], np.float64)

    def refuse(self, deed: str, remedy: str) -> None:
        self.must_loop = True
        if self.under.trace is not None:
            self.under.trace.refuse(deed, remedy)

    def left_values_behind(self, results: list[Any]) -> bool:
        """Say whether the function kept a slice's value somewhere, as in a list or a `.grad`."""
        alive = {id(tensor) for made in self._made if (tensor := made()) is not None}
        nodes = [x._node for x in results if isinstance(x, Tensor) and x._node]
        for node in ancestors(nodes) if alive else ():  # Those that only the graph keeps are fine.
            kept = [x for x in node.notes if isinstance(x, Tensor)]
            alive -= {*map(id, kept), *(id(x._view.base) for x in kept if x._view)}
        return bool(alive)


def apply_as_one(op: ops.Fused, *args: Any) -> Tensor:
    """Apply a fused op, so that even a backward pass under `vmap` takes its own way back."""
    result, *kept = apply_fused(op, *args)
    if not isinstance(mode.tool, FirstSlice) or result._node is None:
        return result
    return moved_in_graph(result, fused_node(op, args, result, list(map(moved_in_graph, kept))))


class BatchedRun:
    """The recipes that some results need, and which of those need a graph."""

    def __init__(self, notes: FirstSlice, results: list[Any]) -> None:
        self.results, self.is_possible = results, True
        self.last_user: dict[Recipe, Recipe | None] = {}
        self.in_graph: set[Recipe] = set()
        # An outer tangent may need a graph where its value does not.
        tangents_need = mode.grad_enabled and any(level.has_graph for level in levels())
        for use in results:
            if type(use) is Use:
                self._need(use, None, mode.grad_enabled)
        self.recipes: list[tuple[Recipe, Primitive]] = []
        for recipe in reversed(notes.recipes):
            if recipe.op and (recipe in self.last_user or recipe.op.has_effect):
                if not (recipe.grad_enabled and (recipe.node or tangents_need)):
                    self.in_graph.discard(recipe)
                for _, use in recipe.uses:
                    self._need(use, recipe, recipe in self.in_graph)
                self.recipes.append((recipe, recipe.op))
        self.recipes.reverse()

    def _need(self, use: Use, user: Recipe | None, in_graph: bool) -> None:
        recipe, route = use
        self.last_user.setdefault(recipe, user)
        if in_graph and route != "cut":
            self.in_graph.add(recipe)
            # A Function's backward and a hook expect one slice's gradient.
            if route == "custom" or (recipe.node and getattr(recipe.node(), "hooks", None)):
                self.is_possible = False

    def run(self, values: dict[Recipe, Tensor], size: int) -> list[Any]:
        """Return the results' stacks, given those of the inputs."""
        taken = {batch._storage for batch in values.values()}
        with set_grad_enabled(False):
            for recipe, op in self.recipes:
                mode.grad_enabled = recipe in self.in_graph
                args, is_mapped = list(recipe.args), [False] * len(recipe.args)
                for i, use in recipe.uses:
                    args[i], is_mapped[i] = use.read(values), True
                value = batching.run(batching.BatchedOp(op, args, is_mapped, (size, *recipe.shape)))
                # A rule with nothing to do returns its argument, which may be in the graph.
                is_stray = value._node and not mode.grad_enabled
                values[recipe] = moved_in_graph(value) if is_stray else value
                for _, use in recipe.uses:
                    if self.last_user[use.recipe] is recipe:
                        values.pop(use.recipe, None)
        stacks = [x.expand(size, *x.shape) if isinstance(x, Tensor) else x for x in self.results]
        return [_owned(x.read(values), taken) if type(x) is Use else x for x in stacks]


def _owned(result: Tensor, taken: set[Storage]) -> Tensor:
    """Return a result that shares memory with no input and no other result."""
    if result._storage in taken:
        return result.clone()
    taken.add(result._storage)
    return result if result._node else moved_in_graph(result)


def vectorised(
    function: Callable[..., Any],
    batches: Sequence[Tensor],
    randomness: str,
    chunk_size: int | None = None,
) -> Any:
    """Return what `function` gives for each slice of some tensors, with every tensor stacked.

    Slices and stacks are along the first axis. One that is the same in every slice is expanded.
    """
    chunk_size = checked_chunk_size(chunk_size)
    size, draws = batches[0]._array.shape[0], Draws(randomness)
    notes, turns = FirstSlice(size, draws), []
    try:
        if size > 1:
            rows = _slice(batches, 0)
            with notes:
                for row, batch in zip(rows, batches):
                    notes.give(row, batch)
                first = function(*rows)
                results = list(map(notes.use, leaves(first)))
                first = map_leaves(_unseen, first)
            turns.append(first)
    except Exception as error:
        if not needs_arrays(error):
            raise
    if turns and not notes.must_loop and not notes.left_values_behind(leaves(first)):
        batched = BatchedRun(notes, results)
        if batched.is_possible:
            return rebuild(first, _in_chunks(batched, notes, chunk_size or size))
    for number in range(len(turns), size):
        with observing(draws.repeater() if number else draws.note):
            turns.append(function(*_slice(batches, number)))
    return map_leaves(_stacked, *turns)


def checked_chunk_size(size: int | None) -> int | None:
    if size is not None and size < 1:
        raise ValueError(f"chunk_size must be None or at least 1, but got {size}.")
    return size


def _slice(batches: Sequence[Tensor], part: int | slice) -> list[Tensor]:
    return [apply(ops.select, batch, (part, ...)) for batch in batches]


def _unseen(value: Any) -> Any:
    """Return the same value as a tensor that `left_values_behind` does not know."""
    return moved_in_graph(value, node_of(value)) if isinstance(value, Tensor) else value


def _stacked(*column: Any) -> Any:
    if not isinstance(column[0], Tensor):
        return column[0]
    if len(shapes := {tuple(x.shape) for x in column}) > 1:
        raise RuntimeError(f"vmap needs results of one shape, but the slices gave {shapes}.")
    return apply(ops.stack, 0, *column)


def _in_chunks(batched: BatchedRun, notes: FirstSlice, length: int) -> list[Any]:
    if length >= notes.size:
        return batched.run(dict(notes.given), notes.size)
    chunks = []
    for start in range(0, notes.size, length):
        parts = _slice(list(notes.given.values()), slice(start, start + length))
        chunks.append(batched.run(dict(zip(notes.given, parts)), len(parts[0])))
    return [ops.joined(list(x), 0) if isinstance(x[0], Tensor) else x[0] for x in zip(*chunks)]
