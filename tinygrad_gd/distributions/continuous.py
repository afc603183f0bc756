"""Distributions over real numbers and vectors. Gradients pass through their samples."""

import math
from collections.abc import Sequence
from functools import cached_property

from .. import linalg
from ..functions import Tensor, broadcast_shapes, cholesky_solve, eye, matmul, rand, randn, where
from ..functions.matrices import side_by_side
from ..functions.promotion import check_tensor
from .base import Distribution, as_parameters


class Normal(Distribution):
    has_rsample, _shown = True, ("loc", "scale")

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._require(~self.loc.isnan(), "a loc without NaN", self.loc)
        self._require(self.scale > 0, "scale > 0", self.scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    mode = mean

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


class Uniform(Distribution):
    """Any number from `low` up to, but without, `high`."""

    has_rsample, _shown = True, ("low", "high")

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = as_parameters(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._require(self.low < self.high, "high above low", self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(rand((*sample_shape, *self.batch_shape), dtype=self.low.dtype))

    def _check_sample(self, value: Tensor) -> None:
        check_tensor(value, "Uniform")
        self._require((self.low <= value) & (value <= self.high), "values from low to high", value)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_sample(value)
        return where((self.low <= value) & (value < self.high), -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._check_sample(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


def _solve_lower(a: Tensor, b: Tensor) -> Tensor:
    return linalg.solve_triangular(a, b, upper=False)


class MultivariateNormal(Distribution):
    """`loc` + L z for a standard normal vector z, where the covariance is L Lᵀ."""

    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        names = "covariance_matrix", "precision_matrix", "scale_tril"
        matrices = zip(names, (covariance_matrix, precision_matrix, scale_tril))
        given = [(name, matrix) for name, matrix in matrices if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal takes exactly one of {', '.join(names)}.")
        ((name, matrix),) = given
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal needs a loc of shape (..., n) and a {name} of (..., n, n), "
                f"not {tuple(loc.shape)} and {tuple(matrix.shape)}."
            )
        batch = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        super().__init__(batch, loc.shape[-1:], validate_args)
        self.loc, self._shown = loc.expand((*batch, -1)), ("loc", name)
        setattr(self, name, self._for_batch(matrix))
        self._require(~loc.isnan(), "a loc without NaN", loc)
        self._factor = self._factor_of(name, matrix)  # L, not repeated over the batch.

    def _factor_of(self, name: str, matrix: Tensor) -> Tensor:
        if name == "scale_tril":
            is_factor = (matrix == matrix.tril()).all(-1) & (matrix.diagonal(0, -2, -1) > 0)
            self._require(is_factor, "a lower triangle with a positive diagonal", matrix)
            return matrix
        needs = f"a symmetric, positive definite {name}"
        self._require(matrix.isclose(matrix.mT, atol=1e-6), needs, matrix)
        try:
            if name == "covariance_matrix":
                return linalg.cholesky(matrix)
            # Factored from its last row back, the precision is U Uᵀ with U upper. Then L = U⁻ᵀ.
            upper = linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1)
        except linalg.LinAlgError:
            raise ValueError(f"MultivariateNormal needs {needs}, but got {matrix}.") from None
        return _solve_lower(upper.mT, self._identity())

    def _identity(self) -> Tensor:
        return eye(self.event_shape[0], dtype=self.loc.dtype)

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self.batch_shape, -1, -1))

    @cached_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._factor)

    @cached_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._factor @ self._factor.mT)

    @cached_property
    def precision_matrix(self) -> Tensor:
        return self._for_batch(cholesky_solve(self._identity(), self._factor))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    mode = mean

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn((*sample_shape, *self.loc.shape), dtype=self.loc.dtype)
        return self.loc + side_by_side(matmul, self._factor, noise.unsqueeze(-1)).squeeze(-1)

    def _log_normaliser(self) -> Tensor:
        log_volume = self._factor.diagonal(0, -2, -1).log().sum(-1)
        return log_volume + self.event_shape[0] * math.log(math.tau) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        check_tensor(value, "log_prob")
        if value.shape[-1:] != self.event_shape:
            raise ValueError(
                f"log_prob() takes shape (..., {self.event_shape[0]}), not {tuple(value.shape)}."
            )
        self._require(~value.isnan(), "values without NaN", value)
        z = _solve_lower(self._factor, (value - self.loc).unsqueeze(-1))
        return -z.square().sum((-2, -1)) / 2 - self._log_normaliser()

    def entropy(self) -> Tensor:
        return (self._log_normaliser() + self.event_shape[0] / 2).expand(self.batch_shape)
