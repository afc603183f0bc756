"""Changing the learning rate as training goes on. Call `step()` after the optimiser's."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

from ..tensors import Tensor
from .optimizer import Optimizer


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


_LRScheduler = LRScheduler  # The name under which older programs subclass it.


class StepLR(LRScheduler):
    """Multiply the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        if step_size <= 0:
            raise ValueError(f"step_size must be a positive number of epochs, not {step_size}.")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return [lr * self.gamma if due else lr for lr in self._rates()]


class MultiStepLR(LRScheduler):
    """Multiply the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [lr * self.gamma ** self.milestones[self.last_epoch] for lr in self._rates()]


class ExponentialLR(LRScheduler):
    """Multiply the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        due = self.last_epoch > 0 and not self._is_initial
        return [lr * self.gamma if due else lr for lr in self._rates()]


class LambdaLR(LRScheduler):
    """Set the rate to its initial value times `lr_lambda(epoch)`."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [lr * factor(self.last_epoch) for lr, factor in zip(self.base_lrs, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        """Functions are not saved, but the attributes of callable objects are."""
        saved = [None if isinstance(f, FunctionType) else dict(vars(f)) for f in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": saved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            vars(function).update(attributes or {})


def _cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) / 2 * (1 + math.cos(math.pi * fraction))


def _linear(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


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


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by `factor` when a metric has not improved for over `patience` epochs."""

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10,
        threshold: float = 1e-4, threshold_mode: str = "rel", cooldown: int = 0,
        min_lr: float | list[float] = 0, eps: float = 1e-8,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        if factor >= 1 or mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                "ReduceLROnPlateau needs factor < 1, mode 'min' or 'max' and threshold_mode 'rel' "
                f"or 'abs', but got {factor}, {mode!r} and {threshold_mode!r}."
            )
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._rates()

    def _is_better(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        metric, rates = float(metrics), self._rates()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            if len(self.min_lrs) != len(rates):  # A group was added.
                floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = self._for_each_group("min_lr", floors)
            lowered = [max(lr * self.factor, floor) for lr, floor in zip(rates, self.min_lrs)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lowered)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)
