"""Whatever Python state a step reads, and however that changes, a replay is never stale."""

import argparse
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import logging
import pathlib
import random
import sys
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.compiler import EagerFallbackWarning
from tinygrad_gd.nn import functional as F

may_fall_back = pytest.mark.filterwarnings("ignore::tinygrad_gd.compiler.EagerFallbackWarning")
scale_in_module = 2.0


@dataclasses.dataclass
class Settings:
    scale: float = 2.0
    log: object = dataclasses.field(default_factory=logging.getLogger)


@dataclasses.dataclass(slots=True)
class SlottedSettings:
    scale: float = 2.0


class Annotated:
    scale: float = 2.0
    sizes: list[int] | None = None


class AttributeDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Forwarding:
    def __init__(self):
        vars(self)["inner"] = {"scale": 2.0}

    def __getattr__(self, name):
        return self.inner[name]

    def __setattr__(self, name, value):
        self.inner[name] = value


class WithProperty:
    hidden = 1.0
    scale = property(lambda self: 2 * self.hidden, lambda self, x: setattr(self, "hidden", x / 2))


def module_with_scale():
    module = types.ModuleType("settings")
    module.scale = 2.0
    return module


def with_scale(thing):
    thing.scale = 2.0
    return thing


CONFIGS = {
    "dataclass": Settings,
    "slots": SlottedSettings,
    "annotated instance": Annotated,
    "annotated class": lambda: type("Child", (Annotated,), {}),
    "Namespace": lambda: argparse.Namespace(scale=2.0),
    "SimpleNamespace": lambda: types.SimpleNamespace(scale=2.0),
    "attribute dict": lambda: AttributeDict(scale=2.0, folder=pathlib.Path("runs")),
    "__getattr__": Forwarding,
    "property": WithProperty,
    "module": module_with_scale,
    "function": lambda: with_scale(lambda: None),
    "tensor": lambda: with_scale(tg.zeros(1)),
    "layer": lambda: with_scale(nn.ReLU()),
    "enum member": lambda: with_scale(enum.Enum("Kind", "A").A),
}


def follows(function, change, native=True):
    step, x = tg.compile(function), tg.tensor([-1.0, 2.0])
    before = [step(x) for _ in range(4)][-1]
    change()
    assert not tg.equal(function(x), before)
    for _ in range(3):
        assert_same(step(x), function(x))
    assert (step.backend != "eager") == native, step.report()


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_config_of_any_kind_compiles_and_is_followed(kind):
    config = CONFIGS[kind]()
    follows(lambda x: x * config.scale, lambda: setattr(config, "scale", 3.0))


def test_a_frozendict_is_followed_and_may_be_given_or_returned():
    config = frozendict(scales=[2.0], missing=sentinel("missing"))
    follows(lambda x: x * config["scales"][0], lambda: config["scales"].insert(0, 3.0))
    step = tg.compile(lambda batch: frozendict(y=batch["x"] * batch["scale"]))
    for call in range(6):
        result = step(frozendict(x=tg.ones(1) * call, scale=2.0 + call // 3))
        assert type(result) is frozendict and result["y"].item() == call * (2 + call // 3)
    assert step.backend != "eager"


def test_a_lazy_import_may_first_be_used_in_the_step():
    namespace = {"__name__": "script", "scale": 4.0}
    exec("lazy from math import sqrt\ndef step(x): return x * sqrt(scale)", namespace)
    follows(namespace["step"], lambda: namespace.update(scale=9.0))


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_config_may_be_an_argument(kind):
    config, step = CONFIGS[kind](), tg.compile(lambda x, config: x * config.scale)
    for call in range(6):
        config.scale = 2.0 + call // 3
        assert step(tg.ones(1), config).item() == config.scale
    assert step.backend != "eager"


@pytest.mark.parametrize("kind", ["Namespace", "annotated instance", "annotated class", "module"])
def test_names_that_were_absent_or_are_computed(kind):
    config, suffix = CONFIGS[kind](), "ale"
    follows(lambda x: x * getattr(config, "gain", 1.0), lambda: setattr(config, "gain", 3.0))
    follows(lambda x: x + hasattr(config, "gain"), lambda: delattr(config, "gain"))
    follows(lambda x: x * getattr(config, "sc" + suffix), lambda: setattr(config, "scale", 5.0))
    follows(lambda x: x * vars(config)[f"sc{suffix}"], lambda: setattr(config, "scale", 7.0))


def test_a_global_that_shadows_a_builtin_or_is_changed(monkeypatch):
    own = functools.partial(monkeypatch.setitem, globals())
    follows(lambda x: x * round(1.6), lambda: own("round", lambda x: 7))
    follows(lambda x: x * scale_in_module, lambda: own("scale_in_module", 3.0))


def test_changes_that_no_namespace_shows():
    child, space = type("Child", (Annotated,), {}), types.SimpleNamespace(scale=1)
    other = types.SimpleNamespace(scale=1)
    follows(lambda x: x * child.scale, lambda: setattr(child, "__bases__", (Doubled,)))
    follows(lambda x: x * len(child.__name__), lambda: setattr(child, "__name__", "Grandchild"))
    follows(lambda x: x + (space == other), lambda: setattr(space, "scale", 2))
    follows(lambda x: x * len(f"{space}"), lambda: setattr(space, "scale", 100))
    follows(lambda x: x * copy.deepcopy(space).scale, lambda: setattr(space, "scale", 3))


class Doubled:
    scale = 4.0


def wrappers(gain):
    class Scaled(tg.Tensor):
        def twice(self):
            return self * gain[0]

    class Mode(enum.Enum):
        ON = 1

        def __call__(self, x):
            return x * gain[0]

    class Pair(collections.namedtuple("Pair", "a b")):
        def first(self):
            return self.a * gain[0]

    class Scaling(tg.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * gain[0])

    @contextlib.contextmanager
    def scope():
        yield gain[0]

    def within(x):
        with scope() as value:
            return x * value

    special, pair, table = Scaled([1.0]), Pair(1.0, 2.0), collections.UserDict(gain=gain)
    op, vector = tg.ops.primitive(lambda x: x * gain[0]), np.vectorize(lambda t: t * gain[0])
    return {
        "tensor subclass": lambda x: x * special.twice(),
        "enum": lambda x: Mode.ON(x),
        "named tuple": lambda x: x * pair.first(),
        "primitive": lambda x: op(x),
        "Function": lambda x: Scaling.apply(x),
        "vectorize": lambda x: x * float(vector(1.0)),
        "context manager": within,
        "partial": functools.partial(lambda g, x: x * g[0], gain),
        "default": lambda x, g=gain: x * g[0],
        "UserDict": lambda x: x * table["gain"][0],
        "dataclass made inside": lambda x: x * SlottedSettings(gain[0]).scale,
        "comprehension": lambda x: sum([x * g for g in gain]),
        "no_grad": tg.no_grad()(lambda x: x * gain[0]),
    }


@pytest.mark.parametrize("kind", wrappers(None))
def test_users_code_behind_a_trusted_thing(kind):
    gain = [2.0]
    follows(wrappers(gain)[kind], lambda: gain.insert(0, 3.0))


@may_fall_back
@pytest.mark.parametrize(
    "hide", [functools.cache, lambda f: np.frompyfunc(f, 0, 1), lambda f: iter(f, None).__next__]
)
def test_users_code_behind_an_unknown_thing_runs_as_python(hide):
    gain = [2.0]
    hidden = hide(lambda: gain)
    follows(lambda x: x * np.ravel(hidden())[0], lambda: gain.insert(0, 3.0), native=False)


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (nn.ReLU, "forward", lambda self, x: x * 5),
        (nn.ReLU, "__call__", lambda self, x: x * 5),
        (nn.Module, "__call__", lambda self, x: x * 5),
        (F, "relu", lambda x, *_, **__: x * 5),
        (tg.Tensor, "tanh", lambda x: x * 5),
        (tg.Tensor, "__mul__", lambda x, y: x + y),
        (tg, "exp", lambda x: x + 5),
    ],
)
def test_a_patch_to_the_library_is_noticed(owner, name, patch, monkeypatch):
    layer = nn.ReLU()
    follows(
        lambda x: tg.exp(layer(x).tanh()) * 2,
        lambda: monkeypatch.setattr(owner, name, patch, raising=False),
    )


def test_a_new_rule_is_noticed():
    double = tg.ops.primitive(lambda x: 2 * x)
    double.gradient("x")(lambda grad: 2 * grad)
    slope = tg.func.grad(lambda x: double(x).sum())
    follows(slope, lambda: double.gradient("x")(lambda grad: 3 * grad))


def test_a_primitive_with_effects_has_them_once_a_call():
    seen = []
    logged = tg.ops.primitive(lambda x: seen.append(1) or x + 1)
    step = tg.compile(lambda x: logged(x))
    with pytest.warns(
        EagerFallbackWarning, match=r"changes seen at .*test_guards.py:\d+\. Do that"
    ):
        assert [step(tg.ones(1)).item() for _ in range(5)] == [2] * 5
    assert len(seen) == 5


def test_a_branch_that_is_not_taken_does_not_count(capsys):
    config = Settings(log=False)
    step = tg.compile(lambda x: (print(random.random()) if config.log else None) or x + 1)
    assert [step(tg.ones(1)).item() for _ in range(3)] == [2] * 3 and step.backend != "eager"
    config.log = True
    with pytest.warns(EagerFallbackWarning, match=r"print.*test_guards.py:\d+\. Use it outside"):
        assert [step(tg.ones(1)).item() for _ in range(3)] == [2] * 3
    assert len(capsys.readouterr().out.split()) == 3


@may_fall_back
def test_a_caught_error_is_a_branch_on_values():
    def factor(a):
        try:
            return tg.linalg.cholesky(a)
        except tg.linalg.LinAlgError:
            return a * 0

    for signs in (-1, -1, -1, 1), (1, 1, 1, -1):
        step = tg.compile(factor)
        assert [step(4.0 * s * tg.eye(1)).item() for s in signs] == [s + 1 for s in signs]


def test_what_is_not_read_is_not_watched():
    model = nn.Sequential(nn.Linear(2, 1), nn.Dropout())
    model.words, model.calls = {f"w{i}": i for i in range(50_000)}, 0
    model.writer, model.last = sys.stdout, model(tg.ones(2))
    optimizer = tg.optim.SGD(model.parameters(), 0.1)

    @tg.compile
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    for call in range(40):
        step(tg.ones(2))
        model.calls += 1
        optimizer.param_groups[0]["lr"] *= 0.9
        assert (step.backend == "eager") == (call < 2)
    assert len(step._compiled.states) == 1 and len(step._compiled.states[0].facts) < 2000


@pytest.mark.parametrize("read", [lambda g: g["lr"], lambda g: list(g.values())[1]])
def test_a_rate_that_the_user_reads_is_no_free_setting(read):
    w = tg.ones(1, requires_grad=True)
    optimizer = tg.optim.SGD([w], 0.5)
    (group,) = optimizer.param_groups
    w.grad = tg.zeros(1)
    follows(lambda x: optimizer.step() or x * read(group), lambda: group.update(lr=0.25))


def test_arguments_strides_attributes_and_identity(backend):
    step = tg.compile(lambda a, b: a.contiguous().relu_() * getattr(b, "gain", 1) + (a is b))

    def pairs():
        same, tagged = -tg.ones(2, 2), with_scale(tg.ones(1))
        tagged.gain, base = 5, tg.tensor([[1.0, -2.0], [3.0, -4.0]])
        return [
            (same.clone(), same),
            (same, same),
            (base.T, same),
            (base + 0, tagged),
        ]

    for _ in range(3):
        ours, theirs = pairs(), pairs()
        assert_same([step(*x) for x in ours], [step.__wrapped__(*x) for x in theirs])
        assert_same(ours, theirs)


def test_results_that_are_arguments_parameters_views_or_leaves(backend):
    layer = nn.Linear(2, 2)

    @tg.compile
    def step(x):
        y = x * 2
        return x, layer.weight, layer.bias.detach(), x[1:], y, y, y[0], (x + 1).requires_grad_()

    for _ in range(3):
        same, weight, bias, tail, y, again, head, leaf = step(x := tg.ones(2))
    assert step.backend == backend and same is x and weight is layer.weight and y is again
    bias.fill_(7), tail.fill_(8), head.fill_(9)
    assert (layer.bias.tolist(), x.tolist(), y.tolist()) == ([7, 7], [1, 8], [9, 2])
    assert leaf.requires_grad and leaf.is_leaf


@may_fall_back
def test_changes_to_an_argument_s_container_reach_the_caller():
    step = tg.compile(lambda x, out: out.append(x + 1))
    for _ in range(4):
        step(tg.ones(1), out := [])
        assert_same(out, [tg.tensor([2.0])])


@may_fall_back
@pytest.mark.parametrize("box", [lambda h: (h,), lambda h: [h], lambda h: {0: h}])
def test_what_the_user_keeps_of_the_state_is_not_overwritten(box, backend):
    holder = types.SimpleNamespace(state=box(tg.zeros(1)))
    step = tg.compile(lambda: setattr(holder, "state", box(holder.state[0] + 1)))
    kept = [step() or (holder.state if call % 3 == 0 else None) for call in range(12)]
    assert [x[0].item() for x in kept if x] == [1, 4, 7, 10]


@may_fall_back
def test_new_memory_is_checked_before_it_is_written(backend, tmp_path):
    state = {"sum": tg.zeros(2), "last": tg.zeros(2)}

    @tg.compile
    def step(x):
        state["sum"].add_(x)
        state["last"] = state["sum"] * x

    for _ in range(4):
        step(tg.ones(2))
    assert step.backend == backend
    np.save(tmp_path / "map.npy", np.float32([5, 5]))
    state["last"] = tg.from_numpy(mapped := np.load(tmp_path / "map.npy", mmap_mode="r+"))
    step(tg.ones(2))
    assert mapped.tolist() == [5, 5]
    step(tg.from_numpy(state["sum"].numpy()))
    assert state["last"].tolist() == [100, 100]
    state["sum"] = tg.from_numpy(np.load(tmp_path / "map.npy", mmap_mode="r"))
    with pytest.raises(RuntimeError, match="read-only"):
        step(tg.ones(2))


def world(wrap):
    tg.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(0.2), nn.Linear(4, 1)).double()
    optimizer = tg.optim.SGD(model.parameters(), 0.05, momentum=0.5)
    config, extra = type("Child", (Annotated,), {})(), {"terms": [1.0], "array": np.ones(1)}
    extra["hidden"] = tg.zeros(1, dtype=tg.float64)

    @wrap
    def step(x):
        optimizer.zero_grad()
        out = model(x) * config.scale + getattr(config, "shift", 0.0) + extra["hidden"]
        extra["hidden"] = out.detach().mean(0).tanh()
        loss = (out - sum(extra["terms"]) * extra["array"]).square().mean() / 10
        loss.backward()
        optimizer.step()
        return loss

    return types.SimpleNamespace(**locals(), kept=[], x=tg.randn(5, 3, dtype=tg.float64))


CHANGES = [
    lambda w, v: None,
    lambda w, v: setattr(w.config, "scale", v),
    lambda w, v: vars(w.config).clear(),
    lambda w, v: setattr(type(w.config), "scale", v),
    lambda w, v: setattr(type(w.config), "shift", v),
    lambda w, v: w.extra["terms"].append(v),
    lambda w, v: w.extra["array"].fill(v),
    lambda w, v: w.kept.append(w.extra["hidden"]),
    lambda w, v: w.kept.append(w.model[0].weight.grad),
    lambda w, v: w.kept.append(x := tg.tensor([v]).double()) or w.extra.update(hidden=x[:]),
    lambda w, v: w.optimizer.param_groups[0].update(lr=v / 10),
    lambda w, v: w.optimizer.param_groups[0].update(momentum=v / 2),
    lambda w, v: w.optimizer.load_state_dict(copy.deepcopy(w.optimizer.state_dict())),
    lambda w, v: w.model.train(v > 0.5),
    lambda w, v: w.model[0].bias.requires_grad_(v > 0.5),
    lambda w, v: w.model[3].weight.register_hook(lambda g: g * v),
    lambda w, v: w.model[1].register_forward_hook(lambda m, args, out: out + v),
    lambda w, v: setattr(w.model[1], "forward", lambda x: x * v),
    lambda w, v: setattr(w.model[0].weight, "data", w.model[0].weight.data.T.clone().T),
    lambda w, v: setattr(w, "x", w.x.T.clone().T if v else w.x[1:] if len(w.x) > 2 else w.x),
]


@may_fall_back
@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(CHANGES), st.sampled_from([0.0, 0.5, 1.0])), max_size=8))
def test_random_changes_between_calls(backend, changes):
    def outcome(wrap):
        w = world(wrap)
        losses = [w.step(w.x) for _ in range(3)]
        for change, value in changes:
            change(w, value)
            losses += [w.step(w.x) for _ in range(3)]
        return [losses, w.model.state_dict(), w.kept, w.extra["hidden"], tg.rand(1)]

    assert_same(outcome(tg.compile), outcome(lambda step: step))
