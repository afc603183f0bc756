"""Panels, chunks and layouts never change a result. Small limits bring them all into play."""

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd.nn import functional as F

codegen = pytest.importorskip("tinygrad_gd.compiler.cpu.codegen")
pytestmark = pytest.mark.usefixtures("small_limits")


def product(pick):
    m, k, n = (pick(1, 5, 16, 37, 70) for _ in range(3))
    stack, flip = pick((), (), (3,)), pick(True, False)
    shapes = (*stack, m, k), (n, k) if flip else (*stack, k, n)
    return lambda a, b: (a @ (b.T if flip else b)).log_softmax(-1), shapes


def convolution(pick):
    groups, c, d = pick((1, 3, 20), (1, 20, 35), (1, 16, 2), (2, 9, 17), (18, 1, 1))
    options = {"stride": pick(1, 2), "padding": pick(0, 1), "groups": groups}
    kernel, is_transposed = pick((1, 1), (3, 3), (2, 4)), pick(True, False)
    weight = (groups * c, d) if is_transposed else (groups * d, c)

    def layers(x, w):
        maps = (F.conv_transpose2d if is_transposed else F.conv2d)(x, w, **options)
        return F.max_pool2d(F.batch_norm(maps, None, None, training=True).tanh(), 2, 1 + c % 2)

    return layers, ((pick(1, 3), groups * c, pick(6, 7), pick(7, 18)), (*weight, *kernel))


def embedding(pick):
    rows = tg.randint(-40, 40, pick((7,), (3, 9)))
    return lambda table, w: table[rows] * w, ((40, 17), (17,))


def check(family, seed):
    rng = np.random.default_rng(seed)
    function, shapes = family(lambda *options: options[rng.integers(len(options))])
    dtype, tolerance = (tg.float64, 1e-9) if seed % 3 == 2 else (tg.float32, 2e-4)

    def step(*given):
        leaves = [x.detach().requires_grad_() for x in given]
        result = function(*leaves)
        return result.detach(), *tg.autograd.grad((result**3).sum(), leaves)

    compiled = tg.compile(step)
    for _ in range(3):
        given = [tg.randn(shape, dtype=dtype) for shape in shapes]
        for ours, theirs in zip(compiled(*given), step(*given)):
            scale = max(1, theirs.abs().max().item())
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 0, tolerance * scale)
    assert compiled.backend == "native"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("family", [product, convolution, embedding])
def test_values_and_gradients(family, seed):
    check(family, seed)
