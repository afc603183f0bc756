"""One schedule after another."""

import bisect
import operator
from collections.abc import Sequence
from typing import Any

from ..optimizer import Optimizer
from .base import LRScheduler
from .decay import ReduceLROnPlateau


class SequentialLR(LRScheduler):
    """At each milestone, hand over to the next scheduler, which starts from its own epoch 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR needs one milestone between each two schedulers, but got "
                f"{len(schedulers)} schedulers and the milestones {milestones}."
            )
        if any(
            isinstance(s, ReduceLROnPlateau) or s.optimizer is not optimizer for s in schedulers
        ):
            raise ValueError(
                "SequentialLR takes schedulers of its own optimizer, and no ReduceLROnPlateau, "
                "which needs a metric."
            )
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        self._jump(last_epoch + 1)

    def _turn(self) -> tuple[LRScheduler, int]:
        """Return the scheduler in charge, and its own epoch."""
        number = bisect.bisect_right(self._milestones, self.last_epoch)
        return self._schedulers[number], self.last_epoch - [0, *self._milestones][number]

    def _jump(self, epoch: int) -> None:
        self.last_epoch = operator.index(epoch)
        scheduler, own_epoch = self._turn()
        scheduler.step(own_epoch)
        self._last_lr = self._rates()

    def step(self, epoch: int | None = None) -> None:
        if epoch is not None:
            return self._jump(epoch)
        self.last_epoch += 1
        scheduler, own_epoch = self._turn()
        if own_epoch:
            scheduler.step()
        else:
            scheduler.step(0)
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
