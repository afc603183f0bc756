"""The older spelling of `amp`, in which the device is always a GPU."""

from ..core import dtypes
from . import amp


class autocast(amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: dtypes.dtype | None = None, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *settings: float, enabled: bool = True, **more: float) -> None:
        super().__init__("cuda", enabled=enabled)
