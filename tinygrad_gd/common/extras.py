"""Loading the parts that need an optional package."""

import functools
import re
from importlib import import_module
from types import ModuleType

from .packages import OURS


@functools.cache
def with_llvm(name: str) -> ModuleType | None:
    """Return one of our modules that needs the `fast` extra, or None if that is not installed."""
    try:
        version = import_module("llvmlite").__version__
    except ImportError:
        return None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (0, 45):  # Numba may bring an older one.
        return None
    return import_module(name, OURS)
