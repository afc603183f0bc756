"""`torch.multiprocessing` is Python's own, but a tensor reaches another process as a copy."""

from multiprocessing import *  # noqa: F403


def set_sharing_strategy(new_strategy: str) -> None:
    """Choose how memory is shared, though none is."""
