"""PyTorch's front to the engine."""

from typing import TYPE_CHECKING, Any

from ..core.anomaly import detect_anomaly, set_detect_anomaly
from . import forward_ad, function, functional
from .function import Function
from .gradients import Variable, backward, grad

__all__ = [
    "backward", "grad", "Function", "function", "functional", "forward_ad", "detect_anomaly",
    "set_detect_anomaly", "gradcheck", "gradgradcheck", "GradcheckError", "Variable",
]  # fmt: skip

if TYPE_CHECKING:
    from ..testing import GradcheckError, gradcheck, gradgradcheck
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .. import testing  # The checker loads on first use.

        return getattr(testing, name)
