"""Machine code continues NumPy's random stream exactly, from any place in it."""

import math

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd.functions import generator

KINDS = [
    ("words",),
    *[("uniform", dtype) for dtype in (np.float32, np.float64)],
    *[("coins", chance) for chance in (0.0, 1e-30, 0.1, 0.5, 1.0)],
]


def test_the_state_lies_in_memory_as_assumed():
    stream = tg.Generator().manual_seed(3)
    stream.words(700)
    state = stream.twister.state["state"]
    assert stream.memory().tolist() == [*state["key"], 700 - 624]


def test_draws_and_states_are_the_same_bits(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(generator._native, "seconds_lost", 1.0)

    def drawn(least):
        monkeypatch.setattr(generator, "_LEAST_NATIVE_DRAWS", least)
        stream, found = tg.Generator().manual_seed(5), []
        for count in 624, 1, 311, 17, 39_936, 50_001:
            for method, *args in KINDS:
                numbers = getattr(stream, method)(count, *args)
                found += [numbers.dtype, numbers.tobytes(), stream.get_state().tolist()]
        return found

    assert drawn(1) == drawn(math.inf)
