"""What `fit` reports."""

from __future__ import annotations  # So that signatures can be read without pandas.

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D

LOSSES = "loss", "validation_loss"  # Their names beside those of the metrics.
_MOST_POINTS = 1000
_ABOVE = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3, "frameon": False}


def new_figure(path: object, **options: Any) -> Figure:
    """Return a figure for the screen, or, if it is bound for a path, one that needs no display."""
    if path is None:
        return pyplot.figure(layout="constrained", **options)
    return Figure(layout="constrained", **options)


def finished(ax: Axes, path: str | os.PathLike[str] | None) -> Figure:
    """Return the whole figure that some axes are in, and save it if there is a path."""
    figure = ax.figure.figure
    if path is not None:
        figure.savefig(path)
    return figure


@dataclass(eq=False)
class History:
    """The losses and metrics of one run of `fit`, and how it ran."""

    # The mean of each epoch's batch losses, weighted by the rows in each batch.
    epoch_losses: list[float] = field(default_factory=list)
    # The loss of every step, in order, as computed before that step's update.
    batch_losses: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    validation_losses: list[float] = field(default_factory=list)
    backend: str = "eager"  # "native", "numpy" or "eager"
    reason: str | None = None  # Why it is "eager", if it is.
    metrics: dict[str, list[float]] = field(default_factory=dict)  # On the validation data.
    best_epoch: int | None = None  # Counted from 1: that of the lowest validation loss.

    def __repr__(self) -> str:
        last = f", last loss {self.epoch_losses[-1]:.6g}" if self.epoch_losses else ""
        best = f", best epoch {self.best_epoch}" if self.best_epoch else ""
        return f"<History of {len(self.epoch_losses)} epochs{last}{best}, backend {self.backend!r}>"

    def __checkpoint__(self) -> dict[str, object]:
        """Return what `save` writes. `History(**load(path))` makes it a history again."""
        return dict(vars(self))

    def columns(self) -> dict[str, list[float]]:
        """Return by name all that has one value an epoch."""
        every = dict(zip(LOSSES, (self.epoch_losses, self.validation_losses))) | self.metrics
        return {name: values for name, values in every.items() if values}

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas frame of the losses and metrics, indexed by the epoch from 1."""
        # After Ctrl-C, the last epoch may lack its validation.
        columns = {name: pd.Series(x, range(1, len(x) + 1)) for name, x in self.columns().items()}
        return pd.DataFrame(columns).rename_axis("epoch")

    def plot(self, path: str | os.PathLike[str] | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw the losses and metrics against the epoch, and return the Matplotlib figure.

        With `path`, save it there, which needs no display. With `ax`, draw into those axes.
        """
        if ax is None:
            ax = new_figure(path).subplots()
        ax.set(xlabel="epoch", ylabel="loss")
        ax.locator_params(axis="x", integer=True)
        if self.epoch_losses:
            lines, top = self._plot_losses(ax), ax
            if self.metrics:
                top = ax.twinx()
                top.set_ylabel(", ".join(_as_text(name) for name in self.metrics))
            for number, (name, values) in enumerate(self.metrics.items(), 2):
                lines += _curve(top, values, label=_as_text(name), color=f"C{number}", ls="--")
            if self.best_epoch:
                lines.append(ax.axvline(self.best_epoch, color="gray", ls=":", label="best epoch"))
            top.legend(handles=lines, **_ABOVE if self.metrics else {"loc": "upper right"})
        return finished(ax, path)

    def _plot_losses(self, ax: Axes) -> list[Line2D]:
        """One row's loss can be all but zero, so the epochs' curves set the scale."""
        epochs, steps, lines = len(self.epoch_losses), len(self.batch_losses), []
        curves = [*self.epoch_losses, *self.validation_losses]
        low, high = min(curves), max(curves)
        if steps > epochs:
            size = -(-steps // _MOST_POINTS)
            starts = np.arange(steps // size) * size  # The last group takes what is left over.
            counts = np.diff(starts, append=steps)
            means = np.add.reduceat(self.batch_losses, starts) / counts
            label = "batch" if size == 1 else f"mean of {size:,} batches"
            times, high = (starts + counts) * epochs / steps, max(high, means.max())
            lines += ax.plot(times, means, color="C0", alpha=0.3, lw=0.7, label=label)
        lines += _curve(ax, self.epoch_losses, color="C0", label="epoch mean")
        if self.validation_losses:
            lines += _curve(ax, self.validation_losses, color="C1", label="validation")
        if 0 < 10 * low < high:
            ax.set_yscale("log")
            if steps > epochs and means.min() < low / 3:
                ax.set_ylim(low / 3, 1.5 * high)
        return lines


def _curve(ax: Axes, values: list[float], **style: Any) -> list[Line2D]:
    return ax.plot(range(1, len(values) + 1), values, marker="." * (len(values) <= 50), **style)


def _as_text(name: str) -> str:
    """Matplotlib would read what stands between two dollar signs as a formula."""
    return str(name).replace("$", r"\$")
