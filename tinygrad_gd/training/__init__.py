"""The training loop, ready made, and measurements that choose its step and batch size."""

from .batch_sizes import BatchSizeComparison, compare_batch_sizes
from .diagnostics import gradient_noise_scale, max_stable_lr
from .history import History
from .loop import fit
from .nonfinite import DivergenceWarning, NonFiniteLossError

__all__ = [
    "fit", "History", "NonFiniteLossError", "max_stable_lr", "gradient_noise_scale",
    "compare_batch_sizes", "BatchSizeComparison", "DivergenceWarning",
]  # fmt: skip
