"""`compile` gives what the plain function gives, call by call, whatever changes in between."""

import copy
import threading
from types import SimpleNamespace

import pytest
from support import assert_same

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.compiler import EagerFallbackWarning
from tinygrad_gd.compiler.cpu import backends
from tinygrad_gd.compiler.step import CompiledStep
from tinygrad_gd.core import kernels
from tinygrad_gd.nn import functional as F


def trainer(wrap, optimizer=tg.optim.Adam, **options):
    tg.manual_seed(0)
    layers = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 4)
    model = nn.Sequential(*layers).double()
    model[0].bias = None  # Batch norm leaves it a gradient of pure rounding error.
    optimizer = optimizer(model.parameters(), lr=0.01, **options)
    config = SimpleNamespace(penalty=0.0)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y) + config.penalty * model[0].weight.square().sum()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss

    return SimpleNamespace(
        model=model, optimizer=optimizer, step=step, config=config, rows=6, kept=[]
    )


def batch(rows=6):
    return tg.randn(rows, 3, dtype=tg.float64), tg.randint(4, (rows,))


def compare(between, calls=12, **options):
    """Run `between(run, call)` before each call. Return how each compiled call ran."""

    def outcome(wrap):
        run, losses, backends = trainer(wrap, **options), [], []
        for call in range(calls):
            between(run, call)
            losses.append(run.step(*batch(run.rows)))
            backends.append(getattr(run.step, "backend", None))
        grads = [parameter.grad for parameter in run.model.parameters()]
        state = run.model.state_dict(), run.optimizer.state_dict()["state"]
        return backends, [losses, grads, state, run.kept, tg.rand(1)]

    backends, found = outcome(tg.compile)
    assert_same(found, outcome(lambda step: step)[1])
    return backends


def load_checkpoint(run):
    run.optimizer.load_state_dict(copy.deepcopy(run.optimizer.state_dict()))
    run.model.load_state_dict({name: x * 2 for name, x in run.model.state_dict().items()})


CHANGES = {
    "eval": lambda run: run.model.eval(),
    "attribute": lambda run: setattr(run.config, "penalty", 0.5),
    "dropout rate": lambda run: setattr(run.model[3], "p", 0.6),
    "short batch": lambda run: setattr(run, "rows", 2),
    "seed": lambda run: tg.manual_seed(5),
    "checkpoint": load_checkpoint,
    "new layer": lambda run: run.model.__setitem__(2, nn.ReLU()),
    "frozen": lambda run: run.model[0].requires_grad_(False),
    "new memory": lambda run: setattr(run.model[0].weight, "data", run.model[0].weight.data * 3),
    "weight decay": lambda run: run.optimizer.param_groups[0].update(weight_decay=0.1),
    "maximize": lambda run: run.optimizer.param_groups[0].update(maximize=True),
    "hook": lambda run: run.model[0].register_forward_hook(
        lambda module, args, out: out + out * out
    ),
    "cleared": lambda run: run.model.zero_grad(),
    "kept grad": lambda run: run.kept.append(run.model[0].weight.grad),
    "kept view": lambda run: run.kept.append(run.model[0].weight.grad[0]),
    "kept array": lambda run: run.kept.append(tg.from_numpy(run.model[0].weight.grad.numpy())),
}


@pytest.mark.parametrize("name", CHANGES)
def test_change_between_calls_takes_effect_and_the_step_stays_compiled(name, backend):
    backends = compare(lambda run, call: call == 6 and CHANGES[name](run))
    assert backends[5] == backends[-1] == backend


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_scheduler_on_every_call_needs_no_new_trace(name, backend):
    def schedule(run, call):
        if call:
            return run.scheduler.step()
        cycles = name.startswith("Adam")
        run.scheduler = tg.optim.lr_scheduler.OneCycleLR(
            run.optimizer, 0.05, 40, cycle_momentum=cycles
        )

    assert set(compare(schedule, 30, optimizer=getattr(tg.optim, name))[2:]) == {backend}


def test_switching_modes_and_reading_gradients_on_every_call_stays_compiled(backend):
    def switch(run, call):
        run.model.train(call % 2 == 0)
        run.kept += [run.model[0].weight.grad.norm()] if call else []

    assert set(compare(switch, 40)[4:]) == {backend}


def test_two_steps_that_share_a_model_both_stay_compiled(backend):
    run = trainer(tg.compile)
    model = run.model
    predict = tg.compile(tg.no_grad()(lambda x: model[0](x)))
    for _ in range(40):
        x, y = batch()
        run.step(x, y)
        assert_same(predict(x), model[0](x))
    assert run.step.backend == predict.backend == backend


@pytest.mark.parametrize("label", [-1, 4])
def test_bad_label_raises_as_in_eager_and_the_run_goes_on(label, backend):
    def fail(run, call):
        if call == 6:
            with pytest.raises(IndexError):
                run.step(batch()[0], tg.full((6,), label))

    assert compare(fail)[-1] == backend


@pytest.mark.parametrize("index", [-1, 5, 2**40])
def test_bad_embedding_index_raises(index, backend):
    table = tg.compile(nn.Embedding(5, 3))
    with tg.no_grad():
        for _ in range(2):
            table(tg.tensor([0, 4]))
        assert table.backend == backend
        with pytest.raises(IndexError):
            table(tg.tensor([0, index]))


def test_graph_from_before_a_replay_notices_the_update(backend):
    run = trainer(tg.compile)
    for _ in range(3):
        pending = run.model[0].weight.square().sum()
        run.step(*batch())
    with pytest.raises(RuntimeError, match="inplace"):
        pending.backward()


def test_arguments_and_results_may_be_nested_repeated_or_objects(backend):
    def function(model, pair, scale=1, *, more):
        with tg.no_grad():
            return {"out": [model(pair[0]) * scale - pair[1].sum(), more["x"]], "scale": scale}

    compiled, models = tg.compile(function), (nn.Linear(2, 2), nn.Linear(2, 2))
    for call in range(8):
        x = tg.randn(3, 2)
        args = models[call % 2], (x, x if call < 3 else x + 1), 1 + call // 6
        assert_same(compiled(*args, more={"x": x}), function(*args, more={"x": x}))
    assert compiled.backend == backend


@pytest.mark.parametrize("reuse", [False, True])
def test_second_derivative_loss_fills_the_argument_s_grad(reuse, backend):
    def outcome(wrap):
        tg.manual_seed(0)
        model = nn.Sequential(nn.Linear(1, 5), nn.Tanh(), nn.Linear(5, 1, bias=False))
        optimizer = tg.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step(t):
            optimizer.zero_grad()
            (slope,) = tg.autograd.grad(model(t.requires_grad_()).sum(), t, create_graph=True)
            (slope - 1).square().mean().backward()
            optimizer.step()

        times = [tg.rand(4, 1)] * 6 if reuse else [tg.rand(4, 1) for _ in range(6)]
        for t in times:
            step(t)
        return step, [model.state_dict(), [t.grad for t in times]]

    step, found = outcome(tg.compile)
    assert_same(found, outcome(lambda step: step)[1])
    assert step.backend == backend


def test_argument_changed_in_place_is_changed_for_the_caller(backend):
    step = tg.compile(lambda a, b: a.add_(1).sum() + b.sum())
    x, y = tg.zeros(2), tg.zeros(2)
    assert [step(x, y).item() for _ in range(3)] == [2, 4, 6]
    assert (step.backend, x.tolist()) == (backend, [3, 3])
    assert step(x, x).item() == 16


def test_compiled_module_trains_infers_and_copies_like_the_original(backend):
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    compiled, x = tg.compile(model), tg.randn(4, 3)
    assert isinstance(compiled, nn.Sequential) and list(compiled.state_dict()) == [
        "0.weight",
        "0.bias",
    ]
    twin = copy.deepcopy(compiled)
    before = model(x)
    for _ in range(3):
        compiled(x).sum().backward()
        tg.optim.SGD(compiled.parameters(), lr=0.1).step()
        with tg.no_grad():
            assert_same([compiled(x), twin(x)], [model(x), before])
    assert compiled.backend == twin.backend == backend
    history = tg.fit(
        compiled, F.mse_loss, tg.optim.SGD(model.parameters()), [(x, x[:, :2])], epochs=4
    )
    assert history.backend == backend


def test_function_that_returns_a_graph_stays_differentiable(backend):
    w = tg.tensor(2.0, requires_grad=True)
    loss = tg.compile(lambda x: (w * x).square())
    for x in 1.0, 2.0, 3.0:
        loss(tg.tensor(x)).backward()
    assert w.grad.item() == 4 * 14 and "no_grad" in loss.report()


def test_method_can_be_decorated(backend):
    class Scaler:
        factor = 2

        @tg.compile
        def apply(self, x):
            return x * self.factor

    scaler = Scaler()
    assert [scaler.apply(tg.tensor(1)).item() for _ in range(3)] == [2, 2, 2]
    assert scaler.apply.backend == backend
    scaler.factor = 5
    assert scaler.apply(tg.tensor(1)).item() == 5


def test_anomaly_detection_is_not_skipped(backend):
    step = tg.compile(lambda x: x.log())
    for _ in range(2):
        step(tg.ones(1))
    with tg.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match="log"):
        step(-tg.ones(1))


def test_endless_variety_is_given_up_and_caches_stay_bounded(backend):
    step = tg.compile(lambda x, n: x + n)
    with pytest.warns(EagerFallbackWarning, match="keeps meeting") as warnings:
        assert [step(tg.tensor(0), n).item() for n in range(50)] == list(range(50))
    assert len(warnings) == 1 and "keeps meeting" in step.report()
    for n in range(40 if backend == "numpy" else 0):
        step = CompiledStep(lambda x, n=n: x + n)
        assert [step([tg.tensor(0)]) for _ in range(2)] == [n, n]
    assert len(backends._plans) <= 32


def test_threads_that_call_one_compiled_function_get_their_own_results(backend):
    matrix = tg.ones(200, 200)
    step, wrong = tg.compile(lambda x: (x @ matrix).mean()), []

    def work(value):
        results = [step(tg.full((200, 200), value)).item() for _ in range(50)]
        wrong.extend(result for result in results if result != 200 * value)

    threads = [threading.Thread(target=work, args=(value,)) for value in (1.0, 2.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


def test_report_lists_kernels_and_guards(backend):
    run = trainer(tg.compile)
    for _ in range(3):
        run.step(*batch())
    report = run.step.report()
    assert "Guards" in report and "float64[6, 3], int64[6]" in report and "NumPy draw" in report
    assert ("kernel [6, 8] add over [3]" in report) == (backend == "native")


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(True), nn.MaxPool2d(2)],
        lambda: [nn.Flatten(2), nn.TransformerEncoderLayer(16, 2, 8, dropout=0, activation="gelu")],
    ],
)
def test_common_layers_leave_nothing_to_numpy(layers):
    pytest.importorskip("llvmlite")
    model = nn.Sequential(*layers(), nn.Flatten())
    optimizer = tg.optim.AdamW(model.parameters())

    @tg.compile
    def step(x, y):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    for _ in range(3):
        step(tg.randn(3, 2, 4, 4), tg.randint(8, (3,)))
    assert step.backend == "native"
    assert [line for line in step.report().splitlines() if line.startswith("  NumPy")] == []


def test_constants_that_compare_equal_are_still_told_apart(backend):
    step, x = tg.compile(lambda x, c: 1 / (x * c)), tg.ones(2)
    for constant, expected in [(0.0, tg.inf)] * 3 + [(-0.0, -tg.inf)] * 3:
        assert step(x, constant).tolist() == [expected] * 2
    for _ in range(4):
        assert step(x, float("nan")).isnan().all()
    assert step.backend == backend


@pytest.mark.parametrize("what", ["function", "forward", "class"])
def test_replacing_a_part_of_the_library_is_noticed(what, monkeypatch):
    layer, x, gain = tg.nn.ReLU(), tg.tensor([-1.0, 2.0]), [3.0]

    def run(x):
        return tg.nn.functional.softplus(layer(x))

    compiled = tg.compile(run)
    for turn in range(9):
        if turn == 3 and what == "function":
            monkeypatch.setattr(tg.nn.functional, "softplus", lambda x: x * gain[0])
        elif turn == 3 and what == "forward":
            monkeypatch.setattr(tg.nn.ReLU, "forward", lambda self, x: x * gain[0])
        elif turn == 3:
            layer.__class__ = tg.nn.Tanh
        gain[0] = 3.0 + turn // 6
        tg.testing.assert_close(compiled(x), run(x))
    assert compiled.backend != "eager"


@pytest.mark.parametrize("path", ["fit", "step", "model"])
def test_resuming_is_bit_for_bit_when_algorithms_are_deterministic(path, monkeypatch):
    monkeypatch.setattr(kernels, "_deterministic", True)
    x = tg.randn(64, 30)

    def train(model, optimizer, steps):
        if path == "fit":
            return tg.fit(model, F.mse_loss, optimizer, [(x, x)], epochs=steps)
        forward = tg.compile(model) if path == "model" else model

        def step():
            optimizer.zero_grad()
            F.mse_loss(forward(x), x).backward()
            optimizer.step()

        step = tg.compile(step) if path == "step" else step
        return [step() for _ in range(steps)]

    model = nn.Sequential(nn.Linear(30, 40), nn.Tanh(), nn.Linear(40, 30))
    train(model, optimizer := tg.optim.Adam(model.parameters()), 4)
    twins = copy.deepcopy((model, optimizer))
    train(model, optimizer, 8)
    for _ in range(2):
        train(*(twins := copy.deepcopy(twins)), 4)
    assert all(map(tg.equal, model.parameters(), twins[0].parameters()))


def test_pytorchs_tuning_options_change_nothing():
    step = tg.compile(lambda x: x * 2, mode="max-autotune", fullgraph=True, dynamic=True)
    assert [step(tg.ones(1)).item() for _ in range(3)] == [2, 2, 2]
    assert step.backend != "eager"
    with pytest.raises(TypeError, match="no option speed="):
        tg.compile(step, speed=11)


def test_transforms_see_through_a_compiled_function():
    square = tg.compile(lambda x: x * x)
    x = tg.tensor([1.0, 2.0])
    for _ in range(3):
        square(x)
    assert tg.func.jvp(square, (x,), (tg.ones(2),))[1].tolist() == [2, 4]
    assert tg.func.vmap(square)(tg.stack([x, 2 * x])).tolist() == [[1, 4], [4, 16]]
