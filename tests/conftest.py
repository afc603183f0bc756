import signal
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import tinygrad_gd as tg
from tinygrad_gd.compiler.cpu import backends
from tinygrad_gd.core import kernels

matplotlib.use("Agg")
# A shell starts its background jobs with Ctrl-C ignored, and some tests wait for one.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent.parent):
            item.add_marker(pytest.mark.filterwarnings("error"), append=False)
        if "torch" in item.fixturenames:
            item.add_marker("oracle")


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    tg.manual_seed(0)
    monkeypatch.setattr(kernels, "_tally", kernels._Tally())  # No test inherits another's kernels.
    yield
    tg.set_default_dtype(tg.float32)


@pytest.fixture
def torch():
    """PyTorch, the oracle. A test that asks for it is skipped where it is not installed."""
    return pytest.importorskip("torch")


@pytest.fixture(params=["numpy", "native"])
def backend(request, monkeypatch):
    """Run the test once on each of the compiler's back ends."""
    if request.param == "numpy":
        monkeypatch.setattr(backends, "native_backend", lambda: None)
    else:
        pytest.importorskip("llvmlite")
    return request.param
