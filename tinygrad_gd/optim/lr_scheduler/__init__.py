"""Changing the learning rate as training goes on. Call `step()` after the optimiser's."""

from .base import LRScheduler
from .cycles import CosineAnnealingLR, OneCycleLR
from .decay import ExponentialLR, LambdaLR, MultiStepLR, ReduceLROnPlateau, StepLR

__all__ = [
    "LRScheduler", "StepLR", "MultiStepLR", "ExponentialLR", "LambdaLR", "ReduceLROnPlateau",
    "CosineAnnealingLR", "OneCycleLR",
]  # fmt: skip

_LRScheduler = LRScheduler  # The name under which older programs subclass it.
