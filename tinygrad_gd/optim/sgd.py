"""Gradient descent."""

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

    def change(self, param: Tensor, grad: Array, group: Group) -> Array:
        if group["momentum"]:
            # The first step is not dampened.
            dampened = group["dampening"] and self.state[param].get("momentum_buffer") is not None
            momentum, velocity = setting(group, "momentum"), self.buffer(param, "momentum_buffer")
            velocity *= momentum
            velocity += grad * (1 - setting(group, "dampening")) if dampened else grad
            grad = grad + velocity * momentum if group["nesterov"] else velocity
        return grad * setting(group, "lr")
