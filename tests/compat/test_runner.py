"""The runner, against the `python` command itself."""

import subprocess
import sys

import pytest

RUNNER = "-m", "tinygrad_gd.as_torch"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "folder").mkdir()

    def run(source, *command):
        (tmp_path / "folder/script.py").write_text(source, "utf-8")
        command = command or (*RUNNER, "folder/script.py")
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True)
        return done.returncode, done.stdout.decode().strip(), done.stderr.decode()

    return run


SURROUNDINGS = """
import atexit, pickle, sys
class Mine: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine())))))
print(sys.argv, __name__, __file__, __spec__, __package__, sys.path[0], sorted(globals()))
sys.exit(7)
"""


@pytest.mark.parametrize(
    ("source", "command"),
    [
        (SURROUNDINGS, ["folder/script.py", "--help", "-m", "a b"]),
        (SURROUNDINGS.replace("__spec__,", "__spec__.name,"), ["-m", "folder.script", "-x"]),
        ("def f():\n    raise ValueError('no') from KeyError(1)\nf()", ["folder/script.py"]),
        ("x = (", ["folder/script.py"]),
        ("raise KeyboardInterrupt", ["folder/script.py"]),
    ],
)
def test_a_program_cannot_tell_it_from_python(source, command, run):
    assert run(source, *RUNNER, *command) == run(source, *command)


def test_a_missing_script_is_named(run):
    status, _, error = run("", *RUNNER, "absent.py")
    assert status == 2 and "absent.py" in error


ALIASES = """
import importlib.util, multiprocessing, sys
import torch, torch.nn.functional as F, torch.onnx, tinygrad_gd
from torch.distributions.categorical import Categorical
from torch.utils.data.dataset import Dataset

def in_child():
    return torch.Tensor.__module__

if __name__ == "__main__":
    assert torch is tinygrad_gd and F is sys.modules["tinygrad_gd.nn.functional"]
    assert F.__spec__.name == "tinygrad_gd.nn.functional"
    assert "2.8" < torch.__version__ < (3, 0) and not torch.compiler.is_compiling()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(in_child))
    import torch.nn.misspelt
"""


def test_torch_means_this_library_in_spawned_processes_too(run):
    _, printed, error = run(ALIASES)
    assert printed == "tinygrad_gd.core.tensor" and "has no torch.nn.misspelt" in error, error


def test_a_lazy_import_of_torch_works_in_the_default_kind_of_process(run):
    source = """
lazy import torch.nn.functional as F
import multiprocessing

def in_child():
    return F.__name__

if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(in_child), in_child())
"""
    _, printed, error = run(source)
    assert printed.split() == ["tinygrad_gd.nn.functional"] * 2, error


def test_the_import_alone_does_the_same_and_says_how_to_install_torchvision(run):
    source = """
import importlib.machinery, importlib.util, sys, tinygrad_gd
assert "torch" not in sys.modules
import tinygrad_gd.as_torch, torch
sys.path.clear()
print(torch is tinygrad_gd, importlib.util.find_spec("torchvision"))
import torchvision
"""
    _, printed, error = run(source, "folder/script.py")
    assert printed == "True None" and "pip install --no-deps torchvision pillow" in error


def test_a_loaded_pytorch_is_not_replaced(run):
    source = "import sys; sys.modules['torch'] = sys; import tinygrad_gd.as_torch"
    assert "PyTorch is already loaded" in run(source, "folder/script.py")[2]
