"""What the witness sees of a running step, and what happens when it can see nothing."""

import contextlib
import sys
import threading

import pytest

import tinygrad_gd as tg
from tinygrad_gd.compiler import EagerFallbackWarning
from tinygrad_gd.compiler.guards.witness import Witness


def names_read(function, *others):
    reads = []
    witness = Witness(
        lambda read, _: reads.append(read), {id(x.__code__) for x in (function, *others)}
    )
    witness.run(function, (), {})
    assert witness.saw_everything
    return {read.name for read in reads}


def test_another_tracer_keeps_its_events():
    lines = []

    def tracer(frame, event, arg):
        lines.extend([event] if frame.f_code is function.__code__ else [])
        return tracer

    def function(x):
        y = x + 1
        return y * 2

    step, outer = tg.compile(function), sys.gettrace()
    sys.settrace(tracer)
    try:
        step(tg.ones(1))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(outer)
    assert lines == ["call", "line", "line", "return"]
    assert step(tg.ones(1)).item() == 4 and step.backend != "eager"


def test_a_step_that_is_called_at_a_debuggers_prompt_is_never_stale():
    factors, results = [], []
    step = tg.compile(lambda x: x * factors[-1])

    def prompt(frame, event, arg):
        sys.settrace(outer)
        for factor in 2, 2, 2, 3:
            factors.append(factor)
            results.append(step(tg.ones(1)).item())

    outer = sys.gettrace()
    with pytest.warns(EagerFallbackWarning, match="under a debugger"):
        sys.settrace(prompt)
        (lambda: None)()
    assert results == [2, 2, 2, 3]


def test_a_generator_that_began_earlier_is_followed():
    def numbers():
        yield 1
        yield sys.maxsize

    running = numbers()
    next(running)
    assert "maxsize" in names_read(lambda: next(running), numbers)


def test_threads_that_record_at_once_see_only_their_own_reads():
    together, seen = threading.Barrier(2, timeout=10), {}
    layer, x = tg.nn.Linear(1, 1), tg.ones(1)

    def step():
        together.wait()
        layer(x)
        _ = sys.maxsize if threading.current_thread() is other else sys.platform
        together.wait()

    other = threading.Thread(target=lambda: seen.update(other=names_read(step)))
    other.start()
    own = names_read(step)
    other.join()
    watched = {"bias", "maxsize", "platform"}
    assert own & watched == {"bias", "platform"}
    assert seen["other"] & watched == {"bias", "maxsize"}


def test_an_interrupted_report_is_not_trusted():
    def report(read, evidence):
        if read.name == "maxsize":
            raise KeyboardInterrupt

    def step():
        with contextlib.suppress(KeyboardInterrupt):
            return sys.maxsize

    witness = Witness(report, {id(step.__code__)})
    witness.run(step, (), {})
    assert not witness.saw_everything
