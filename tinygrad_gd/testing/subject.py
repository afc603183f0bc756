"""What a check looks at: a function of arrays, and the derivative that is claimed for it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..core.forward import Level
from ..core.modes import set_grad_enabled
from ..core.tensor import Roots, array_of, differentiate, required_node, wrap
from ..functions import Tensor
from ..ops import Array, Shape

type TensorFunction = Callable[[list[Tensor]], list[Tensor]]
EPS32, EPS64 = 2.0**-23, 2.0**-52
ROUNDED_CONSTANT = 1e-5  # The relative error of one that is written to six digits.
MOST_PASSES, MOST_SLOPES = 2**14, 2**24  # Of a Jacobian that forward mode fills.
OFF_DOMAIN = ArithmeticError, RuntimeError, ValueError  # What a function raises there.


@dataclass(frozen=True)
class Settings:
    eps: float | None = None  # The first step to try.
    atol: float = 0
    rtol: float | None = None  # By default, only a rounded constant is forgiven.
    nondet_tol: float = 0
    exhaustive: int = 1024  # An input with more elements is moved along random directions.
    omit_unused: bool = True  # Whether an unused output gets no gradient, or zeros.
    forward: bool = False  # Whether the claim is that of forward mode.


@dataclass
class Subject:
    point: list[Array]
    value: Array  # All the outputs there, end to end.
    output_shapes: list[Shape]
    evaluate: Callable[[list[Array]], Array]
    pull: Callable[[Array], list[Array]]  # From weights u on the outputs to uᵀJ for each input.
    at: Callable[[list[Array]], Subject]  # The same function and claim, at another point.
    precision: float = EPS64
    frozen: dict[int, Array] = field(default_factory=dict)  # By input, elements not to move.
    remainder: bool = False  # If so, `evaluate` shows only the part that `pull` should not see.


def unit(size: int, position: int | np.integer) -> Array:
    return np.eye(1, size, int(position))[0]


def nudged(point: list[Array], size: float, floor: float = 0, seed: int = 0) -> list[Array]:
    """Move each element by up to `size` * (|x| + `floor`): zeros up, and the others towards 0."""
    random = np.random.default_rng(seed)
    moves = [size * random.uniform(0.1, 1, x.shape) * (np.abs(x) + floor) for x in point]
    moves = [np.where(x > 0, -move, move) for x, move in zip(point, moves)]
    return [np.where(np.isfinite(x), x + move, x) for x, move in zip(point, moves)]


def flatten(outputs: Sequence[Tensor]) -> Array:
    return np.concatenate([np.zeros(0), *map(array_of, outputs)], None, dtype=np.float64)


def unflatten(flat: Array, shapes: list[Shape]) -> list[Array]:
    parts, end = [], 0
    for shape in shapes:
        start, end = end, end + math.prod(shape)
        parts.append(flat[start:end].reshape(shape))
    return parts


def subject_of(function: TensorFunction, point: list[Array], settings: Settings) -> Subject:
    """Pair a function of tensors with the derivative that the engine gives for it."""
    inputs = [wrap(array).requires_grad_() for array in point]
    targets = {required_node(x): x for x in inputs}
    with set_grad_enabled(True):
        outputs = function(inputs)
    shapes = [array_of(out).shape for out in outputs]
    omit = settings.omit_unused and sum(out.requires_grad for out in outputs) > 1
    with_graph = False
    tangents = _tangents(function, point, shapes) if settings.forward else None

    def evaluate(arrays: list[Array]) -> Array:
        nonlocal with_graph
        try:
            with set_grad_enabled(with_graph):
                return flatten(function([wrap(x).requires_grad_(with_graph) for x in arrays]))
        except RuntimeError:  # A function that takes gradients itself needs its graph.
            if with_graph:
                raise
            with_graph = True
            return evaluate(arrays)

    def pull(weights: Array) -> list[Array]:
        if tangents is not None:
            used = weights != 0  # A masked output's tangent may be NaN.
            return unflatten(tangents[:, used] @ weights[used], [x.shape for x in point])
        roots: Roots = [
            (out, wrap(part))
            for out, part in zip(outputs, unflatten(weights, shapes))
            if out.requires_grad and (not omit or part.any())
        ]
        found = differentiate(roots, targets, True, False)
        return [array_of(found[n]) if n in found else np.zeros(n.shape) for n in targets]

    precision = EPS32 if any(array_of(out).itemsize < 8 for out in outputs) else EPS64
    at = partial(subject_of, function, settings=settings)
    return Subject(point, flatten(outputs), shapes, evaluate, pull, at, precision)


def _tangents(function: TensorFunction, point: list[Array], shapes: list[Shape]) -> Array:
    """Return Jᵀ by forward mode, which takes a pass for each element of the inputs."""
    passes, outputs = sum(x.size for x in point), sum(map(math.prod, shapes))
    if passes > MOST_PASSES or passes * outputs > MOST_SLOPES:
        raise ValueError(
            f"To check forward mode takes a pass for each of {passes} input elements, with "
            f"{outputs} slopes each. The limits are {MOST_PASSES} passes and {MOST_SLOPES} slopes "
            "in all. Use smaller inputs."
        )
    rows, length = np.zeros((passes, outputs)), -2  # With 1, to ignore a tangent would do no harm.
    for k in range(passes):
        tangents = unflatten(length * unit(passes, k), [x.shape for x in point])
        with Level() as level, set_grad_enabled(True):
            duals = [level.dual(wrap(x).requires_grad_(), wrap(v)) for x, v in zip(point, tangents)]
            found = zip(map(level.get, function(duals)), shapes)
            rows[k] = flatten([wrap(np.zeros(shape)) if v is None else v for v, shape in found])
    return rows / length
