"""Replays agree with eager code on shapes that exercise every tile, tail and layout."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_fit_matches_loop, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.compiler.passes.layout import Layout, NeedsCopy
from tinygrad_gd.compiler.tracing.program import element_strides

widths = st.sampled_from([1, 2, 3, 5, 8, 13, 16, 17, 30, 64, 67, 130])


@settings(max_examples=15)
@given(
    st.lists(widths, min_size=2, max_size=4),
    widths,
    st.booleans(),
    st.sampled_from([nn.Tanh, nn.Sigmoid]),
)
def test_dense_nets_of_any_shape(backend, sizes, batch, double, activation):
    def build():
        layers = [m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), activation())]
        model = nn.Sequential(*layers[:-1]).to(tg.float64 if double else tg.float32)
        dtype = np.float64 if double else np.float32
        loader = regression_loader(4 * batch, sizes[0], batch, sizes[-1], dtype)
        return model, nn.MSELoss(), tg.optim.SGD(model.parameters(), 0.002, momentum=0.5), loader

    assert_fit_matches_loop(build, backend, epochs=1)


def test_totals_of_any_dtype_can_be_stored_lane_by_lane(monkeypatch):
    pytest.importorskip("llvmlite")
    writer = "tinygrad_gd.compiler.cpu.kernels.is_scattering"
    monkeypatch.setattr(writer, lambda kernel, tiling: 0 <= tiling.axis < len(kernel.shape))

    def totals(x):
        return (x > 2).any(0), (x * 9).round().amax(0), (x > 0).sum(0), x.double().T @ x.double()

    step = tg.compile(totals)
    for _ in range(3):
        x = tg.randn(23, 141)
        tg.testing.assert_close(step(x), totals(x))
    assert step.backend == "native"


@settings(max_examples=300)
@given(st.data())
def test_layouts_agree_with_numpy(data):
    memory = np.arange(120)
    array = memory.reshape(4, 5, 6)
    layout = Layout(0, element_strides(array))
    for _ in range(3):
        view, argument = data.draw(
            st.tuples(st.just(np.transpose), st.permutations(range(array.ndim)))
            | st.tuples(
                st.just(np.reshape),
                st.sampled_from([(array.size,), array.shape[::-1], (1, *array.shape)]),
            )
            | st.tuples(st.just(np.broadcast_to), st.just((2, *array.shape)))
            | st.tuples(
                st.just(operator.getitem),
                st.sampled_from(
                    [(slice(None, None, -2), ...), (..., None, slice(-3, None)), (None, -1, ...)]
                ),
            )
        )
        result = view(array, argument)
        if not np.shares_memory(result, memory):
            with pytest.raises(NeedsCopy):
                layout.viewed(array.shape, view, argument)
            return
        layout, array = layout.viewed(array.shape, view, argument), result
        assert layout == (array.flat[0], element_strides(array))


@pytest.mark.parametrize("length", [512, 513, 529, 536, 543])
@pytest.mark.parametrize("dtype", [tg.float32, tg.float64])
def test_long_formulas_on_long_rows_with_any_tail(length, dtype, backend):
    def step(x):
        y = (x[:, 1:] * 3).tanh()
        return y, y > 0, x[:, ::2].exp().sum(), x[:, 1:].softmax(1), y.exp().amax(0)

    compiled = tg.compile(step)
    for _ in range(3):
        x = tg.randn(3, length + 1, dtype=dtype)
        tg.testing.assert_close(compiled(x), step(x))
    assert compiled.backend == backend
