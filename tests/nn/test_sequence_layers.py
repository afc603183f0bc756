"""Recurrent, attention and lazy layers beside PyTorch's: from one seed, the same everything."""

import numpy as np
import pytest
from support import assert_same

import tinygrad_gd as tg

pytestmark = pytest.mark.filterwarnings(
    "ignore:enable_nested_tensor", "ignore:LSTM with projections", "ignore:Support for mismatched"
)


def tensors_in(nest):
    if isinstance(nest, tuple | list):
        return [tensor for part in nest for tensor in tensors_in(part)]
    return [] if nest is None else [nest]


def compare(torch, build, call, dtype="float64"):
    """`call(lib, layer, new)` runs the layer on inputs made by `new(*shape)`."""

    def run(lib):
        rng, inputs = np.random.default_rng(0), []

        def new(*shape):
            inputs.append(lib.tensor(rng.normal(size=shape).astype(dtype), requires_grad=True))
            return inputs[-1]

        lib.manual_seed(1)
        layer = build(lib.nn, getattr(lib, dtype))
        seen = [repr(layer)]
        for training in True, False:
            layer.train(training)
            outputs = tensors_in(call(lib, layer, new))
            sum((out * new(*out.shape).detach()).sum() for out in outputs).backward()
            seen += [
                outputs,
                [x.grad for x in [*inputs, *layer.parameters()] if x.grad is not None],
            ]
            seen[-1] = [grad.clone() for grad in seen[-1]]
        return seen, repr(layer), layer.state_dict(), lib.rand(1)

    assert_same(run(tg), run(torch))


SHARED = [
    {}, {"num_layers": 2}, {"bias": False}, {"batch_first": True}, {"bidirectional": True},
    {"num_layers": 3, "dropout": 0.4, "bidirectional": True, "batch_first": True},
]  # fmt: skip
RECURRENT = [(kind, options) for kind in ("RNN", "GRU", "LSTM") for options in SHARED] + [
    ("RNN", {"nonlinearity": "relu"}),
    ("LSTM", {"proj_size": 2, "num_layers": 2, "bidirectional": True}),
]


@pytest.mark.parametrize("form", ["batch", "float32", "no state", "single", "packed", "unsorted"])
@pytest.mark.parametrize(("kind", "options"), RECURRENT, ids=str)
def test_recurrent_layer(torch, kind, options, form):
    def call(lib, layer, new):
        batch = () if form == "single" else (4,)
        x = new(*batch, 5, 3) if layer.batch_first else new(5, *batch, 3)
        leading = (layer.num_layers * (1 + layer.bidirectional), *batch)
        state = new(*leading, layer.proj_size or 6)
        state = (state, new(*leading, 6)) if kind == "LSTM" else state
        if form in ("packed", "unsorted"):
            lengths = [5, 3, 3, 1] if form == "packed" else lib.tensor([2, 4, 1, 2])
            x = lib.nn.utils.rnn.pack_padded_sequence(
                x, lengths, layer.batch_first, enforce_sorted=form == "packed"
            )
            packed, state = layer(x, state)
            return packed, lib.nn.utils.rnn.pad_packed_sequence(packed, layer.batch_first), state
        output, state = layer(x) if form == "no state" else layer(x, state)
        dropped = lib.nn.functional.dropout(output)  # It draws in the order of memory.
        return dropped, state, layer.all_weights

    dtype = "float32" if form == "float32" else "float64"
    compare(torch, lambda nn, dtype: getattr(nn, kind)(3, 6, **options, dtype=dtype), call, dtype)


@pytest.mark.parametrize("batch", [(), (4,)])
@pytest.mark.parametrize(
    ("kind", "options"),
    [(kind, {"bias": bias}) for kind in ("RNN", "GRU", "LSTM") for bias in (True, False)]
    + [("RNN", {"nonlinearity": "relu"})],
    ids=str,
)
def test_cell(torch, kind, options, batch):
    def build(nn, dtype):
        return getattr(nn, kind + "Cell")(3, 5, **options, dtype=dtype)

    compare(torch, build, lambda lib, cell, new: cell(new(*batch, 3), cell(new(*batch, 3))))


def test_each_part_of_a_cells_state_is_a_tensor_of_its_own():
    cell, x = tg.nn.LSTMCell(3, 4), tg.ones(2, 3)
    h, c = cell(x)
    loss = (c * c).sum()
    h.zero_()
    loss.backward()
    assert not c.detach_().requires_grad and cell.weight_ih.grad.any()


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_second_derivatives_of_recurrent_layers(torch, kind):
    def call(lib, layer, new):
        x = new(4, 2, 3)
        return lib.autograd.grad(
            layer(x)[0].sin().sum(), [x, layer.weight_hh_l0], create_graph=True
        )

    compare(torch, lambda nn, dtype: getattr(nn, kind)(3, 4, 2, dtype=dtype), call)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_and_packing(torch, batch_first, side):
    def call(lib, _, new):
        rnn, sequences = lib.nn.utils.rnn, [new(n, 2) for n in (2, 4, 1)]
        packed = rnn.pack_sequence(sequences, enforce_sorted=False)
        words = rnn.pad_sequence([lib.tensor([1, 2]), lib.tensor([3])], batch_first, 9, side)
        padded = rnn.pad_sequence(sequences, batch_first, -1.0, side)
        return words, padded, packed, rnn.pad_packed_sequence(packed, batch_first, 7.0, 6)

    compare(torch, lambda nn, dtype: nn.Identity(), call)


def hiding(lib, *shape):
    """A mask that never hides the first key."""
    hidden = np.random.default_rng(0).random(shape) < 0.4
    hidden[..., 0] = False
    return lib.tensor(hidden)


@pytest.mark.parametrize(
    "form", ["self", "cross", "single", "no weights", "each head", "bool masks", "float masks"]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"dropout": 0.3}, {"bias": False}, {"add_bias_kv": True}, {"kdim": 3, "vdim": 5},
     {"add_zero_attn": True, "add_bias_kv": True}, {"batch_first": True, "dropout": 0.3}],
    ids=str,
)  # fmt: skip
def test_multihead_attention(torch, options, form):
    def call(lib, layer, new):
        def sequence(length, width):
            if form == "single":
                return new(length, width)
            return new(3, length, width) if layer.batch_first else new(length, 3, width)

        q, k, v = sequence(4, 6), sequence(5, layer.kdim), sequence(5, layer.vdim)
        if form == "self" and layer.kdim == 6:
            k = v = q
        extra = {
            "single": {"key_padding_mask": hiding(lib, 5), "attn_mask": hiding(lib, 2, 4, 5)},
            "no weights": {"need_weights": False, "key_padding_mask": hiding(lib, 3, 5)},
            "each head": {"average_attn_weights": False},
            "bool masks": {"key_padding_mask": hiding(lib, 3, 5), "attn_mask": hiding(lib, 4, 5)},
            "float masks": {"key_padding_mask": new(3, 5), "attn_mask": new(6, 4, 5)},
        }.get(form, {})
        output, weights = layer(q, k, v, **extra)
        return lib.nn.functional.dropout(output), weights

    compare(torch, lambda nn, dtype: nn.MultiheadAttention(6, 2, **options, dtype=dtype), call)


TRANSFORMER = [
    {}, {"dropout": 0.0, "activation": "gelu"}, {"batch_first": True}, {"bias": False},
    {"norm_first": True, "layer_norm_eps": 0.1}, {"norm_first": True, "batch_first": True},
]  # fmt: skip


@pytest.mark.parametrize("options", TRANSFORMER, ids=str)
def test_transformer(torch, options):
    def call(lib, model, new):
        src, tgt = (new(3, n, 4) if model.batch_first else new(n, 3, 4) for n in (5, 2))
        causal = model.generate_square_subsequent_mask(2, dtype=src.dtype)
        padding = hiding(lib, 3, 5)
        masks = hiding(lib, 5, 5), causal, hiding(lib, 2, 5), padding, hiding(lib, 3, 2), padding
        return model(src, tgt, *masks), model(src, tgt, tgt_mask=causal, tgt_is_causal=True)

    compare(torch, lambda nn, dtype: nn.Transformer(4, 2, 2, 2, 7, **options, dtype=dtype), call)


@pytest.mark.parametrize("options", TRANSFORMER, ids=str)
@pytest.mark.parametrize("shape", [(5, 4), (5, 5, 4)])
def test_encoder(torch, options, shape):
    def build(nn, dtype):
        layer = nn.TransformerEncoderLayer(4, 2, 7, **{"activation": nn.SiLU()} | options)
        return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    compare(torch, build, lambda lib, model, new: model(new(*shape), hiding(lib, 5, 5)), "float32")


LAZY = [
    ("LazyLinear", (3,), (2, 5, 4)),
    ("LazyLinear", (3, False), (4,)),
    ("LazyConv1d", (2, 3), (2, 3, 5)),
    ("LazyConv2d", (4, 2, 2, 1, 1, 2), (2, 6, 5, 5)),
    ("LazyConv2d", (4, 2), (3, 4, 4)),
    ("LazyBatchNorm1d", (), (6, 3)),
    ("LazyBatchNorm1d", (0.1, 0.5, False), (6, 3, 2)),
    ("LazyBatchNorm2d", (), (2, 3, 4, 4)),
]


@pytest.mark.parametrize(("kind", "args", "shape"), LAZY)
def test_lazy_layer(torch, kind, args, shape):
    def build(nn, dtype):
        return nn.Sequential(getattr(nn, kind)(*args), nn.LazyLinear(2)).to(dtype)

    compare(torch, build, lambda lib, model, new: model(new(*shape)))


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_optimiser_made_before_a_lazy_layer_has_its_shape(torch, name):
    def run(lib):
        lib.manual_seed(0)
        model = lib.nn.Sequential(lib.nn.LazyLinear(3), lib.nn.Tanh(), lib.nn.LazyBatchNorm1d())
        model[0].weight.data.normal_(0, 0.01)
        optimizer = getattr(lib.optim, name)(model.parameters(), lr=0.1)
        model(lib.randn(5, 2)).exp().sum().backward()
        optimizer.step()
        return model.state_dict(), [type(layer).__name__ for layer in model]

    assert_same(run(tg), run(torch))


@pytest.mark.parametrize(
    ("name", "options"),
    [(f"{family}_{kind}_", options) for kind in ("uniform", "normal") for family, options in [
        ("xavier", {}), ("xavier", {"gain": 2.0}), ("kaiming", {}), ("kaiming", {"a": 0.5}),
        ("kaiming", {"mode": "fan_out", "nonlinearity": "tanh"}),
    ]] + [
        ("uniform_", {"a": -2, "b": 3}), ("normal_", {"mean": 1, "std": 0.1}), ("ones_", {}),
        ("zeros_", {}), ("constant_", {"val": 3}),
        ("orthogonal_", {}), ("orthogonal_", {"gain": 2}),
        ("trunc_normal_", {"std": 0.02}), ("trunc_normal_", {"a": -0.5, "b": 1}),
        ("trunc_normal_", {"a": 1, "b": 3}), ("trunc_normal_", {"mean": 1, "a": 0.7, "b": 1.3}),
    ],
    ids=str,
)  # fmt: skip
def test_initialiser(torch, name, options):
    def run(lib):
        lib.manual_seed(3)
        weights = [lib.nn.Parameter(lib.empty(shape)) for shape in [(3, 2), (9, 4), (4, 3, 2, 2)]]
        return [getattr(lib.nn.init, name)(weight, **options) for weight in weights], lib.rand(1)

    assert_same(run(tg), run(torch))


def test_gains(torch):
    for args in ["linear"], ["conv2d"], ["tanh"], ["relu"], ["leaky_relu"], ["leaky_relu", 0.2]:
        assert tg.nn.init.calculate_gain(*args) == torch.nn.init.calculate_gain(*args)
