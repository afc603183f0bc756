"""`save(model)`, and `load` of that."""

import argparse
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.numpy
from support import assert_same

import tinygrad_gd as tg
from tinygrad_gd import nn

DATA = Path(__file__).parent.parent / "data"


def saved(value):
    tg.save(value, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


class Net(nn.Module):
    class Inner(nn.Linear):
        pass

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), Net.Inner(4, 5)
        self.head.weight = self.embed.weight
        self.squash, self.in_order, self.sizes = tg.tanh, [self.embed, self.head], {"words": (5,)}
        self.head.owner = [self]

    def forward(self, words):
        return self.head(self.squash(self.embed(words)))


def test_a_model_keeps_its_ties_and_trains_on():
    model = Net()
    checkpoint = tg.load(saved({"model": model, "weight": model.head.weight}))
    twin = checkpoint["model"]
    assert twin.head.weight is twin.embed.weight is checkpoint["weight"]
    assert twin.in_order == [twin.embed, twin.head] and twin.head.owner == [twin]
    assert (type(twin.head), twin.sizes) == (Net.Inner, {"words": (5,)})
    for net in model, twin:
        net(tg.arange(5)).square().sum().backward()
        tg.optim.SGD(net.parameters(), 0.1).step()
    assert_same(twin.state_dict(), model.state_dict())


LAYERS = {
    "LSTM(4, 3, 2, bidirectional=True)": (5, 2, 4), "GRUCell(4, 3)": (2, 4),
    "TransformerEncoder(TransformerEncoderLayer(4, 2, 8, activation='gelu'), 2)": (5, 2, 4),
    "Sequential(Conv2d(2, 4, 3, padding='same'), BatchNorm2d(4), MaxPool2d(2))": (2, 2, 4, 4),
    "Sequential(ConvTranspose2d(2, 4, 2), PReLU(4), Upsample(3), Dropout2d())": (2, 2, 4, 4),
    "Sequential(LazyLinear(3), RMSNorm(3), Unflatten(1, (3, 1)), AdaptiveAvgPool1d(2))": (2, 4),
}  # fmt: skip


@pytest.mark.parametrize(("source", "shape"), LAYERS.items())
def test_layers_compute_the_same(source, shape):
    layer, x = eval(source, vars(nn).copy()).double(), tg.randn(shape).double()
    layer(x)
    twin, results = tg.load(saved(layer)), []
    for module in layer, twin:
        tg.manual_seed(1)
        results.append([module(x), module.state_dict(), repr(module), vars(module).keys()])
    assert_same(*results)


def test_version_2_file_still_opens():
    loaded = tg.load(DATA / "checkpoint_v2.safetensors")
    model = loaded["model"]
    # With W = [[1, 2], [3, 4]]: Wx + b, ReLU, W, then Wᵀ, (x − 1) / 2, and Wx + b again.
    assert model(tg.tensor([[1.0, 0.0]])).tolist() == [[95, 213]]
    assert model[0] is model[5] and model[0].weight is model[2].weight
    assert (loaded["epoch"], model.training, model[3].weight.requires_grad) == (3, False, False)
    assert model.scratch.tolist() == [1] and "scratch" not in model.state_dict()
    assert (model.activation, model.make_norm(2).eps) == (nn.functional.relu, 0.5)
    model[0].weight.detach()[0, 1] = 9
    assert model[3].weight.tolist() == [[1, 3], [9, 4]]


def test_views_of_one_memory_stay_so():
    model, memory = nn.Module(), tg.arange(12).reshape(3, 4)
    model.parts = [memory[1:, ::2], memory[2], memory[:0], memory[2, 2].expand(3)]
    parts = tg.load(saved(model)).parts
    assert_same(parts, model.parts)
    parts[1].neg_()
    assert (parts[0].tolist(), parts[3].tolist()) == ([[4, 6], [-8, -10]], [-10] * 3)


def test_a_compiled_module_comes_back_as_its_original():
    model = Net()
    first, second = tg.load(saved([tg.compile(model), model]))
    assert first is second and type(first) is Net


def test_other_tools_see_a_state_dict():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    assert safetensors.numpy.load(saved(model).read()).keys() == model.state_dict().keys()


class Guarded(nn.Module):
    def __setstate__(self, *state):
        raise AssertionError("Loading ran the class's code.")


def test_loading_calls_nothing_of_the_class(monkeypatch):
    file = saved(Guarded())
    for name in "__init__", "__setattr__":
        monkeypatch.setattr(Guarded, name, Guarded.__setstate__)
    assert type(tg.load(file)) is Guarded


def described(structure):
    metadata = {"tinygrad_gd.version": "2", "tinygrad_gd.structure": json.dumps(structure)}
    return io.BytesIO(safetensors.numpy.save({}, metadata))


@pytest.mark.parametrize("name", ["this:Net", "argparse:Namespace", "os:getcwd", "__main__:Absent"])
def test_only_imported_module_classes_are_rebuilt(name):
    for structure in {"module": [name, *[{"dict": []}] * 4]}, {"class": name}:
        with pytest.raises(RuntimeError, match=name.replace(":", ".") + "'.*import the class"):
            tg.load(described(structure))
    assert "this" not in sys.modules


@pytest.mark.parametrize("name", ["os.getcwd", "save", "load"])
def test_only_our_tensor_functions_can_be_named(name):
    with pytest.raises(RuntimeError, match=name):
        tg.load(described({"function": name}))


class Slotted(nn.Module):
    __slots__ = ("scale",)


def holding(value, kind=nn.Module):
    model = nn.Sequential(kind())
    model[0].scale = value
    return model


def hooked():
    model = nn.Linear(1, 1)
    model.register_forward_hook(print)
    return model


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (holding(lambda x: x), r"obj\['0'\]\['scale'\], of type function.*state_dict"),
        (holding(argparse.Namespace()), "Namespace"),
        (holding(2, Slotted), "ordinary attributes"),
        (hooked(), "Remove its hooks"),
        (nn.LazyLinear(2), "one batch"),
        (type("Local", (nn.Module,), {})(), "top level"),
    ],
)
def test_what_could_not_come_back_is_refused_at_once(model, words):
    with pytest.raises(TypeError, match=words):
        saved(model)


SCRIPT = """
import sys, {library} as torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return self.act(super().forward(x))

if sys.argv[1] == "save":
    model = Net(2, 1)
    model.act = torch.nn.functional.softplus
    torch.save(model, "model.pt")
else:
    model = torch.load("model.pt", weights_only=False)
print(type(model) is Net, model(torch.ones(2)).item())
"""


@pytest.mark.parametrize(
    ("library", "runner"), [("tinygrad_gd", []), ("torch", ["-m", "tinygrad_gd.as_torch"])]
)
def test_a_script_s_own_class_comes_back_in_another_process(tmp_path, library, runner):
    (tmp_path / "script.py").write_text(SCRIPT.format(library=library))
    first, second = (
        subprocess.check_output([sys.executable, *runner, "script.py", step], cwd=tmp_path)
        for step in ("save", "load")
    )
    assert first == second and first.startswith(b"True")
