"""Finding values that depend on the input, but enter the graph as constants."""

from typing import Any

import numpy as np

from ..common.packages import Line, users_line
from ..common.trees import leaves
from ..core.modes import no_grad
from ..core.tensor import array_of, wrap
from ..functions import Tensor
from ..ops import Array
from .subject import OFF_DOMAIN, flatten, nudged
from .tape import OpCall, Tape


def bypass(tape: Tape, point: list[Array]) -> Array:
    """Return the outputs if the constants follow the input to `point`, and the graph stays put.

    The slope of this is exactly what `backward()` misses. For a harmless detach it is zero.
    """
    other = tape.again(point)
    calls = _with_constants_of(other, tape)
    return _replay(tape, calls) if calls else _replay(other, other.calls, tape.point)


def find_leak(tape: Tape, value: Array) -> Line | None:
    """Return the line of the constants that do most to the outputs when the input is nudged."""
    for floor in 0, 1:  # A tiny input may need more than a relative nudge to show.
        point = nudged(tape.point, 2**-11, floor)
        try:
            if np.array_equal(bypass(tape, point), value, equal_nan=True):
                continue
        except OFF_DOMAIN:
            return users_line()
        effects = {users_line(): 0.0}
        for k, call in enumerate(_with_constants_of(tape.again(point), tape) or ()):
            if call is not tape.calls[k]:
                outputs = _replay(tape, [*tape.calls[:k], call, *tape.calls[k + 1 :]])
                effects[call.place] = effects.get(call.place, 0) + np.nansum(abs(outputs - value))
        return max(effects, key=effects.__getitem__)
    return None


def _replay(tape: Tape, calls: list[OpCall], point: list[Array] | None = None) -> Array:
    with no_grad():
        return flatten(tape.replay([wrap(x) for x in point or tape.point], calls))


def _with_constants_of(other: Tape, tape: Tape) -> list[OpCall] | None:
    """Return the tape's calls with another run's constants, or None if it took another path.

    Masks and indices stay as they were: they change only by jumps, which are no part of a slope.
    """
    if list(map(_outline, tape.calls)) != list(map(_outline, other.calls)):
        return None
    calls = []
    for ours, theirs in zip(tape.calls, other.calls):
        args = tuple(b if _drifted(a, b) else a for a, b in zip(ours.args, theirs.args))
        # An op that was made during the run may close over its values.
        same = ours.op is theirs.op and all(a is b for a, b in zip(args, ours.args))
        calls.append(ours if same else ours._replace(op=theirs.op, args=args))
    return calls


def _outline(call: OpCall) -> tuple[Any, ...]:
    return call.op.name, call.variables, [getattr(arg, "shape", None) for arg in call.args]


def _drifted(old: Any, new: Any) -> bool:
    """Say whether a constant has changed, other than from whole numbers to whole numbers."""
    for pair in zip(leaves(old), leaves(new)):
        a, b = (np.asarray(array_of(x) if isinstance(x, Tensor) else x) for x in pair)
        if a.dtype.kind == b.dtype.kind == "f" and not np.array_equal(a, b, equal_nan=True):
            both = np.concatenate([a, b], None)
            if not ((both == np.round(both)) & ((np.abs(both) < 2**16) | np.isinf(both))).all():
                return True
    return False
