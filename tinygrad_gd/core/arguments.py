"""Reading PyTorch's ways of naming axes and shapes."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Protocol, Self, cast, overload

from ..ops import Shape

type Dims = int | Sequence[int] | None


class Flexible[**P, R](Protocol):
    """For type checkers: a function or method that also takes `axis=`, `keepdims=` or `out=`."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, *args: Any, axis: Dims, **kwargs: Any) -> R: ...
    @overload
    def __call__(self, *args: Any, keepdims: bool, **kwargs: Any) -> R: ...
    @overload
    def __call__(self, *args: Any, out: Any, **kwargs: Any) -> R: ...

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__[**Q](
        self: Flexible[Concatenate[Any, Q], R], instance: object, owner: type
    ) -> Flexible[Q, R]: ...


def numpy_keywords[**P, R](function: Callable[P, R]) -> Flexible[P, R]:
    """Accept NumPy's `axis=` and `keepdims=` for `dim=` and `keepdim=`, as PyTorch does."""

    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> R:
        return function(*args, **(kwargs and _pytorchs_names(kwargs)))

    return cast(Flexible[P, R], renamed)


def _pytorchs_names(keywords: dict[str, Any]) -> dict[str, Any]:
    if "axis" in keywords:
        keywords["dim"] = keywords.pop("axis")
    if "keepdims" in keywords:
        keywords["keepdim"] = keywords.pop("keepdims")
    return keywords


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
    return tuple(range(ndim)) if dims is None else _named_axes(dims, ndim)


def _named_axes(dims: int | Sequence[int], ndim: int) -> Shape:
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
