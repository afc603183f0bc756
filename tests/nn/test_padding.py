"""Padding with an axis's own elements copies them, so even its gradient has no rounding."""

import itertools

import pytest

import tinygrad_gd as tg


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_every_pair_of_widths_matches_pytorch_exactly(torch, mode):
    widths = range(-1, 4)
    for pad in itertools.product(widths, widths, [0, 2], [1]):
        found = []
        for lib in tg, torch:
            x = lib.arange(30.0).reshape(2, 3, 5).requires_grad_()
            out = lib.nn.functional.pad(x, pad, mode)
            out.view(-1).backward(lib.arange(float(out.numel())))
            found.append([out.tolist(), x.grad.tolist()])
        assert found[0] == found[1], pad


def test_widths_may_be_tensors_that_change_and_the_batch_may_be_empty():
    width, x = tg.tensor(1), tg.tensor([[1, 2, 3]])
    assert tg.nn.functional.pad(x, (width, 0), "reflect").tolist() == [[2, 1, 2, 3]]
    assert tg.nn.functional.pad(x, (width.add_(1), 0), "reflect").tolist() == [[3, 2, 1, 2, 3]]
    assert tg.nn.functional.pad(x[None][:0], (1, 1), "replicate").shape == (0, 1, 5)


def test_wrapping_round_more_than_is_left_after_cutting_is_refused():
    with pytest.raises(RuntimeError, match="can add at most 1"):
        tg.nn.functional.pad(tg.ones(1, 2), (-1, 2), "circular")
