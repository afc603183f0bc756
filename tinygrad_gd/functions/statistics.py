"""Covariances and quantiles."""

import warnings

from .. import ops
from ..core.arguments import axis_of
from ..core.tensor import Tensor, apply
from . import elementary
from .creation import as_tensor
from .promotion import floating, real
from .public import public

__all__ = ["cov", "quantile"]


def _checked_weights(name: str, weights: Tensor, count: int, are_reals: bool) -> Tensor:
    needs = f"cov() needs {count} {'floats' if are_reals else 'integers'} of at least 0 as {name}"
    if weights.shape != (count,) or weights.is_floating_point() != are_reals:
        raise RuntimeError(f"{needs}, not {weights.dtype} of shape {tuple(weights.shape)}.")
    apply(ops.require, (weights >= 0) & (weights.sum() > 0), RuntimeError, f"{needs}, not all 0.")
    return weights


@public
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """Return the covariances of the rows. Each column is one observation.

    `fweights` say how often each observation was made, and `aweights` how much it is trusted.
    """
    if input.ndim > 2:
        raise RuntimeError(f"cov() takes a vector or a matrix, not shape {tuple(input.shape)}.")
    x = floating(input if input.ndim == 2 else input.reshape(1, -1))
    count = x.size(1)
    weights = trust = x.new_ones(count)
    if aweights is not None:
        weights = trust = _checked_weights("aweights", aweights, count, True).to(x.dtype)
    if fweights is not None:
        weights = weights * _checked_weights("fweights", fweights, count, False)
    elif count <= correction:
        warnings.warn(f"cov() has {count} observations for correction={correction}.", stacklevel=3)
    total = weights.sum()
    centered = x - (x * weights).sum(1, True) / total
    freedom = total - correction * ((weights * trust).sum() / total)
    return (centered @ (centered * weights).t() / freedom.clamp(min=0)).squeeze()


_WHOLE_RANKS = {"lower": elementary.floor, "higher": elementary.ceil, "nearest": elementary.round}


@public
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """Return the value that the fraction `q` of the elements lie below; NaN if any is NaN.

    For a vector of fractions, the first axis of the result runs over them.
    """
    fractions = as_tensor(q, real(input).dtype)
    if fractions.ndim > 1 or not input.numel():
        raise RuntimeError(
            "quantile() takes some elements, and a number or a vector as q, but got shapes "
            f"{tuple(input.shape)} and {tuple(fractions.shape)}."
        )
    in_range = (fractions >= 0) & (fractions <= 1)
    apply(ops.require, in_range, RuntimeError, "quantile() needs q from 0 to 1, not a percentage.")
    axes = range(input.ndim) if dim is None else [axis_of(dim, input.ndim)]
    rows = input.reshape(-1) if dim is None or not input.ndim else input.movedim(dim, -1)
    rows = rows.sort().values  # NaN comes last.
    last = rows.size(-1) - 1
    # A rank in float32 cannot name every element beyond the first 2²⁴.
    ranks = (fractions.double() if last > 2**24 else fractions).reshape(-1) * last
    ranks = ranks.where(~rows[..., -1:].isnan(), last)
    if interpolation in _WHOLE_RANKS:
        found = rows.gather(-1, _WHOLE_RANKS[interpolation](ranks).long())
    elif interpolation in ("linear", "midpoint"):
        below, above = rows.gather(-1, ranks.long()), rows.gather(-1, ranks.ceil().long())
        found = below.lerp(above, ranks.frac().to(rows.dtype) if interpolation == "linear" else 0.5)
    else:
        raise RuntimeError(
            "interpolation must be 'linear', 'lower', 'higher', 'midpoint' or 'nearest', not "
            f"{interpolation!r}."
        )
    shape = [1 if i in axes else n for i, n in enumerate(input.shape) if keepdim or i not in axes]
    return found.movedim(-1, 0).contiguous().reshape((*fractions.shape, *shape))
