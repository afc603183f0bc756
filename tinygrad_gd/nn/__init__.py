"""Layers, losses and the `Module` that holds their parameters."""

from . import functional as functional
from . import init as init
from .activations import *
from .containers import *
from .linear import *
from .losses import *
from .module import *
from .parameter import *
