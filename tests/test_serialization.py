"""`save` and `load`."""

import io
import json
import os
import pickle
import random
import stat
import subprocess
import sys
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import assert_same, hand_written_loop, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.serialization.structure import STRUCTURE_KEY, VERSION_KEY

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    """A file that holds an earlier checkpoint."""
    tg.save({"epoch": 1, "weight": tg.ones(100)}, tmp_path / "run.pt")
    return tmp_path / "run.pt"


def through_a_file(value):
    file = io.BytesIO()
    tg.save(value, file)
    file.seek(0)
    return tg.load(file)


table = tg.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    "value",
    [
        table, table.T, table[:, ::2], table.sum(), table[:0], table[0].expand(2, 4), table > 3,
        table.long(), table.double(), nn.Parameter(table), nn.Parameter(table, False),
        tg.tensor([tg.nan, -tg.inf], requires_grad=True),
        None, {}, [True, 1, 1.0, -0.0, 0.1 + 0.2, 2**100, tg.inf, -tg.inf, tg.nan, "nan", 'é\n"'],
        {0: (1, [2]), "0": {3}, (1, "a"): b"\xff\0", None: 1.5, 2.5: frozenset([1])},
        {"a.b": table, "a": {"b": -table}, "": table + 1, "__metadata__": table + 2},
        {"tensor": ["x", False]}, {"tied": table, "again": table}, OrderedDict(b=1, a=table),
        frozendict(a=table, b={frozendict(c=1): 2}),
        Counter([3, 3, 5]), [table.shape, table.dtype, table.device],
        [np.float64(0.1), np.float32(0.1), np.int64(3), np.bool_(True), np.array(2.0)],
        np.arange(6, dtype=np.uint16).reshape(2, 3)[::-1].T, np.random.RandomState(0).get_state(),
        np.random.default_rng(0).bit_generator.state, random.Random(0).getstate(),
    ],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
def test_value_comes_back_with_its_types(value):
    assert repr(through_a_file(value)) == repr(value)


def test_loaded_tensors_can_be_written_to():
    first, second = through_a_file([table, table])
    assert (first.add_(1) - second).tolist() == [[1.0] * 4] * 3


def test_big_endian_array_keeps_its_values():
    assert through_a_file(np.array([1, 2], ">f4")).tolist() == [1, 2]


def test_version_1_file_still_opens():
    loaded = tg.load(Path(__file__).parent / "data" / "checkpoint_v1.safetensors")
    model = nn.Linear(2, 1)
    optimizer = tg.optim.SGD(model.parameters())
    model.load_state_dict(loaded.pop("model"))
    optimizer.load_state_dict(loaded.pop("optimizer"))
    assert model(tg.tensor([1.0, 10.0])).tolist() == [2.25 + 0.25 * 10 + 0.75]
    assert optimizer.state[model.weight]["momentum_buffer"].tolist() == [[1.0, 2.0]]
    assert loaded == {"epoch": 3, "best": tg.inf, "sizes": (2, 1), "losses": {0: np.float32(0.5)}}


def test_anything_but_a_module_is_still_written_as_version_1():
    def contents(data):  # safetensors writes the two entries of the metadata in either order.
        end = 8 + int.from_bytes(data[:8], "little")
        return len(data), json.loads(data[8:end]), data[end:]

    original = (Path(__file__).parent / "data" / "checkpoint_v1.safetensors").read_bytes()
    tg.save(tg.load(io.BytesIO(original)), file := io.BytesIO())
    assert contents(file.getvalue()) == contents(original)


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "LBFGS"]
)
def test_resuming_continues_bit_for_bit(path, name):
    def build():
        model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 1))
        options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(name, {})
        optimizer = getattr(tg.optim, name)(model.parameters(), lr=0.02, **options)
        return model, optimizer, tg.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.5)

    def train(model, optimizer, scheduler):
        def closure():
            optimizer.zero_grad()
            (loss := nn.functional.mse_loss(model(x + tg.randn(3)), y)).backward()
            return loss

        for _ in range(2):
            for x, y in regression_loader():  # noqa: B007
                optimizer.step(closure)
            scheduler.step()
        return {name: value.tolist() for name, value in model.state_dict().items()}

    unbroken = build()
    train(*unbroken)
    tg.randn(1)  # Normals come in pairs: leave one waiting.
    tg.save({"parts": [part.state_dict() for part in unbroken], "rng": tg.get_rng_state()}, path)
    expected = train(*unbroken)

    resumed, saved = build(), tg.load(path, map_location="cpu", weights_only=True)
    for part, state in zip(resumed, saved["parts"]):
        part.load_state_dict(state)
    tg.set_rng_state(saved["rng"])
    assert train(*resumed) == expected


def test_state_dict_goes_to_and_from_pytorch(torch, path):
    import safetensors.torch

    def build(nn):
        return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3), nn.Linear(3, 1))

    ours, theirs = build(nn), build(torch.nn)
    ours[2].weight = ours[0].weight
    hand_written_loop(ours, nn.MSELoss(), tg.optim.SGD(ours.parameters()), regression_loader(), 1)
    tg.save(ours.state_dict(), path)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    assert_same(ours.state_dict(), theirs.state_dict())

    ours, theirs = build(nn), build(torch.nn)
    safetensors.torch.save_file(theirs.state_dict(), path)
    ours.load_state_dict(tg.load(path))
    assert_same(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_half_precision_number_is_widened_exactly(torch, name):
    import safetensors.torch

    every = torch.arange(-(2**15), 2**15).short().view(getattr(torch, name)).reshape(256, 256)
    torch.save({"x": every}, pickled := io.BytesIO())
    for data in safetensors.torch.save({"x": every}), pickled.getvalue():
        loaded = tg.load(io.BytesIO(data))["x"].numpy()
        np.testing.assert_array_equal(loaded, every.float().numpy(), strict=True)


def test_pickle_is_not_run(path):
    class Trap:
        def __reduce__(self):
            return os.remove, (str(path),)

    with pytest.raises(RuntimeError, match="pickle"):
        tg.load(io.BytesIO(pickle.dumps(Trap())), weights_only=False)
    assert path.exists()


def test_file_cut_anywhere_is_called_truncated():
    # Among these header lengths is 128, whose first byte is also a pickle's.
    for name in ("x" * n for n in range(0, 40, 2)):
        tg.save({name: 1}, file := io.BytesIO())
        for length in range(1, file.tell()):
            with pytest.raises(RuntimeError, match="truncated"):
                tg.load(io.BytesIO(file.getvalue()[:length]))


def with_metadata(version, structure):
    keys = VERSION_KEY, STRUCTURE_KEY
    return safetensors.numpy.save({}, dict(zip(keys, (version, json.dumps(structure)))))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\n", "damaged"),
        (lambda data: b"version https://git-lfs", "not a safetensors file.*git-lfs"),
        (lambda data: with_metadata("3", None), "version 3.*Upgrade"),
        (lambda data: with_metadata("1", {"tensor": ["absent", False]}), "damaged"),
        (lambda data: safetensors.numpy.save({"x": np.ones(1, "u8")}), "no dtype U64"),
        (lambda data: safetensors.numpy.save({"x": np.ones(1, "c8")}), "no dtype C64"),
        (lambda data: with_metadata("1", {"eval": "1"}), "damaged"),
        (lambda data: with_metadata("1", {"bytes": 10**12}), "damaged"),
    ],
)
def test_unreadable_file_is_named_with_its_fault(path, spoil, words):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(RuntimeError, match=rf"run\.pt.*{words}"):
        tg.load(path)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (tg.optim.SGD([table]), r"SGD.*state_dict\(\)"),
        ({"args": [1, Path("data")]}, r"obj\['args'\]\[1\]"),
        (np.array(["text"]), "numeric arrays"),
    ],
)
def test_value_that_cannot_be_saved_leaves_the_earlier_file(path, value, words):
    with pytest.raises(TypeError, match=words):
        tg.save(value, path)
    assert tg.load(path)["epoch"] == 1


def test_swapped_arguments_and_text_files_are_named(path):
    with pytest.raises(TypeError, match=r"not dict.*save\(obj, path\)"):
        tg.save(path, {})
    with open(path) as text, pytest.raises(TypeError, match="binary mode"):
        tg.load(text)


def test_full_disk_leaves_the_earlier_file_and_no_litter(path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*run\.pt'"):
        tg.save({"epoch": 2}, path)
    assert (tg.load(path)["epoch"], os.listdir(path.parent)) == (1, ["run.pt"])


@posix
def test_save_killed_halfway_leaves_the_earlier_file(path):
    # The kernel kills the process when the file that it writes reaches the size limit.
    script = """if True:
        import resource, signal, sys, tinygrad_gd as tg
        save = tg.save
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        save(tg.ones(10_000), sys.argv[1])"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode < 0
    assert tg.load(path)["epoch"] == 1


@posix
def test_saving_keeps_links_and_permissions(path):
    link = path.with_name("latest.pt")
    link.symlink_to(path.name)
    path.chmod(0o600)
    tg.save(2, link)
    assert (link.is_symlink(), tg.load(path), stat.S_IMODE(path.stat().st_mode)) == (True, 2, 0o600)


@posix
def test_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        tg.save([1], pipe)
        assert tg.load(reader) == [1]


def test_read_only_file_is_not_replaced(path):
    path.chmod(0o400)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write to any file")
    with pytest.raises(PermissionError):
        tg.save(2, path)


def test_missing_folder_is_reported_under_the_name_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.run\.pt'"):
        tg.save(1, tmp_path / "absent" / "run.pt")
