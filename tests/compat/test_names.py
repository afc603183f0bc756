"""Probes for hardware, import paths, and the names that are left out."""

import functools
import importlib
import pickle
import pkgutil
import subprocess
import sys

import pytest

import tinygrad_gd as tg
from tinygrad_gd.compat import paths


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
        ("from tinygrad_gd.nn.modules.module import Module as found", "nn.Module"),
        ("from tinygrad_gd.nn.modules.loss import _Loss as found", "nn.MSELoss.__base__"),
        ("from tinygrad_gd.optim.adamw import AdamW as found", "optim.AdamW"),
        ("from tinygrad_gd.autograd import no_grad as found", "no_grad"),
        ("from tinygrad_gd.nn.init import xavier_normal as found", "nn.init.xavier_normal_"),
    ],
)
def test_import_paths(statement, attribute):
    exec(statement, scope := {})
    assert scope["found"] is eval(f"tg.{attribute}")


@pytest.mark.parametrize("options", [[], ["-X", "lazy_imports=all"]])
def test_paths_and_methods_are_there_however_the_parts_were_loaded(options):
    program = """
import tinygrad_gd as tg, tinygrad_gd.distributions
tg.fit  # It loads the compiler.
print(tg.compiler.is_compiling(), tg.distributions.normal.Normal(0, 2).stddev, tg.ones(2).mean())
"""
    printed = subprocess.check_output([sys.executable, *options, "-c", program], text=True)
    assert printed.strip() == "False tensor(2.) tensor(1.)"


def test_parts_that_have_not_loaded_disturb_neither_a_star_import_nor_a_compiled_step():
    program = """
import random, sys, tinygrad_gd as tg
layer = tg.nn.Identity()
step = tg.compile(lambda x: tg.sum(x) * layer.training)
print([step(tg.ones(2)).item() for _ in range(3)], step.backend != "eager")
print("fit" in dir(tg), "tinygrad_gd.training" in sys.modules)
from tinygrad_gd import *
print(random.__name__, fit.__name__, tg.random.manual_seed is manual_seed)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["[2.0, 2.0, 2.0] True", "True False", "random fit True"]


@pytest.mark.parametrize("path", [*paths.VIEWS, *paths.NAMES])
def test_every_listed_path_is_pytorchs_and_leads_somewhere(path, torch):
    owner, _, name = f"tinygrad_gd.{path}".rpartition(".")
    if path in paths.VIEWS:
        assert importlib.import_module(f"{owner}.{name}").__name__ == f"{owner}.{name}"
        assert path.startswith(("ops.", "utils.tensorboard")) or pkgutil.resolve_name(
            f"torch.{path}"
        )
    else:
        assert paths.look_up(importlib.import_module(owner).__name__, name) is not None
        assert pkgutil.resolve_name(f"torch.{path}") is not None


@pytest.mark.parametrize(
    ("mention", "use"),
    [
        ("x = tg.float16", "tg.ones(1, dtype=x)"),
        ("from tinygrad_gd import bfloat16 as x", "tg.nn.Linear(1, 1).to(x)"),
        ("x = {tg.complex64: 8, tg.uint16: 2}", "tg.ones(1).to(tg.uint16)"),
        ("x = tg.ones(1).half", "x()"),
        ("x = tg.nn.ReLU().share_memory", "x()"),
        ("x = tg.linalg.eig", "x(tg.eye(2))"),
        ("x = tg.cuda.Stream | None", "tg.cuda.Stream()"),
        ("import tinygrad_gd.onnx.utils", "tg.onnx.export(tg.nn.ReLU(), (), 'file')"),
        ("from tinygrad_gd.jit import trace", "trace(tg.nn.ReLU(), tg.ones(1))"),
        ("from tinygrad_gd.profiler import ProfilerActivity as P, profile", "profile([P.CPU])"),
        ("class Mine(tg.fx.Tracer): pass", "Mine()"),
        ("assert not isinstance(1, tg.ao.quantization.QuantStub)", "tg.sparse.mm(1, 2)"),
        ("x = tg.autocast('cpu')", "with x: pass"),
        ("x = tg.amp.GradScaler", "x('cpu')"),
    ],
)
def test_a_name_left_out_can_be_mentioned_but_not_used(mention, use):
    exec(mention, scope := {"tg": tg})
    with pytest.raises(NotImplementedError, match="left out of tinygrad_gd on purpose"):
        exec(use, scope)


def test_what_is_idle_on_a_cpu_changes_no_number():
    def train(idle):
        tg.manual_seed(0)
        layer, x = tg.nn.Linear(3, 1), tg.randn(4, 3)
        optimizer = tg.optim.SGD(layer.parameters(), 0.1)
        if not idle:
            layer(x).square().mean().backward()
            optimizer.step()
            return layer.weight
        model = tg.nn.DataParallel(tg.jit.script(layer)).to(memory_format=tg.channels_last)
        assert list(model.state_dict()) == ["module.weight", "module.bias"]
        with pytest.warns(UserWarning, match="GradScaler is disabled"):
            scaler = tg.cuda.amp.GradScaler()
        with tg.autocast("cpu", tg.bfloat16, enabled=False):
            loss = model(x).square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        return layer.weight

    assert tg.equal(train(True), train(False))


def test_a_step_that_names_stand_ins_still_compiles():
    def step(x):
        with tg.autocast("cpu", enabled=False):
            return x * (3 if tg.cuda.is_available() or tg.jit.is_scripting() else 2)

    assert step(tg.ones(2)).tolist() == [2, 2]
    compiled = tg.compile(step)
    assert [compiled(tg.ones(2) * n).tolist() for n in range(4)][-1] == [6, 6]
    assert compiled.backend != "eager"


def test_weights_are_fetched_once_and_only_if_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    tg.save({"w": tg.arange(3)}, source := tmp_path / "net-0000.pth")
    fetch = functools.partial(tg.hub.load_state_dict_from_url, source.as_uri(), progress=False)
    with pytest.raises(RuntimeError, match="hash"):
        fetch(check_hash=True)
    assert list((tmp_path / "home/hub/checkpoints").iterdir()) == []
    fetch()
    source.unlink()
    assert fetch()["w"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "source",
    [
        "tg.nn.Linear(2, 2)(x)", "tg.nn.Conv1d(2, 2, 1)(x)", "tg.sum(x)", "tg.ones(2) + x",
        "tg.cat([x, x])", "tg.nn.Parameter(x)", "tg.utils.data.default_collate([x])",
        "tg.nn.MSELoss()(tg.ones(2, 2), x)", "tg.optim.SGD([x], 1)",
        "tg.nn.CrossEntropyLoss()(tg.ones(2, 2), x)", "tg.ones(2, 2) @ x",
    ],
)  # fmt: skip
def test_a_real_pytorch_tensor_is_pointed_to_the_runner(source, torch):
    with pytest.raises(TypeError, match="as_torch"):
        eval(source, {"tg": tg, "x": torch.ones(2, 2)})


def test_a_misspelt_name_does_not():
    with pytest.raises(AttributeError, match="has no attribute 'zeroes'"):
        _ = tg.zeroes


def test_functions_and_their_results_can_be_pickled():
    function, result = pickle.loads(pickle.dumps((tg.tanh, tg.eye(2).max(0))))
    assert function is tg.tanh and result.indices.tolist() == [0, 1]
