"""Reading PyTorch's ways of naming axes and shapes."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

from ..ops import Shape

Dims: TypeAlias = int | Sequence[int] | None
P = ParamSpec("P")
R = TypeVar("R")


def numpy_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Accept NumPy's `axis=` and `keepdims=` for `dim=` and `keepdim=`, as PyTorch does."""

    @functools.wraps(function)
    def renamed(*args: P.args, **kwargs: P.kwargs) -> R:
        if "axis" in kwargs:
            kwargs["dim"] = kwargs.pop("axis")
        if "keepdims" in kwargs:
            kwargs["keepdim"] = kwargs.pop("keepdims")
        return function(*args, **kwargs)

    return renamed


def axis_of(dim: int, ndim: int) -> int:
    """Return a possibly negative `dim` as an axis. A 0-d tensor accepts 0 and −1."""
    count = ndim or 1
    if not -count <= dim < count:
        raise IndexError(
            f"Dimension out of range: a tensor with {ndim} dimensions takes dim from {-count} to "
            f"{count - 1}, but got {dim}."
        )
    return operator.index(dim) % count


def axes_of(dims: Dims, ndim: int) -> Shape:
    """Return the sorted axes to reduce over: all of them if none is named."""
    if dims is None:
        return tuple(range(ndim))
    if type(dims) is int and ndim:
        return (axis_of(dims, ndim),)
    named = [axis_of(dim, ndim) for dim in (dims if isinstance(dims, Sequence) else [dims])]
    if len(set(named)) < len(named):
        raise RuntimeError(f"dim={dims} names the same dimension more than once.")
    return tuple(sorted(named)) if named and ndim else tuple(range(ndim))


def shape_of(sizes: tuple[Any, ...], keyword: Any = None) -> Shape:
    """Read `f(2, 3)`, `f((2, 3))` and `f(size=(2, 3))` alike."""
    if keyword is not None:
        sizes = (keyword,)
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        sizes = tuple(sizes[0])
    return tuple(map(operator.index, sizes))
