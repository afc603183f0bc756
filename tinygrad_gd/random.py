"""The default generator's controls, under the second name that PyTorch gives them."""

from .functions.generator import *  # noqa: F403
