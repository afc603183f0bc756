"""Forward mode by hand: give tensors tangents, compute, and read the results' tangents.

>>> with dual_level():
...     x = make_dual(Tensor([3.0]), Tensor([1.0]))
...     unpack_dual(x * x).tangent
tensor([6.])
"""

from typing import NamedTuple

from ..core.forward import Level, levels, paused
from ..functions import Tensor
from .transforms import dual

__all__ = ["dual_level", "make_dual", "unpack_dual", "UnpackedDualTensor"]


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def dual_level() -> Level:
    """Tangents exist only inside `with dual_level():`. Levels can be nested."""
    return Level()


def make_dual(tensor: Tensor, tangent: Tensor, *, level: Level | None = None) -> Tensor:
    """Return a copy of the tensor that carries a tangent, by default in the innermost level."""
    if not levels():
        raise RuntimeError("A tangent needs a level. Call make_dual inside `with dual_level():`.")
    return dual(level or levels()[-1], tensor, tangent.clone())


def unpack_dual(tensor: Tensor, *, level: Level | None = None) -> UnpackedDualTensor:
    """Return the value without its tangent, and that tangent, which is None if there is none."""
    level = level or next(reversed(levels()), None)
    if level is None or (tangent := level.get(tensor)) is None:
        return UnpackedDualTensor(tensor, None)
    if level.trace is not level.under.trace and level.under.trace:
        level.under.trace.refuse("unpacks a tangent of jacfwd's", "Use jvp")
    with paused([level]):
        return UnpackedDualTensor(tensor.clone(), tangent.clone())
