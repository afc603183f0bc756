"""Every layer beside PyTorch's, option by option: start, repr, outputs, state and derivatives."""

import re
import warnings

import numpy as np
import pytest
from support import assert_same

import tinygrad_gd as tg

ROWS, SIGNAL, IMAGES, VOLUMES = (5, 4), (3, 4, 9), (2, 4, 7, 6), (2, 4, 4, 5, 4)
MANY_IMAGES = (35, 4, 24, 22)  # Convolution takes these in several parts, with the batch last.

# A layer, as it is written after `nn.`, and the shape of its input.
LAYERS = [
    ("Linear(4, 3)", ROWS),
    ("Linear(9, 2, bias=False)", SIGNAL),
    ("Conv1d(4, 6, 3)", SIGNAL),
    ("Conv1d(4, 6, 2, 2, 3, 2, 2)", SIGNAL[1:]),
    ("Conv1d(4, 2, 3, padding=2, padding_mode='circular')", SIGNAL),
    ("Conv2d(4, 3, 3)", IMAGES),
    ("Conv2d(4, 3, 1, bias=False)", IMAGES[1:]),
    ("Conv2d(4, 3, (7, 6))", IMAGES),
    ("Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)", IMAGES),
    ("Conv2d(4, 8, 3, groups=4, padding='valid')", IMAGES),
    ("Conv2d(4, 3, (2, 4), padding='same', dilation=(3, 1))", IMAGES),
    ("Conv2d(4, 3, (2, 3), padding='same', padding_mode='reflect')", IMAGES),
    ("Conv2d(4, 3, 3, padding=(1, 2), padding_mode='replicate')", IMAGES),
    ("Conv2d(4, 6, 3, padding=1)", MANY_IMAGES),
    ("Conv2d(4, 6, 5, 2, groups=2)", MANY_IMAGES),
    ("Conv2d(4, 2, 3)", (0, 4, 5, 5)),
    ("Conv3d(4, 2, (2, 3, 1), (1, 2, 2), 1)", VOLUMES),
    ("ConvTranspose1d(4, 2, 3, 2)", SIGNAL),
    ("ConvTranspose2d(4, 3, 4, 2, 1, bias=False)", IMAGES),
    ("ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, dilation=(2, 1))", IMAGES),
    ("ConvTranspose2d(4, 2, 2, 2)", IMAGES[1:]),
    ("ConvTranspose2d(4, 2, 4, 2, 1)", MANY_IMAGES),
    ("ConvTranspose3d(4, 2, 2, 2)", VOLUMES),
    ("MaxPool1d(2)", SIGNAL),
    ("MaxPool1d(3, 2, 1, 2, return_indices=True)", SIGNAL),
    ("MaxPool2d(2)", IMAGES),
    ("MaxPool2d(3, 2, 1)", IMAGES[1:]),
    ("MaxPool2d((2, 3), (2, 2), (1, 0), ceil_mode=True, return_indices=True)", IMAGES),
    ("MaxPool2d(20, 2)", (1, 1, 24, 22)),
    ("MaxPool3d(2, 1)", VOLUMES),
    ("AvgPool1d(3, 2, 1)", SIGNAL),
    ("AvgPool2d(2)", IMAGES),
    ("AvgPool2d(3, 2, 1, ceil_mode=True)", IMAGES),
    ("AvgPool2d(3, 2, 1, count_include_pad=False)", IMAGES),
    ("AvgPool2d((2, 3), divisor_override=5)", IMAGES),
    ("AdaptiveAvgPool1d(4)", SIGNAL),
    *[(f"AdaptiveAvgPool2d({size})", IMAGES) for size in (1, 3, (None, 2), (9, 4))],
    ("AdaptiveMaxPool1d(4)", SIGNAL),
    *[(f"AdaptiveMaxPool2d({size}, True)", IMAGES) for size in (1, 3, (None, 2), (9, 4))],
    ("BatchNorm1d(4)", ROWS),
    ("BatchNorm1d(4, eps=0.1, momentum=None)", SIGNAL),
    ("BatchNorm2d(4, momentum=0.3)", IMAGES),
    ("BatchNorm2d(4, affine=False)", IMAGES),
    ("BatchNorm2d(4, bias=False)", IMAGES),
    ("BatchNorm2d(4, track_running_stats=False)", IMAGES),
    ("BatchNorm3d(4)", VOLUMES),
    ("InstanceNorm1d(4, affine=True)", SIGNAL[1:]),
    ("InstanceNorm2d(4)", IMAGES),
    ("InstanceNorm3d(4, affine=True, track_running_stats=True)", (2, 4, 3, 2, 3)),
    ("InstanceNorm3d(4)", (4, 3, 2, 3)),
    ("InstanceNorm2d(4, affine=True, track_running_stats=True)", IMAGES),
    ("GroupNorm(2, 4)", IMAGES),
    ("GroupNorm(1, 4, affine=False)", ROWS),
    ("LayerNorm(9)", SIGNAL),
    ("LayerNorm((7, 6), eps=0.1, bias=False)", IMAGES),
    ("LayerNorm([4], elementwise_affine=False)", ROWS),
    *[(f"Dropout({p})", IMAGES) for p in (0, 0.3, 1)],
    ("Dropout(inplace=True)", ROWS),
    ("Dropout1d(0.4)", SIGNAL),
    ("Dropout1d(0.4)", ROWS),
    ("Dropout2d(0.4)", IMAGES),
    *[(f"{name}()", ROWS) for name in ("GELU", "Softplus", "Sigmoid", "LogSigmoid", "Tanh")],
    *[
        (f"{name}(inplace={inplace})", ROWS)
        for name in ("ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "SiLU", "Mish")
        for inplace in (False, True)
    ],
    *[(f"LeakyReLU({slope})", ROWS) for slope in (0, 0.2, 3, -1)],
    ("ELU(0.3)", ROWS),
    ("GELU('tanh')", ROWS),
    ("Softplus(2, 1)", ROWS),
    ("Softmax(1)", IMAGES),
    ("LogSoftmax(-1)", SIGNAL),
    ("Identity(3, unused=4)", ROWS),
    ("Flatten()", IMAGES),
    ("Flatten(0, 2)", IMAGES),
    ("Unflatten(2, (3, -1))", SIGNAL),
    ("ZeroPad2d((1, -2, 0, 3))", IMAGES),
    ("ReflectionPad2d(2)", IMAGES),
    ("ReflectionPad2d((5, 0, 1, 6))", IMAGES[1:]),
    ("Upsample(scale_factor=2)", IMAGES),
    ("Upsample((3, 11), mode='nearest-exact')", IMAGES),
    ("Upsample((3, 4), mode='area')", IMAGES),
    ("Upsample(20, mode='linear')", SIGNAL),
    ("Upsample(scale_factor=1.7, mode='bilinear')", IMAGES),
    ("Upsample(scale_factor=0.6, mode='bilinear', recompute_scale_factor=True)", IMAGES),
    ("Upsample((9, 4), mode='bicubic', align_corners=True)", IMAGES),
]
EMBEDDINGS = [
    "Embedding(7, 3)",
    "Embedding(7, 20, padding_idx=-2)",
    "Embedding(7, 3, max_norm=1.5, norm_type=1.0)",
    "Embedding.from_pretrained(lib.randn(7, 3), freeze=False, padding_idx=1)",
]

LABELS, CHANCES = "lib.tensor([0, 3, 1, 1, 2])", "lib.rand(5, 4)"
REDUCTIONS = "mean", "sum", "none"
# A loss, the shape of its input, and its target.
LOSSES = [
    *[
        (f"{name}(reduction={reduction!r})", ROWS, CHANCES)
        for name in ("MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss", "BCEWithLogitsLoss")
        for reduction in REDUCTIONS
    ],
    ("SmoothL1Loss(beta=0.3)", ROWS, CHANCES),
    ("SmoothL1Loss(beta=0)", ROWS, CHANCES),
    ("HuberLoss(delta=2)", ROWS, CHANCES),
    ("BCEWithLogitsLoss(lib.rand(4), pos_weight=lib.rand(4))", ROWS, CHANCES),
    *[
        (f"{name}({options}, reduction={reduction!r})", ROWS, LABELS)
        for name in ("NLLLoss", "CrossEntropyLoss")
        for options in ("None", "lib.rand(4)", "ignore_index=1", "lib.rand(4), ignore_index=1")
        for reduction in REDUCTIONS
    ],
    *[
        (f"CrossEntropyLoss({options}, reduction={reduction!r}, label_smoothing=0.2)", ROWS, target)
        for options, target in [
            ("ignore_index=1", LABELS),
            ("lib.rand(4), ignore_index=1", LABELS),
            ("lib.rand(4)", CHANCES),
        ]
        for reduction in REDUCTIONS
    ],
    ("CrossEntropyLoss()", ROWS, "lib.tensor([0, -100, 1, -100, 2])"),
    ("CrossEntropyLoss(reduction='none')", IMAGES, "lib.randint(4, (2, 7, 6))"),
    ("CrossEntropyLoss(size_average=False)", (4,), "lib.tensor(2)"),
]


def derivatives(lib, output, leaves, orders):
    """Return the gradients of each order, along random directions."""
    found, outputs = [], [output]
    for _ in range(orders):
        total = sum((leaf * 0).sum() for leaf in leaves)
        for x in outputs:
            total = total + (x * x * lib.rand(tuple(x.shape))).sum()
        outputs = lib.autograd.grad(total, leaves, create_graph=True)
        found += outputs
    return found


def observe(lib, source, make_inputs, dtype):
    """Return all that a user can see of a layer in two training steps and one of evaluation."""
    lib.manual_seed(3)
    layer = eval(f"lib.nn.{source}")
    seen = [repr(layer), {name: x.clone() for name, x in layer.state_dict().items()}]
    layer.to(getattr(lib, dtype))
    with lib.no_grad():
        for parameter in layer.parameters():
            parameter.copy_(lib.rand(tuple(parameter.shape)) - 0.3)  # Ones and zeros hide mistakes.
    for training in True, True, False:
        inputs = [
            x.to(getattr(lib, dtype)) if x.is_floating_point() else x for x in make_inputs(lib)
        ]
        leaves = [x.requires_grad_() for x in inputs[:1] if x.is_floating_point()]
        leaves += layer.parameters()
        output = layer.train(training)(*[x.clone() for x in inputs])
        seen += [output, {name: x.clone() for name, x in layer.state_dict().items()}]
        output = output[0] if isinstance(output, tuple) else output
        seen.append(output.is_contiguous())  # Programs call .view() on what a layer returns.
        if dtype == "float64":
            seen += lib.autograd.grad(output, leaves, lib.rand(tuple(output.shape)).double(), True)
            seen += derivatives(lib, output, leaves, 2)
    return seen


def compare(torch, source, make_inputs):
    for dtype in "float32", "float64":
        with warnings.catch_warnings(action="ignore"):
            theirs = observe(torch, source, make_inputs, dtype)
        assert_same(observe(tg, source, make_inputs, dtype), theirs)


def noise(lib, shape):
    return (lib.rand(shape) - 0.4) * 5


@pytest.mark.parametrize(("source", "shape"), LAYERS, ids=str)
def test_layer(torch, source, shape):
    compare(torch, source, lambda lib: [noise(lib, shape)])


@pytest.mark.parametrize("source", EMBEDDINGS)
def test_embedding(torch, source):
    compare(torch, source, lambda lib: [lib.randint(7, (4, 5))])


@pytest.mark.parametrize(("source", "shape", "target"), LOSSES, ids=str)
def test_loss(torch, source, shape, target):
    compare(torch, source, lambda lib: [noise(lib, shape), eval(target)])


NEEDS_ITS_OUTPUT = re.compile(r"ReLU\(|Sigmoid|Tanh|(Log)?Softmax|(S?ELU|LeakyReLU)\(inplace=T")


@pytest.mark.parametrize(
    ("source", "shape"), [case for case in LAYERS if not NEEDS_ITS_OUTPUT.match(case[0])], ids=str
)
def test_output_may_be_changed_in_place_wherever_pytorch_allows_it(torch, source, shape):
    def gradient(lib):
        lib.manual_seed(0)
        x = noise(lib, shape).double().requires_grad_()
        output = eval(f"lib.nn.{source}").double()(x.clone())
        (output[0] if isinstance(output, tuple) else output).mul_(2).square().sum().backward()
        return x.grad

    with warnings.catch_warnings(action="ignore"):
        theirs = gradient(torch)
    assert_same(gradient(tg), theirs)


ATTENTION = [
    "",
    "is_causal=True",
    "scale=0.3",
    "dropout_p=0.4",
    "attn_mask=lib.rand(3, 5).double()",
    "attn_mask=lib.rand(2, 1, 3, 5) > 0.4",
    "attn_mask=lib.tensor([[True], [False], [True]])",
]
FUNCTIONS = [
    *[f"scaled_dot_product_attention(x[:, :, :3], y, x * y, {options})" for options in ATTENTION],
    "scaled_dot_product_attention(x, y[:, :2], y[:, 2:], enable_gqa=True)",
    "dropout(x.transpose(0, 2), 0.3)",
    "normalize(x)",
    "normalize(x, 1, -1)",
    "cosine_similarity(x, y[:1], 2)",
    "rms_norm(x, (6,), y[0, 0, 0])",
    "hardtanh(x, -0.5, 0.7)",
    "hardtanh((x.abs() * 3).byte(), -1, 300) * y",
    "linear(x[0, 0, 0], y[0, 0], x[0, 0, :1, :5])",
    "pad(x, (1, 2, -1, 1), value=3)",
    "pad(x, (7, 2, -1, 1), 'replicate')",
    "pad(x, (6, 2, 1, 0), 'circular')",
    "l1_loss(x, y, weight=y.detach().abs())",
    "kl_div(x, y.softmax(1), reduction='batchmean')",
    "kl_div(x, y, reduction='sum', log_target=True)",
    "binary_cross_entropy(x.sigmoid(), y.detach().sigmoid())",
    "cross_entropy(x, y.softmax(1))",
    "one_hot(x.argmax(-1)) * y",
    "max_pool2d(x.round() + y - y.detach(), 3, 1)",  # Ties.
]


@pytest.mark.parametrize("source", FUNCTIONS)
def test_function(torch, source):
    def run(lib):
        lib.manual_seed(1)
        x, y = (noise(lib, (2, 4, 5, 6)).double().requires_grad_() for _ in range(2))
        output = eval(f"lib.nn.functional.{source}", {"lib": lib, "x": x, "y": y})
        return [output, *derivatives(lib, output, [x, y], 2)]

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert_same(run(tg), run(torch))


def test_transposed_convolution_takes_an_output_size(torch):
    def run(lib):
        lib.manual_seed(0)
        return lib.nn.ConvTranspose2d(2, 3, 3, 2, 1)(lib.rand(1, 2, 4, 4), output_size=(8, 7))

    assert_same(run(tg), run(torch))


@pytest.mark.parametrize(
    "source",
    [
        "max_pool2d(x, 2)",
        "avg_pool2d(x, 2)",
        "adaptive_avg_pool2d(x, (3, 4))",
        "interpolate(x, scale_factor=2)",
        "pad(x, (1, 1, 1, 1), 'reflect')",
        "conv2d(x, x.new_ones(1, 1, 2, 2), padding=1)",
        "leaky_relu(x)",
        "elu(x)",
        "softplus(x)",
    ],
)
def test_nan_and_infinity_reach_only_the_outputs_that_depend_on_them(torch, source):
    x = np.zeros((1, 1, 7, 7))
    x[0, 0, 0, 0], x[0, 0, 3, 5], x[0, 0, 5, 1] = np.inf, np.nan, -np.inf
    ours, theirs = (
        eval(f"F.{source}", {"F": lib.nn.functional, "x": lib.tensor(x)}) for lib in (tg, torch)
    )
    assert_same(ours, theirs)


@pytest.mark.parametrize(("source", "shape"), [*LAYERS, ("Embedding(3, 2)", ROWS)], ids=str)
def test_output_for_a_transposed_input_can_be_viewed_wherever_pytorchs_can(torch, source, shape):
    def output(lib):
        lib.manual_seed(0)
        x = lib.rand(shape[::-1]).permute(*reversed(range(len(shape))))
        result = eval(f"lib.nn.{source}")((3 * x).long() if "Embedding" in source else x)
        return result[0] if isinstance(result, tuple) else result

    with warnings.catch_warnings(action="ignore"):
        theirs = output(torch)
    ours = output(tg)
    assert_same(ours, theirs)
    assert ours.is_contiguous() or not theirs.is_contiguous()
