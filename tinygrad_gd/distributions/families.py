"""The distributions, and the divergence between two of them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from .. import ops
from ..core.tensor import apply
from ..functions import Size, Tensor, broadcast_tensors, finfo, multinomial, randn, tensor
from ..functions.promotion import check_tensor

__all__ = ["Distribution", "Normal", "Categorical", "Multinomial", "kl_divergence"]


class Distribution:
    """A batch of independent distributions. A sample has the shape (*batch, *event)."""

    has_rsample = False
    variance: Any
    _shown: tuple[str, ...] = ()

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        self._validate_args = validate_args is None or validate_args

    def _require(self, holds: Tensor, what: str, given: Tensor) -> None:
        try:
            if self._validate_args:
                apply(ops.require, holds, RuntimeError)
        except RuntimeError:
            raise ValueError(f"{type(self).__name__} needs {what}, but got {given}.") from None

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return a sample through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no differentiable samples.")

    @property
    def stddev(self) -> Any:
        return self.variance.sqrt()

    def __repr__(self) -> str:
        shown = ((name, getattr(self, name)) for name in self._shown)
        parts = (f"{name}: {x if x.numel() == 1 else x.size()}" for name, x in shown)
        return f"{type(self).__name__}({', '.join(parts)})"


class Normal(Distribution):
    has_rsample, _shown = True, ("loc", "scale")

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        dtype = next((x.dtype for x in (loc, scale) if isinstance(x, Tensor)), None)
        self.loc, self.scale = broadcast_tensors(
            *(x if isinstance(x, Tensor) else tensor(float(x), dtype=dtype) for x in (loc, scale))
        )
        super().__init__(self.loc.shape, (), validate_args)
        self._require(~self.loc.isnan(), "a loc without NaN", self.loc)
        self._require(self.scale > 0, "scale > 0", self.scale)

    mean = mode = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(sample_shape).detach()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + randn(*sample_shape, *self.batch_shape, dtype=self.loc.dtype) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        check_tensor(value, "log_prob")
        self._require(~value.isnan(), "values without NaN", value)
        exponent = -((value - self.loc) ** 2) / (2 * self.scale**2)
        return exponent - self.scale.log() - math.log(math.tau) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return (1 + ((value - self.loc) / (self.scale * math.sqrt(2))).erf()) / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + math.log(math.tau)) / 2


class Categorical(Distribution):
    """One of the classes along the last axis, by unnormalised `probs` or by `logits`."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None) or not given.ndim:
            raise ValueError("Give either probs or logits, with the classes along the last axis.")
        super().__init__(given.shape[:-1], (), validate_args)
        if probs is None:
            self.logits, self._shown = given - given.logsumexp(-1, True), ("logits",)
            self._require(~self.logits.isnan(), "logits without NaN or +inf", given)
        else:
            self.probs, self._shown = given / given.sum(-1, True), ("probs",)
            self._require(self.probs >= 0, "probs that are at least 0 and not all 0", given)

    @cached_property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @cached_property
    def logits(self) -> Tensor:
        eps = finfo(self.probs.dtype).eps
        return self.probs.clamp(eps, 1 - eps).log()

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.reshape(-1, self.probs.size(-1))
        draws = multinomial(rows, math.prod(sample_shape), replacement=True)
        return draws.t().reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        classes = self.logits.size(-1)
        known = (value >= 0) & (value < classes) & (value == value.floor())
        self._require(known, f"whole numbers from 0 to {classes - 1}", value)
        index, logits = broadcast_tensors(value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(finfo(self.logits.dtype).min)).sum(-1)


class Multinomial(Distribution):
    """How often each class comes up in `total_count` draws from a `Categorical`."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"total_count must be one int, not {total_count!r}.")
        self.total_count, self._draw = total_count, Categorical(probs, logits, validate_args)
        super().__init__(self._draw.batch_shape, self.probs.shape[-1:], validate_args)

    probs = property(lambda self: self._draw.probs)
    logits = property(lambda self: self._draw.logits)
    mean = property(lambda self: self.probs * self.total_count)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = self._draw.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = draws.new_zeros((*draws.shape[:-1], *self.event_shape))
        return counts.scatter(-1, draws, 1, reduce="add").type_as(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        possible = (value >= 0) & (value.sum(-1, True) <= self.total_count)
        self._require(possible, f"counts that add up to at most {self.total_count}", value)
        if value.requires_grad:
            raise NotImplementedError("Multinomial has no gradient by its counts. Detach them.")
        counts, logits = broadcast_tensors(value.type_as(self.logits), self.logits)
        orders = apply(ops.log_factorial, counts.sum(-1)) - apply(ops.log_factorial, counts).sum(-1)
        return orders + (logits.masked_fill(counts == 0, 0) * counts).sum(-1)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the mean of log p(x) − log q(x) for x drawn from p."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = (p.scale / q.scale) ** 2
        return (ratio + ((p.loc - q.loc) / q.scale) ** 2 - 1 - ratio.log()) / 2
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        terms = p.probs * (p.logits - q.logits).masked_fill(p.probs == 0, 0)
        return terms.masked_fill((q.probs == 0) & (p.probs > 0), math.inf).sum(-1)
    raise NotImplementedError(
        f"kl_divergence() takes two Normals or two Categoricals, not {type(p).__name__} and "
        f"{type(q).__name__}."
    )
