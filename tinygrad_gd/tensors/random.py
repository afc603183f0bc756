"""Random tensors. Every draw goes through one primitive, so that a compiled step draws afresh."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from .. import ops
from . import dtypes
from .creation import Options, checked_shape, like
from .generator import Generator, default_generator
from .inplace import copy_
from .promotion import converted
from .tensor import Tensor, apply

__all__ = ["rand", "randn", "rand_like", "randn_like", "randint", "randperm"]


def draw(generator: Generator | None, method: str, shape: ops.Shape, *args: Any) -> Tensor:
    flat = apply(ops.draw, generator or default_generator, method, math.prod(shape), *args)
    return flat.reshape(shape).detach()


def _finish(tensor: Tensor, options: Options) -> Tensor:
    dtypes.check_device(options.get("device"))
    tensor = converted(tensor, dtypes.numpy_dtype(options.get("dtype"), tensor.dtype))
    return tensor.requires_grad_(options.get("requires_grad", False))


def _float_dtype(dtype: dtypes.dtype | None) -> np.dtype[Any]:
    if dtypes.numpy_dtype(dtype).kind != "f":
        raise RuntimeError(f"Random reals need a floating point dtype, not {dtype}. Use randint().")
    return dtypes.numpy_dtype(dtype)


def rand(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return numbers that are uniform on [0, 1)."""
    dtype = _float_dtype(options.get("dtype"))
    return _finish(draw(generator, "uniform", checked_shape(sizes, size), dtype), options)


def randn(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return numbers from the standard normal distribution."""
    dtype = _float_dtype(options.get("dtype"))
    return _finish(draw(generator, "normal", checked_shape(sizes, size), dtype), options)


def rand_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return rand(input.shape, **like(input, options))


def randn_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return randn(input.shape, **like(input, options))


def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return integers from [low, high), as `randint(high, size)` or `randint(low, high, size)`."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    if low >= high:
        raise RuntimeError(f"randint() needs low < high, but got low={low} and high={high}.")
    shape = checked_shape((size,))
    return _finish(draw(generator, "integers", shape, int(low), int(high)), options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Return the integers below n in random order."""
    return _finish(draw(generator, "permutation", checked_shape((n,))), options)


def uniform_(
    target: Tensor, a: float = 0, b: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if a > b:
        raise RuntimeError(f"uniform_() needs a <= b, but got a={a} and b={b}.")
    # PyTorch rounds the bounds to the dtype, then multiplies and adds with a single rounding.
    low, high = np.array([a, b], target.dtype)
    unit = rand(target.shape, generator=generator, dtype=target.dtype).double()
    return copy_(target, unit * (high - low) + low)


def normal_(
    target: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if std < 0:
        raise RuntimeError(f"normal_() needs std >= 0, but got {std}.")
    return copy_(target, randn(target.shape, generator=generator, dtype=target.dtype) * std + mean)
