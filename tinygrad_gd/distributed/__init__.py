"""Collective operations between the processes that `mpiexec` starts, with PyTorch's names."""

from .collectives import *
from .group import *
