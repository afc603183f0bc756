"""Loading the parts that need an optional package."""

import functools
from importlib import import_module
from types import ModuleType


@functools.cache
def with_llvm(name: str) -> ModuleType | None:
    """Return one of our modules that needs the `fast` extra, or None if that is not installed."""
    try:
        import_module("llvmlite")
    except ImportError:
        return None
    return import_module(name, __package__)
