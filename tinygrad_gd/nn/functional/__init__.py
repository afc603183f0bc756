"""The layers and losses as plain functions, which hold no parameters."""

from .activations import *
from .linear import *
from .losses import *
