"""Checks for users' own tests."""

from .closeness import assert_close

__all__ = ["assert_close"]
