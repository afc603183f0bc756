"""Loading the parts that need an optional package."""

import functools
import re
import sys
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
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (0, 50):  # Numba may bring an older one.
        return None
    return import_module(name, OURS)


class Deferred:
    """A module that gives NumPy's results sooner, and is loaded only once that would have paid.

    Loading LLVM takes a twentieth of a second, so that waits until NumPy has lost about as much.
    """

    def __init__(self, name: str, seconds_lost_per_item: float) -> None:
        self.name, self.rate, self.seconds_lost = name, seconds_lost_per_item, 0.0

    def for_items(self, count: int) -> ModuleType | None:
        self.seconds_lost += count * self.rate
        pays = self.seconds_lost > (0.005 if "llvmlite" in sys.modules else 0.05)
        return with_llvm(self.name) if pays else None
