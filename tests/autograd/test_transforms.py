"""`autograd.functional`, `func` and `assert_close` give PyTorch's answers."""

import numpy as np
import pytest
from support import assert_same

import tinygrad_gd as tg


def pair(a, b):
    return (a * b.sum()).sin(), (a**2).sum()


def energy(a, b):
    return (a.exp() @ b).tanh().sum()


def swapped_layer(lib, a, b):
    layer = lib.nn.Linear(3, 2).double()
    own = layer.weight

    def loss(weights, x):
        return lib.func.functional_call(layer, weights, x[None]).sin().sum()

    found = lib.func.vmap(lib.func.grad(loss), (None, 0))({"weight": a, "bias": b[:2]}, a * 2)
    assert layer.weight is own and next(layer.parameters()) is own and own.grad is None
    return found


def tied_layers(lib, a, b):
    model = lib.nn.Sequential(*(lib.nn.Linear(3, 3, bias=False) for _ in range(2)))
    model[1].weight = model[0].weight
    return lib.func.functional_call(model, {"0.weight": a.T @ a}, (b[None],))


CASES = {
    "jacobian": lambda t, a, b: t.autograd.functional.jacobian(pair, (a, b)),
    "jacobian graph": lambda t, a, b: t.autograd.functional.jacobian(t.sin, a, True),
    "jacobian, one input twice": lambda t, a, b: t.autograd.functional.jacobian(t.mul, (b, b)),
    "hessian": lambda t, a, b: t.autograd.functional.hessian(energy, (a, b), True),
    "hessian of a line": lambda t, a, b: t.autograd.functional.hessian(t.sum, a),
    "vjp": lambda t, a, b: t.autograd.functional.vjp(pair, (a, b), (a, b[0])),
    "vjp without v": lambda t, a, b: t.autograd.functional.vjp(energy, (a, b), None, True),
    "jvp": lambda t, a, b: t.autograd.functional.jvp(pair, (a, b), (a * 2, b), True),
    "hvp": lambda t, a, b: t.autograd.functional.hvp(energy, (a, b), (a, b * 3)),
    "vhp": lambda t, a, b: t.autograd.functional.vhp(energy, (a, b), (a, b * 3), True),
    "Variable": lambda t, a, b: t.autograd.Variable(a) * t.autograd.Variable(b, requires_grad=True),
    "grad": lambda t, a, b: t.func.grad(energy, (1, 0))(a, b),
    "grad of a dict": lambda t, a, b: t.func.grad(lambda d: d["a"].sum())({"a": a, "b": [b]}),
    "aux": lambda t, a, b: t.func.grad_and_value(lambda *x: pair(*x)[::-1], has_aux=True)(a, b),
    "closure": lambda t, a, b: t.func.grad(lambda x: x * t.func.grad(lambda y: x * y * y)(x))(b[0]),
    "jacrev": lambda t, a, b: t.func.jacrev(pair, (0, 1))(a, b),
    "jacfwd": lambda t, a, b: t.func.jacfwd(pair, 1)(a, b),
    "func.hessian": lambda t, a, b: t.func.hessian(energy, (0, 1))(a, b),
    "func.vjp": lambda t, a, b: t.func.vjp(t.mul, a, b)[1](a),
    "func.jvp": lambda t, a, b: t.func.jvp(t.func.grad(energy), (a, b), (a, b)),
    "vmap": lambda t, a, b: t.func.vmap(pair, (-1, 0), (1, 0))(a, b),
    "vmap twice": lambda t, a, b: t.func.vmap(t.func.vmap(t.mul), (0, None))(a, b),
    "vmap a dict": lambda t, a, b: t.func.vmap(
        lambda d: {"c": d["a"] * d["b"]}, ({"a": 1, "b": 0},)
    )({"a": a, "b": b}),
    "grad of vmap": lambda t, a, b: t.func.grad(lambda x: t.func.vmap(t.sin)(x).sum())(a),
    "functional_call": swapped_layer,
    "tied weights": tied_layers,
}


def flat(nest):
    parts = nest.values() if isinstance(nest, dict) else nest
    return [nest] if hasattr(nest, "shape") else [x for part in parts for x in flat(part)]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_transform_matches_and_can_be_differentiated_from_outside(torch, name, tracked):
    def run(lib):
        rng = np.random.default_rng(0)
        a, b = (lib.tensor(rng.normal(size=s), requires_grad=tracked) for s in [(2, 3), 3])
        result = CASES[name](lib, a, b)
        if not tracked:
            return result
        (sum(x.sin().sum() for x in flat(result)) + a.sum() + b.sum()).backward()
        return result, a.grad, b.grad

    assert_same(run(tg), run(torch))


def test_transforms_work_inside_no_grad_and_leave_no_graph():
    x = tg.tensor(2.0, requires_grad=True)
    with tg.no_grad():
        curvature = tg.func.grad(tg.func.grad(lambda x: x**3))(x)
        slope = tg.autograd.functional.jacobian(lambda x: x**3, x)
    assert (curvature.item(), slope.item(), curvature.requires_grad) == (12, 12, False)
    assert not any(y.requires_grad for y in tg.func.grad_and_value(tg.sin)(x.detach()))


def test_vmap_randomness():
    def noisy(x):
        return x + tg.rand(2)

    with pytest.raises(RuntimeError, match="randomness="):
        tg.func.vmap(noisy)(tg.zeros(3))
    same, different = (
        tg.func.vmap(noisy, randomness=r)(tg.zeros(3)) for r in ("same", "different")
    )
    assert same[0].equal(same[2]) and not different[0].equal(different[2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tg.func.grad(tg.sin)(x), "0-d tensor"),
        (lambda x: tg.func.grad(tg.sum, 1)(x), "argnums=1"),
        (lambda x: tg.func.grad(tg.sum, has_aux=True)(x), "output, aux"),
        (lambda x: tg.func.vmap(tg.add)(x, x[:1]), "one length"),
        (lambda x: tg.func.vmap(tg.add)(x, 2), "cannot map"),
        (lambda x: tg.func.functional_call(tg.nn.Linear(2, 1), {"w": x}, x, strict=True), "'w'"),
        (lambda x: tg.autograd.functional.hessian(tg.sin, x), "one element"),
        (lambda x: tg.autograd.functional.vjp(tg.sin, x), "v must hold"),
        (lambda x: tg.autograd.functional.jacobian(lambda a, b: a, (x, x), strict=True), "indep"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        call(tg.ones(2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rtol": 0, "atol": 0},
        {"rtol": 0.1, "atol": 0},
        {"equal_nan": True},
        {"check_dtype": False},
    ],
)
def test_assert_close_gives_the_same_verdicts(torch, options):
    def verdicts(lib):
        one, nan = lib.ones(2), lib.tensor([np.nan, np.inf])
        pairs = [
            *((one, one + gap) for gap in (0, 1e-5, 2e-5)),
            *((one.double(), one.double() + gap) for gap in (1e-7, 1e-6)),
            *((one, other) for other in (one.double() + 1e-6, one[:1], one.numpy(), [1.0, 1.0])),
            *((nan, nan), (one.long(), one.long() + 1), (one > 0, one > 0), (None, None)),
            *((1.0, 1 + 1e-9), (1, 1.0), (1, 2), ("a", "a"), (np.ones(2), np.ones(2) + 1e-3)),
            *(
                ([one], (one,)),
                ([one], [one, one]),
                ({"a": one}, {"a": -one}),
                ({"a": 1}, {"b": 1}),
            ),
        ]
        for actual, expected in pairs:
            try:
                yield lib.testing.assert_close(actual, expected, **options)
            except (AssertionError, TypeError, ValueError) as error:
                yield type(error)

    assert list(verdicts(tg)) == list(verdicts(torch))


def test_assert_close_names_the_worst_element():
    with pytest.raises(AssertionError, match=r"(?s)2 of 3.*\(1,\): 5.0 against 1.0.*\['w'\]"):
        tg.testing.assert_close({"w": tg.tensor([2.0, 5, 1])}, {"w": tg.ones(3)})
