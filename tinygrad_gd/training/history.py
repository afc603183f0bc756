"""What `fit` reports."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 20_000


def new_figure(path: object, **options: Any) -> Any:
    """Return a figure for the screen, or, if it is bound for a path, one that needs no display."""
    if path is None:
        from matplotlib.pyplot import figure

        return figure(layout="constrained", **options)
    from matplotlib.figure import Figure

    return Figure(layout="constrained", **options)


@dataclass(eq=False)
class History:
    """The losses of one run of `fit`, and how it ran."""

    # The mean of each epoch's batch losses, weighted by the rows in each batch.
    epoch_losses: list[float] = field(default_factory=list)
    # The loss of every step, in order, as computed before that step's update.
    batch_losses: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    validation_losses: list[float] = field(default_factory=list)
    backend: str = "eager"  # "native", "numpy" or "eager"
    reason: str | None = None  # Why it is "eager", if it is.

    def __repr__(self) -> str:
        last = f", last loss {self.epoch_losses[-1]:.6g}" if self.epoch_losses else ""
        return f"<History of {len(self.epoch_losses)} epochs{last}, backend {self.backend!r}>"

    def plot(self, path: str | os.PathLike[str] | None = None, *, ax: "Axes | None" = None) -> Any:
        """Draw the losses against the epoch, and return the Matplotlib figure.

        With `path`, save it there, which needs no display. With `ax`, draw into those axes.
        """
        if ax is None:
            ax = new_figure(path).subplots()
        epochs, steps = len(self.epoch_losses), len(self.batch_losses)
        if steps > epochs:
            shown = np.arange(0, steps, -(-steps // _MOST_POINTS))
            times = (shown + 1) * epochs / steps
            ax.plot(times, self.batch_losses[shown], color="C0", alpha=0.3, lw=0.7, label="batch")
        for losses, label in (
            (self.epoch_losses, "epoch mean"),
            (self.validation_losses, "validation"),
        ):
            if losses:
                color, marker = "C1" if label == "validation" else "C0", "." if epochs <= 50 else ""
                ax.plot(range(1, epochs + 1), losses, color=color, marker=marker, label=label)
        if epochs and 0 < 10 * min(self.epoch_losses) < self.batch_losses.max():
            ax.set_yscale("log")
        ax.set(xlabel="epoch", ylabel="loss")
        ax.locator_params(axis="x", integer=True)
        if epochs:
            ax.legend(loc="upper right")
        figure: Any = ax.figure
        if path is not None:
            figure.figure.savefig(path)
        return figure
