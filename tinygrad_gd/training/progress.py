"""What happens between steps: the progress bar, and Ctrl-C."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NoReturn, Self

lazy from tqdm import tqdm

from .history import History

_SECONDS_BEFORE_BAR = 1.0


class Progress:
    """Shows a bar once a run proves long, and holds Ctrl-C back until the step is complete."""

    def __init__(self, total: int | None, show: bool) -> None:
        self.total, self.steps = total, 0
        self.bar: tqdm[NoReturn] | None = None
        self.bar_due = time.perf_counter() + _SECONDS_BEFORE_BAR if show else None
        self.handler: Callable[[int, FrameType | None], object] | None = None
        self.interrupted = False

    def __enter__(self) -> Self:
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            self.handler = handler
            signal.signal(signal.SIGINT, self._hold)
        return self

    def _hold(self, number: int, frame: FrameType | None) -> None:
        impatient, self.interrupted = self.interrupted, True
        if impatient:  # A second Ctrl-C gets through at once, in case the step is stuck.
            self._deliver()

    def _deliver(self) -> None:
        self.interrupted = False
        if self.handler is not None:
            self.handler(signal.SIGINT, None)

    def __call__(self, steps: int) -> None:
        self.steps += steps
        if self.interrupted:
            self._deliver()
        if self.bar is not None:
            self.bar.update(steps)
        elif self.bar_due is not None and time.perf_counter() > self.bar_due:
            many = (self.total or 0) > 10_000
            self.bar = tqdm(total=self.total, initial=self.steps, unit="step", unit_scale=many)

    def report(self, history: History) -> None:
        if self.bar is not None:
            latest = [f"{name} {values[-1]:.4g}" for name, values in history.columns().items()]
            text = ", ".join([f"epoch {len(history.epoch_losses)}", *latest])
            self.bar.set_postfix_str(text, refresh=False)

    def __exit__(self, kind: object, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()
        if self.handler is not None:
            signal.signal(signal.SIGINT, self.handler)
        if self.interrupted and kind is None:
            self._deliver()
