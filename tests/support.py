"""Comparisons and measurements that many tests share."""

import gc
import tracemalloc
from typing import NamedTuple

import numpy as np

import tinygrad_gd as tg
from tinygrad_gd.utils.data import DataLoader, TensorDataset


def leaf(values, dtype=None):
    return tg.tensor(values, dtype=dtype, requires_grad=True)


class Memory(NamedTuple):
    left: int
    peak: int


def memory_of(function):
    """Return the bytes that a call allocates. No cycle is collected meanwhile."""
    gc.disable()
    tracemalloc.start()
    try:
        function()
        return Memory(*tracemalloc.get_traced_memory())
    finally:
        tracemalloc.stop()
        gc.enable()


def assert_same(ours, theirs):
    """Compare tensors, or nests of them, from any two libraries: shape, dtype and values."""
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b)
    elif hasattr(theirs, "detach"):
        a, b = ours.detach().numpy(), theirs.detach().numpy()
        rtol, atol = (1e-4, 1e-5) if b.dtype == np.float32 else (1e-9, 1e-11)
        np.testing.assert_allclose(a, b, rtol, atol, strict=True)
    else:
        assert ours == theirs


def values_and_gradients(lib, function, arrays, orders=2):
    """Return `function(lib, *tensors)` and its gradients of each order, along fixed directions."""
    inputs = [lib.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    results = [function(lib, *inputs)]
    outputs, rng = list(results), np.random.default_rng(0)
    floats = [x for x in inputs if x.requires_grad]
    for _ in range(orders):
        total = sum((x * 0).sum() for x in floats)
        for out in outputs:
            total = total + (out * lib.tensor(rng.normal(size=tuple(out.shape)))).sum()
        outputs = lib.autograd.grad(total, floats, create_graph=True)
        results += outputs
    return results


def regression_loader(rows=23, features=3, batch_size=5, outputs=1, dtype=np.float32, **options):
    rng = np.random.default_rng(0)
    X, y = (rng.normal(size=(rows, n)).astype(dtype) for n in (features, outputs))
    return DataLoader(TensorDataset(X, y), batch_size, **{"shuffle": True} | options)


def hand_written_loop(model, loss_fn, optimizer, loader, epochs, scheduler=None):
    losses = []
    for _ in range(epochs):
        for *inputs, target in loader:
            optimizer.zero_grad()
            loss = loss_fn(model(*inputs), target)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        if scheduler is not None:
            scheduler.step()
    return losses


def assert_fit_matches_loop(build, backend, epochs=4):
    """`build()` gives (model, loss_fn, optimizer, loader), and perhaps a scheduler after those."""

    def outcome(train):
        tg.manual_seed(0)
        np.random.seed(0)
        model, loss_fn, optimizer, loader, scheduler = (*build(), None)[:5]
        losses = train(model, loss_fn, optimizer, loader, epochs=epochs, scheduler=scheduler)
        grads = [parameter.grad for parameter in model.parameters()]
        return losses, [model.state_dict(), grads, optimizer.state_dict(), tg.rand(1)]

    losses, expected = outcome(hand_written_loop)
    history, state = outcome(tg.fit)
    assert history.backend == backend, history.reason
    assert_same(state, expected)
    assert_same(tg.tensor(history.batch_losses).float(), tg.tensor(losses))
    return history
