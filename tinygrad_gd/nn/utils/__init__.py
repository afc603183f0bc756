"""Tools for parameters, gradients and sequences."""

from .parameters import *
