"""Answers for programs that look for a GPU: there is none."""

from .left_out import publish

__getattr__ = publish(__name__)


def is_available() -> bool:
    return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    """Seed every GPU, which leaves nothing to do."""


manual_seed_all = manual_seed
