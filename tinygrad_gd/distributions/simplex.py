"""Distributions over proportions, with which MixUp and its kin blend images."""

import math
from collections.abc import Sequence

from ..functions import Tensor, finfo, float64, rand, randn, stack, tensor
from .base import Distribution, as_parameters

_THIRD = 0.3333333432674408  # PyTorch rounds it to float32.


def _draw_gamma(shape: float) -> float:
    """Draw by Marsaglia and Tsang's method: a normal number, cubed, and now and then rejected."""
    if shape < 1:
        shrink = math.pow(1 - rand((), dtype=float64).item(), 1 / shape)
        return shrink * _draw_gamma(shape + 1)
    d = shape - _THIRD
    while True:
        x = float(randn((), dtype=float64))
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0:
            u = 1 - rand((), dtype=float64).item()
            if math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                return d * v


def _sample_dirichlet(concentration: Tensor) -> Tensor:
    draws = [_draw_gamma(shape) for shape in concentration.flatten().tolist()]
    gammas = tensor(draws, dtype=float64).reshape(concentration.shape).clamp(finfo(float64).tiny)
    limits = finfo(concentration.dtype)  # Neither 0 nor 1 has a finite density.
    shares = (gammas / gammas.sum(-1, True)).type_as(concentration)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)


class Dirichlet(Distribution):
    """Shares of a whole, along the last axis. No gradient passes through a sample."""

    _shown = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)
        self._require(concentration > 0, "concentration > 0", concentration)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = (*sample_shape, *self.concentration.shape)
        return _sample_dirichlet(self.concentration.expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        is_whole = (value >= 0) & ((value.sum(-1, True) - 1).abs() < 1e-6)
        self._require(is_whole, "shares that are at least 0 and add up to 1", value)
        a = self.concentration
        logs = value.masked_fill((value == 0) & (a == 1), 1).log()  # 0 · log 0 is 0.
        return ((a - 1) * logs - a.lgamma()).sum(-1) + a.sum(-1).lgamma()


class Beta(Distribution):
    """The first of two shares."""

    _shown = "concentration1", "concentration0"

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        both = as_parameters(concentration1, concentration0)
        self.concentration1, self.concentration0 = both
        self._shares = Dirichlet(stack(both, -1), validate_args)
        super().__init__(self._shares.batch_shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self._shares.mean[..., 0]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._shares.sample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._shares.log_prob(stack([value, 1 - value], -1))
