"""How many threads generated code runs on."""

import operator
import os

MOST_THREADS = 32  # No kernel is cut into many more chunks.


def _default() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(asked) if asked.isdecimal() else MOST_THREADS, MOST_THREADS))


_threads = _default()


def get_num_threads() -> int:
    """Return the number of threads: at first one a core, or fewer if OMP_NUM_THREADS says so."""
    return _threads


def set_num_threads(threads: int) -> None:
    """Run generated code on so many threads, up to 32. No result depends on their number.

    NumPy's own matrix products follow OMP_NUM_THREADS, as it was when Python started.
    """
    global _threads
    if operator.index(threads) < 1:
        raise RuntimeError(f"set_num_threads() needs a positive number, but got {threads}.")
    _threads = min(operator.index(threads), MOST_THREADS)
