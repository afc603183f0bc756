"""`load` on what `torch.save` writes."""

import argparse
import io
import os
import pickle
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from support import assert_same

import tinygrad_gd as tg

DATA = Path(__file__).parent.parent / "data"
ZIPPED = (DATA / "pytorch_zipped.pt").read_bytes()


@pytest.fixture(params=[(True, 2), (False, 2), (True, 4), (False, 4)], ids=str)
def across(request, torch):
    """Saves with PyTorch, in one format and pickle protocol, and loads here."""

    def across(value):
        (zipped, protocol), file = request.param, io.BytesIO()
        torch.save(value, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        return tg.load(io.BytesIO(file.getvalue()), weights_only=False)

    return across


@pytest.mark.parametrize("name", ["pytorch_zipped.pt", "pytorch_legacy.pt"])
def test_a_file_opens_without_pytorch(name):
    loaded, table = tg.load(DATA / name), tg.arange(6.0).reshape(2, 3)
    tensors = [*loaded["model"].values(), *map(loaded.get, ["half", "brain", "mask", "steps"])]
    assert_same(tensors, [table, table[:, 1], table / 4, table.T, table > 2, tg.tensor(7)])
    assert type(tensors[0]) is tg.nn.Parameter and tensors[0].requires_grad
    assert loaded["plain"] == [None, True, -1.5, 2**70, "é", b"\xff", (1, {2})]
    assert repr(loaded["about"]) == repr((table.shape, table.dtype, table.device))
    assert (loaded["best"], loaded["losses"].tolist()) == (0.25, [3, 2])
    assert loaded["milestones"] == {30: 1, 80: 1}


def test_tensors_of_any_type_and_layout(across, torch):
    cube = torch.randn(3, 4, 5) * 50
    views = [cube, cube.permute(2, 0, 1), cube[1:, ::2, 3], cube[1, 2, 3], cube[:, :0]]
    views += [cube[0, 0].expand(2, 5), cube.unfold(2, 3, 1), torch.zeros(0), torch.zeros(0).long()]
    names = "double", "long", "int", "short", "int8", "uint8", "bool"
    views += [cube.abs().to(getattr(torch, name)) for name in names]
    assert_same(across(views), views)


def test_plain_values_and_numpy(across, torch):
    table = np.arange(6).reshape(2, 3)
    plain = [{1: (), (2, "a"): frozenset([3])}, {4}, b"", -(2**80), float("inf"), [*range(3000)]]
    plain += [table, table.T, table[:0], np.float32(0.1), np.bool_(True), np.array(2.5)]
    plain += [frozendict(), frozendict(a={frozendict(b=1): 2})]
    assert repr(across(plain)) == repr(plain)
    assert across(table.astype(">f4")).tolist() == table.tolist()
    assert across(defaultdict(list, loss=[1.0])) == {"loss": [1.0]}
    assert across(torch.__version__) == str(torch.__version__)


def test_shared_memory_stays_shared_and_watched(across, torch):
    weight = torch.ones(2, 2, requires_grad=True)
    first, again, row = across([weight, weight, weight.detach()[1]])
    loss = (first * first).sum()
    row.zero_()
    assert first is again and first.tolist() == [[1, 1], [0, 0]]
    with pytest.raises(RuntimeError, match=r"in-?place"):
        loss.backward()


def test_a_run_of_pytorch_s_is_resumed(across, torch):
    def build(t):
        model = t.nn.Sequential(t.nn.Linear(3, 4), t.nn.BatchNorm1d(4), t.nn.Linear(4, 1)).double()
        optimizer = t.optim.Adam(model.parameters(), 0.1, eps=1e-3)
        return model, optimizer, t.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])

    def train(t, model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            model(t.arange(15).double().reshape(5, 3).sin()).square().sum().backward()
            optimizer.step()
            scheduler.step()
        return model.state_dict()

    ours, theirs = build(tg), build(torch)
    train(torch, *theirs)
    for part, state in zip(ours, across([part.state_dict() for part in theirs])):
        part.load_state_dict(state)
    assert_same(train(tg, *ours), train(torch, *theirs))


def test_any_other_name_is_refused_and_named(across, torch, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for value, words in [
        (Trap(), r"\.mkdir'.*never runs code"),
        (argparse.Namespace(), "argparse.Namespace"),
        (torch.nn.Linear(1, 1), r"linear\.Linear.*state_dict\(\)"),
        (torch.ones(1) * 1j, "ComplexFloatStorage"),
        (torch.eye(2).to_sparse(), "sparse"),
        (np.array([None]), "not numbers"),
        (torch.Size, "a class"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            across({"weight": torch.ones(2), "other": value})
    assert not os.listdir(tmp_path)


def archive(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as zipped:
        for name, data in members.items():
            zipped.writestr(f"run/{name}", data)
    return io.BytesIO(file.getvalue())


def one_tensor(offset, shape, strides, count=6, data=bytes(24), place="cpu"):
    """Return the members of a file, written by hand since PyTorch would check the numbers."""

    def pushed(*values):
        return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)

    storage = b"(" + pushed("storage") + b"ctorch\nFloatStorage\n" + pushed("0", place, count)
    call = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"tQ"
    return {"data.pkl": call + pushed(offset, shape, strides, False, {}) + b"tR.", "data/0": data}


def test_a_compressed_file_from_a_big_endian_gpu():
    members = one_tensor(1, (2,), (3,), data=np.arange(6, dtype=">f4").tobytes(), place="cuda:1")
    file = archive(members | {"byteorder": b"big"}, zipfile.ZIP_DEFLATED)
    assert tg.load(file).tolist() == [1, 4]


DOUBLING = b"K\0q\0" + b"h\0\x86q\0" * 60  # t = (t, t), sixty times over.
COPYING = pickle.dumps([*range(9000)], 2)[:-1] + b"c__builtin__\nset\nq\1" + b"h\1h\0\x85R" * 9000


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (one_tensor(1, (2, 3), (3, 1)), "outside the 6 elements"),
        (one_tensor(0, (2, 3), (4, 1)), "outside"),
        (one_tensor(0, (2,), (-1,)), "outside"),
        (one_tensor(0, (5,), (2**62,)), "outside"),
        (one_tensor(6, (), ()), "outside"),
        (one_tensor(-1, (1,), (1,)), "whole number"),
        (one_tensor(0, (-1,), (1,)), "whole number"),
        (one_tensor(0, (2, 3), (1,)), "strides"),
        (one_tensor(0, (7,), (1,), count=7), "7 elements has 24 bytes"),
        (one_tensor(0, (1,), (1,), count=10**12), "limit"),
        (one_tensor(0, (1,), (1,), count=10**7, data=bytes(4 * 10**7)), "limit"),
        ({"data.pkl": one_tensor(0, (1,), (1,))["data.pkl"]}, "damaged.*data/0"),
        ({"data.pkl": b"N" + b"\x85" * 100_000 + b"."}, "over 100 levels"),
        ({"data.pkl": b"]q\0h\0a."}, "holds itself"),
        ({"data.pkl": b"}" + DOUBLING + b"Ns."}, "over 1000 parts"),
        ({"data.pkl": COPYING + b"."}, "limit"),
        ({"data.pkl": b"\x8e" + (2**60).to_bytes(8, "little")}, "damaged"),
        ({"data.pkl": b"ctorch\nfloat32\n}b."}, "given attributes"),
        ({"weights.npy": b""}, "without the data.pkl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_checked_before_it_is_believed(members, words):
    with pytest.raises(RuntimeError, match=words):
        tg.load(archive(members, zipfile.ZIP_DEFLATED))


def test_changed_bytes_in_a_zipped_tensor_are_noticed():
    three = np.float32(3).tobytes() + np.float32(4).tobytes()
    with pytest.raises(RuntimeError, match=r"damaged.*CRC"):
        tg.load(io.BytesIO(ZIPPED.replace(three, bytes(8))))


def test_an_ordinary_pickle_is_called_one():
    with pytest.raises(RuntimeError, match=r"torch\.save did not write it"):
        tg.load(io.BytesIO(pickle.dumps({"epoch": 1})))
