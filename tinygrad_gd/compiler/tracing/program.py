"""A traced step: a flat list of NumPy calls with fixed shapes, in which no value ever changes."""

import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...ops import Shape

INPUT, LITERAL = "input", "literal"
VIEWS = (np.reshape, np.transpose, np.broadcast_to, operator.getitem, ops.windows)
REDUCTIONS: dict[object, np.ufunc] = {
    x.reduce: x for x in (np.add, np.multiply, np.maximum, np.minimum)
}


class Source(NamedTuple):
    """Where an input comes from, and how it lies in memory. Strides count elements."""

    # "state", "setting", "constant", "argument", "rows" gathered from a table, or memory that
    # the caller provides for a "result".
    kind: str
    number: int
    strides: Shape
    item: int = -1  # Which item of a setting that is a tuple.
    far: bool = False  # A table that outgrows the cache, and whose rows each lie in one piece.


@dataclass(eq=False, slots=True)
class Value:
    """The result of `op(*args)`.

    `op` is INPUT, LITERAL, one of VIEWS or REDUCTIONS, a ufunc, np.where or np.astype; or a
    primitive whose forward function is none of these, and is replayed whole.
    """

    op: Any
    args: tuple[Any, ...]
    shape: Shape
    dtype: np.dtype[Any]
    reason: str = ""  # Why a primitive is replayed whole, as in "uses np.sort".

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def operands(self) -> list[Value]:
        return [arg for arg in self.args if isinstance(arg, Value)]


@dataclass
class Program:
    values: list[Value]  # In the order of execution.
    stores: list[tuple[Value, Value]]  # (state input, what it holds after the step)
    results: list[Value]

    def __str__(self) -> str:
        """List the program. Two programs with the same listing can share their compiled form."""
        names = {value: f"v{i}" for i, value in enumerate(self.values)}
        lines = []
        for value, name in names.items():
            args = ", ".join(names[a] if isinstance(a, Value) else _exact(a) for a in value.args)
            lines.append(f"{name}: {value.dtype.char}{value.shape} = {name_of(value.op)}({args})")
        lines += [f"{names[target]}[...] = {names[value]}" for target, value in self.stores]
        return "\n".join([*lines, "return " + ", ".join(map(names.__getitem__, self.results))])


def name_of(op: Any) -> str:
    if op in REDUCTIONS:
        return f"{REDUCTIONS[op].__name__}.reduce"
    return op if isinstance(op, str) else getattr(op, "__name__", None) or _exact(op)


def _exact(constant: Any) -> str:
    """Write a constant so that different ones never read alike, as their reprs may."""
    if isinstance(constant, tuple | list):
        return f"({', '.join(map(_exact, constant))})"
    if isinstance(constant, int | float | str | slice | np.dtype | None) or constant is ...:
        return repr(constant)
    return f"{getattr(constant, 'name', type(constant).__name__)}@{id(constant):x}"


def element_strides(array: Any) -> Shape:
    """Return an array's strides in elements. An axis of length 1 has no meaningful stride."""
    return tuple(s // array.itemsize if n > 1 else 0 for n, s in zip(array.shape, array.strides))


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) if n > 1 else 0 for axis, n in enumerate(shape))
