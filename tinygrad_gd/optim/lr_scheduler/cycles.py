"""Schedules that move the learning rate smoothly between two values."""

import itertools
import math
from typing import Any

from ..optimizer import Optimizer
from .base import LRScheduler


def _cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) / 2 * (1 + math.cos(math.pi * fraction))


def _linear(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


class LinearLR(LRScheduler):
    """Scale the rate by a factor that moves from `start_factor` to `end_factor`, and stays."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0,
        total_iters: int = 5, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "LinearLR needs 0 < start_factor <= 1 and 0 <= end_factor <= 1, but got "
                f"{start_factor} and {end_factor}."
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return [lr * self.start_factor for lr in self._rates()]
        if self._is_initial or self.last_epoch > self.total_iters:
            return self._rates()
        before, now = (
            _linear(self.start_factor, self.end_factor, (self.last_epoch - ago) / self.total_iters)
            for ago in (1, 0)
        )
        return [lr * now / before for lr in self._rates()]


class CosineAnnealingLR(LRScheduler):
    """Follow half a cosine down to `eta_min` in `T_max` epochs, and then back up."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_max <= 0:
            raise ValueError(f"T_max must be a positive number of epochs, not {T_max}.")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_initial or self.last_epoch == 0:
            return self._rates()
        before, now = (_cosine(1, 0, (self.last_epoch - ago) / self.T_max) for ago in (1, 0))
        if before == 0:  # At the bottom there is no height left to scale.
            return [
                lr + (top - self.eta_min) * now for lr, top in zip(self._rates(), self.base_lrs)
            ]
        return [self.eta_min + now / before * (lr - self.eta_min) for lr in self._rates()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follow half a cosine down in `T_0` epochs, and again, each time `T_mult` times slower."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not all(isinstance(n, int) and n >= 1 for n in (T_0, T_mult)):
            raise ValueError(f"T_0 and T_mult must be positive integers, not {T_0} and {T_mult}.")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0  # The length of this cycle,
        self.T_cur: float = last_epoch  # and how much of it has passed.
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [_cosine(top, self.eta_min, self.T_cur / self.T_i) for top in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or go to `epoch`, which may have a fraction."""
        if epoch is None:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        elif 0 <= epoch < math.inf:
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        else:
            raise ValueError(f"epoch must be a finite number, 0 or more, not {epoch}.")
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())


class OneCycleLR(LRScheduler):
    """Raise the rate to `max_lr` and lower it again, while momentum does the opposite.

    Step it after every batch, not every epoch.
    """

    def __init__(
        self, optimizer: Optimizer, max_lr: float | list[float], total_steps: int | None = None,
        epochs: int | None = None, steps_per_epoch: int | None = None, pct_start: float = 0.3,
        anneal_strategy: str = "cos", cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85, max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0, final_div_factor: float = 1e4, three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        steps = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        if steps <= 0 or not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                "OneCycleLR needs a positive total_steps (or epochs and steps_per_epoch), "
                "pct_start from 0 to 1 and anneal_strategy 'cos' or 'linear', but got "
                f"{steps} steps, {pct_start} and {anneal_strategy!r}."
            )
        self.use_beta1 = "betas" in optimizer.defaults
        if cycle_momentum and not self.use_beta1 and "momentum" not in optimizer.defaults:
            raise ValueError("This optimizer has no momentum or betas. Pass cycle_momentum=False.")
        self.total_steps, self.cycle_momentum = steps, cycle_momentum
        self._anneal_func_type = anneal_strategy

        # The corners of the schedule: a step, and the keys of the rate and the momentum there.
        start, peak = ("initial_lr", "max_momentum"), ("max_lr", "base_momentum")
        corners = [(0.0, *start), (pct_start * steps - 1, *peak)]
        corners += [(2 * pct_start * steps - 2, *start)] if three_phase else []
        corners += [(steps - 1, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1]}
            | {"start_momentum": a[2], "end_momentum": b[2]}
            for a, b in itertools.pairwise(corners)
        ]
        for group, top, high, low in zip(
            optimizer.param_groups if last_epoch == -1 else [],
            self._for_each_group("max_lr", max_lr),
            self._for_each_group("max_momentum", max_momentum),
            self._for_each_group("base_momentum", base_momentum),
        ):
            first = top / div_factor
            group.update(initial_lr=first, max_lr=top, min_lr=first / final_div_factor)
            if cycle_momentum:
                group.update(max_momentum=high, base_momentum=low)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"Tried to step {self.last_epoch} times, but the cycle has {self.total_steps} "
                "steps. Raise total_steps."
            )
        start = 0.0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        length = phase["end_step"] - start
        fraction = (self.last_epoch - start) / length if length else 1.0
        anneal = _cosine if self._anneal_func_type == "cos" else _linear

        def value(group: dict[str, Any], name: str) -> float:
            return anneal(group[phase[f"start_{name}"]], group[phase[f"end_{name}"]], fraction)

        for group in self.optimizer.param_groups if self.cycle_momentum else []:
            if self.use_beta1:
                group["betas"] = (value(group, "momentum"), group["betas"][1])
            else:
                group["momentum"] = value(group, "momentum")
        return [value(group, "lr") for group in self.optimizer.param_groups]
