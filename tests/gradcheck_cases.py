"""Cases for the gradient checker: sample calls of every primitive, random graphs, broken rules."""

import contextlib
import functools
import inspect
import sys

import numpy as np

import tinygrad_gd as tg
from tinygrad_gd import ops
from tinygrad_gd.common.trees import leaves
from tinygrad_gd.core.fused import apply_fused
from tinygrad_gd.core.tensor import apply
from tinygrad_gd.nn import functional as F
from tinygrad_gd.nn.scan import advance, scan
from tinygrad_gd.testing.tape import ON_SYMMETRIC_MATRICES, observing

LABELS = [2, 0, 2]


def assigned(x, y):
    z = x * 1
    z[LABELS] = y
    z[0, 1:] = y[1, 0]
    return z.clone().copy_(z[1])


def sequence(x, y, kind, gates, way):
    """Three steps of one sequence, whose state has two elements. Going back, it skips one."""
    rows, weight = tg.cat([x, y, x * y], 1)[:, None], tg.cat([y, x, x - y])[: 2 * gates, :2]
    c = y[:1, 1:] if kind == "lstm" else None
    bias, h = y.flatten()[: 2 * gates], x[:1, 1:]
    active = tg.tensor([True, False, True])[:, None, None] if way < 0 else None
    return rows[..., : 2 * gates], weight, bias, h, c, active, ops.CELLS[kind], way


def time_step(x, y, kind, gates):
    rows, *rest, _, _, _ = sequence(x, y, kind, gates, 1)
    return rows[0], *rest, kind


# An observer sees only the ops inside `apply_fused`, so `samples` also applies these directly.
FUSED = [
    (ops.normalize, lambda x, y: (x, y[0], y[1], ((3, 3), (3,)), (0,), 0.1, True)),
    (ops.normalize, lambda x, y: (x, y[0], y[1], ((3, 3), (3,)), (1,), 0.1, True)),
    (ops.normalize, lambda x, y: (x, None, None, ((3, 3), (3,)), (1,), 0.1, False)),
    (ops.attention_scores, lambda x, y: (x, y, tg.eye(3, dtype=x.dtype), 0.5)),
    (ops.cross_entropy, lambda x, y: (x, tg.tensor(LABELS), tg.arange(3), -100, "mean")),
    (scan, lambda x, y: sequence(x, y, "tanh", 1, 1)),
    (scan, lambda x, y: sequence(x, y, "relu", 1, -1)),
    (scan, lambda x, y: sequence(x, y, "gru", 3, -1)),
    (scan, lambda x, y: sequence(x, y, "lstm", 4, 1)),
    (advance, lambda x, y: time_step(x, y, "tanh", 1)),
    (advance, lambda x, y: time_step(x, y, "gru", 3)),
    (advance, lambda x, y: time_step(x, y, "lstm", 4)),
]

# Each takes two 3×3 matrices. A primitive whose every argument has a rule needs no entry here.
CALLS = [
    lambda x, y: (x + y[0], x * y[:, :1], x**2, 2**x, x.abs() ** y, x / y[0, 0]),
    lambda x, y: (tg.where(x > 0, x, y), x.float(), x.T, x[0].expand(2, 3), x.diagonal()),
    lambda x, y: (x[LABELS], tg.cat([x, y, x[:1]]), assigned(x, y), x.flatten()),
    lambda x, y: (x.floor(), x.round(), x % y, tg.fmod(x, y), x.clamp(-0.5, 0.5), x.norm(3)),
    lambda x, y: (x.sum(0), x.sum(), x.amax(1), x.amin(), x.logsumexp(0), x.norm(dim=1)),
    lambda x, y: (x.cumsum(1), x.cumprod(0), x.prod(1), tg.stack([x, y]) @ y),
    lambda x, y: (
        tg.linalg.cholesky(x @ x.T + tg.eye(3)),
        tg.linalg.eigh(x),
        tg.linalg.pinv(x[:2]),
    ),
    lambda x, y: (tg.linalg.svd(x[:2], full_matrices=False), tg.linalg.slogdet(x)),
    lambda x, y: (F.linear(x, y, x[0]), F.mse_loss(x, y), F.huber_loss(x, y)),
    lambda x, y: (x.softmax(1), x.log_softmax(0), F.leaky_relu(x), F.elu(x, 0.7), F.gelu(x)),
    lambda x, y: (F.softplus(x, 2, 3), F.interpolate(x[None, None], (4, 5), mode="bilinear")),
    lambda x, y: (F.hardtanh(x), F.hardswish(x * 3), F.glu(tg.cat([x, y], 1))),
    lambda x, y: (x.gather(1, tg.tensor([LABELS])), x.max(0).values),
    lambda x, y: [ops.distances(x, y, p) for p in (1.0, 2.0, 3.0)],
    lambda x, y: F.cross_entropy(x, tg.tensor(LABELS)),
    lambda x, y: F.adaptive_max_pool1d(x, 5),
    lambda x, y: x @ y[..., None],
    lambda x, y: (x.lgamma(), ops.linear(x[0], y, y[0]), ops.linear(tg.stack([x, y]), y, y[0])),
    lambda x, y: (F.layer_norm(x, (3,), y[0], y[1]), F.rms_norm(x, (3,), y[2], 0.1)),
    lambda x, y: F.batch_norm(x, None, None, y[0], y[1], training=True),
    lambda x, y: (F.batch_norm(x, y[2], y[2].exp(), y[0], y[1]), x.var(0)),
    lambda x, y: F.scaled_dot_product_attention(x, y, x, attn_mask=tg.eye(3) == 0),
    lambda x, y: F.conv2d(x[None, None], y[None, None, :2, :2], x[0, :1], padding=1),
    lambda x, y: F.conv_transpose1d(x[None], y[:, None], stride=2),
    lambda x, y: (F.max_pool2d(x[None], 2, 1), F.avg_pool2d(x[None], 2, 1)),
    lambda x, y: [apply_fused(op, *arguments(x, y))[0] for op, arguments in FUSED],
]


def primitives():
    """Return every primitive of the package that has a gradient rule."""
    modules = [module for name, module in sys.modules.items() if name.startswith(tg.__name__)]
    values = [value for module in modules for value in vars(module).values()]
    found = {value for value in values if isinstance(value, ops.Primitive) and value.gradients}
    return sorted(found, key=lambda op: op.name)


def slots(op, args):
    """Return the positions of the arguments that can be differentiated by."""
    return [rule.position for rule in rules_of(op, args)]


def rules_of(op, args):
    return op.recipe_for(*(tg.is_tensor(x) and x.is_floating_point() for x in args)).rules


@functools.cache
def samples():
    """Return argument lists for each primitive, seen in both passes of CALLS."""
    rng, found = np.random.default_rng(0), {op: {} for op in primitives()}

    def note(op, args, result):
        if op.gradients and result.requires_grad:
            kind = repr([getattr(x, "shape", x) for x in args])
            copies = [x.detach().clone() if tg.is_tensor(x) else x for x in args]
            found.setdefault(op, {}).setdefault(kind, copies)

    def matrix(low, high):
        return tg.tensor(rng.uniform(low, high, (3, 3)), requires_grad=True)

    with observing(note):
        for op in primitives():
            names = inspect.signature(op.forward).parameters
            if set(names) == set(op.gradients):
                with contextlib.suppress(RuntimeError):  # It needs a special matrix: see CALLS.
                    apply(op, *(matrix(0.1, 0.9) for _ in names))
        for op, arguments in FUSED:
            apply(op, *arguments(matrix(-2, 2), matrix(-2, 2)))
        for call in CALLS:
            inputs = matrix(-2, 2), matrix(-2, 2)
            outputs = [out for out in leaves(call(*inputs)) if out.requires_grad]
            total = sum(out.sin().sum() for out in outputs)
            tg.autograd.grad(total, inputs, create_graph=True, allow_unused=True)
    return {op: list(kinds.values())[:4] for op, kinds in found.items()}


def call_with(op, args, *operands):
    if op in ON_SYMMETRIC_MATRICES:
        operands = [(a + a.mT) / 2 for a in operands]
    new = dict(zip(slots(op, args), operands))
    return apply(op, *(new.get(i, x) for i, x in enumerate(args)))


# Pieces of random graphs. Each takes two 3×4 values and gives one.
PIECES = [
    lambda a, b: a + b,
    lambda a, b: a - b[0],
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: a @ b.T @ a / 4,
    lambda a, b: a.sin(),
    lambda a, b: a.cos() * b,
    lambda a, b: a.tanh(),
    lambda a, b: a.sigmoid(),
    lambda a, b: (-a.abs()).exp(),
    lambda a, b: (a * a).log1p(),
    lambda a, b: (a * a + 1).sqrt(),
    lambda a, b: a.relu(),
    lambda a, b: a.relu() - (-a).relu(),
    lambda a, b: a.abs(),
    lambda a, b: tg.maximum(a, b),
    lambda a, b: a.clamp(0, 1),
    lambda a, b: tg.where(a > 0, a, b),
    lambda a, b: b - a.amax(1, keepdim=True),
    lambda a, b: a.sort(1).values,
    lambda a, b: a[LABELS],
    lambda a, b: a.cumsum(1),
    lambda a, b: b * a.mean(),
    lambda a, b: a.softmax(1),
    lambda a, b: a.log_softmax(0),
    lambda a, b: F.layer_norm(a, (4,)),
    lambda a, b: F.gelu(a),
    lambda a, b: F.leaky_relu(a),
    lambda a, b: F.softplus(a),
    lambda a, b: F.max_pool1d(a, 3, 1, 1),
]


def random_graph(rng, length):
    """Return a function of two 3×4 tensors whose pieces each use the last value and one other."""
    plan = [(PIECES[rng.integers(len(PIECES))], rng.integers(2 + i)) for i in range(length)]

    def graph(x, y):
        values = [y, x]
        for piece, other in plan:
            values.append(piece(values[-1], values[other]))
        return values[-1]

    return graph


def gradient(function, inputs):
    """Return the value and one gradient of a function, end to end, in its own dtype."""
    out = function(*inputs)
    weights = tg.tensor(np.random.default_rng(0).normal(size=out.shape), dtype=out.dtype)
    grads = tg.autograd.grad(out, inputs, weights, materialize_grads=True)
    return np.concatenate([x.detach().numpy() for x in (out, *grads)], None)


def correct_case(seed):
    """Return a right graph and its inputs: any scale, either dtype, and often zeros and ties."""
    rng = np.random.default_rng([0, seed])
    while True:
        data = rng.normal(size=(2, 3, 4))
        if rng.random() < 0.5:
            data = np.where(rng.random(data.shape) < 0.5, data.round(), data)
        data *= 10.0 ** rng.integers(-6, 7)
        dtype = tg.float32 if rng.random() < 0.5 else tg.float64
        inputs = tuple(tg.tensor(x, dtype=dtype, requires_grad=True) for x in data)
        graph = random_graph(rng, rng.integers(3, 8))
        if np.isfinite(gradient(graph, inputs)).all():  # An overflow is not a right gradient.
            return graph, inputs


def graph_around(op, args, rng):
    """Return a random graph with a call of `op` in the middle, and its inputs."""
    before, after = random_graph(rng, 2), random_graph(rng, 2)
    centres = [args[i].double() for i in slots(op, args)]
    picks = [rng.integers(12, size=tuple(centre.shape)) for centre in centres]
    size = call_with(op, args, *centres).numel()
    spread = tg.tensor(rng.normal(size=(size, 12)) / size**0.5)

    def graph(x, y):
        wobble = 1 + before(x, y).flatten().sin() / 20  # Small, to stay within the op's domain.
        out = call_with(op, args, *(centre * wobble[pick] for centre, pick in zip(centres, picks)))
        return after((out.double().reshape(1, -1) @ spread).reshape(3, 4), x)

    return graph, tuple(tg.tensor(x, requires_grad=True) for x in rng.normal(size=(2, 3, 4)))


def without_one_term(grad):
    """A gradient is a sum with a term for each output. Leave the middle one out."""
    keep = np.arange(np.prod(grad.shape, dtype=int)).reshape(grad.shape)
    return grad * (keep != keep.size // 2)


MUTATIONS = {
    "factor of 2": lambda grad: grad * 2,
    "flipped sign": lambda grad: -grad,
    "0.1% error": lambda grad: grad * 1.001,
    "dropped term": without_one_term,
}


@contextlib.contextmanager
def broken(op, argument, mutation):
    """Break one rule. A rule is linear in its incoming gradient, so the damage is done to that."""
    rule = op.gradients[argument]

    @functools.wraps(rule)
    def mutant(grad, *args, **kwargs):
        return rule(MUTATIONS[mutation](grad), *args, **kwargs)

    op.gradient(argument)(mutant)
    try:
        yield
    finally:
        op.gradient(argument)(rule)


def mutant_case(op, argument, mutation, seed):
    """Return a graph whose gradient the mutation changes, or None: twice zero is still zero."""
    rng = np.random.default_rng([1, seed])
    for _ in range(10):
        graph, inputs = graph_around(op, samples()[op][rng.integers(len(samples()[op]))], rng)
        right = gradient(graph, inputs)
        with broken(op, argument, mutation):
            wrong = gradient(graph, inputs)
        if np.isfinite(right).all() and not np.allclose(right, wrong, rtol=1e-12, atol=1e-14):
            return graph, inputs
    return None


def all_mutants():
    return [(op, name, how) for op in primitives() for name in op.gradients for how in MUTATIONS]
