"""Private corners of PyTorch that other libraries, and programs that copy them, rely on."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from ..core import dtypes

# torch.types, torch.nn.common_types and torch.version
_device, _dtype, _size = dtypes.device, dtypes.dtype, tuple[int, ...]
Device, Number = dtypes.device | str | int | None, int | float | bool
_size_1_t = _size_2_t = _size_3_t = _size_any_t = int | tuple[int, ...]
cuda = hip = None

required = object()  # Marks an optimiser's setting that has no default.
DisableTorchFunctionSubclass = contextlib.nullcontext


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _ntuple(n: int, name: str = "parse") -> Callable[[object], tuple[object, ...]]:
    return lambda given: tuple(given) if isinstance(given, Iterable) else (given,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _log_api_usage_once(event: str) -> None:
    """Nobody is counting."""


def _get_tracing_state() -> None:
    return None


def load_library(path: str) -> None:
    """Load no machine code. torchvision's image decoders alone have a stand-in, `ops.image`."""
    if not Path(path).name.startswith("image"):
        raise OSError(f"{path} is compiled for PyTorch, and cannot be loaded without it.")


def add_safe_globals(safe_globals: object) -> None:
    """`load` keeps to its own list, and names whatever else a file asks for."""


safe_globals = contextlib.nullcontext
