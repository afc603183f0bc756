"""A record of the differentiable ops in one run, which can be run again in float64."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..engine.modes import mode
from ..ops import Primitive
from ..tensors import Tensor


@contextmanager
def observing(observer: Callable[[Primitive, tuple[Any, ...], Tensor], None]) -> Iterator[None]:
    """Show each op that runs to `observer`, as well as to whoever was already watching."""
    outer = mode.observer

    def both(op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
        observer(op, args, result)
        if outer is not None:
            outer(op, args, result)

    mode.observer = both
    try:
        yield
    finally:
        mode.observer = outer
