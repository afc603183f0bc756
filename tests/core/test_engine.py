"""The graph and the backward walk, with answers worked out by hand."""

import copy
import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from support import leaf

import tinygrad_gd as tg


def test_value_used_twice_gets_gradient_from_both_paths():
    x = leaf(3.0)
    square = x * x
    (square + square * square).backward()
    assert x.grad.item() == 2 * 3 + 4 * 3**3


def test_broadcast_gradients_return_to_each_operand_shape_and_dtype():
    column, row = leaf([[1.0], [2.0]]), leaf([3.0, 4.0], tg.float64)
    (column * row).sum().backward()
    assert (column.grad.tolist(), column.grad.dtype) == ([[7.0], [7.0]], tg.float32)
    assert (row.grad.tolist(), row.grad.dtype) == ([3.0, 3.0], tg.float64)


def test_gradients_accumulate_and_a_freed_graph_raises():
    x = leaf(3.0)
    y = x * 5
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 10
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()


def test_each_grad_owns_its_memory():
    a, b, seed = leaf([1.0, 2.0]), leaf([3.0, 4.0]), tg.ones(2)
    (a + b).backward(seed)
    a.grad.mul_(7)
    assert b.grad.tolist() == seed.tolist() == [1.0, 1.0]
    a.grad = b.grad = None
    ((a + b) * 2).sum().backward()
    a.grad.zero_()
    assert b.grad.tolist() == [2.0, 2.0]


def test_autograd_grad_leaves_grad_alone_and_runs_no_rule_it_does_not_need():
    a, b = leaf(2.0), leaf(3.0)
    other = b.exp()
    total = a * a + other
    other += 1  # The rule of exp would now raise.
    assert tg.autograd.grad(total, a)[0].item() == 4
    assert a.grad is None
    with pytest.raises(RuntimeError, match="allow_unused"):
        tg.autograd.grad(a * a, b)


def test_third_derivative():
    x = leaf(2.0)
    y = x**4
    for _ in range(3):
        (y,) = tg.autograd.grad(y, x, create_graph=True)
    assert y.item() == 24 * 2


def test_only_values_that_a_rule_reads_are_protected_from_writes():
    x = leaf([1.0, 2.0])
    doubled = x * 2
    total = (doubled + 1).sum()
    doubled += 5
    total.backward()
    assert x.grad.tolist() == [2.0, 2.0]
    total = (x * x).sum()
    x.data += 1
    with pytest.raises(RuntimeError, match="inplace"):
        total.backward()


def test_write_through_a_view_reaches_the_base_and_its_other_views():
    x = leaf([1.0, 2.0, 3.0])
    base = x + 0
    tail = base[1:]
    base[:2].mul_(10)
    tail.sum().backward()
    assert (tail.tolist(), x.grad.tolist()) == ([20.0, 3.0], [0.0, 10.0, 1.0])


def test_leaf_can_be_written_only_without_grad():
    x = leaf([1.0])
    with pytest.raises(RuntimeError, match="no_grad"):
        x[0] = 2
    with tg.no_grad():
        x -= 1
    assert x.tolist() == [0.0] and x.is_leaf and x.requires_grad


def test_hook_sees_and_replaces_a_gradient_until_it_is_removed():
    x = leaf(1.0)
    with x.register_hook(lambda grad: grad * 10):
        (x * 2).backward()
    (x * 2).backward()
    assert x.grad.item() == 22


def test_grad_mode_belongs_to_one_thread():
    seen = []
    with tg.no_grad():
        thread = threading.Thread(target=lambda: seen.append((leaf(1.0) * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((leaf(1.0) * 2).requires_grad)
    assert seen == [True, False]


def test_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        y = (leaf([1.0]).exp() * 2)[0]
        node = weakref.ref(y.grad_fn)
        del y
        assert node() is None
    finally:
        gc.enable()


def test_deep_copy_has_gradients_of_its_own():
    model = tg.nn.Linear(2, 1)
    twin = copy.deepcopy(model)
    twin(tg.ones(1, 2)).backward()
    assert model.weight.grad is None and twin.weight.grad.tolist() == [[1.0, 1.0]]
    assert next(twin.parameters()) is twin.weight


def test_long_float32_sum_down_the_rows_keeps_its_digits():
    total = tg.full((2_000_000, 2), 0.1).sum(0)
    np.testing.assert_allclose(total.numpy(), 200_000, rtol=1e-6)


def test_importing_loads_nothing_heavy():
    heavy = "{'matplotlib', 'llvmlite', 'tqdm', 'safetensors', 'torch', 'jax', 'pandas'}"
    program = f"import sys, tinygrad_gd as tg; tg.fit; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("keepdim", [False, True])
def test_sum_over_many_short_trailing_rows_matches_float64(keepdim):
    x = tg.rand(3, 2, 70, 20)
    expected = x.numpy().astype(np.float64).sum((0, 2, 3), keepdims=keepdim)
    total = x.sum((0, 2, 3), keepdim).numpy()
    assert total.shape == expected.shape
    np.testing.assert_allclose(total, expected, rtol=1e-6)
