"""Deciding alike on every rank."""

import numpy as np

from .. import distributed
from ..functions import from_numpy
from ..nn import Module
from ..nn.parallel import DistributedDataParallel
from ..ops import Array


def is_shared(model: Module) -> bool:
    """Say whether several processes train a model together."""
    return distributed.is_initialized() and any(
        isinstance(module, DistributedDataParallel) for module in model.modules()
    )


def mean_over_ranks(numbers: Array) -> Array:
    means = np.array(numbers, np.float64)
    distributed.all_reduce(from_numpy(means), distributed.ReduceOp.AVG)
    return means
