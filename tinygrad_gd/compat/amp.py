"""Mixed precision. As in PyTorch without a GPU, it is off unless a program asks for the CPU's."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

from ..common.packages import users_stack_level
from ..core import dtypes
from ..optim import Optimizer
from .left_out import refuse


def _is_on(what: str, device: str, enabled: bool) -> bool:
    if enabled and device != "cpu":
        message = f"{what} is disabled, since there is no {device!r} device."
        warnings.warn(message, stacklevel=users_stack_level())
    return enabled and device == "cpu"


class autocast(contextlib.ContextDecorator):
    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        is_narrow = dtype not in (dtypes.float32, dtypes.float64)
        self._enabled = _is_on("autocast", device_type, enabled) and is_narrow

    def __enter__(self) -> None:
        if self._enabled:
            refuse("amp.autocast")

    def __exit__(self, *exception: object) -> None:
        pass


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return False


class GradScaler:
    """A disabled scaler, which passes everything through."""

    def __init__(self, device: str = "cuda", *settings: float, enabled: bool = True, **more: float):
        if _is_on("GradScaler", str(device), enabled):
            refuse("amp.GradScaler")

    def scale[T](self, outputs: T) -> T:
        return outputs

    def step(self, optimizer: Optimizer, *args: Callable[[], Any]) -> Any:
        return optimizer.step(*args)

    def unscale_(self, optimizer: Optimizer) -> None:
        pass

    def update(self, new_scale: float | None = None) -> None:
        pass

    def get_scale(self) -> float:
        return 1.0

    def is_enabled(self) -> bool:
        return False

    def state_dict(self) -> dict[str, float]:
        return {}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        pass
