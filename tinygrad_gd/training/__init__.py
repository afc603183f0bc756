"""The training loop, ready made."""

from .history import History
from .loop import fit
from .nonfinite import NonFiniteLossError

__all__ = ["fit", "History", "NonFiniteLossError"]
