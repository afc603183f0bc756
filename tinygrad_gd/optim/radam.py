"""Rectified Adam."""

from typing import Any

import numpy as np

from ..functions import Tensor
from ..ops import Array
from .adaptive import Adam
from .first_order import FirstOrder, blend
from .optimizer import Group, Params, defaults_from, setting


class RAdam(Adam):
    """Adam that needs no warm-up: it trusts the average of squares only as that fills up."""

    def __init__(
        self, params: Params, lr: float | Tensor = 1e-3, betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 0, decoupled_weight_decay: bool = False, *,
        foreach: bool | None = None, maximize: bool = False, capturable: bool = False,
        differentiable: bool = False,
    ) -> None:  # fmt: skip
        names = "lr betas eps weight_decay maximize foreach capturable decoupled_weight_decay"
        FirstOrder.__init__(self, params, defaults_from(locals(), names + " differentiable"))

    def formula(self, param: Tensor, group: Group) -> tuple[Any, ...]:
        (beta1, beta2), step = setting(group, "betas"), self.count_step(param)
        mean, squares = self.buffer(param, "exp_avg"), self.buffer(param, "exp_avg_sq")
        weight1, weight2 = 1 - beta1**step, 1 - beta2**step
        # The average of squares is worth `length` samples now, and `limit` in the end.
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / weight2
        # Up to 5 samples, this is plain momentum. A compiled step cannot branch, so `early` is a
        # number that switches between the terms, and keeps the unused one finite.
        early = (length <= 5) * 1.0
        now, final = ((n - 4) * (n - 2) / n for n in (length + 5 * early, limit + 5 * early))
        trust = (1 - early) * (now / final * weight2) ** 0.5
        lr, eps = setting(group, "lr") / weight1, setting(group, "eps") + early
        return radam_step, mean, squares, lr * early, lr * trust, beta1, beta2, eps


def radam_step(
    grad: Array, mean: Array, squares: Array, plain_lr: Array, adaptive_lr: Array,
    beta1: Array, beta2: Array, eps: Array,
) -> Array:  # fmt: skip
    blend(mean, grad, beta1)
    blend(squares, grad * grad, beta2)
    return mean * (plain_lr + adaptive_lr / (np.sqrt(squares) + eps))
