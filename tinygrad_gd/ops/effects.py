"""The two things a step may do besides computing. As primitives, the compiler can replay them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .primitives import Array, effect_primitive


@effect_primitive
def require(holds: Array, make_error: Callable[..., Exception], *evidence: Any) -> Array:
    """Raise `make_error(*evidence)` unless every element of `holds` is true."""
    if not (holds.all() if holds.ndim else holds):
        raise make_error(*evidence)
    return np.True_


@effect_primitive
def draw(generator: Any, method: str, *args: Any) -> Array:
    """Return an array of random numbers from `generator.method(*args)`."""
    return getattr(generator, method)(*args)
