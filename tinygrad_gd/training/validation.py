"""The loss and the metrics on held-out rows."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..core.modes import no_grad
from ..core.tensor import array_of
from ..nn import Module
from .feeds import BatchFeed, LossFunction, Pause, feed_for
from .ranks import is_shared, mean_over_ranks
from .steps import Metric, StepCache, validation_step


@contextlib.contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Put a model in eval mode, without gradients, and then each layer back in its own mode."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes:  # The model comes first, and sets those within it.
            if module.training != training:
                module.train(training)


class Validation:
    def __init__(
        self,
        model: Module,
        loss_fn: LossFunction,
        loader: Iterable[Any],
        metrics: Mapping[str, Metric],
        steps: StepCache,
    ) -> None:
        self.model, self.loader, self.is_shared = model, loader, is_shared(model)
        self.totals = [steps.totals[name] for name in metrics]
        measures = tuple(zip(metrics, metrics.values(), self.totals))
        self.step = steps.get(validation_step, model, loss_fn, measures)
        self.feed = BatchFeed(self.step, loader, lambda _: None)

    def run(self, pause: Pause) -> list[float]:
        """Return the loss and then each metric, as means over the rows of all ranks."""
        with evaluating(self.model):
            for total in self.totals:
                total.zero_()
            self.step.notice_changes()
            self.feed = feed_for(self.step, self.loader, lambda _: pause(0))
            (losses,), sizes = self.feed.run(1)
        sums = np.array([sizes.sum(), losses @ sizes, *map(array_of, self.totals)])
        rows, *totals = (mean_over_ranks(sums) if self.is_shared else sums).tolist()
        if not rows:
            raise ValueError(
                "validation= gave no batches. Pass a DataLoader without drop_last, or a list: a "
                "generator is used up after one epoch."
            )
        return [total / rows for total in totals]
