"""What a check looks at: a function of arrays, and the derivative that is claimed for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ..core.modes import mode, set_grad_enabled
from ..core.tensor import array_of, differentiate, required_node, wrap
from ..functions import Tensor
from ..ops import Array, Shape

TensorFunction: TypeAlias = Callable[[list[Tensor]], list[Tensor]]
EPS32, EPS64 = 2.0**-23, 2.0**-52


@dataclass(frozen=True)
class Settings:
    eps: float | None = None  # The first step to try.
    atol: float = 0
    rtol: float = 1e-5  # Forgives a constant that is written to six digits.
    nondet_tol: float = 0
    exhaustive: int = 1024  # An input with more elements is moved along random directions.
    omit_unused: bool = True  # Whether an unused output gets no gradient, or zeros.


@dataclass
class Subject:
    point: list[Array]
    value: Array  # All the outputs there, end to end.
    output_shapes: list[Shape]
    evaluate: Callable[[list[Array]], Array]
    pull: Callable[[Array], list[Array]]  # From weights u on the outputs to uᵀJ for each input.
    precision: float = EPS64
    frozen: dict[int, Array] = field(default_factory=dict)  # By input, elements not to move.
    remainder: bool = False  # If so, `evaluate` shows only the part that `pull` should not see.


def flatten(outputs: Sequence[Tensor]) -> Array:
    return np.concatenate(
        [array_of(out) for out in outputs] or [np.zeros(0)], None, dtype=np.float64
    )


def subject_of(function: TensorFunction, point: list[Array], settings: Settings) -> Subject:
    """Pair a function of tensors with the derivative that the engine gives for it."""
    inputs = [wrap(array).requires_grad_() for array in point]
    targets = {required_node(x): x for x in inputs}
    with set_grad_enabled(True):
        outputs = function(inputs)
    ends = np.cumsum([0] + [array_of(out).size for out in outputs]).tolist()
    parts = [(out, slice(a, b)) for out, a, b in zip(outputs, ends, ends[1:]) if out.requires_grad]
    omit = settings.omit_unused and len(parts) > 1
    with_graph = False

    def evaluate(arrays: list[Array]) -> Array:
        nonlocal with_graph
        outer, mode.grad_enabled = mode.grad_enabled, with_graph
        try:
            tensors = [wrap(array) for array in arrays]
            return flatten(
                function([x.requires_grad_() for x in tensors] if with_graph else tensors)
            )
        except RuntimeError:  # A function that takes gradients itself needs its graph.
            if with_graph:
                raise
            with_graph = True
            return evaluate(arrays)
        finally:
            mode.grad_enabled = outer

    def pull(weights: Array) -> list[Array]:
        roots: list[tuple[Tensor, Tensor | None]] = [
            (out, wrap(weights[part].reshape(array_of(out).shape)))
            for out, part in parts
            if not omit or weights[part].any()
        ]
        found = differentiate(roots, targets, True, False)
        return [array_of(found[n]) if n in found else np.zeros(n.shape) for n in targets]

    precision = EPS32 if any(array_of(out).itemsize < 8 for out in outputs) else EPS64
    shapes = [array_of(out).shape for out in outputs]
    return Subject(point, flatten(outputs), shapes, evaluate, pull, precision)
