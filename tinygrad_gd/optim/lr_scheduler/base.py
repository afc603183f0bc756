"""What all schedulers share."""

import operator
from collections.abc import Iterable
from typing import Any

from ...functions import Tensor
from ..optimizer import Optimizer


class LRScheduler:
    """The base of every scheduler. A subclass writes `get_lr`, which gives each group's rate.

    Most compute the new rate from the current one, so that several can act on one optimiser.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group, lr in zip(optimizer.param_groups, self._rates()):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    f"Resuming from last_epoch={last_epoch} needs each group's 'initial_lr'. "
                    "Load the optimizer's state_dict first."
                )
            group.setdefault("initial_lr", lr)
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch, self._step_count, self._is_initial = last_epoch, 0, True
        self.step()
        self._is_initial = False

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"A scheduler takes an Optimizer, not {type(optimizer).__name__}.")
        self.optimizer = optimizer

    def _rates(self) -> list[float]:
        rates = [group["lr"] for group in self.optimizer.param_groups]
        return [lr.item() if isinstance(lr, Tensor) else lr for lr in rates]

    def _set_rates(self, rates: Iterable[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, rates):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr
        self._last_lr = self._rates()

    def _for_each_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        given = list(value) if isinstance(value, list | tuple) else [value] * count
        if len(given) != count:
            raise ValueError(f"{name} has {len(given)} values, but there are {count} groups.")
        return given

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} needs a get_lr() method.")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Move on by one epoch or, given `epoch`, follow the schedule from its start to there."""
        epochs = [self.last_epoch + 1] if epoch is None else range(operator.index(epoch) + 1)
        if epoch is not None:
            self._set_rates(self.base_lrs)
        self._step_count += 1
        for self.last_epoch in epochs:
            self._set_rates(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
