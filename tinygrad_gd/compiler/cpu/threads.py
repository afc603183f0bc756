"""How threads share a kernel: through one slot in memory for each helper thread.

The main thread posts a job in each slot and does its own share. A helper that is watching claims
its job. The main thread takes back any that is still unclaimed, so a helper that is asleep, or has
no core to run on, is not waited for, and no result depends on who computed it.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ...common.machine import Target
from ..passes.plan import ALIGNMENT

_MOST_THREADS = 4  # The models in question are too small to feed more.
_TRIAL_SECONDS = 0.004

# A slot is {state, job, its three arguments}. The state is 0 (empty), 1 (posted) or 2 (claimed).
_SLOT = """
%slot = type {i64, ptr, ptr, ptr, ptr}
define internal void @work(ptr %at) nounwind {
  %slot = load %slot, ptr %at
  %job = extractvalue %slot %slot, 1
  %a = extractvalue %slot %slot, 2
  %b = extractvalue %slot %slot, 3
  %c = extractvalue %slot %slot, 4
  call void %job(ptr %a, ptr %b, ptr %c)
  ret void
}
declare i32 @sched_yield()
define internal void @idle(i64 %turns) nounwind {
  PAUSE
  %phase = and i64 %turns, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %offer, label %done
offer:
  YIELD
  br label %done
done:
  ret void
}
"""
_MAIN = """
define internal void @post(ptr %at, ptr %job, ptr %a, ptr %b, ptr %c) nounwind noinline {
  %1 = insertvalue [4 x ptr] poison, ptr %job, 0
  %2 = insertvalue [4 x ptr] %1, ptr %a, 1
  %3 = insertvalue [4 x ptr] %2, ptr %b, 2
  %4 = insertvalue [4 x ptr] %3, ptr %c, 3
  %fields = getelementptr i64, ptr %at, i64 1
  store [4 x ptr] %4, ptr %fields
  store atomic i64 1, ptr %at release, align 8
  ret void
}
define internal void @finish(ptr %at) nounwind noinline {
entry:
  %tried = cmpxchg ptr %at, i64 1, i64 0 acquire acquire
  %unclaimed = extractvalue {i64, i1} %tried, 1
  br i1 %unclaimed, label %alone, label %wait
alone:
  call void @work(ptr %at)
  ret void
wait:
  %turns = phi i64 [0, %entry], [%more, %wait]
  %more = add i64 %turns, 1
  call void @idle(i64 %turns)
  %state = load atomic i64, ptr %at acquire, align 8
  %busy = icmp ne i64 %state, 0
  br i1 %busy, label %wait, label %done
done:
  ret void
}
"""
_HELPER = """
define void @run(ptr %at) nounwind {
entry:
  br label %watch
watch:
  %idle = phi i64 [0, %entry], [0, %claimed], [0, %claim], [%longer, %nothing]
  %state = load atomic i64, ptr %at monotonic, align 8
  %posted = icmp eq i64 %state, 1
  br i1 %posted, label %claim, label %nothing
claim:
  %tried = cmpxchg ptr %at, i64 1, i64 2 acquire monotonic
  %won = extractvalue {i64, i1} %tried, 1
  br i1 %won, label %claimed, label %watch
claimed:
  call void @work(ptr %at)
  store atomic i64 0, ptr %at release, align 8
  br label %watch
nothing:
  call void @idle(i64 %idle)
  %longer = add i64 %idle, 1
  %patient = icmp ult i64 %longer, PATIENCE
  br i1 %patient, label %watch, label %rest
rest:
  ret void
}
"""


def protocol(target: Target, helper: bool) -> str:
    """Return one side's LLVM text. A helper's `run` returns after about a millisecond idle."""
    can_pause = "+sse2" in target.features
    text = _SLOT + (_HELPER if helper else _MAIN)
    text = text.replace("PAUSE", "call void @llvm.x86.sse2.pause()" if can_pause else "")
    # With more threads than cores, the one that is being waited for may need this very core.
    text = text.replace("YIELD", "call i32 @sched_yield()" if os.name == "posix" else "")
    return text.replace("PATIENCE", "30000" if can_pause else "500000")


def thread_count() -> int:
    """Return how many threads to use: one a core, within the limit that OMP_NUM_THREADS sets."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(asked) if asked.isdigit() else _MOST_THREADS, _MOST_THREADS))


def new_slots() -> tuple[Any, int]:
    """Return memory for the slots, each in a cache line of its own, and the first one's address."""
    memory = np.zeros((_MOST_THREADS + 1) * ALIGNMENT, np.uint8)
    return memory, memory.ctypes.data + -memory.ctypes.data % ALIGNMENT


class Team:
    """The helper threads. Whoever holds `lock` may post jobs to them."""

    def __init__(self, watch: Callable[[int], None], helpers: int) -> None:
        self.lock = threading.Lock()
        self.memory, self.slots = new_slots()
        self._bells = [threading.Lock() for _ in range(helpers)]
        for number, bell in enumerate(self._bells):
            args = watch, self.slots + number * ALIGNMENT, bell
            threading.Thread(target=self._serve, args=args, name="tinygrad_gd", daemon=True).start()

    def _serve(self, watch: Callable[[int], None], slot: int, bell: threading.Lock) -> None:
        while bell.acquire():
            watch(slot)

    def wake(self) -> None:
        for bell in self._bells:
            if bell.locked():
                with contextlib.suppress(RuntimeError):
                    bell.release()


class Pacer:
    """Finds out by timing whether the helpers are speeding a step up, and now and then checks.

    They can slow it down: on a busy machine, or when the cores share no cache.
    """

    def __init__(self) -> None:
        self.together = True
        self._on_trial = False
        self._pace = math.inf  # Seconds a step in the mode that is not on trial.
        self._seconds, self._steps, self._due = 0.0, 0, 4 * _TRIAL_SECONDS

    def most_steps(self) -> int:
        """Return about how many steps remain until the next decision."""
        return max(3, int((self._due - self._seconds) / self._pace))

    def note(self, steps: int, started: float) -> None:
        self._seconds += time.perf_counter() - started
        self._steps += steps
        if self._seconds < self._due or self._steps < 3:
            return
        pace = self._seconds / self._steps
        if not self._on_trial:
            self.together, self._pace, self._due = not self.together, pace, _TRIAL_SECONDS
        elif pace < self._pace:
            self._due = 10 * _TRIAL_SECONDS
        else:  # Wait long enough for the time that this trial lost to be 2% of the whole.
            lost = self._seconds - self._steps * self._pace
            self.together, self._due = not self.together, max(50 * lost, 10 * _TRIAL_SECONDS)
        self._on_trial = not self._on_trial
        self._seconds, self._steps = 0.0, 0
