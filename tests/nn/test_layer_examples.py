"""The CNN and transformer examples, on small data that they can learn in a moment."""

import gzip
import runpy
import struct
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    return runpy.run_path(str(EXAMPLES / name))["main"]([str(argument) for argument in arguments])


def idx(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


@pytest.fixture
def folder(tmp_path):
    """Noisy pictures whose class is the row that is bright. Only the images are gzipped."""
    rng = np.random.default_rng(0)
    for split, count in ("train", 640), ("t10k", 100):
        images, labels = rng.integers(100, size=(count, 8, 12)), rng.integers(4, size=count)
        images[np.arange(count), 2 * labels] += 150
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(idx(labels))
    return tmp_path


def test_cnn_learns_from_a_folder_of_idx_files(folder):
    assert run("fashion_mnist.py", folder, "--epochs", 4) > 0.95


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("train-images-idx3-ubyte.gz", lambda data: data[:100], "cannot be read"),
        ("train-images-idx3-ubyte.gz", lambda data: b"<html>", "cannot be read"),
        ("train-labels-idx1-ubyte", lambda data: b"<html>", "not an IDX file"),
        ("train-labels-idx1-ubyte", lambda data: data[:-1], "holds 639 values"),
        ("t10k-labels-idx1-ubyte", lambda data: idx(np.ones(3)), "100 t10k images but 3 labels"),
    ],
)
def test_cnn_names_what_is_wrong_with_a_file(folder, capsys, name, damage, message):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(SystemExit):
        run("fashion_mnist.py", folder)
    assert message in capsys.readouterr().err


def test_cnn_says_where_to_get_missing_data(tmp_path, capsys):
    with pytest.raises(SystemExit):
        run("fashion_mnist.py", tmp_path)
    assert "apt install dataset-fashion-mnist" in capsys.readouterr().err


def test_transformer_learns_a_text_that_needs_context(tmp_path, capsys):
    (tmp_path / "text").write_text("añaña aaña " * 60, "utf-8")
    # Knowing only the last character, the best that can be done is 0.55 nats.
    assert run("char_transformer.py", tmp_path / "text", "--steps", 100) < 0.2
    assert "añaña aaña añaña" in capsys.readouterr().out


def test_transformer_reads_pythons_own_text_by_default():
    assert run("char_transformer.py", "--steps", 10) < 4  # Guessing evenly gives over 4.5.


@pytest.mark.parametrize(("content", "message"), [(b"brief", "5 characters"), (b"\xff", "UTF-8")])
def test_transformer_refuses_a_useless_file(tmp_path, capsys, content, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit):
        run("char_transformer.py", tmp_path / "text")
    assert message in capsys.readouterr().err.splitlines()[-1]
