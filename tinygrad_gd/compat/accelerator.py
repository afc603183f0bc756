"""Answers for programs that look for any accelerator: there is none."""

from .cuda import device_count as device_count
from .cuda import is_available as is_available
from .left_out import publish

__getattr__ = publish(__name__)


def current_accelerator(check_available: bool = False) -> None:
    return None
