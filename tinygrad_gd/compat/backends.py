"""Settings for GPU libraries. Programs may set them, and there is no GPU for them to affect."""

import platform
from types import ModuleType, SimpleNamespace
from typing import Any

from ..common.packages import OURS
from .devices import is_available
from .paths import extend


def _backend(name: str, **settings: object) -> Any:
    module = ModuleType(f"{OURS}.backends.{name}")
    vars(module).update(settings, is_available=is_available, is_built=is_available)
    extend(module)
    return module


cudnn = _backend(
    "cudnn",
    enabled=True,
    benchmark=False,
    deterministic=False,
    allow_tf32=True,
    version=lambda: None,
)
cuda = _backend("cuda", matmul=SimpleNamespace(allow_tf32=False))
mps, mkl, mkldnn = _backend("mps"), _backend("mkl"), _backend("mkldnn", enabled=True)
# torchvision asks this to choose how resized bytes are rounded. It gets PyTorch's usual answer.
_CAPABILITY = "AVX2" if platform.machine() in ("x86_64", "AMD64") else "DEFAULT"
cpu = _backend("cpu", get_cpu_capability=lambda: _CAPABILITY)

_matmul = SimpleNamespace(precision="highest")


def set_float32_matmul_precision(precision: str) -> None:
    """Allow less precise products. The permission is never used."""
    _matmul.precision = precision


def get_float32_matmul_precision() -> str:
    return str(_matmul.precision)
