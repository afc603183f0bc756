"""PyTorch keeps its data loading, and checkpointing, under this name."""

from . import checkpoint as checkpoint
from . import data as data
