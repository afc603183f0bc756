"""Gradient descent."""

from typing import Any

from ..functions import Tensor
from ..ops import Array
from .first_order import FirstOrder
from .optimizer import Group, Params, defaults_from, require_non_negative, setting


class SGD(FirstOrder):
    """Step against the gradient: param −= lr · grad, with optional momentum and weight decay.

    Whether this is batch, mini-batch or stochastic descent depends only on the batch size.
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        names = "lr momentum dampening weight_decay nesterov maximize foreach differentiable fused"
        super().__init__(params, defaults_from(locals(), names))

    def check(self, group: Group) -> None:
        super().check(group)
        require_non_negative(group, "momentum")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError(
                "Nesterov momentum needs momentum > 0 and dampening = 0, but got "
                f"momentum={group['momentum']} and dampening={group['dampening']}."
            )

    def formula(self, param: Tensor, group: Group) -> tuple[Any, ...]:
        lr = setting(group, "lr")
        if not group["momentum"]:
            return plain_step, lr
        # The first step is not dampened.
        dampened = group["dampening"] and self.state[param].get("momentum_buffer") is not None
        dampening = setting(group, "dampening") if dampened else None
        velocity, momentum = self.buffer(param, "momentum_buffer"), setting(group, "momentum")
        return momentum_step, lr, velocity, momentum, dampening, group["nesterov"]


def plain_step(grad: Array, lr: Array) -> Array:
    return grad * lr


def momentum_step(
    grad: Array, lr: Array, velocity: Array, momentum: Array, dampening: Array, nesterov: bool
) -> Array:
    velocity *= momentum
    velocity += grad if dampening is None else grad * (1 - dampening)
    return (grad + velocity * momentum if nesterov else velocity) * lr
