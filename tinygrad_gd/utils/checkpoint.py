"""Trading time for memory: forget what a part of the forward pass saved, and compute it again."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ..common.trees import leaves
from ..core.modes import Tool, mode, set_grad_enabled, uncompiled
from ..core.node import Node, Revive, Shares, Wanted, next_serial
from ..core.shadows import working_with
from ..core.tensor import node_of, storage_of
from ..core.walk import ancestors
from ..functions import Tensor, default_generator
from ..functions.generator import remember_streams
from ..ops import Array

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, and call it again when `backward()` needs its values.

    The second call draws the same random numbers, so dropout repeats its mask. Whatever
    `use_reentrant` says, this behaves like PyTorch's `use_reentrant=False`.
    """
    if not mode.grad_enabled or mode.tool.needs_tensors:  # The compiler or a transform is at work.
        return function(*args, **kwargs)
    segment = _Segment(partial(function, *args, **kwargs), (args, kwargs), preserve_rng_state)
    result, nodes = segment.run()
    segment.layout = _layout(nodes)
    for number, node in enumerate(nodes):
        node.release()
        vars(node)["backward"] = partial(segment.backward, number, list(node.parents))
    return result


class _Segment:
    """The graph keeps its nodes, but each passes its turn to a twin from a second call."""

    def __init__(self, call: Callable[[], Any], arguments: Any, repeats_draws: bool) -> None:
        self.call = call
        self.tensors = [x for x in leaves(arguments) if isinstance(x, Tensor)]
        self.versions = [storage_of(x).version for x in self.tensors]
        self.generators = [default_generator] if repeats_draws else []
        self.rewind = remember_streams(self.generators)
        self.layout: list[Any] = []
        self.twins: dict[int, Node] = {}

    def run(self) -> tuple[Any, list[Node]]:
        """Return the result, and the nodes that this call made for it, oldest first."""
        for tensor in self.tensors:
            node_of(tensor)  # A view may have to catch up with its base, which makes nodes too.
        start = next_serial()
        with uncompiled():  # Both calls must make the same nodes.
            result = self.call()
        roots = filter(None, (node_of(x) for x in leaves(result) if isinstance(x, Tensor)))
        return result, [x for x in ancestors(roots, start) if x.serial > start and not x.is_leaf]

    def backward(
        self, number: int, parents: list[Node], grad: Array, wanted: Wanted, revive: Revive | None
    ) -> Shares:
        if number not in self.twins:
            self.twins = dict(enumerate(self._run_again()))
        twin = self.twins.pop(number)  # Its saved values go with it.
        originals = dict(zip(twin.parents, parents))
        needed = {copy for copy, node in originals.items() if wanted is None or node in wanted}
        return [(originals[copy], share) for copy, share in twin.backward(grad, needed, revive)]

    def _run_again(self) -> list[Node]:
        if self.versions != [storage_of(x).version for x in self.tensors]:
            raise RuntimeError(
                "An argument of checkpoint() has been modified by an inplace operation, so the "
                "function cannot be called again. Pass a clone(), or do not use inplace=True in "
                "its first layer."
            )
        resume = remember_streams(self.generators)
        try:
            self.rewind()
            with working_with(Tool()), set_grad_enabled(True):
                nodes = self.run()[1]
        finally:
            resume()
        if _layout(nodes) != self.layout:
            raise RuntimeError(
                "The function under checkpoint() ran other ops when backward() called it again. "
                "Call backward() before changing what it reads, such as train() or eval() mode."
            )
        return nodes


def _layout(nodes: Iterable[Node]) -> list[Any]:
    return [(node.name(), node.shape, len(node.parents)) for node in nodes]


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]], segments: int, input: Any, **options: Any
) -> Any:
    """Run layers in order, in so many segments, of which all but the last are checkpointed.

    About √n segments of n layers need the least memory.
    """
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(f"{len(layers)} layers cannot be cut into {segments} segments.")
    size = len(layers) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        input = checkpoint(partial(_in_order, layers[start : start + size]), input, **options)
    return _in_order(layers[last:], input)


def _in_order(layers: Sequence[Callable[[Any], Any]], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x
