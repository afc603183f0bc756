"""What the layers must do, worked out without PyTorch."""

import math

import numpy as np
import pytest
from support import assert_fit_matches_loop, leaf

import tinygrad_gd as tg
from tinygrad_gd import nn, ops
from tinygrad_gd.nn import functional as F
from tinygrad_gd.utils.data import DataLoader, TensorDataset


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_a_few_units_in_the_last_place(dtype):
    x = np.concatenate([np.linspace(0, 7, 20_001), np.logspace(-30, 38, 300), [np.inf]])
    x = np.concatenate([x, -x]).astype(dtype)
    with np.errstate(over="ignore"):
        ours = ops.erf(x)
    assert ours.dtype == dtype
    np.testing.assert_allclose(ours, [math.erf(v) for v in x], rtol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("kernel", [(3, 2), (1, 1), (4, 7)])
@pytest.mark.parametrize(("stride", "dilation"), [((1, 1), (1, 1)), ((3, 2), (2, 1))])
def test_fold_is_the_adjoint_of_windows(kernel, stride, dilation):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 9, 8))
    patches = ops.windows(x, kernel, stride, dilation)
    y = rng.normal(size=patches.shape)
    assert (patches * y).sum() == pytest.approx((x * ops.fold(y, x.shape, stride, dilation)).sum())


@pytest.mark.parametrize(
    "subscripts", ["ab,bc->ac", "ab,bc->ca", "dab,cbd->cda", "a,b->ba", "ab,ba->", "ab,ab->ba"]
)
def test_contract_is_einsum(subscripts):
    rng, terms = np.random.default_rng(0), subscripts.split("->")[0].split(",")
    a, b = (rng.normal(size=[2 + "abcd".index(letter) for letter in term]) for term in terms)
    np.testing.assert_allclose(ops.contract(a, b, subscripts), np.einsum(subscripts, a, b))


def test_first_of_equal_maxima_takes_the_gradient():
    x = leaf([[[1.0, 5.0, 5.0, 2.0, 2.0, 2.0]]])
    F.max_pool1d(x, 3).sum().backward()
    assert x.grad.flatten().tolist() == [0, 1, 0, 1, 0, 0]


def test_cross_entropy_survives_huge_and_masked_scores():
    scores = leaf([[1000.0, 0.0, -math.inf], [0.0, 0.0, -math.inf]])
    loss = F.cross_entropy(scores, tg.tensor([1, 0]), reduction="none")
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([1000, math.log(2)])
    assert scores.grad.tolist() == [[1, -1, 0], [-0.5, 0.5, 0]]


def test_batch_of_only_ignored_labels_has_no_gradient():
    scores = leaf([[1.0, 2.0]])
    F.cross_entropy(scores, tg.tensor([-100])).backward()
    assert scores.grad.tolist() == [[0, 0]]


def test_normalisation_keeps_its_digits_far_from_zero():
    x = tg.tensor([[10_000.0, 10_001.0, 10_002.0]])
    expected = pytest.approx([-math.sqrt(1.5), 0, math.sqrt(1.5)], abs=1e-4)
    assert F.layer_norm(x, (3,))[0].tolist() == expected
    assert nn.BatchNorm1d(1)(x.T)[:, 0].tolist() == expected


def test_long_signal_is_resampled_without_a_square_matrix():
    ramp = tg.arange(200_001, dtype=tg.float64).reshape(1, 1, -1)
    doubled = F.interpolate(ramp, 400_001, mode="linear", align_corners=True)
    assert tg.allclose(doubled.flatten(), tg.arange(400_001, dtype=tg.float64) / 2)


def test_refused_batch_leaves_running_statistics_alone():
    layer = nn.BatchNorm1d(2)
    with pytest.raises(ValueError, match="drop_last=True"):
        layer(tg.ones(1, 2))
    assert layer.num_batches_tracked == 0 and layer.running_mean.tolist() == [0, 0]


BAD_CALLS = [
    ("nn.Conv2d(1, 2, 3)(x)", RuntimeError, "expects 1 channels.*has 3"),
    ("nn.Conv2d(3, 2, 5)(x)", RuntimeError, r"spans \(5, 5\).*only \(4, 4\)"),
    ("nn.Conv2d(3, 2, 3)(x[0, 0])", RuntimeError, "batch, channels, height, width"),
    ("nn.Conv2d(3, 2, 3)(x.double())", RuntimeError, "one dtype"),
    ("nn.Conv2d(3, 2, 3)(x.numpy())", TypeError, "takes a Tensor"),
    ("nn.Conv2d(3, 2, 3, groups=2)", ValueError, "divisible"),
    ("nn.Conv2d(3, 2, 3, 2, 'same')", ValueError, "needs stride 1"),
    ("nn.Conv2d(3, 2, 3, padding_mode='mirror')", ValueError, "padding_mode"),
    ("nn.ConvTranspose2d(3, 2, 3, output_padding=1)(x)", RuntimeError, "must be below"),
    ("nn.ConvTranspose2d(3, 2, 3)(x, (9, 9))", ValueError, r"at least \(6, 6\)"),
    ("nn.MaxPool2d(5)(x)", RuntimeError, "spans"),
    ("nn.MaxPool2d(2, 0)(x)", RuntimeError, "stride must be at least 1"),
    ("nn.MaxPool2d(2, padding=2)(x)", RuntimeError, "more than half"),
    ("nn.BatchNorm2d(1)(x)", RuntimeError, r"of shape \(3,\), not \(1,\)"),
    ("nn.BatchNorm1d(3)(x)", ValueError, "2 or 3 dimensions"),
    ("nn.LayerNorm(3)(x)", RuntimeError, "last sizes"),
    ("nn.Dropout(1.5)", ValueError, "between 0 and 1"),
    ("nn.Embedding(3, 2)(tg.tensor([-1]))", IndexError, "-1 is out of bounds"),
    ("nn.Embedding(3, 2)(tg.tensor([3]))", IndexError, "from 0 to 2"),
    ("nn.Embedding(3, 2)(x)", RuntimeError, r"\.long\(\)"),
    ("nn.Embedding(3, 2, sparse=True)", NotImplementedError, "sparse"),
    ("F.one_hot(tg.tensor([0, 4]), 3)", RuntimeError, "4 is out of bounds"),
    ("F.cross_entropy(x[0, 0], tg.tensor([0, 1, 2, -1]))", IndexError, "-1 is out of bounds"),
    ("F.cross_entropy(x[0, 0], tg.zeros(4, 1).long())", ValueError, r"labels of shape \(4,\)"),
    ("F.cross_entropy(x[0, 0], tg.zeros(4))", RuntimeError, r"\.long\(\)"),
    ("F.l1_loss(tg.zeros(4, 1), tg.zeros(4))", ValueError, "same shape"),
    ("F.smooth_l1_loss(tg.zeros(4, 1), tg.zeros(4))", ValueError, "same shape"),
    ("F.pad(x, (4, 0, 0, 0), 'reflect')", RuntimeError, "at most 3"),
    ("F.interpolate(x)", ValueError, "either size or scale_factor"),
    ("F.interpolate(x, 2, mode='nearest', antialias=True)", ValueError, "antialias"),
    ("F.scaled_dot_product_attention(x, x[..., :2], x)", RuntimeError, "width"),
]


@pytest.mark.parametrize(("source", "error", "message"), BAD_CALLS, ids=lambda case: str(case)[:50])
def test_bad_call_names_its_cause(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, globals() | {"x": tg.ones(2, 3, 4, 4)})


class SelfAttention(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)


def images():
    return tg.randn(12, 2, 6, 6), [
        nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.GELU(), nn.BatchNorm2d(4, momentum=None),
        nn.MaxPool2d(3, 2, 1), nn.Dropout2d(0.2), nn.ConvTranspose2d(4, 2, 4, 2, 1), nn.ELU(),
        nn.ReflectionPad2d(1), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(32, 3),
    ]  # fmt: skip


def tokens():
    return tg.randint(9, (12, 5)), [
        nn.Embedding(9, 4, padding_idx=0), nn.Linear(4, 4), nn.LayerNorm(4), SelfAttention(),
        nn.Dropout(0.2), nn.LeakyReLU(), nn.Conv1d(5, 3, 2), nn.AdaptiveMaxPool1d(1), nn.Flatten(),
    ]  # fmt: skip


@pytest.mark.parametrize("make", [images, tokens])
def test_compiled_layers_train_as_eager_ones_do(make, backend):
    def build():
        inputs, layers = make()
        model = nn.Sequential(*layers)
        loader = DataLoader(TensorDataset(inputs, tg.randint(3, (12,))), 4, shuffle=True)
        return model, nn.CrossEntropyLoss(), tg.optim.SGD(model.parameters(), 0.05), loader

    assert_fit_matches_loop(build, backend, epochs=3)
