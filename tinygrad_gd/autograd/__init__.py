"""Gradients on request, and operations with a backward pass of your own, as `torch.autograd`."""

from ..core.anomaly import detect_anomaly, set_detect_anomaly
from . import forward_ad, function, functional
from .function import Function
from .gradients import Variable, backward, grad
lazy from ..testing import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "backward", "grad", "Function", "function", "functional", "forward_ad", "detect_anomaly",
    "set_detect_anomaly", "gradcheck", "gradgradcheck", "GradcheckError", "Variable",
]  # fmt: skip
