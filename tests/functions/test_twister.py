"""Machine code continues NumPy's random stream exactly, from any place in it."""

import math

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd.functions import generator


def test_draws_and_states_are_the_same_bits(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(generator._native, "seconds_lost", 1.0)

    def drawn(least):
        monkeypatch.setattr(generator, "_LEAST_NATIVE_DRAWS", least)
        stream, found = tg.Generator().manual_seed(5), []
        for count in 624, 1, 311, 17, 39_936, 50_001:
            for draw in np.float32, np.float64, None:
                numbers = stream.uniform(count, draw) if draw else stream.words(count)
                found += [numbers.dtype, numbers.tobytes(), stream.get_state().tolist()]
        return found

    assert drawn(1) == drawn(math.inf)
