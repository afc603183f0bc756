"""What SGD and its adaptive relatives share. Each adds one formula: how far a parameter moves.

Like a derivative rule, the formula is plain NumPy, and reads nothing but its arguments. It is
handed bare arrays and Python floats, except while the compiler watches: then it is given tensors.
"""

import itertools
from collections.abc import Callable
from typing import Any

from ..core import kernels
from ..core.inplace import writable
from ..core.modes import QUIET, enable_grad, mode, no_grad
from ..core.tensor import array_of
from ..functions import Tensor, full_like, zeros
from ..ops import Array, ArrayFunction
from .optimizer import Group, Optimizer, require_non_negative, setting

_TOGETHER = 16  # Parameters that share a kernel, and so the cost of calling it.


def for_writing(tensor: Tensor) -> Array:
    return writable(tensor) if not mode.tool.needs_tensors else tensor


def blend(average: Array, value: Array, memory: Array) -> None:
    """Update a moving average in place. It keeps the fraction `memory` of its past."""
    average *= memory
    average += value * (1 - memory)


def descend(
    weights: Array, grad: Array, maximize: bool, shrink: Array, decay: Array,
    change: ArrayFunction, *operands: Any,
) -> None:  # fmt: skip
    """Move one parameter, in place. Weight decay either shrinks it, or adds to its gradient."""
    if maximize:
        grad = -grad
    if shrink is not None:
        weights *= shrink
    if decay is not None:
        grad = grad + weights * decay
    weights -= change(grad, *operands)


def descend_each(count: int, *args: Any) -> None:
    """Move several parameters, whose arguments to `descend` are laid end to end."""
    for own in itertools.batched(args, len(args) // count, strict=True):
        descend(*own)


class FirstOrder(Optimizer):
    """An optimiser that moves each parameter by a function of its own gradients."""

    def check(self, group: Group) -> None:
        if isinstance(group["lr"], Tensor) and group["lr"].numel() != 1:
            raise ValueError(
                f"A tensor lr must be one number, not shape {tuple(group['lr'].shape)}."
            )
        if group.get("fused") and (group.get("foreach") or group.get("differentiable")):
            raise RuntimeError("fused=True goes with neither foreach= nor differentiable=.")
        require_non_negative(group, "lr", "weight_decay")
        for option in "differentiable", "capturable":
            if group.get(option):
                raise NotImplementedError(f"{option}=True is not implemented. Leave it out.")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        if not mode.tool.needs_tensors:
            QUIET.copy().run(self._descend, False)
        else:
            with no_grad():
                self._descend(True)
        return loss

    def _descend(self, on_tensors: bool) -> None:
        for group in self.param_groups:
            decay, shrink = setting(group, "weight_decay") if group["weight_decay"] else None, None
            if decay is not None and group.get("decoupled_weight_decay"):
                decay, shrink = None, 1 - setting(group, "lr") * decay
            for params in itertools.batched(group["params"], _TOGETHER, strict=False):
                self._move(params, group, (group["maximize"], shrink, decay), on_tensors)

    def _move(
        self, params: tuple[Tensor, ...], group: Group, options: tuple[Any, ...], on_tensors: bool
    ) -> None:
        """Update a few parameters of one group, in one kernel if they are large."""
        size = 0
        moves: list[tuple[Any, ...]] = []
        for param in params:
            if (grad := param.grad) is not None:
                array = array_of(grad)
                pair = (param, grad) if on_tensors else (writable(param), array)
                moves.append(pair + options + self.formula(param, group))
                size += array.size
        large = kernels.LARGE if self.state else 2 * kernels.LARGE  # Plain SGD takes two passes.
        if on_tensors or size < large * (1 + len(moves) / 8):  # Each adds to the cost of the call.
            for args in moves:
                descend(*args)
        else:
            kernels.run(descend_each, [len(moves), *itertools.chain(*moves)], updates=True)

    def formula(self, param: Tensor, group: Group) -> tuple[Any, ...]:
        """Return the function that says how much to subtract, then its arguments after `grad`.

        Each parameter of a group gets equally many.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a formula() method.")

    def buffer(self, param: Tensor, name: str, start: float = 0.0) -> Array:
        """Return some state of the parameter's shape, to be updated in place."""
        state = self.state[param]
        if state.get(name) is None:
            state[name] = full_like(param, start)
        return for_writing(state[name])

    def count_step(self, param: Tensor) -> Any:
        """Return the number of this step, from 1, in double precision."""
        state = self.state[param]
        if "step" not in state:
            state["step"] = zeros(())
        step = for_writing(state["step"])
        if mode.tool.needs_tensors:
            return step.add_(1).double()
        step[()] = count = float(step) + 1
        return count
