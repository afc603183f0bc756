"""Deep graphs, long loops and threads."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_same, leaf

import tinygrad_gd as tg


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def chain(length):
    x = y = leaf(1.0, tg.float64)
    for _ in range(length):
        y = y * 1.0 + x
    return x, y


def test_a_long_chain_runs_backward_and_is_freed(without_collector):
    x, y = chain(25_000)
    oldest = weakref.ref(x._node)
    y.backward()
    assert x.grad.item() == 25_001
    del x, y
    assert oldest() is None


def test_the_backward_pass_makes_a_fixed_number_of_calls_per_op():
    def calls(length):
        y, events = chain(length)[1], []
        gc.collect()  # Finalisers of other tests' garbage would count too.
        sys.setprofile(lambda *event: events.append(None))
        y.backward()
        sys.setprofile(None)
        return len(events)

    calls(1)
    assert calls(3000) - calls(2000) == calls(2000) - calls(1000)


def trainer(seed):
    generator = tg.Generator().manual_seed(seed)
    model = tg.nn.Sequential(tg.nn.Linear(3, 4), tg.nn.Tanh(), tg.nn.Linear(4, 1))
    optimizer = tg.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step():
        x = tg.randn(8, 3, generator=generator)
        optimizer.zero_grad()
        out = model(x).clone()
        out[:4] *= 2
        (out - x[:, :1]).square().mean().backward()
        optimizer.step()

    return model, step


def test_memory_stays_flat_without_the_garbage_collector(without_collector):
    _, step = trainer(0)
    blocks = []
    for count in 2500, 1000:  # Python's lists of spare tuples take a while to fill.
        for _ in range(count):
            step()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 250  # One object kept per step would be 1000.


def test_two_threads_train_two_models_as_each_would_alone():
    def train(index, model, step, meet):
        for _ in range(50):
            with tg.set_grad_enabled(index == 0):  # Thread 0 trains while thread 1 is in no_grad.
                meet()
                step() if index == 0 else model(tg.ones(3))
                meet()
            step()
        return model.state_dict()

    def jobs():
        tg.manual_seed(0)
        return [(index, *trainer(index)) for index in range(2)]

    alone = [train(*job, lambda: None) for job in jobs()]
    barrier = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        assert_same(list(pool.map(lambda job: train(*job, barrier.wait), jobs())), alone)
