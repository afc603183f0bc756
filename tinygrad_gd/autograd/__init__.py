"""PyTorch's front to the engine."""

from ..engine.anomaly import detect_anomaly, set_detect_anomaly
from . import function, functional
from .function import Function
from .gradients import backward, grad

__all__ = [
    "backward",
    "grad",
    "Function",
    "function",
    "functional",
    "detect_anomaly",
    "set_detect_anomaly",
]
