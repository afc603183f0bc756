"""Checks for users' own tests. `search.py` is the place to start reading."""

from .checks import check_gradient, check_module, gradcheck, gradgradcheck
from .closeness import assert_close
from .report import GradcheckError

__all__ = [
    "assert_close", "check_gradient", "check_module", "gradcheck", "gradgradcheck",
    "GradcheckError",
]  # fmt: skip
