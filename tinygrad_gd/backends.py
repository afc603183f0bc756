"""Settings for GPU libraries. Programs may set them, and there is no GPU for them to affect."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from .cuda import is_available
from .left_out import explain_missing

__getattr__ = explain_missing(__name__)


def _backend(name: str, **settings: Any) -> Any:
    """Make a module, so that `import tinygrad_gd.backends.cudnn` works too."""
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(module).update(settings, is_available=is_available, is_built=is_available)
    return module


cudnn = _backend("cudnn", enabled=True, benchmark=False, deterministic=False, allow_tf32=True)
cuda = _backend("cuda", matmul=SimpleNamespace(allow_tf32=False))
mps = _backend("mps")
