"""Random search against gradient descent, for the same number of evaluations of the loss.

The volume to be searched grows exponentially with the dimension. The gradient points downhill in
any dimension, and one backward pass finds all of it.
"""

import numpy as np
from matplotlib.figure import Figure

import tinygrad_gd as tg

EVALUATIONS, TRIALS = 100, 15


def random_search(loss, dimensions):
    return [loss(tg.rand(dimensions) * 10 - 5).item() for _ in range(EVALUATIONS)]


def descent(loss, dimensions):
    w = (tg.rand(dimensions) * 10 - 5).requires_grad_()
    optimizer = tg.optim.SGD([w], lr=0.03)
    values = []
    for _ in range(EVALUATIONS):
        optimizer.zero_grad()
        value = loss(w)
        value.backward()
        optimizer.step()
        values.append(value.item())
    return values


def best_so_far(method, dimensions):
    """The median over trials, each on a bowl with its bottom somewhere in [-5, 5] on every axis."""
    trials = []
    for _ in range(TRIALS):
        bottom = tg.rand(dimensions) * 10 - 5
        trials.append(method(lambda w, bottom=bottom: ((w - bottom) ** 2).sum(), dimensions))
    return np.median(np.minimum.accumulate(trials, axis=1), axis=0)


tg.manual_seed(0)
figure = Figure(figsize=(10, 3.6), layout="constrained")
panels = figure.subplots(1, 3, sharey=True)
final = {}
print(f"Best loss after {EVALUATIONS} evaluations\ndimensions  random search     descent")
for axes, dimensions in zip(panels, (1, 2, 20)):
    curves = [best_so_far(method, dimensions) for method in (random_search, descent)]
    final[dimensions] = [curve[-1] for curve in curves]
    print(f"{dimensions:10}{curves[0][-1]:15.3g}{curves[1][-1]:12.3g}")
    axes.semilogy(np.arange(1, EVALUATIONS + 1), np.transpose(curves))
    axes.set(xlabel="evaluations", title=f"{dimensions} dimension{'s' * (dimensions > 1)}")
panels[0].set_ylabel("best loss so far")
panels[0].legend(["random search", "gradient descent"])
figure.savefig("why_gradients.png")
print("Saved why_gradients.png")
