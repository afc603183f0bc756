"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

import math

from .. import linalg
from ..functions import Tensor
from ..nn.functional import logsigmoid
from .base import Distribution
from .continuous import MultivariateNormal, Normal, Uniform
from .discrete import Bernoulli, Categorical


def _terms(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """Return p log(p / q). What p rules out counts 0; what only q rules out, infinitely much."""
    return (p * log_ratio.masked_fill(p == 0, 0)).masked_fill((q == 0) & (p > 0), math.inf)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the mean of log p(x) − log q(x) for x drawn from p."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = (p.scale / q.scale) ** 2
        return (ratio + ((p.loc - q.loc) / q.scale) ** 2 - 1 - ratio.log()) / 2
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        return _terms(p.probs, q.probs, p.logits - q.logits).sum(-1)
    if isinstance(p, Bernoulli) and isinstance(q, Bernoulli):
        ones = _terms(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
        zeros = _terms(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))
        return ones + zeros
    if isinstance(p, Uniform) and isinstance(q, Uniform):
        is_outside = (p.low < q.low) | (p.high > q.high)
        return (q.entropy() - p.entropy()).masked_fill(is_outside, math.inf)
    # Against a normal, p's spread lowers the mean of log q(x) from its value at p's mean.
    if isinstance(p, Uniform) and isinstance(q, Normal):
        return p.variance / q.variance / 2 - q.log_prob(p.mean) - p.entropy()
    if isinstance(p, MultivariateNormal) and isinstance(q, MultivariateNormal):
        spread = linalg.solve_triangular(q._factor, p._factor, upper=False)
        return spread.square().sum((-2, -1)) / 2 - q.log_prob(p.mean) - p.entropy()
    raise NotImplementedError(
        f"kl_divergence() has no formula for {type(p).__name__} and {type(q).__name__}. Estimate "
        "it as the mean of p.log_prob(x) - q.log_prob(x) over samples x of p."
    )
