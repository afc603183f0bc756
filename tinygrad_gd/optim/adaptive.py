"""Optimisers that give each element a step size of its own, from the size of its past gradients."""

from typing import Any

import numpy as np

from ..functions import Tensor, zeros
from ..ops import Array
from .first_order import FirstOrder, blend
from .optimizer import Group, Params, defaults_from, require_non_negative, setting


class Adagrad(FirstOrder):
    """Divide the gradient by the root of the sum of all its squares so far."""

    def __init__(
        self, params: Params, lr: float | Tensor = 1e-2, lr_decay: float = 0,
        weight_decay: float = 0, initial_accumulator_value: float = 0, eps: float = 1e-10,
        foreach: bool | None = None, *, maximize: bool = False, differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:  # fmt: skip
        names = "lr lr_decay eps weight_decay initial_accumulator_value foreach maximize"
        super().__init__(params, defaults_from(locals(), names + " differentiable fused"))
        for param in filter(Tensor.numel, self._params()):  # A lazy layer's are still empty.
            self.state[param]["step"] = zeros(())
            self.buffer(param, "sum", initial_accumulator_value)

    def check(self, group: Group) -> None:
        super().check(group)
        require_non_negative(group, "lr_decay", "initial_accumulator_value", "eps")

    def formula(self, param: Tensor, group: Group) -> tuple[Any, ...]:
        lr = setting(group, "lr") / (1 + (self.count_step(param) - 1) * setting(group, "lr_decay"))
        squares = self.buffer(param, "sum", group["initial_accumulator_value"])
        return adagrad_step, lr, squares, setting(group, "eps")


def adagrad_step(grad: Array, lr: Array, squares: Array, eps: Array) -> Array:
    squares += grad * grad
    return grad * lr / (np.sqrt(squares) + eps)


class RMSprop(FirstOrder):
    """Divide the gradient by the root of a moving average of its squares."""

    def __init__(
        self, params: Params, lr: float | Tensor = 1e-2, alpha: float = 0.99, eps: float = 1e-8,
        weight_decay: float = 0, momentum: float = 0, centered: bool = False,
        capturable: bool = False, foreach: bool | None = None, maximize: bool = False,
        differentiable: bool = False,
    ) -> None:  # fmt: skip
        names = "lr momentum alpha eps centered weight_decay capturable foreach maximize"
        super().__init__(params, defaults_from(locals(), names + " differentiable"))

    def check(self, group: Group) -> None:
        super().check(group)
        require_non_negative(group, "momentum", "alpha", "eps")

    def formula(self, param: Tensor, group: Group) -> tuple[Any, ...]:
        self.count_step(param)
        variance = self.buffer(param, "square_avg")
        velocity = self.buffer(param, "momentum_buffer") if group["momentum"] else None
        mean = self.buffer(param, "grad_avg") if group["centered"] else None
        numbers = [setting(group, key) for key in ("lr", "alpha", "eps", "momentum")]
        return rmsprop_step, variance, mean, velocity, *numbers


def rmsprop_step(
    grad: Array, variance: Array, mean: Array, velocity: Array,
    lr: Array, alpha: Array, eps: Array, momentum: Array,
) -> Array:  # fmt: skip
    blend(variance, grad * grad, alpha)
    if mean is not None:
        blend(mean, grad, alpha)
        variance = variance - mean * mean
    direction = grad / (np.sqrt(variance) + eps)
    if velocity is not None:
        velocity *= momentum
        velocity += direction
        direction = velocity
    return direction * lr


class Adadelta(FirstOrder):
    """Scale the gradient by the typical size of past steps over that of past gradients."""

    def __init__(
        self, params: Params, lr: float | Tensor = 1.0, rho: float = 0.9, eps: float = 1e-6,
        weight_decay: float = 0, foreach: bool | None = None, *, capturable: bool = False,
        maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        names = "lr rho eps weight_decay maximize capturable foreach differentiable"
        super().__init__(params, defaults_from(locals(), names))

    def check(self, group: Group) -> None:
        super().check(group)
        require_non_negative(group, "eps")
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"Invalid rho={group['rho']}. Use a number from 0 to 1.")

    def formula(self, param: Tensor, group: Group) -> tuple[Any, ...]:
        self.count_step(param)
        squares, past_steps = self.buffer(param, "square_avg"), self.buffer(param, "acc_delta")
        numbers = [setting(group, key) for key in ("lr", "rho", "eps")]
        return adadelta_step, squares, past_steps, *numbers


def adadelta_step(
    grad: Array, squares: Array, past_steps: Array, lr: Array, rho: Array, eps: Array
) -> Array:
    blend(squares, grad * grad, rho)
    delta = np.sqrt(past_steps + eps) / np.sqrt(squares + eps) * grad
    blend(past_steps, delta * delta, rho)
    return delta * lr


class Adam(FirstOrder):
    """Divide a moving average of the gradient by the root of a moving average of its squares."""

    def __init__(
        self, params: Params, lr: float | Tensor = 1e-3, betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 0, amsgrad: bool = False, *,
        foreach: bool | None = None, maximize: bool = False, capturable: bool = False,
        differentiable: bool = False, fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:  # fmt: skip
        names = "lr betas eps weight_decay amsgrad maximize foreach capturable differentiable fused"
        super().__init__(params, defaults_from(locals(), names + " decoupled_weight_decay"))

    def check(self, group: Group) -> None:
        super().check(group)
        require_non_negative(group, "eps")
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"Invalid betas={group['betas']}. Use two numbers in [0, 1).")
        if len({isinstance(beta, Tensor) for beta in group["betas"]}) > 1:
            raise ValueError(f"betas must be two floats or two tensors, not {group['betas']}.")

    def formula(self, param: Tensor, group: Group) -> tuple[Any, ...]:
        (beta1, beta2), step = setting(group, "betas"), self.count_step(param)
        mean, squares = self.buffer(param, "exp_avg"), self.buffer(param, "exp_avg_sq")
        largest = self.buffer(param, "max_exp_avg_sq") if group["amsgrad"] else None
        # Both averages start at 0, so after t steps their weights add up to only 1 − βᵗ.
        weight1, root_weight2 = 1 - beta1**step, (1 - beta2**step) ** 0.5
        lr = setting(group, "lr") * root_weight2 / weight1
        eps = setting(group, "eps") * root_weight2
        return adam_step, mean, squares, largest, lr, beta1, beta2, eps


def adam_step(
    grad: Array, mean: Array, squares: Array, largest: Array,
    lr: Array, beta1: Array, beta2: Array, eps: Array,
) -> Array:  # fmt: skip
    blend(mean, grad, beta1)
    blend(squares, grad * grad, beta2)
    if isinstance(largest, Tensor):
        squares = largest.copy_(largest.maximum(squares))
    elif largest is not None:
        squares = np.maximum(largest, squares, out=largest)
    return mean / (np.sqrt(squares) + eps) * lr


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, outside the averages."""

    def __init__(
        self, params: Params, lr: float | Tensor = 1e-3, betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 1e-2, amsgrad: bool = False, *,
        maximize: bool = False, foreach: bool | None = None, capturable: bool = False,
        differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        options = defaults_from(locals(), "maximize foreach capturable differentiable fused")
        options["decoupled_weight_decay"] = True
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **options)
