"""Each tool handles each primitive, so a new one is covered as soon as it has a sample."""

import numpy as np
import pytest
from gradcheck_cases import call_with, primitives, samples, slots

import tinygrad_gd as tg
from tinygrad_gd import explain


def test_a_rule_that_branches_on_values_is_refused():
    with pytest.raises(NotImplementedError, match="values into Python"):
        explain.source(tg.linalg.det, tg.eye(2))


@pytest.mark.parametrize("op", [x for x in primitives() if x.name != "det"], ids=lambda op: op.name)
def test_source_and_steps_agree_with_backward(op):
    for args in samples()[op][:3]:
        inputs = [args[i].detach().double().clone().requires_grad_() for i in slots(op, args)]

        def function(*inputs, args=args):
            return call_with(op, args, *inputs).sin().sum()

        names = {f"input {i}": x for i, x in enumerate(inputs)}
        exec(explain.source(function, *inputs), module := {"__name__": __name__})
        _, grads = module["value_and_grad"](*(x.detach().numpy() for x in inputs))
        exec(explain.source(function, *inputs, mode="forward"), module)
        _, slope = module["value_and_tangent"](*(x.detach().numpy() for x in inputs), *grads)
        digits = 1e-9 if slope.dtype == np.float64 else 1e-6  # A cast's result is float32.
        np.testing.assert_allclose(slope, sum(np.sum(grad * grad) for grad in grads), digits, 1e-12)
        loss = function(*inputs)
        totals = explain.steps(loss, names)[-1].totals
        assert op.name in str(explain.graph(loss)) and explain.why(loss, inputs[0])
        loss.backward()
        for (name, x), grad in zip(names.items(), grads, strict=True):
            np.testing.assert_allclose(grad, x.grad.numpy(), 1e-10, 1e-12, strict=True)
            np.testing.assert_array_equal(totals[name], x.grad.numpy())
