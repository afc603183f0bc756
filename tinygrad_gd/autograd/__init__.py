"""PyTorch's front to the engine."""

from .gradients import backward, grad

__all__ = ["backward", "grad"]
