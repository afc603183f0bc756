"""Filling parameters with their starting values, in place and outside the graph.

Xavier's and Kaiming's rules choose a spread that keeps the variance of a signal the same from
layer to layer. A weight's fan-in is the number of inputs that each output sums; its fan-out, the
number of outputs that each input feeds.
"""

import math

import numpy as np

from ..functions import Generator, Tensor, eye, from_numpy, ones_like, randn, where, zeros_like

__all__ = [
    "uniform_", "normal_", "trunc_normal_", "constant_", "zeros_", "ones_", "eye_", "orthogonal_",
    "calculate_gain", "xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_",
]  # fmt: skip


def _memory(tensor: Tensor) -> Tensor:
    tensor.numel()  # A lazy layer's raises here, since its first batch would undo the filling.
    return tensor.detach()


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    _memory(tensor).uniform_(a, b, generator=generator)
    return tensor


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    _memory(tensor).normal_(mean, std, generator=generator)
    return tensor


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Fill with normal numbers from within [a, b], by drawing again for each one rejected."""
    if not (a <= b and std > 0):
        raise ValueError(f"trunc_normal_ needs a <= b and std > 0, but got {a}, {b} and {std}.")
    low, high, peak = ((x - mean) / std for x in (a, b, min(max(mean, a), b)))
    mass = (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))) / 2
    pending = ones_like(_memory(tensor)).bool()
    while pending.any():
        if mass > 0.3:
            drawn = normal_(zeros_like(tensor), mean, std, generator)
            kept = (a <= drawn) & (drawn <= b)
        else:  # Few normals would land inside, so thin out uniform numbers by the density.
            drawn = uniform_(zeros_like(tensor), a, b, generator)
            chance = ((peak**2 - ((drawn - mean) / std) ** 2) / 2).exp()
            kept = uniform_(zeros_like(tensor), generator=generator) <= chance
        constant_(tensor, where(pending, drawn, tensor.detach()))
        pending = pending & ~kept
    return tensor


def constant_(tensor: Tensor, val: float | Tensor) -> Tensor:
    _memory(tensor).copy_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    if _memory(tensor).ndim != 2:
        raise ValueError(f"eye_ fills a matrix, not shape {tuple(tensor.shape)}.")
    return constant_(tensor, eye(*tensor.shape))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that makes up for the variance that a nonlinearity takes away."""
    slope = 0.01 if param is None else param
    linear = [f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)]
    gains = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
    gains |= {"leaky_relu": math.sqrt(2 / (1 + slope**2))} | dict.fromkeys(linear, 1)
    if nonlinearity not in gains:
        raise ValueError(f"Unsupported nonlinearity {nonlinearity!r}. Use one of {list(gains)}.")
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if _memory(tensor).ndim < 2:
        raise ValueError(
            "This rule is for weights with at least 2 dimensions, not shape "
            f"{tuple(tensor.shape)}. Fill a bias with zeros_ or uniform_."
        )
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_calculate_fan_in_and_fan_out(tensor)) or 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    if mode.lower() not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode.lower()] or 1)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Make the rows, or the columns if they are fewer, orthonormal. Later axes count as one."""
    columns, _ = _calculate_fan_in_and_fan_out(tensor)
    noise = randn(len(tensor), columns, generator=generator, dtype=tensor.dtype).numpy()
    wide = len(tensor) < columns
    q, r = np.linalg.qr(noise.T if wide else noise)
    q *= np.sign(np.diag(r))  # Without this, some orthogonal matrices are likelier than others.
    return constant_(tensor, from_numpy(q.T if wide else q).reshape(tensor.shape) * gain)
