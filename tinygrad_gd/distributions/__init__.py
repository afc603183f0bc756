"""Probability distributions whose parameters are tensors, sampled from PyTorch's random stream."""

from .base import Distribution
from .continuous import MultivariateNormal, Normal, Uniform
from .discrete import Bernoulli, Categorical, Multinomial
from .kl import kl_divergence
from .simplex import Beta, Dirichlet

__all__ = [
    "Distribution", "Normal", "Uniform", "MultivariateNormal", "Bernoulli", "Categorical",
    "Multinomial", "Beta", "Dirichlet", "kl_divergence",
]  # fmt: skip
