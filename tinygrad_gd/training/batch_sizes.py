"""A race between batch sizes, on this model, this data and this machine."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.figure import Figure

from ..core.tensor import node_of
from ..core.walk import ancestors
from ..nn import Module
from ..nn.parallel import DistributedDataParallel
from ..ops import Array
from ..optim import SGD
from ..utils.data import DataLoader, Subset
from ..utils.data.sampler import positive_integer
from .diagnostics import max_stable_lr
from .feeds import LossFunction, PacedStep, batch_loss, feed_for, row_count
from .history import finished, new_figure
from .probing import on_copies, shuffled_rows, trainable
from .snapshots import Snapshot
from .steps import NotFinite, training_step
from .validation import evaluating

_TOLERANCE = 0.01
_TIE = 2  # Short timings of one and the same run can differ by nearly this factor.
_WINDOW = 4  # Readings over which a loss must hold, since one can be lucky.
_TAIL = 12  # Readings taken close together at the end, where only noise should move the loss.


class Trial(NamedTuple):
    """One batch size's run. The arrays hold its readings, of which the first is before training."""

    batch_size: int
    lr: float
    steps: Array
    seconds: Array
    losses: Array

    @property
    def rows_per_second(self) -> float:
        return float(self.batch_size * self.steps[-1] / self.seconds[-1])

    @property
    def final_loss(self) -> float:
        return float(self.losses[-_TAIL:].mean())

    @property
    def noise(self) -> float:
        """The standard deviation of the loss about its trend, at the end."""
        steps, losses = self.steps[-_TAIL:], self.losses[-_TAIL:]
        trend = np.polynomial.Polynomial.fit(steps, losses, 2)
        return float((losses - trend(steps)).std(ddof=3))

    def steps_to(self, target: float) -> float:
        """Return the steps to reach the target and hold it, or infinity. No clock is involved."""
        held = np.lib.stride_tricks.sliding_window_view(self.losses, _WINDOW).mean(axis=1)
        reached = (held <= target) & (self.losses[: len(held)] <= target)
        stays = reached.any() and self.final_loss <= target  # A noisy run can dip below by luck.
        return float(self.steps[reached.argmax()]) if stays else math.inf

    def seconds_to(self, target: float) -> float:
        """Return the time for those steps at the best pace, which is the steadiest to measure."""
        return self.steps_to(target) * float((np.diff(self.seconds) / np.diff(self.steps)).min())


@dataclass(eq=False, repr=False)
class BatchSizeComparison:
    """What `compare_batch_sizes` found. Print it for the table."""

    trials: list[Trial]
    target: float

    @property
    def tied(self) -> list[int]:
        """The batch sizes that reached the target soonest, as far as a clock can tell."""
        seconds = {trial.batch_size: trial.seconds_to(self.target) for trial in self.trials}
        return [size for size in seconds if seconds[size] <= _TIE * min(seconds.values())]

    @property
    def recommended(self) -> int:
        """The largest of the tied sizes, which leaves the least noise."""
        return max(self.tied)

    @property
    def table(self) -> list[dict[str, float]]:
        names = "batch_size", "lr", "rows_per_second", "final_loss", "noise"
        return [
            {name: getattr(trial, name) for name in names}
            | {"seconds_to_target": trial.seconds_to(self.target)}
            for trial in self.trials
        ]

    def __repr__(self) -> str:
        lines = ["batch size        lr    rows/s  final loss     noise  seconds to target"]
        for row in self.table:
            lines.append("{:10d}{:10.3g}{:10.3g}{:12.5g}{:10.2g}{:19.3g}".format(*row.values()))
        *others, size = self.tied
        goal = f"a loss of {self.target:.4g}"
        if others:
            sizes = f"{', '.join(map(str, others))} and {size}"
            lines.append(f"Batch sizes {sizes} tie: their times to {goal} are within {_TIE}x.")
        else:
            lines.append(f"Use batch size {size}: first to {goal}.")
        return "\n".join(lines)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the comparison and return the figure. With `path`, save it, without a display."""
        figure = new_figure(path, figsize=(9, 6.5))
        (by_steps, by_time), (speed, noise) = figure.subplots(2, 2)
        for i, trial in enumerate(self.trials):
            name, best = f"{trial.batch_size:,}", trial.batch_size in self.tied
            style = {"color": f"C{i}", "lw": 2.5 if best else 1}
            label = name + " (quickest)" * best
            by_steps.plot(trial.steps[1:], trial.losses[1:], label=label, **style)
            by_time.plot(trial.seconds[1:], trial.losses[1:], **style)
            speed.bar(name, trial.rows_per_second, color=style["color"])
            noise.bar(name, trial.noise, color=style["color"])
        scale = "log" if min(trial.losses.min() for trial in self.trials) > 0 else "linear"
        for ax, unit in (by_steps, "steps"), (by_time, "seconds"):
            ax.axhline(self.target, color="gray", ls=":", label="target")
            ax.set(xlabel=unit, ylabel="loss", xscale="log", yscale=scale)
        by_steps.legend(title="batch size", fontsize="small")
        speed.set(xlabel="batch size", ylabel="rows per second")
        noise.set(xlabel="batch size", ylabel="noise left in the loss")
        return finished(noise, path)


def compare_batch_sizes(
    model: Module,
    loss_fn: LossFunction,
    loader: Iterable[Any],
    sizes: Iterable[int] | None = None,
    *,
    seconds: float = 0.25,
    max_rows: int = 100_000,
) -> BatchSizeComparison:
    """Train a copy of the model for `seconds` at each batch size, by plain SGD.

    Each size starts from half its stable step, and quarters it while that clearly ends lower. It is
    judged by the step that reaches the target first. The sizes default to 1, 64, 128, 256, 512 and
    all rows. Of more than `max_rows` rows, a random sample stands for them all.
    """
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be a positive number, but got seconds={seconds}.")
    model = model.module if isinstance(model, DistributedDataParallel) else model
    with on_copies(model, loader):
        data, collate, _ = shuffled_rows(loader, max_rows)
        probe = list(DataLoader(Subset(data, range(min(len(data), 4096))), 512, collate_fn=collate))
        # The loss may have parameters of its own, whose `.grad` each step would add to.
        graph = ancestors(filter(None, [node_of(batch_loss(model, loss_fn, probe[0]))]))
        reached = [node.variable for node in graph if node.is_leaf and node.variable is not None]
    sizes = (1, 64, 128, 256, 512, len(data)) if sizes is None else sizes
    if not (chosen := sorted({min(positive_integer("size", x), len(data)) for x in sizes})):
        raise ValueError("sizes is empty. List some batch sizes, or leave it out.")
    tries = []
    for size in chosen:
        batches = DataLoader[Any](data, size, size < len(data), collate_fn=collate, drop_last=True)
        with on_copies(model, batches, reached):
            tries.append(_tries(model, loss_fn, batches, probe, seconds))
    target = _target([trial for trials in tries for trial in trials], seconds)
    best = [min(trials, key=lambda x: (x.steps_to(target), x.final_loss)) for trials in tries]
    return BatchSizeComparison(best, target)


def _margin(trial: Trial) -> float:
    """Return a difference that is small beside both the final loss and the fall to it."""
    fall = abs(float(trial.losses[0]) - trial.final_loss)
    return max(_TOLERANCE * min(abs(trial.final_loss), fall), 1e-9 * fall)  # Or else rounding.


def _target(trials: list[Trial], seconds: float) -> float:
    """Return a loss just above the best one.

    If that is still falling, take it at a quarter of the time, so that others can get there too.
    """
    best = min(trials, key=lambda trial: trial.final_loss)
    early = float(np.interp(seconds / 4, best.seconds, best.losses))
    return max(best.final_loss + _margin(best), early)


def _tries(
    model: Module, loss_fn: LossFunction, loader: DataLoader[Any], probe: list[Any], seconds: float
) -> list[Trial]:
    """A step near the limit leaves much noise, and a network may meet a lower limit further on."""
    limit = max_stable_lr(model, loss_fn, loader, max_batches=128, max_passes=10)  # Roughly.
    trials: list[Trial] = []
    for lr in (limit / 2 if limit < math.inf else 1.0) / 4.0 ** np.arange(6):
        if (trial := _run(model, loss_fn, loader, probe, float(lr), seconds)) is not None:
            trials.append(trial)
            enough = min(trial.final_loss + _margin(trial), trial.losses[0])
            if len(trials) > 1 and trials[-2].final_loss <= enough:
                break
    if not trials:
        raise RuntimeError(f"Batch size {loader.batch_size} diverges even at lr={lr:.3g}.")
    return trials


def _run(
    model: Module,
    loss_fn: LossFunction,
    loader: DataLoader[Any],
    probe: list[Any],
    lr: float,
    seconds: float,
) -> Trial | None:
    """Return the readings of one run, or None if it diverges. The clock stops for each reading."""
    with on_copies(model, loader), contextlib.suppress(NotFinite):
        optimizer = SGD(trainable(model), lr)
        start = Snapshot(model, optimizer)
        step = PacedStep(training_step(model, loss_fn, optimizer))
        _train(step, loader, lambda done, _: int(done < 4))  # Compile before the clock starts.
        start.restore_tensors()
        readings: list[tuple[int, float, float]] = []

        def read(done: int, elapsed: float) -> int:
            readings.append((done, elapsed, _mean_loss(model, loss_fn, probe)))
            if (late := sum(time > seconds for _, time, _ in readings)) == _TAIL:
                return 0
            due = done * (seconds - elapsed) / elapsed if elapsed else 0
            return 1 + int(done / 100 if late else min(done / 2, due))

        _train(step, loader, read)
        trial = Trial(loader.batch_size, lr, *map(np.array, zip(*readings)))
        return trial if np.isfinite(trial.losses).all() else None
    return None


def _mean_loss(model: Module, loss_fn: LossFunction, batches: list[Any]) -> float:
    with evaluating(model):
        losses = [float(batch_loss(model, loss_fn, batch)) for batch in batches]
    return float(np.average(losses, weights=list(map(row_count, batches))))


class _Finished(Exception):
    """Ends a run in the middle of an epoch."""


def _train(step: PacedStep, loader: Iterable[Any], read: Callable[[int, float], int]) -> None:
    """Call `read(steps done, seconds)` and take as many steps as it says, until it says 0."""
    done, elapsed, due, started = 0, 0.0, read(0, 0.0), time.perf_counter()

    def pause(steps: int) -> None:
        nonlocal done, elapsed, due, started
        done += steps
        if done >= due:
            elapsed += time.perf_counter() - started
            if not (more := read(done, elapsed)):
                raise _Finished
            due, started = done + more, time.perf_counter()
        step.steps_between_pauses = min(step.steps_between_pauses, due - done)

    feed = feed_for(step, loader, pause)
    step.steps_between_pauses = 1
    with contextlib.suppress(_Finished):
        while True:
            feed.run(feed.most_epochs())
