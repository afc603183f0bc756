"""What SGD and its adaptive relatives share. Each adds one formula: how far a parameter moves.

Like a derivative rule, the formula is plain NumPy. It is handed bare arrays and Python floats,
which is quickest, except while the compiler watches: then it is handed tensors.
"""

from collections.abc import Callable
from typing import Any

from ..core.inplace import writable
from ..core.modes import QUIET, enable_grad, mode, no_grad
from ..core.tensor import array_of
from ..functions import Tensor, full_like, zeros
from ..ops import Array
from .optimizer import Group, Optimizer, require_non_negative, setting


def for_writing(tensor: Tensor) -> Array:
    return writable(tensor) if not mode.tool.needs_tensors else tensor


def overwrite(target: Array, value: Array) -> None:
    if isinstance(target, Tensor):
        target.copy_(value)  # The compiler can fuse this, but not an indexed write.
    else:
        target[...] = value


def blend(average: Array, value: Array, memory: Any) -> None:
    """Update a moving average in place. It keeps the fraction `memory` of its past."""
    average *= memory
    average += value * (1 - memory)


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
            for param in group["params"]:
                if param.grad is None:
                    continue
                grad = param.grad if on_tensors else array_of(param.grad)
                weights = param if on_tensors else writable(param)
                if group["maximize"]:
                    grad = -grad
                if group["weight_decay"] and group.get("decoupled_weight_decay"):
                    weights *= 1 - setting(group, "lr") * setting(group, "weight_decay")
                elif group["weight_decay"]:
                    grad = grad + weights * setting(group, "weight_decay")
                weights -= self.change(param, grad, group)

    def change(self, param: Tensor, grad: Array, group: Group) -> Array:
        """Return the amount to subtract from the parameter."""
        raise NotImplementedError(f"{type(self).__name__} needs a change() method.")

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
