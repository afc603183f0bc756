"""Formulas and layers are checked in the forms that courses use, and a hint is right or absent."""

import numpy as np
import pytest
from gradcheck_studies import judge_slip, study_slips
from student_layers import LAYERS, TUNING, build, inputs_of

import tinygrad_gd as tg
from tinygrad_gd.testing import GradcheckError, check_backward, check_gradient


def failure(check, *args):
    with pytest.raises(GradcheckError) as caught:
        check(*args)
    return caught.value


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


X = normal(6, 3)


def loss(params):
    return np.sum(np.tanh(X @ params["W"] + params["b"]))


def gradients(params):
    slopes = 1 - np.tanh(X @ params["W"] + params["b"]) ** 2
    return {"W": X.T @ slopes, "b": slopes.sum(0)}


def test_the_wrong_entry_of_a_dict_is_named_by_its_key():
    params = {"W": normal(3, 2), "b": normal(2), "rate": 0.1, "labels": np.arange(6), "mode": "on"}
    assert check_gradient(loss, gradients, params)
    assert check_gradient(lambda p: (loss(p), gradients(p)), None, params)
    assert check_gradient(loss, lambda p: {f"d{k}": g for k, g in gradients(p).items()}, params)
    error = failure(
        check_gradient, loss, lambda p: gradients(p) | {"b": -gradients(p)["b"]}, params
    )
    assert (error.key, error.mistake) == (("b",), "sign")
    assert "for params['b']." in str(error) and "right: params['W']." in str(error)
    error = failure(check_gradient, loss, lambda p: {"W": gradients(p)["W"]}, params)
    assert "no gradient for params['b']" in str(error)


def test_lists_and_tuples_of_arrays():
    def f(layers):
        ((W, b),) = layers
        return loss({"W": W, "b": b})

    def grad_f(layers, scale=1):
        ((W, b),) = layers
        found = gradients({"W": W, "b": b})
        return [(found["W"] * scale, found["b"])]

    layers = [(normal(3, 2), normal(2))]
    assert check_gradient(f, grad_f, layers)
    assert failure(check_gradient, f, lambda x: grad_f(x, 3), layers).key == (0, 0)
    assert check_gradient(lambda w: w @ w, lambda w: [2 * w[0], 2 * w[1]], (1, 2))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_closure_over_the_callers_arrays(dtype):
    params = {"W": normal(2, 3).astype(dtype).T, "b": normal(2).astype(dtype)}
    before, right = {name: p.copy() for name, p in params.items()}, gradients(params)
    assert check_gradient(lambda _: loss(params), lambda _: right["W"], params["W"])
    assert check_gradient(lambda _: (loss(params), gradients(params)), None, params)
    error = failure(check_gradient, lambda _: loss(params), lambda _: 2 * right["W"], params["W"])
    assert error.verdict == "wrong"
    assert all(np.array_equal(params[name], before[name]) for name in params)


def test_the_callers_array_is_put_back_after_an_exception():
    w, calls = np.ones(3), iter(range(20))
    with pytest.raises(StopIteration):
        check_gradient(lambda _: next(calls) * 0 + w @ w, lambda _: 3 * w, w)
    assert w.tolist() == [1, 1, 1]


def test_an_array_that_is_both_the_point_and_a_constant_stays_constant():
    w0 = normal(3)
    assert check_gradient(lambda w: w @ w0, lambda w: w0, w0)
    assert failure(check_gradient, lambda w: w @ w0, lambda w: 2 * w0, w0).verdict == "wrong"


def test_a_closure_that_cannot_be_moved_is_not_called_wrong():
    params = {"b": 0.5}
    error = failure(check_gradient, lambda _: (params["b"] ** 2, {"b": 1.0}), None, params)
    assert error.verdict == "undecided" and "writable array" in str(error)


def test_a_hint_gives_the_right_number():
    layer, inputs = "softmax loss", inputs_of("softmax loss", 0)  # 4 rows, and reg = 0.05.
    error = failure(check_backward, *build(layer, "2 * reg", "reg"), *inputs)
    assert "adding 0.05 * input" in str(error)
    error = failure(check_backward, *build(layer, "dscores /= N", "pass"), *inputs)
    assert "too large by a factor of 4." in str(error)


def test_a_gradient_that_piles_up_is_named():
    total = np.zeros(2)
    error = failure(check_gradient, np.sum, lambda w: np.add(total, 1, out=total), np.ones(2))
    assert "earlier call" in str(error)


@pytest.mark.parametrize("layer", LAYERS)
def test_right_layers_pass(layer):
    for seed in range(3):
        assert check_backward(*build(layer), *inputs_of(layer, seed))


def test_labels_options_and_statistics_need_no_gradient_and_are_left_alone():
    def forward(rows, table, options):
        options["mean"] += table.mean()
        options["calls"] = 1
        return table[rows], (rows, table)

    def backward(grad, cache):
        np.add.at(result := np.zeros_like(cache[1]), cache[0], grad)
        grad[...] = cache[1][...] = 0  # It may write to what it is given.
        return result

    def overwriting(grad, cache):
        (result := np.zeros_like(cache[1]))[cache[0]] += grad
        return result

    options = {"mode": "train", "mean": np.zeros(1)}
    inputs = np.array([[0, 2], [2, 1]]), normal(4, 3), options
    assert check_backward(forward, backward, *inputs)
    assert list(options) == ["mode", "mean"] and options["mean"] == 0 and inputs[1].all()
    error = failure(check_backward, forward, overwriting, *inputs)
    assert (error.input, error.mistake) == (1, "repeated indices") and "for table." in str(error)


@pytest.mark.parametrize(
    ("check", "args", "message"),
    [
        (check_gradient, (np.sum, np.ones(2)), "None, x"),
        (check_gradient, (np.sum, None, np.ones(2)), "must return the pair"),
        (check_gradient, (lambda w: (w @ w, 2 * w), np.sin, np.ones(2)), "pass grad_f=None"),
        (check_backward, (np.sin, np.cos, np.ones(2)), r"\(out, cache\)"),
        (check_backward, (lambda a, b: (a, 0), lambda g, _: [g] * 3, X, X), "3 gradients for 2"),
        (check_gradient, (lambda w: None, np.sin, X), "real numbers, but got"),
        (check_gradient, (np.sum, np.sin, X * 1j), "real numbers, but got"),
        (tg.autograd.gradcheck, (np.sin, X), "check_gradient"),
    ],
)
def test_a_call_in_the_wrong_form_says_the_right_one(check, args, message):
    with pytest.raises(TypeError, match=message):
        check(*args)


def test_real_pytorch(torch):
    def f(x):
        return (x.sin() @ x).sum()

    x = torch.tensor(normal(3, 3), dtype=torch.float32, requires_grad=True)
    assert check_gradient(f, lambda x: torch.autograd.grad(f(x), x), x)
    assert check_gradient(f, torch.func.grad(f), x) and x.grad is None
    error = failure(check_gradient, f, lambda x: 1.001 * torch.func.grad(f)(x), x)
    assert error.factor == pytest.approx(1.001)
    assert check_gradient(lambda a: np.sum(a * a), lambda a: 2 * a, x)
    with pytest.raises(TypeError, match="not torch's"):
        tg.autograd.gradcheck(f, x)

    layer = torch.nn.Linear(3, 2)  # Its float32 weights refuse a float64 input.
    assert check_backward(lambda x: (layer(x), None), lambda g, _: g @ layer.weight, x)
    named = dict(layer.named_parameters())

    def both(_):
        value = layer(x).tanh().sum()
        return value, dict(zip(named, torch.autograd.grad(value, list(named.values()))))

    assert check_gradient(both, None, named)


def test_real_jax():
    jax = pytest.importorskip("jax")

    def f(params):
        return jax.numpy.tanh(X @ params["W"].at[0].multiply(2)).sum()

    params, grad = {"W": jax.numpy.asarray(normal(3, 2) / 4)}, jax.jit(jax.grad(f))
    assert check_gradient(jax.jit(jax.value_and_grad(f)), None, params)
    assert failure(check_gradient, jax.jit(f), lambda p: {"W": -grad(p)["W"]}, params).key == ("W",)


def spoiled(mask):
    """A layer whose gradient is wrong just where the mask is set."""
    return lambda x: (np.sin(x), x), lambda g, x: g * np.cos(x) + g * mask(x)


def at(*index):
    def mask(x):
        (result := np.zeros(x.shape))[index] = 1
        return result

    return mask


@pytest.mark.parametrize(
    ("shape", "mask", "text"),
    [
        ((4, 12), at(..., slice(9, 12)), "in columns 9 to 11."),
        ((5, 4), at([0, 2, 3], 0), "in the first column of rows 0 and 2 to 3."),
        ((2, 5, 3), at(slice(None), -1), "the last time step"),
        ((4, 4), lambda x: 1 - np.eye(4), "off the diagonal."),
        ((5, 6), lambda x: x < 0, "where the input is negative."),
        ((3, 4), at([0, 1, 2], [2, 0, 3]), "in one element of each row."),
        ((1, 4, 5), lambda x: 1 - at(0, slice(1, -1), slice(1, -1))(x), "on the border."),
        ((3073, 10), at(-1), "in the last row."),
    ],
)
def test_the_place_is_named(shape, mask, text):
    x = normal(*shape)
    error = failure(check_backward, *spoiled(mask), x)
    assert text in str(error) and error.region.mask[mask(x) != 0].all()


def test_softmax_with_only_its_diagonal():
    def softmax(x):
        return (p := np.exp(x) / np.exp(x).sum(1, keepdims=True)), p

    error = failure(check_backward, softmax, lambda g, p: g * p * (1 - p), X)
    assert "the off-diagonal terms are missing" in str(error)


@pytest.mark.parametrize("seed", range(6))
def test_a_batch_norm_that_forgets_eps_is_told_so(seed):
    error, _, _ = judge_slip("batch norm", ("var + eps", "var", {"epsilon"}), seed)
    assert error.mistake == "epsilon"


def test_a_rounded_constant_and_a_guard_inside_a_logarithm_are_forgiven():
    assert check_gradient(lambda x: np.sqrt(2) * np.sin(x), lambda x: 1.41421 * np.cos(x), X[0])

    def softmax(x):
        return np.exp(x) / np.exp(x).sum()

    f, grad_f = lambda x: -np.log(softmax(x)[0] + 1e-8), lambda x: softmax(x) - [1, 0, 0]
    assert check_gradient(f, grad_f, np.array([-2.0, 1.0, 0.5]))


@pytest.mark.parametrize("x", [2.0, np.ones(4)])
def test_a_factor_that_holds_at_one_point_only_is_no_hint(x):
    assert failure(check_gradient, lambda x: np.sum(x**3), lambda x: 2 * x, x).mistake is None


def test_a_slight_error_in_the_rule_of_a_single_number_is_reported():
    class Square(tg.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x)
        backward = staticmethod(lambda ctx, grad: grad * 6.01)

    x = tg.tensor(3.0, requires_grad=True)
    assert failure(tg.autograd.gradcheck, Square.apply, x).op == "Square"


def test_the_smallest_float_has_steps_too():
    assert check_gradient(abs, np.sign, 5e-324)


def test_hints_on_students_slips_are_right_and_frequent():
    counts = study_slips({layer: slips[::2] for layer, slips in TUNING.items()}, [1])["all"]
    assert counts["caught"] == counts["slips"] == 44
    assert (counts["right_hints"], counts["right_regions"]) == (counts["hints"], counts["regions"])
    assert counts["helped"] >= 0.8 * counts["slips"]


def test_parameters_and_gradients_may_come_in_frozen_dicts():
    def check(factor):
        def f(p):
            return p["w"] @ p["w"], frozendict(dw=factor * p["w"])

        return tg.testing.check_gradient(f, None, frozendict(w=np.array([1.0, -3.0])))

    assert check(2)
    with pytest.raises(tg.testing.GradcheckError, match=r"p\['w'\]"):
        check(3)
