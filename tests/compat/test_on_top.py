"""Other libraries on top of this one. To install them, see docs/pytorch-scripts.md."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torchvision", "einops"])),
    reason="needs torchvision and einops",
)


def results_of(folder, *runner):
    command = sys.executable, *runner, Path(__file__).with_name("on_top.py")
    subprocess.run(command, cwd=folder, env=os.environ | {"TORCH_HOME": str(folder)}, check=True)
    with np.load(folder / "results.npz") as results:
        return dict(results)


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return results_of(tmp_path_factory.mktemp("ours"), "-m", "tinygrad_gd.as_torch")


def test_tensors_are_resized_and_turned_as_pillow_does_it(ours):
    photo = Image.fromarray(ours["photo"])
    for is_v2 in False, True:
        small = ours[f"transforms {is_v2} floats Resize(9)"].transpose(1, 2, 0) * 255
        np.testing.assert_allclose(small, photo.resize((10, 9), Image.BILINEAR), atol=1)
        turned = ours[f"transforms {is_v2} bytes RandomRotation((90, 90), expand=True)"]
        assert np.array_equal(turned.transpose(1, 2, 0), np.rot90(ours["photo"]))
    assert ours["transforms boxes"].tolist() == [[[7, 1, 11, 4]]] * 2


def test_files_hold_what_was_written(ours):
    assert np.array_equal(ours["files decoded"].transpose(1, 2, 0), ours["photo"])
    assert ours["files grid"].shape == (24, 54, 3)
    assert ours["others x"].ravel().tolist() == list(range(12, 24))
    assert ours["others half"].tolist() == [1.5, -2]


def test_everything_is_as_on_pytorch(ours, torch, tmp_path):
    for name, expected in results_of(tmp_path).items():
        if expected.dtype == np.uint8:  # A float near a half can round to either neighbour.
            apart = abs(ours[name].astype(int) - expected)
            assert apart.max() <= 1 and apart.mean() < 0.01, name
        else:
            np.testing.assert_allclose(ours[name], expected, 1e-4, 1e-5, err_msg=name, strict=True)
