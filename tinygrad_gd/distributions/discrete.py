"""Distributions over outcomes that can be counted."""

import math
from collections.abc import Sequence
from functools import cached_property

from .. import ops
from ..core.tensor import apply
from ..functions import Tensor, arange, bernoulli, broadcast_tensors, finfo, multinomial
from ..functions.promotion import check_tensor, floating
from ..nn.functional import binary_cross_entropy_with_logits
from .base import Distribution, as_parameters


def _off_the_ends(probs: Tensor) -> Tensor:
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Bernoulli(Distribution):
    """1 with the probability `probs`, which is sigmoid(`logits`), and otherwise 0."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (probs, logits) if x is not None]
        if len(given) != 1:
            raise ValueError("Give either probs or logits.")
        parameter = floating(*as_parameters(*given))
        super().__init__(parameter.shape, (), validate_args)
        if probs is None:
            self.logits, self._shown = parameter, ("logits",)
            self._require(~parameter.isnan(), "logits without NaN", parameter)
        else:
            self.probs, self._shown = parameter, ("probs",)
            self._require((parameter >= 0) & (parameter <= 1), "probs from 0 to 1", parameter)

    @cached_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @cached_property
    def logits(self) -> Tensor:
        probs = _off_the_ends(self.probs)
        return probs.log() - (-probs).log1p()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).type_as(self.probs).masked_fill(self.probs == 0.5, math.nan)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return bernoulli(self.probs.detach().expand((*sample_shape, *self.batch_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        check_tensor(value, "log_prob")
        self._require((value == 0) | (value == 1), "values that are 0 or 1", value)
        logits, value = broadcast_tensors(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")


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
        return _off_the_ends(self.probs).log()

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
        # Broadcasting the logits instead would make a gradient of their size for each sample.
        starts = arange(0, self.logits.numel(), classes).reshape(self.batch_shape)
        return apply(
            ops.take, self.logits, starts + apply(ops.checked_indices, value.detach(), classes)
        )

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
        counts, logits = broadcast_tensors(value.type_as(self.logits), self.logits)
        orders = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return orders + (logits.masked_fill((counts == 0) & logits.isinf(), 0) * counts).sum(-1)
