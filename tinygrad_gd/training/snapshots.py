"""Copies of a model, to go back to."""

import copy

import numpy as np

from ..common.restoring import remember
from ..core.inplace import writable
from ..core.tensor import array_of, wrap
from ..functions import Tensor
from ..nn import Module
from ..nn.parameter import Uninitialized
from ..ops import Array
from ..optim import Optimizer
from .probing import state_holders


def trained_by(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


class Snapshot:
    """A copy of all that an epoch changes: weights, buffers and the optimiser's state."""

    def __init__(self, model: Module, optimizer: Optimizer, scheduler: object = None) -> None:
        self.optimizer, self.trained = optimizer, trained_by(optimizer)
        tensors = *self.trained, *model.buffers()
        self.copies = {x: array_of(x).copy() for x in tensors if array_of(x).flags.writeable}
        self.state = _copied(optimizer.state)
        moves_within_epoch = hasattr(scheduler, "total_steps")
        settings = [vars(scheduler), *optimizer.param_groups] if moves_within_epoch else []
        self.put_back = remember([*settings, *state_holders(filter(_is_lazy, model.modules()))])

    def is_finite_now(self) -> bool:
        """Say whether the tensors that were finite then still are."""
        return all(
            np.isfinite(array_of(tensor)).all() or not np.isfinite(old).all()
            for tensor, old in self.copies.items()
        )

    def restore_tensors(self) -> None:
        for tensor, old in self.copies.items():
            if tensor.shape == old.shape:
                np.copyto(writable(tensor), old)

    def restore(self) -> None:
        self.put_back()
        self.restore_tensors()
        self.optimizer.state.clear()
        self.optimizer.state.update(_copied(self.state))
        self.optimizer.zero_grad()


def _copied(states: dict[Tensor, dict[str, object]]) -> dict[Tensor, dict[str, object]]:
    def copied(x: object) -> object:  # This runs each epoch, and deepcopy is slow for a tensor.
        return wrap(array_of(x).copy("K")) if type(x) is Tensor else copy.deepcopy(x)

    return {param: {key: copied(x) for key, x in own.items()} for param, own in states.items()}


def _is_lazy(module: Module) -> bool:
    return any(isinstance(x, Uninitialized) for x in vars(module).values())


class BestWeights:
    """The model as it was after the epoch with the lowest validation loss.

    Tensors go by name, since a layer may replace a buffer instead of writing to it.
    """

    def __init__(self, model: Module) -> None:
        self.model, self.loss, self.epoch = model, np.inf, 0
        self.copies: dict[str, Array] = {}

    def _tensors(self) -> dict[str, Tensor]:
        return dict([*self.model.named_parameters(), *self.model.named_buffers()])

    def _fits(self) -> bool:
        shapes = {name: x.shape for name, x in self._tensors().items()}
        return shapes == {name: x.shape for name, x in self.copies.items()}

    def offer(self, loss: float, epoch: int) -> None:
        """A model that has been given other layers cannot go back, so its record starts afresh."""
        if loss < self.loss or not self._fits():
            self.loss, self.epoch = loss, epoch
            self.copies = {name: array_of(x).copy() for name, x in self._tensors().items()}

    def restore(self) -> None:
        for name, tensor in self._tensors().items() if self._fits() else ():
            if not np.array_equal(array_of(tensor), self.copies[name]):  # It may be read-only.
                np.copyto(writable(tensor), self.copies[name])
