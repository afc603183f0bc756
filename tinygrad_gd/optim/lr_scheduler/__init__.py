"""Changing the learning rate as training goes on. Call `step()` after the optimiser's."""

from .base import LRScheduler
from .cycles import CosineAnnealingLR, CosineAnnealingWarmRestarts, LinearLR, OneCycleLR
from .decay import ExponentialLR, LambdaLR, MultiStepLR, ReduceLROnPlateau, StepLR
from .sequence import SequentialLR

__all__ = [
    "LRScheduler", "StepLR", "MultiStepLR", "ExponentialLR", "LambdaLR", "ReduceLROnPlateau",
    "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "LinearLR", "OneCycleLR", "SequentialLR",
]  # fmt: skip

_LRScheduler = LRScheduler  # The name under which older programs subclass it.
