"""Gradients of several outputs at once, returned or accumulated."""

from collections.abc import Sequence
from typing import Any

from ..core.modes import set_grad_enabled
from ..core.tensor import Roots, Tensors, accumulate, as_tuple, differentiate, required_node
from ..core.vmap import vectorised
from ..functions import Tensor, zeros_like

type Seeds = Tensor | Sequence[Tensor | None] | None


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """Return a leaf with the same memory. Older programs wrap their tensors in this."""
    return data.detach().requires_grad_(requires_grad)


def _roots(outputs: Tensors, seeds: Seeds) -> list[tuple[Tensor, Tensor | None]]:
    roots = as_tuple(outputs)
    given = (None,) * len(roots) if seeds is None else as_tuple(seeds)
    if len(given) != len(roots):
        raise RuntimeError(f"Got {len(roots)} outputs and {len(given)} gradients; give one each.")
    return list(zip(roots, given))


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of the sum of `tensors` to the `.grad` of the leaves."""
    accumulate(_roots(tensors, grad_tensors), retain_graph, create_graph, inputs)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient for each input, leaving every `.grad` alone.

    With `create_graph=True` the result can be differentiated again. With `is_grads_batched`, each
    of `grad_outputs` is a stack of gradients, and so is each result.

    >>> x = Tensor([2.0], requires_grad=True)
    >>> (slope,) = grad(x**3, x, create_graph=True)
    >>> grad(slope, x)
    (tensor([12.]),)
    """
    inputs = as_tuple(inputs)
    nodes = [required_node(tensor) for tensor in inputs]
    roots = _roots(outputs, grad_outputs)
    if is_grads_batched:
        options = {"allow_unused": allow_unused, "materialize_grads": materialize_grads}
        return _batched_grad(roots, inputs, create_graph, options)
    found = differentiate(roots, dict(zip(nodes, inputs)), retain_graph, create_graph)
    for position, (node, tensor) in enumerate(zip(nodes, inputs)):
        if node not in found and materialize_grads:
            found[node] = zeros_like(tensor, requires_grad=create_graph)
        elif node not in found and not allow_unused:
            raise RuntimeError(
                f"Input {position} appears to not have been used in the graph of the outputs. "
                "Pass allow_unused=True to get None for it."
            )
    return tuple(found.get(node) for node in nodes)


def _batched_grad(
    roots: Roots, inputs: Tensors, create_graph: bool, options: dict[str, Any]
) -> tuple[Any, ...]:
    stacks = [stack for _, stack in roots if stack is not None and stack.ndim]
    if len(stacks) < len(roots) or len({len(stack) for stack in stacks} - {0}) != 1:
        raise RuntimeError(
            "With is_grads_batched=True, each output needs a stack of gradients in grad_outputs, "
            "and the stacks need first axes of one length above 0."
        )

    def one(*seeds: Tensor) -> tuple[Any, ...]:
        return grad([out for out, _ in roots], inputs, seeds, True, create_graph, **options)

    with set_grad_enabled(create_graph):
        return tuple(g if g is None else g.clone() for g in vectorised(one, stacks, "different"))
