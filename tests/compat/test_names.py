"""Probes for hardware, import paths, and the names that are left out."""

import pickle

import pytest

import tinygrad_gd as tg


def test_there_is_no_accelerator():
    assert not any(x.is_available() for x in (tg.cuda, tg.accelerator, tg.backends.mps))
    assert tg.cuda.device_count() == tg.accelerator.device_count() == 0
    assert not tg.cuda.is_bf16_supported() and tg.accelerator.current_accelerator() is None
    for move in tg.ones(1).cuda, lambda: tg.ones(1).to("mps"), lambda: tg.rand(1, device="cuda"):
        with pytest.raises(RuntimeError, match="CPU only"):
            move()


def test_gpu_settings_leave_the_stream_alone(monkeypatch):
    before = tg.get_rng_state()
    tg.cuda.manual_seed_all(1)
    monkeypatch.setattr(tg.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(tg.backends.cuda.matmul, "allow_tf32", True)
    assert tg.equal(tg.get_rng_state(), before)


@pytest.mark.parametrize(
    ("statement", "attribute"),
    [
        ("import tinygrad_gd.linalg as found", "linalg"),
        ("from tinygrad_gd import linalg as found", "linalg"),
        ("import tinygrad_gd.backends.cudnn as found", "backends.cudnn"),
        ("from tinygrad_gd.distributions.normal import Normal as found", "distributions.Normal"),
        ("from tinygrad_gd.linalg import solve as found", "linalg.solve"),
    ],
)
def test_import_paths(statement, attribute):
    exec(statement, scope := {})
    assert scope["found"] is eval(f"tg.{attribute}")


@pytest.mark.parametrize(
    "statement",
    [
        "tg.jit", "tg.float16", "tg.linalg.eig", "tg.cuda.Stream", "tg.ones(1).half()",
        "import tinygrad_gd.fx", "from tinygrad_gd import amp", "import tinygrad_gd.onnx.utils",
        "from tinygrad_gd.utils.tensorboard import SummaryWriter",
        "from tinygrad_gd.nn import DataParallel",
    ],
)  # fmt: skip
def test_a_name_left_out_says_so(statement):
    with pytest.raises(
        ImportError if "import" in statement else AttributeError, match="on purpose"
    ):
        exec(statement)


def test_a_misspelt_name_does_not():
    with pytest.raises(AttributeError, match="has no attribute 'zeroes'"):
        _ = tg.zeroes


def test_functions_and_their_results_can_be_pickled():
    function, result = pickle.loads(pickle.dumps((tg.tanh, tg.eye(2).max(0))))
    assert function is tg.tanh and result.indices.tolist() == [0, 1]
