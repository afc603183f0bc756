"""Gradient size by layer. A straight slope on this plot is vanishing or exploding gradients."""

import math
import os

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.font_manager import findfont, fontManager, get_font

from ..core.tensor import values
from ..nn import Module
from ..ops import Array
from ..training.history import finished, new_figure
from .names import printable


def gradient_flow(
    model: Module, path: str | os.PathLike[str] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot the root mean square of each layer's `.grad`, and return the Matplotlib figure.

    Call it after `backward()`. With `path`, save it there. With `ax`, draw into those axes.
    """
    sizes = _sizes(model)
    if ax is None:
        ax = new_figure(path, figsize=(6.4, min(1.2 + 0.25 * len(sizes), 100))).subplots()
    drawn = [size if size and math.isfinite(size) else math.nan for size in sizes.values()]
    ax.plot(drawn, range(len(sizes)), marker="o")
    for row, size in enumerate(sizes.values()):
        if math.isnan(drawn[row]):  # These have no place on a logarithmic axis.
            word = "no gradient" if size is None else "zero" if size == 0 else "not finite"
            place = ax.get_yaxis_transform()
            ax.text(0.01, row, word, color="C3", va="center", transform=place)
    # At least two decades, so that a healthy model looks as level as it is.
    finite = [size for size in drawn if not math.isnan(size)] or [1.0]
    ax.set(xscale="log", xlim=(min(finite) / 10, max(finite) * 10), ylim=(len(sizes) - 0.5, -0.5))
    ax.set(xlabel="root mean square of the gradient", ylabel="layer")
    ax.set_yticks(range(len(sizes)), list(sizes), parse_math=False, family=_fonts("".join(sizes)))
    ax.grid(alpha=0.3)
    return finished(ax, path)


def _sizes(model: Module) -> dict[str, float | None]:
    if not isinstance(model, Module):
        raise TypeError(f"gradient_flow() takes a Module, not {type(model).__name__}.")
    sizes: dict[str, float | None] = {}
    for path, layer in model.named_modules():
        trained = [p for p in layer.parameters(recurse=False) if p.requires_grad and p.numel()]
        grads = [values(p.grad).ravel() for p in trained if p.grad is not None]
        if trained:
            name = printable(f"{path} ({type(layer).__name__})" if path else type(layer).__name__)
            sizes[name] = _root_mean_square(np.concatenate(grads)) if grads else None
    if all(size is None for size in sizes.values()):
        raise RuntimeError(
            f"No parameter of this {type(model).__name__} has a .grad. Call gradient_flow() after "
            "loss.backward() and before zero_grad()."
        )
    return sizes


def _root_mean_square(grad: Array) -> float:
    largest = float(np.abs(grad).max())  # Scale first: the squares of 1e-30 and 1e30 do not fit.
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(np.mean(np.square(np.astype(grad, np.float64) / largest)))


def _fonts(text: str) -> list[str]:
    """Return the usual font, then installed ones for the characters that it lacks, like Chinese."""
    families = ["sans-serif"]
    missing = set(map(ord, text)) - set(get_font(findfont("DejaVu Sans")).get_charmap())
    for font in fontManager.ttflist:
        if not missing or "Last Resort" in font.name:
            continue
        if found := missing & set(get_font(font.fname).get_charmap()):
            families.append(font.name)
            missing -= found
    return families
