"""Checks for users' own tests. `search.py` is the place to start reading."""

from .by_hand import check_backward, check_gradient
from .checks import gradcheck, gradgradcheck
from .closeness import assert_close
from .modules import check_module
from .report import GradcheckError

__all__ = [
    "assert_close", "check_backward", "check_gradient", "check_module", "gradcheck",
    "gradgradcheck", "GradcheckError",
]  # fmt: skip
