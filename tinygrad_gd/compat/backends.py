"""Settings for GPU libraries. Programs may set them, and there is no GPU for them to affect."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from ..common.packages import OURS
from .cuda import is_available
from .left_out import publish

__getattr__ = publish(__name__)


def _backend(name: str, **settings: Any) -> Any:
    """Make a module, so that `import tinygrad_gd.backends.cudnn` works too."""
    path = f"{OURS}.backends.{name}"
    module = sys.modules[path] = ModuleType(path)
    vars(module).update(settings, is_available=is_available, is_built=is_available)
    return module


cudnn = _backend("cudnn", enabled=True, benchmark=False, deterministic=False, allow_tf32=True)
cuda = _backend("cuda", matmul=SimpleNamespace(allow_tf32=False))
mps = _backend("mps")
