"""What `by_hand.py` passes to a function: arrays of any library, in dicts and lists."""

import inspect
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np

from ..common.trees import DICTS, is_branch, leaves, map_leaves
from ..ops import Array
from .subject import OFF_DOMAIN, nudged


def to_numpy(x: Any) -> Array:
    """Return the numbers, in the same memory where the library allows it."""
    return np.asarray(x.detach().cpu().numpy() if hasattr(x, "detach") else x)


def to_floats(x: Any) -> Array:
    if (array := to_numpy(x)).dtype.kind not in "biuf":
        raise TypeError(f"A gradient check needs real numbers, but got {reprlib.repr(x)}.")
    return array.astype(np.float64)


def like(original: Any, array: Array, widen: bool = False) -> Any:
    """Return a copy of `array` in the library of `original`, which is never imported."""
    if hasattr(original, "new_tensor"):
        dtype = original.double().dtype if widen else original.dtype
        return original.new_tensor(array, dtype=dtype).requires_grad_(original.requires_grad)
    library = original.__array_namespace__() if hasattr(original, "__array_namespace__") else np
    return library.asarray(np.array(array))


def _holds_arrays(tree: Any) -> bool:
    """A list of plain numbers is one array."""
    arrays = (x for x in leaves(tree) if hasattr(x, "shape") and not isinstance(x, np.generic))
    return isinstance(tree, DICTS) or (is_branch(tree) and any(True for _ in arrays))


def _is_float_array(x: Any) -> bool:
    is_array = not np.isscalar(x) and (hasattr(x, "shape") or isinstance(x, list))
    return is_array and to_numpy(x).dtype.kind == "f"


def _holds_only_floats(tree: object) -> bool:
    return all(map(_is_float_array, leaves(tree, _holds_arrays)))


@dataclass(eq=False)
class Entry:
    """One array among the arguments."""

    path: tuple[Any, ...]  # The argument's position, and then keys and indices.
    name: str
    original: Any
    is_ignored: bool = False  # If the function ignores our copy, it may read the original.

    @property
    def in_place(self) -> bool:
        return self.is_ignored and _is_writable(self.original)

    @property
    def fields(self) -> dict[str, Any]:
        return {"input": self.path[0], "key": self.path[1:] or None}

    def gradient_in(self, gradients: Any) -> Array | None:
        """Follow the path. As in many courses, the gradient of "W" may be called "dW"."""
        for key in self.path:
            if isinstance(gradients, DICTS):
                gradients = gradients.get(key, gradients.get(f"d{key}"))
            elif isinstance(key, int) and key < length_hint(gradients):
                gradients = gradients[key]
            else:
                return None
        if isinstance(gradients, tuple) and len(gradients) == 1 and _holds_arrays(gradients):
            (gradients,) = gradients  # As from autograd.grad.
        return None if gradients is None else to_numpy(gradients).copy()


def _entries(tree: Any, path: tuple[Any, ...], name: str) -> Iterator[Entry]:
    if not _holds_arrays(tree):
        yield Entry(path, name, tree)
        return
    for key, part in tree.items() if isinstance(tree, DICTS) else enumerate(tree):
        yield from _entries(part, (*path, key), f"{name}[{key!r}]")


class Arguments:
    """Hands a function its arguments, with new values in the `checked` ones."""

    def __init__(self, function: Callable[..., Any], given: tuple[Any, ...]) -> None:
        names = []
        with suppress(TypeError, ValueError):  # Some built-in functions have no signature.
            parameters = inspect.signature(function).parameters.values()
            names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        names = ["x" if name == "_" else name for name in names]
        names += [f"input {i}" for i in range(len(names), len(given))]
        self.given = given
        self.entries = [e for i, arg in enumerate(given) for e in _entries(arg, (i,), names[i])]
        alone = len(self.entries) == 1
        self.checked = [e for e in self.entries if alone or _is_float_array(e.original)]
        # The arguments that are neither labels nor options.
        self.numeric = [i for i, arg in enumerate(given) if _holds_only_floats(arg)]
        self.convert: Callable[[Any, Array], Any] = like

    def point(self) -> list[Array]:
        return [to_floats(entry.original) for entry in self.checked]

    def at(self, point: list[Array]) -> list[Any]:
        """Return fresh arguments, since a function may write to them or keep statistics there."""
        new = {}
        for entry, array in zip(self.checked, point):
            new[entry.path] = self.convert(entry.original, array)
            if entry.in_place:
                to_numpy(entry.original)[...] = array
        paths = (entry.path for entry in self.entries)

        def fresh(old: Any) -> Any:
            return new.get(next(paths), old.copy() if isinstance(old, np.ndarray) else old)

        return [map_leaves(fresh, arg, descend=_holds_arrays) for arg in self.given]

    def first_call(self, gradients_at: Callable[[list[Array]], Any]) -> None:
        """Find the form in which the function takes tensors, and which arguments get gradients."""
        forms = [lambda x, array: like(x, array, widen=True), like, lambda _, array: array.copy()]
        errors = []
        for self.convert in forms:  # It may hold float32 weights, or be written for NumPy.
            try:
                gradients = gradients_at(self.point())
                break
            except (RuntimeError, TypeError) as error:
                errors.append(error)
        else:
            raise errors[1]

        def needs_gradient(entry: Entry) -> bool:
            position = entry.path[0]
            return entry in self.checked and (
                position in self.numeric or gradients[position] is not None
            )

        self.checked = [
            e for e in self.entries if e.gradient_in(gradients) is not None or needs_gradient(e)
        ]
        if not self.checked:
            raise ValueError("There is nothing to check: no gradient belongs to any argument.")

    def one_each(self, returned: Any) -> list[Any]:
        """Return a gradient or None for each argument. Labels and options may have been skipped."""
        count = len(self.given)
        is_several = isinstance(returned, tuple | list) and count > 1
        gradients = list(returned) if is_several else [returned]
        if len(gradients) > count:
            raise TypeError(f"backward returns {len(gradients)} gradients for {count} inputs.")
        positions = self.numeric if len(self.numeric) == len(gradients) else range(count)
        by_position = dict(zip(positions, gradients))
        return [by_position.get(position) for position in range(count)]

    def find_closures(self, evaluate: Callable[[list[Array]], Array]) -> None:
        """Where the function ignores an argument, as `lambda _: loss()` does, move the original.

        Only there: beside `lambda w: (w - w0) @ (w - w0)` at w0, the original is a constant.
        """
        point = self.point()
        value, others = evaluate(point), nudged(point, 1 / 4, 1)
        for i, entry in enumerate(self.checked):
            with suppress(*OFF_DOMAIN):
                moved = evaluate([*point[:i], others[i], *point[i + 1 :]])
                entry.is_ignored = np.array_equal(moved, value)

    @contextmanager
    def restoring(self) -> Iterator[None]:
        arrays = [to_numpy(e.original) for e in self.entries if _is_writable(e.original)]
        copies = [array.copy() for array in arrays]
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            for array, copy in zip(arrays, copies):
                if array.tobytes() != copy.tobytes():
                    array[...] = copy


def _is_writable(x: Any) -> bool:
    return _is_float_array(x) and to_numpy(x).flags.writeable
