"""PyTorch keeps its data loading under this name."""

from . import data as data
