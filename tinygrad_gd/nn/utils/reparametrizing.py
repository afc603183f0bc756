"""Replacing a layer's weight by one that is computed from other parameters before each call."""

from ...core.modes import no_grad
from ...functions import Tensor, randn
from ..convolution import _ConvTranspose
from ..functional import normalize
from ..module import Module
from ..parameter import Parameter

__all__ = ["weight_norm", "spectral_norm"]


class _WeightNorm:
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def length(self, v: Tensor) -> Tensor:
        if self.dim in (None, -1):
            return v.norm()
        others = [axis for axis in range(v.ndim) if axis != self.dim % v.ndim]
        return v.norm(2, others, True) if others else v.abs()

    def __call__(self, module: Module, inputs: object) -> None:
        g, v = getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v")
        setattr(module, self.name, v * (g / self.length(v)))


def weight_norm[M: Module](module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn the weight's length, `weight_g`, apart from its direction, `weight_v`."""
    hook, weight = _WeightNorm(name, dim), module.get_parameter(name).detach()
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(hook.length(weight)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    module.register_forward_pre_hook(hook)
    hook(module, ())
    return module


class _SpectralNorm:
    def __init__(self, name: str, iterations: int, eps: float, dim: int) -> None:
        self.name, self.iterations, self.eps, self.dim = name, iterations, eps, dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.size(self.dim), -1)

    def __call__(self, module: Module, inputs: object) -> None:
        weight, u, v = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = self.matrix(weight)
        with no_grad():  # Power iteration brings u and v towards the first singular vectors.
            for _ in range(self.iterations * module.training):
                v.copy_(normalize(matrix.T @ u, dim=0, eps=self.eps))
                u.copy_(normalize(matrix @ v, dim=0, eps=self.eps))
        # A second call may change u and v before the first one's backward pass.
        setattr(module, self.name, weight / (u.clone() @ (matrix @ v.clone())))


def spectral_norm[M: Module](
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide the weight by an estimate of its largest singular value."""
    if dim is None:
        dim = 1 if isinstance(module, _ConvTranspose) else 0
    hook, weight = _SpectralNorm(name, n_power_iterations, eps, dim), module.get_parameter(name)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, name, weight.data)  # Initialisers still find it.
    for part, size in zip("uv", hook.matrix(weight).shape):
        start = normalize(randn(size, dtype=weight.dtype), dim=0, eps=eps)
        module.register_buffer(f"{name}_{part}", start)
    module.register_forward_pre_hook(hook)
    return module
