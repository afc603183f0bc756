"""Copies, loaders, other libraries and files, used a little differently from the usual."""

import collections
import copy
import io
import random

import numpy as np
import pytest
from support import assert_same, leaf

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.utils import data


@pytest.mark.parametrize("make", [tg.zeros, lambda *s: tg.from_numpy(np.zeros((9, 9))[:2, 6:])])
def test_deep_copies_of_views_share_their_copied_memory(make):
    base = make(2, 3)
    column, whole, stretched = copy.deepcopy([base[:, 1], base, base[0].expand(4, 3)])
    column.add_(1)
    assert whole.tolist() == [[0, 1, 0]] * 2 == stretched[:2].tolist() and not base.any()


def test_detaching_in_place_leaves_earlier_views_in_the_graph():
    w = leaf([1.0, 1.0])
    last = (hidden := w * 2)[-1]
    hidden.detach_().requires_grad_()
    (last * 3).backward()
    assert w.grad.tolist() == [0, 6] and hidden.grad is None


def test_subsets_pass_batches_of_indices_on():
    class Store(data.Dataset):
        def __getitems__(self, indices):
            return [10 * index for index in indices]

    inner = data.Subset(data.Subset(Store(), [5, 0, 2]), [2, 0])
    assert next(iter(data.DataLoader(inner, 2))).tolist() == [20, 50]


@pytest.mark.parametrize("replacement", [False, True])
def test_an_endless_sampler_draws_as_it_goes(replacement):
    rows = data.TensorDataset(tg.arange(5))
    loader = data.DataLoader(rows, 7, sampler=data.RandomSampler(rows, replacement, 10**13))
    assert next(iter(loader))[0].shape == (7,)


class Noisy:
    shift = 0

    def __init__(self, lib):
        self.lib = lib.__name__

    def __len__(self):
        return 7

    def __getitem__(self, index):
        drawn = __import__(self.lib).rand(1).item(), np.random.rand(), random.random()
        return np.array([index, self.shift, *drawn])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(__import__("os"), "fork"), reason="PyTorch's workers must fork")
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_give_pytorch_s_samples(torch, persistent):
    def epochs(lib, **options):
        def start(number):
            lib.utils.data.get_worker_info().dataset.shift = 10 + number

        lib.manual_seed(0)
        options |= {"worker_init_fn": start, "persistent_workers": persistent}
        loader = lib.utils.data.DataLoader(Noisy(lib), 2, True, num_workers=2, **options)
        return [list(loader), list(loader), lib.rand(1), loader.dataset.shift]

    assert_same(epochs(tg), epochs(torch, multiprocessing_context="fork"))


def test_a_stream_that_shares_itself_out_gives_each_sample_once():
    class Stream(data.IterableDataset):
        def __iter__(self):
            worker = data.get_worker_info()
            return iter(range(worker.id, 5, worker.num_workers))

    assert tg.cat(list(data.DataLoader(Stream(), 2, num_workers=3))).tolist() == [0, 1, 2, 3, 4]


def test_numpy_calls_with_lists_and_deques():
    zero, queue = tg.zeros(1, dtype=tg.float64), collections.deque([leaf([1.0, 2.0])] * 3)
    results = np.add(zero, [0.1]), np.where([False], zero, [0.1]), np.clip(zero, [0.1], None)
    assert [x.item() for x in results] == [0.1] * 3
    assert np.stack(queue).requires_grad and tg.tensor(queue).shape == (3, 2)
    assert np.concatenate(collections.deque([zero] * 2)).tolist() == [0, 0]


def test_dlpack_shares_memory_both_ways(torch):
    ours, theirs = tg.zeros(2, 3).T, torch.zeros(3, 2).T
    torch.from_dlpack(ours)[0] += 1
    np.from_dlpack(ours)
    tg.from_dlpack(theirs)[0] += 1
    assert (ours.sum().item(), theirs.sum().item()) == (2, 3)
    for bad in leaf([1.0]), tg.from_numpy(np.zeros(3)[::-1]):
        with pytest.raises(BufferError):
            torch.from_dlpack(bad)


@pytest.mark.parametrize("room", [100, 10**6])
def test_short_writes_are_continued_or_reported(room):
    class Trickle(io.BytesIO):
        def write(self, chunk):
            return super().write(chunk[: min(7, room - self.tell())])

    if room == 100:
        with pytest.raises(OSError, match="only 100"):
            tg.save(tg.ones(50), Trickle())
    else:
        tg.save(tg.ones(50), file := Trickle())
        assert tg.load(io.BytesIO(file.getvalue())).sum() == 50


def test_batch_norm_loads_without_its_counter():
    model = nn.Sequential(nn.BatchNorm1d(2))
    state = {name: x + 3 for name, x in model.state_dict().items() if x.ndim}
    assert not any(model.load_state_dict(state)) and model[0].running_var.tolist() == [4, 4]


@pytest.mark.parametrize(
    "call",
    [
        lambda w: nn.GRU(3, 5, batch_first="False"),
        lambda w: nn.LSTM(3, 5, bias=0),
        lambda w: nn.RNN(0, 5),
        lambda w: nn.RNN(3.0, 5),
        lambda w: nn.BatchNorm1d(2, eps=0)(tg.ones(2, 2)),
        lambda w: tg.optim.SGD([w], tg.ones(2)),
        lambda w: tg.optim.SGD([w, ("b", w.detach())]),
        lambda w: tg.optim.Adam([w], betas=(0.9, tg.tensor(0.9))),
        lambda w: nn.utils.clip_grad_norm_([w], -1.0),
        lambda w: nn.utils.clip_grad_value_([w], -1.0),
    ],
)
def test_senseless_options_are_refused(call):
    with pytest.raises((TypeError, ValueError)):
        call(leaf([1.0]))
