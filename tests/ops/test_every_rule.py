"""Every primitive is right to second order, and the checker notices when one is broken."""

from functools import partial

import pytest
from gradcheck_cases import all_mutants, call_with, primitives, rules_of, samples, slots
from gradcheck_studies import study_correct, study_mutants

import tinygrad_gd as tg


@pytest.mark.parametrize("op", primitives(), ids=lambda op: op.name)
def test_primitive_to_second_order(op):
    reached = set()
    for args in samples()[op]:
        inputs = [args[i].double().clone().requires_grad_() for i in slots(op, args)]
        assert tg.autograd.gradcheck(partial(call_with, op, args), inputs)
        assert tg.autograd.gradgradcheck(partial(call_with, op, args), inputs)
        rules = [rule.function for rule in rules_of(op, args)]
        reached |= {getattr(rule, "func", rule) for rule in rules}
    missed = [name for name, rule in op.gradients.items() if rule not in reached]
    assert not missed, (
        f"No sample differentiates {op.name} by {missed}. Add a call that does to CALLS in "
        "tests/gradcheck_cases.py."
    )


def test_broken_rules_are_caught_and_pinned():
    counts = study_mutants(all_mutants()[::9])["all"]
    assert counts["mutants"] > 40
    assert counts["pinned"] == counts["caught"] >= 0.99 * counts["mutants"]


def test_right_graphs_raise_no_alarm():
    counts = study_correct(range(50))["all"]
    assert counts["right"] == counts["graphs"] == 50


def test_the_lstm_layer_to_second_order():
    lstm, x = tg.nn.LSTM(2, 2), tg.randn(3, 1, 2, requires_grad=True)
    assert tg.autograd.gradgradcheck(lambda x, *_: lstm(x), (x, *lstm.parameters()))
