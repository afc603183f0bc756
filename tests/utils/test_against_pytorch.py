"""Splits, samplers and loaders give PyTorch's batches, and leave its random stream."""

import collections

import numpy as np
import pytest
from support import assert_same

import tinygrad_gd as tg

Pair = collections.namedtuple("Pair", "left right")
SAMPLES = [
    collections.OrderedDict(
        numbers=(i, i / 3, i > 2, np.float32(i), np.int32(i), np.float64(i), np.bool_(i)),
        nested=[np.full((2, 1), i, np.uint8), Pair(f"name {i}", {"x": np.ones(2) * i})],
        text=str(i),
    )
    for i in range(7)
]


def stream(data, sized):
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(SAMPLES)

    return type("Sized", (Stream,), {"__len__": lambda _: 7})() if sized else Stream()


class Batched(list):
    def __getitems__(self, indices):
        return [-i for i in indices]


# Each takes the library's utils.data, a table of 23 rows, and a generator or None.
LOADERS = {
    "counts": lambda d, t, g: d.DataLoader(d.random_split(t, [9, 0, 14], *[g] * bool(g))[2], 4),
    "fractions": lambda d, t, g: d.DataLoader(d.random_split(t, [0.3, 0.3, 0.4])[1], 4, True),
    "shuffle": lambda d, t, g: d.DataLoader(t, 5, True, generator=g),
    "drop_last": lambda d, t, g: d.DataLoader(t, 5, True, generator=g, drop_last=True),
    "replacement": lambda d, t, g: d.DataLoader(t, 8, sampler=d.RandomSampler(t, True, 70, g)),
    "fewer": lambda d, t, g: d.DataLoader(t, 8, sampler=d.RandomSampler(t, False, 9, g)),
    "more": lambda d, t, g: d.DataLoader(t, 8, sampler=d.RandomSampler(t, False, 46, g)),
    "some": lambda d, t, g: d.DataLoader(t, 2, sampler=d.SubsetRandomSampler([7, -1, 2], g)),
    "weighted": lambda d, t, g: d.DataLoader(
        t, 8, sampler=d.WeightedRandomSampler(range(23), 40, generator=g)
    ),
    "weighted once": lambda d, t, g: d.DataLoader(
        t, 8, sampler=d.WeightedRandomSampler(np.arange(23) / 7, 9, False, g)
    ),
    "unbatched": lambda d, t, g: d.DataLoader(t, None, True, generator=g),
    "unbatched samples": lambda d, t, g: d.DataLoader(SAMPLES, None),
    "lists as indices": lambda d, t, g: d.DataLoader(
        t, None, sampler=d.BatchSampler(d.RandomSampler(t, generator=g), 6, False)
    ),
    "structures": lambda d, t, g: d.DataLoader(SAMPLES, 3, True, generator=g),
    "stream": lambda d, t, g: d.DataLoader(stream(d, False), 3),
    "sized stream": lambda d, t, g: d.DataLoader(stream(d, True), 3, drop_last=True),
    "unbatched stream": lambda d, t, g: d.DataLoader(stream(d, True), None, collate_fn=len),
    "joined": lambda d, t, g: d.DataLoader(t + d.Subset(t, [3, 1]) + t, 9, True),
    "getitems": lambda d, t, g: d.DataLoader(Batched(range(5)), 2),
}


def containers(batch):
    items = batch.values() if isinstance(batch, dict) else batch
    return isinstance(batch, dict | list | tuple) and (type(batch), list(map(containers, items)))


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("name", LOADERS)
def test_two_epochs(name, own_generator, torch):
    def run(lib):
        lib.manual_seed(3)
        generator = lib.Generator().manual_seed(4) if own_generator else None
        table = lib.utils.data.TensorDataset(lib.randn(23, 2), lib.arange(23))
        loader = LOADERS[name](lib.utils.data, table, generator)
        facts = loader.batch_size, name == "stream" or len(loader)
        return [*loader, *loader, facts, lib.rand(1), lib.rand(1, generator=generator)]

    ours, theirs = run(tg), run(torch)
    assert_same(ours, theirs)
    assert containers(ours) == containers(theirs)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("rows", "ranks"), [(12, 3), (23, 3), (2, 5)])
def test_distributed_sampler(rows, ranks, shuffle, drop_last, torch):
    def shares(lib):
        for rank in range(ranks):
            sampler = lib.utils.data.distributed.DistributedSampler(
                range(rows), ranks, rank, shuffle, 7, drop_last
            )
            yield len(sampler), list(sampler)
            sampler.set_epoch(4)
            yield list(sampler)

    assert list(shares(tg)) == list(shares(torch))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda d: d.random_split(range(5), [2, 2]),
        lambda d: d.random_split(range(5), [1.5, -0.5]),
        lambda d: d.DataLoader(stream(d, True), shuffle=True),
        lambda d: d.DataLoader([1], None, drop_last=True),
        lambda d: d.DataLoader([1], sampler=np.arange(2), batch_sampler=[[0]]),
        lambda d: d.DataLoader([1], num_workers=-1),
    ],
)
def test_both_refuse(mistake, torch):
    for lib in tg, torch:
        with pytest.raises(ValueError):
            mistake(lib.utils.data)
