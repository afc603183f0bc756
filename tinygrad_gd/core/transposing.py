"""J·v from a reverse rule alone, for the ops whose tangent is neither themselves nor their rule.

The rule maps u to Jᵀ·u. That is linear in u, so a backward pass through the rule multiplies by J.
The small graph for this lasts only as long as the one op.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import ops
from .modes import mode, set_grad_enabled
from .tensor import Roots, Tensor, apply, differentiate, required_node, wrap

Pull = Callable[..., Sequence[Tensor | None]]  # From a u for each output to Jᵀ·u for each tangent.
MOST_PASSES = 4096


def transposed(
    pull: Pull, outputs: Sequence[Tensor], v: Sequence[Any], users_name: str | None
) -> list[Tensor]:
    """Return the tangent of each output. A rule of the user's is named, and is not trusted."""
    probes = [_probe(out._array).requires_grad_() for out in outputs]
    try:
        with set_grad_enabled(True):
            pairs = _paired(pull(*probes), v)
    except TypeError, RuntimeError:  # It wants an array, and NumPy would lose the graph.
        if users_name is None:
            raise
        pairs = []
    targets = {required_node(probe): probe for probe in probes}
    roots: Roots = [(share, tangent) for share, tangent in pairs if share.requires_grad]
    found = differentiate(roots, targets, True, mode.grad_enabled)
    if users_name is not None and not found:
        return _row_by_row(pull, outputs, v, users_name)
    tangents = [found[node] if node in found else zeros_for(u) for node, u in targets.items()]
    if users_name is not None:
        with set_grad_enabled(False):
            _check_products_agree(list(zip(probes, tangents)), pairs, users_name)
    return tangents


def _probe(array: ops.Array) -> Tensor:
    """Any u will do, but with equal elements some mistakes would cancel in the check."""
    return wrap(np.linspace(1, 2, array.size, dtype=array.dtype).reshape(array.shape))


def zeros_for(like: Tensor) -> Tensor:
    return wrap(np.zeros_like(like._array))


def _paired(shares: Sequence[Tensor | None], v: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [
        (share if share.shape == tangent.shape else ops.sum_to(share, tangent.shape), tangent)
        for share, tangent in zip(shares, v)
        if share is not None
    ]


def _check_products_agree(
    left: list[tuple[Tensor, Tensor]], right: list[tuple[Tensor, Tensor]], name: str
) -> None:
    """⟨u, J·v⟩ = ⟨Jᵀ·u, v⟩, unless a part of the rule left the graph, and so was missed."""
    terms = [a * b for a, b in left] + [-a * b for a, b in right]
    gap = np.abs(sum(term.sum() for term in terms))
    size = sum(term.abs().sum() for term in terms)
    message = (
        f"Forward mode differentiates the reverse rule of {name}, but a part of that rule leaves "
        "the graph, or is not linear in the gradient. Write it with tensor operations, without "
        "detach() or numpy(), or write a Function with a static jvp method."
    )
    apply(ops.require, ~(gap > 1e-3 * size + 1e-5), RuntimeError, message)


def _row_by_row(pull: Pull, outputs: Sequence[Tensor], v: Sequence[Any], name: str) -> list[Tensor]:
    """The rule can only be called. Element i of J·v is ⟨Jᵀ·eᵢ, v⟩, for the unit vector eᵢ."""
    if (count := sum(out._array.size for out in outputs)) > MOST_PASSES:
        raise RuntimeError(
            f"The reverse rule of {name} leaves the graph, so forward mode would call it for each "
            f"of {count} output elements, and the limit is {MOST_PASSES}. Write it with tensor "
            "operations, or write a Function with a static jvp method."
        )
    tangents = []
    for position, out in enumerate(outputs):
        elements = []
        for place in np.ndindex(out._array.shape):
            units = [zeros_for(other) for other in outputs]
            units[position]._array[place] = 1
            products = [(share * tangent).sum() for share, tangent in _paired(pull(*units), v)]
            elements.append(sum(products, wrap(np.zeros((), out._array.dtype))))
        tangents.append(ops.stack(0, *elements).reshape(out.shape) if elements else zeros_for(out))
    return tangents
