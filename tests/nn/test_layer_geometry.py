"""Random sizes, strides and paddings give what PyTorch gives, or an error where it gives one."""

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import assert_same

import tinygrad_gd as tg


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def compare(torch, size, call):
    def run(lib):
        lib.manual_seed(0)
        x = lib.rand(2, 2, *size, dtype=lib.float64).requires_grad_()
        try:
            output = call(lib, lib.nn.functional, x)
        except RuntimeError:
            return ["refused"]
        return [output, *lib.autograd.grad(output, x, lib.rand(tuple(output.shape)).double())]

    assert_same(run(tg), run(torch))


@settings(max_examples=100)
@given(pairs(2, 9), pairs(1, 4), pairs(1, 4), pairs(0, 1), pairs(1, 2), st.booleans())
def test_max_pool(torch, size, kernel, stride, padding, dilation, ceil_mode):
    compare(
        torch, size, lambda _, F, x: F.max_pool2d(x, kernel, stride, padding, dilation, ceil_mode)
    )


@settings(max_examples=100)
@given(pairs(1, 9), pairs(1, 4), pairs(1, 4), pairs(0, 1), st.booleans(), st.booleans())
def test_avg_pool(torch, size, kernel, stride, padding, ceil_mode, count_pad):
    compare(
        torch, size, lambda _, F, x: F.avg_pool2d(x, kernel, stride, padding, ceil_mode, count_pad)
    )


@settings(max_examples=100)
@given(pairs(1, 5), pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(0, 1), pairs(1, 2))
def test_transposed_convolution(torch, size, kernel, stride, padding, extra, dilation):
    def call(lib, F, x):
        weight, bias = lib.rand(2, 3, *kernel).double(), lib.rand(3).double()
        return F.conv_transpose2d(x, weight, bias, stride, padding, extra, 1, dilation)

    compare(torch, size, call)


@settings(max_examples=100)
@given(
    pairs(2, 12),
    st.sampled_from([0.5, 0.7, 1, 1.05, 1.5, 2, 2.1, 3]),
    st.sampled_from(["nearest", "nearest-exact", "area", "bilinear", "bicubic"]),
)
def test_interpolate(torch, size, factor, mode):
    assume((mode, factor) != ("bicubic", 1.05))  # PyTorch's gradient disagrees with its own values.
    compare(torch, size, lambda _, F, x: F.interpolate(x, scale_factor=factor, mode=mode))
