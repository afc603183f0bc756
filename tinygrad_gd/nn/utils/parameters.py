"""Treating all of a model's parameters, or their gradients, as one vector."""

from collections.abc import Iterable

from ... import ops
from ...core.modes import no_grad
from ...core.tensor import Tensors, apply, as_tuple
from ...functions import Tensor, cat, stack, zeros

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [parameter.grad for parameter in as_tuple(parameters) if parameter.grad is not None]


def _check_limit(name: str, limit: float | Tensor) -> None:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ValueError(f"{name} must be 0 or more, but is {limit}. It limits a size.")


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Return what it was."""
    _check_limit("max_norm", max_norm)
    grads, p = _gradients(parameters), float(norm_type)
    if not grads:
        return zeros(())
    with no_grad():
        total = stack([grad.norm(p) for grad in grads]).norm(p)
        if error_if_nonfinite:
            apply(ops.require, total.isfinite(), _nonfinite_error, total)
        scale = (max_norm / (total + 1e-6)).clamp(max=1.0)
        for grad in grads:
            grad.mul_(scale)
    return total


def _nonfinite_error(total: ops.Array) -> RuntimeError:
    return RuntimeError(
        f"The total norm of the gradients is {total}, which is non-finite and cannot be clipped. "
        "Lower the learning rate, or find the cause with autograd.set_detect_anomaly(True)."
    )


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Limit each element of each gradient to ±clip_value."""
    _check_limit("clip_value", clip_value)
    with no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter a view of its stretch of the vector."""
    parameters, start = list(parameters), 0
    if vec.shape != (needed := sum(parameter.numel() for parameter in parameters),):
        raise RuntimeError(
            f"The parameters have {needed} elements, but the vector has shape {tuple(vec.shape)}."
        )
    for parameter in parameters:
        parameter.data = vec.detach()[start : start + parameter.numel()].reshape(parameter.shape)
        start += parameter.numel()
