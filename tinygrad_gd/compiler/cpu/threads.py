"""How threads share a task: through one slot in memory for each.

The main thread deals the task's chunks out to the slots. Each thread claims chunks from its own
slot, and then from the others. So a helper that is asleep, slow, or has no core to run on is hardly
waited for. The plan fixes the chunks, so no result depends on who computed it, or on how many did.
"""

import ctypes
import functools
import math
import os
import threading
import time
from typing import Any

import numpy as np

from ...common.cores import MOST_THREADS
from ...common.machine import INTEGER, POINTER, compile_text, host

_TRIAL_SECONDS = 0.004
_LONG_STEP_SECONDS = 0.002
_SLOT_WORDS, _BELL = 16, 9

# A slot's state is 0 (empty), 1 (posted) or 2 (claimed by its helper). Its cursor holds the end of
# its chunks in the high half, and the next one in the low half. `visits` is how many slots to try.
_BOTH = """
%job = type {ptr, i64, ptr, ptr, ptr, i64} ; rows, width, pointers, order, later, visits
%slot = type {i64, i64, %job, i64, ptr, [6 x i64]} ; state, cursor, job, asleep, bell

define internal void @compute(%job %job, i64 %chunk) nounwind {
  %rows = extractvalue %job %job, 0
  %width = extractvalue %job %job, 1
  %pointers = extractvalue %job %job, 2
  %order = extractvalue %job %job, 3
  %later = extractvalue %job %job, 4
  %words = mul i64 %chunk, %width
  %row = getelementptr i64, ptr %rows, i64 %words
  %routine = load ptr, ptr %row
  call void %routine(ptr %row, ptr %pointers, ptr %order, ptr %later)
  ret void
}

define internal void @work(ptr %slots, i64 %own, %job %job) nounwind {
entry:
  %visits = extractvalue %job %job, 5
  br label %visit
visit:
  %visited = phi i64 [0, %entry], [%more, %empty]
  %number = phi i64 [%own, %entry], [%wrapped, %empty]
  %cursor = getelementptr %slot, ptr %slots, i64 %number, i32 1
  br label %claim
claim:
  %both = atomicrmw add ptr %cursor, i64 1 monotonic
  %chunk = and i64 %both, 4294967295
  %end = lshr i64 %both, 32
  %exists = icmp ult i64 %chunk, %end
  br i1 %exists, label %compute, label %empty
compute:
  call void @compute(%job %job, i64 %chunk)
  %following = add i64 %chunk, 1
  %remains = icmp ult i64 %following, %end
  br i1 %remains, label %claim, label %empty
empty:
  %more = add i64 %visited, 1
  %next = add i64 %number, 1
  %within = icmp ult i64 %next, %visits
  %wrapped = select i1 %within, i64 %next, i64 0
  %again = icmp ult i64 %more, %visits
  br i1 %again, label %visit, label %done
done:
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
declare void @PyThread_release_lock(ptr)
declare i64 @llvm.umin.i64(i64, i64)

define internal void @share(ptr %slots, i64 %threads, i64 %chunks, %job %job) nounwind {
entry:
  %few = icmp eq i64 %chunks, %threads
  %visits = select i1 %few, i64 1, i64 %threads
  %theirs = insertvalue %job %job, i64 %visits, 5
  %ours = insertvalue %job %job, i64 %threads, 5
  br label %deal
deal:
  %above = phi i64 [%threads, %entry], [%i, %post], [%i, %ring]
  %end = phi i64 [%chunks, %entry], [%start, %post], [%start, %ring]
  %i = sub i64 %above, 1
  %scaled = mul i64 %chunks, %i
  %start = udiv i64 %scaled, %threads
  %high = shl i64 %end, 32
  %both = or i64 %high, %start
  %cursor = getelementptr %slot, ptr %slots, i64 %i, i32 1
  store atomic i64 %both, ptr %cursor monotonic, align 8
  %dealt = icmp eq i64 %i, 0
  br i1 %dealt, label %work, label %post
post:
  %at = getelementptr %slot, ptr %slots, i64 %i
  %job.at = getelementptr %slot, ptr %at, i64 0, i32 2
  store %job %theirs, ptr %job.at
  store atomic i64 1, ptr %at release, align 8
  %asleep.at = getelementptr %slot, ptr %at, i64 0, i32 3
  %asleep = load atomic i64, ptr %asleep.at acquire, align 8
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %deal, label %ring
ring:
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  %bell.at = getelementptr %slot, ptr %at, i64 0, i32 4
  %bell = load ptr, ptr %bell.at
  call void @PyThread_release_lock(ptr %bell)
  br label %deal
work:
  call void @work(ptr %slots, i64 0, %job %ours)
  br label %withdraw
withdraw:
  %j = phi i64 [1, %work], [%j.next, %finished]
  %state.at = getelementptr %slot, ptr %slots, i64 %j
  %tried = cmpxchg ptr %state.at, i64 1, i64 0 acquire acquire
  br label %check
check:
  %turns = phi i64 [0, %withdraw], [%more, %wait]
  %state = load atomic i64, ptr %state.at acquire, align 8
  %busy = icmp ne i64 %state, 0
  br i1 %busy, label %wait, label %finished
wait:
  call void @idle(i64 %turns)
  %more = add i64 %turns, 1
  br label %check
finished:
  %j.next = add i64 %j, 1
  %others = icmp ult i64 %j.next, %threads
  br i1 %others, label %withdraw, label %done
done:
  ret void
}

; Runs the tasks of a table, each {rows, width, chunks}, up to the first that has no chunks.
define void @run(
    ptr %tasks, ptr %pointers, ptr %order, ptr %later, ptr %slots, i64 %most) nounwind {
entry:
  %job.0 = insertvalue %job poison, ptr %pointers, 2
  %job.1 = insertvalue %job %job.0, ptr %order, 3
  %job.2 = insertvalue %job %job.1, ptr %later, 4
  br label %task
task:
  %at = phi ptr [%tasks, %entry], [%next, %alone], [%next, %together]
  %next = getelementptr {ptr, i64, i64}, ptr %at, i64 1
  %task.i = load {ptr, i64, i64}, ptr %at
  %rows = extractvalue {ptr, i64, i64} %task.i, 0
  %width = extractvalue {ptr, i64, i64} %task.i, 1
  %chunks = extractvalue {ptr, i64, i64} %task.i, 2
  %job.3 = insertvalue %job %job.2, ptr %rows, 0
  %job = insertvalue %job %job.3, i64 %width, 1
  %threads = call i64 @llvm.umin.i64(i64 %most, i64 %chunks)
  switch i64 %threads, label %together [i64 0, label %done i64 1, label %alone]
alone:
  %chunk = phi i64 [0, %task], [%chunk.next, %alone]
  call void @compute(%job %job, i64 %chunk)
  %chunk.next = add i64 %chunk, 1
  %remains = icmp ult i64 %chunk.next, %chunks
  br i1 %remains, label %alone, label %task
together:
  call void @share(ptr %slots, i64 %threads, i64 %chunks, %job %job)
  br label %task
done:
  ret void
}
"""
# After about a millisecond idle, a helper sleeps until its bell is rung. It never takes the GIL.
_HELPER = """
declare i32 @PyThread_acquire_lock(ptr, i32)

define void @run(ptr %slots, i64 %own) nounwind {
entry:
  %at = getelementptr %slot, ptr %slots, i64 %own
  %job.at = getelementptr %slot, ptr %at, i64 0, i32 2
  %asleep.at = getelementptr %slot, ptr %at, i64 0, i32 3
  %bell.at = getelementptr %slot, ptr %at, i64 0, i32 4
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %claimed], [0, %claim], [%longer, %nothing], [0, %sleep]
  %state = load atomic i64, ptr %at monotonic, align 8
  %posted = icmp eq i64 %state, 1
  br i1 %posted, label %claim, label %nothing
claim:
  %tried = cmpxchg ptr %at, i64 1, i64 2 acquire monotonic
  %won = extractvalue {i64, i1} %tried, 1
  br i1 %won, label %claimed, label %look
claimed:
  %job = load %job, ptr %job.at
  call void @work(ptr %slots, i64 %own, %job %job)
  store atomic i64 0, ptr %at release, align 8
  br label %look
nothing:
  call void @idle(i64 %idle)
  %longer = add i64 %idle, 1
  %patient = icmp ult i64 %longer, PATIENCE
  br i1 %patient, label %look, label %sleep
sleep:
  %bell = load ptr, ptr %bell.at
  store atomic i64 1, ptr %asleep.at release, align 8
  call i32 @PyThread_acquire_lock(ptr %bell, i32 1)
  br label %look
}
"""


def _compiled(side: str, *signature: Any) -> Any:
    can_pause = "+sse2" in host().features
    text = (_BOTH + side).replace("PAUSE", "call void @llvm.x86.sse2.pause()" if can_pause else "")
    # With more threads than cores, the one that is being waited for may need this very core.
    text = text.replace("YIELD", "call i32 @sched_yield()" if os.name == "posix" else "")
    text = text.replace("PATIENCE", "30000" if can_pause else "500000")
    return compile_text(text, host(), None, *signature, optimise=False)


@functools.cache
def task_runner() -> Any:
    """Return the function to which generated code hands its tables of tasks."""
    return _compiled(_MAIN)


class Team:
    """The helper threads."""

    def __init__(self) -> None:
        self._starting, self._size = threading.Lock(), 1
        self._wait_for_jobs = _compiled(_HELPER, POINTER, INTEGER)
        memory = np.zeros((MOST_THREADS + 1) * _SLOT_WORDS, np.uintp)
        self._slots = memory[-memory.ctypes.data // memory.itemsize % _SLOT_WORDS :]
        self._address: int = self._slots.ctypes.data

    def slots_for(self, threads: int) -> int:
        """Return the address of the slots, having started any helper that is missing."""
        if self._size < threads:
            with self._starting:
                while self._size < threads:
                    self._start_helper()
        return self._address

    def _start_helper(self) -> None:
        number = self._size
        bell = ctypes.PYFUNCTYPE(POINTER)(("PyThread_allocate_lock", ctypes.pythonapi))()
        ctypes.pythonapi.PyThread_acquire_lock(POINTER(bell), 1)
        self._slots[number * _SLOT_WORDS + _BELL] = bell
        self._size += 1
        args = self._address, number
        threading.Thread(target=self._serve, args=args, name="tinygrad_gd", daemon=True).start()

    def _serve(self, slots: int, number: int) -> None:
        self._wait_for_jobs(slots, number)  # This frame keeps the slots and the code alive.


team = functools.cache(Team)
if hasattr(os, "register_at_fork"):  # A forked process has lost its parent's helper threads.
    os.register_at_fork(after_in_child=team.cache_clear)


class Pacer:
    """Finds out by timing whether the helpers are speeding a step up, and now and then checks.

    They can slow a short step down: on a busy machine, or when the cores share no cache.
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
        if self.together and not self._on_trial and pace > _LONG_STEP_SECONDS:
            self._pace, self._seconds, self._steps = pace, 0.0, 0
            return
        if not self._on_trial:
            self.together, self._pace, self._due = not self.together, pace, _TRIAL_SECONDS
        elif pace < self._pace:
            self._due = 10 * _TRIAL_SECONDS
        else:  # Wait long enough for the time that this trial lost to be 2% of the whole.
            lost = self._seconds - self._steps * self._pace
            self.together, self._due = not self.together, max(50 * lost, 10 * _TRIAL_SECONDS)
        self._on_trial = not self._on_trial
        self._seconds, self._steps = 0.0, 0
