"""Probability distributions whose parameters are tensors, sampled from PyTorch's random stream."""

import sys

from . import base, continuous, discrete
from .base import Distribution
from .continuous import MultivariateNormal, Normal, Uniform
from .discrete import Bernoulli, Categorical, Multinomial
from .kl import kl_divergence

__all__ = [
    "Distribution", "Normal", "Uniform", "MultivariateNormal", "Bernoulli", "Categorical",
    "Multinomial", "kl_divergence",
]  # fmt: skip

# PyTorch keeps each in a module of its own, as in `distributions.normal.Normal`.
distribution = sys.modules[f"{__name__}.distribution"] = base
normal = uniform = multivariate_normal = continuous
bernoulli = categorical = multinomial = discrete
for _name in "normal", "uniform", "multivariate_normal":
    sys.modules[f"{__name__}.{_name}"] = continuous
for _name in "bernoulli", "categorical", "multinomial":
    sys.modules[f"{__name__}.{_name}"] = discrete
