"""Tools for parameters, gradients and sequences."""

from . import rnn as rnn
from .parameters import *
from .reparametrizing import *
