"""Recording an `ops.Fused` primitive, so that one call gives all of its gradients."""

from typing import Any

import numpy as np

from ..ops import Array, ArrayFunction, Fused
from . import errors, kernels
from .modes import QUIET, mode, set_grad_enabled
from .node import Edge, OpNode, Revive, Shares, Wanted
from .tensor import Tensor, node_of, wrap


def apply_fused(op: Fused, *args: Any) -> list[Tensor]:
    """Like `apply`, but also return what else the op computed. That is not to be differentiated."""
    if mode.tool.observes:  # Forward mode, vmap and the teaching tools follow the ops inside.
        return list(op.whole(*args))
    if mode.tool.needs_tensors:
        with set_grad_enabled(False):
            result, *kept = op.whole(*args)
    else:
        arrays = [arg._array if isinstance(arg, Tensor) else arg for arg in args]
        # Outside training, as in generating text, its small calls are no sign of a long run.
        results = QUIET.copy().run(results_of, op.whole, arrays, int(mode.grad_enabled))
        result, *kept = map(wrap, map(np.asarray, results))
    node = fused_node(op, args, result, kept)
    return [result if node is None else wrap(result._array, node), *kept]


def fused_node(
    op: Fused, args: tuple[Any, ...], result: Tensor, kept: list[Tensor]
) -> FusedNode | None:
    """Return the result's node, if it needs a gradient."""
    needs_grad = needing_grad(args)
    if True not in needs_grad or not mode.grad_enabled:
        return None
    node = FusedNode(op, op.recipe_for(*needs_grad), args, result)
    node.kept = kept
    return node


def needing_grad(args: tuple[Any, ...]) -> list[bool | None]:
    """Describe some arguments as `Primitive.recipe_for` takes them."""
    return [node_of(arg) is not None if isinstance(arg, Tensor) else None for arg in args]


def results_of(function: ArrayFunction, values: list[Any], steps: int = 1) -> tuple[Array, ...]:
    """Call a function of arrays, which may have a kernel. It always gives a tuple."""
    results = kernels.run_fused(function, values, steps)
    return results if type(results) is tuple else (results,)  # A kernel unwraps a single one.


class FusedNode(OpNode):
    op: Fused
    kept: list[Tensor] | None

    def backward(self, grad: Array, wanted: Wanted, revive: Revive | None) -> Shares:
        if self.kept is None:  # It was released. `explain` may have given the arguments back.
            return super().backward(grad, wanted, revive)
        args = self.inputs
        parents = {rule.position: args[rule.position].parent for rule in self.recipe.rules}
        parents = {i: node for i, node in parents.items() if wanted is None or node in wanted}
        for position, edge in enumerate(args):
            if type(edge) is Edge:
                if edge.storage.version != edge.version:
                    raise errors.overwritten(self, edge.shape)
                args[position] = self._revived(position, revive) if revive else edge.saved
        if mode.grad_enabled:  # For a second derivative, record how they depend on the arguments.
            kept = list(self.op.whole(*args)[1:])
        else:
            kept = self.kept if revive else [x._array for x in self.kept]
        needs = tuple([position in parents for position in range(len(args))])
        shares = results_of(self.op.backward, [grad, needs, *args, *kept])
        return list(zip(parents.values(), shares, strict=True))

    def release(self) -> None:
        super().release()
        self.kept = None
