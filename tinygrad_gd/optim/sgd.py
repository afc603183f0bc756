"""Gradient descent."""

from ..tensors import Tensor
from .optimizer import Group, Optimizer, Params, require_non_negative, setting


class SGD(Optimizer):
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
        if differentiable:
            raise NotImplementedError("differentiable=True is not implemented. Use autograd.grad.")
        numbers = {"lr": lr, "momentum": momentum, "dampening": dampening}
        options = {"weight_decay": weight_decay, "nesterov": nesterov, "maximize": maximize}
        super().__init__(params, numbers | options)

    def check(self, group: Group) -> None:
        require_non_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError(
                "Nesterov momentum needs momentum > 0 and dampening = 0, but got "
                f"momentum={group['momentum']} and dampening={group['dampening']}."
            )

    def update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        if group["maximize"]:
            grad = -grad
        if group["weight_decay"]:
            grad = grad + param * setting(group, "weight_decay")
        if group["momentum"]:
            momentum, state = setting(group, "momentum"), self.state[param]
            velocity = state.get("momentum_buffer")
            if velocity is None:  # The first step is not dampened.
                velocity = state["momentum_buffer"] = grad.clone()
            else:
                velocity *= momentum
                velocity += grad * (1 - setting(group, "dampening")) if group["dampening"] else grad
            grad = grad + velocity * momentum if group["nesterov"] else velocity
        param.sub_(grad, alpha=setting(group, "lr"))
