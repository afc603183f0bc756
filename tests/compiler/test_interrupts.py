"""A signal handler's exception always arrives, and finds a step wholly done or wholly undone."""

import gc
import signal

import pytest

import tinygrad_gd as tg
from tinygrad_gd import nn


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no interval timer")
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_interrupted_steps_are_whole(error, backend):
    table, counts = tg.ones(50, 256), [tg.zeros(64, 256) for _ in range(3)]

    @tg.compile
    def step(rows, given):
        ones = table[rows] + tg.rand(64, 256).floor()
        for count in *counts, given:
            count.add_(ones)

    def interrupt(*_):
        raise error

    rows, given, stream = tg.randint(50, (64,)), tg.zeros(64, 256), tg.Generator().manual_seed(1)
    tg.rand(2**25)  # So many that the generator's machine code is loaded before the trials.
    tg.manual_seed(1)
    for _ in range(3):
        step(rows, given)
    gc.collect()  # Python drops what is raised in a finaliser, such as those of earlier tests.
    handler = signal.signal(signal.SIGALRM, interrupt)
    try:
        for trial in range(60):
            with pytest.raises(error):
                signal.setitimer(signal.ITIMER_REAL, 0.001 + trial * 0.000_017)
                for _ in range(10_000):
                    step(rows, given)
            assert len(tg.stack([*counts, given]).unique()) == 1
    finally:
        signal.signal(signal.SIGALRM, handler)
    tg.rand(int(given[0, 0]) * 64 * 256, generator=stream)
    assert tg.rand(1) == tg.rand(1, generator=stream) and step._compiled.backend == backend


@pytest.mark.parametrize("method", ["__init__", "close"])
def test_ctrl_c_inside_llvmlite_arrives_once_it_has_finished(method, monkeypatch):
    machine = pytest.importorskip("tinygrad_gd.common.machine")
    manager = pytest.importorskip("llvmlite.binding").ModulePassManager
    original, finished = getattr(manager, method), []

    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        finished.append(original(*args))

    monkeypatch.setattr(manager, method, interrupted)
    with pytest.raises(KeyboardInterrupt):
        machine.compile_text("define i64 @run() { ret i64 7 }", machine.host(), machine.INTEGER)
    assert finished and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_machine_code_in_a_cycle_is_collected_safely():
    machine = pytest.importorskip("tinygrad_gd.common.machine")
    for number in range(5):
        text = f"define i64 @run() {{ ret i64 {number} }}"
        cycle = [machine.compile_text(text, machine.host(), machine.INTEGER)]
        cycle.append(cycle)
        assert cycle[0]() == number
        gc.collect()


def test_apple_silicon_has_32_registers(monkeypatch):
    machine = pytest.importorskip("tinygrad_gd.common.machine")
    monkeypatch.setattr(machine.llvm, "get_host_cpu_features", machine.llvm.FeatureMap)
    monkeypatch.setattr(machine.llvm, "get_process_triple", lambda: "arm64-apple-darwin24.0.0")
    assert machine.host.__wrapped__()[2:] == (16, 32)


def test_the_type_of_a_compiled_module_builds_a_plain_one():
    assert type(type(tg.compile(nn.Linear(4, 1)))(4, 1)) is nn.Linear


def test_a_long_chain_of_views(backend):
    @tg.compile
    def last(x):
        for _ in range(1500):
            x = x[1:]
        return x + 1

    assert [last(tg.arange(1501)).item() for _ in range(2)] == [1501] * 2
    assert last.backend == backend
