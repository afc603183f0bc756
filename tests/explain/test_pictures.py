"""Graphs, steps and plots show what the engine does, and disturb nothing."""

import gc
import io
import sys
import time
import weakref
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import image

import tinygrad_gd as tg
from tinygrad_gd import explain, nn
from tinygrad_gd.nn import functional as F

AWKWARD = ["</script><b>x", "say \"hi\" & 'bye' &amp;", "权重", "a\\N\\", "$x^$", "<!--DATA-->"]


def shown(picture):
    return {box.name: (box.value, box.grad) for box in picture.boxes}


def svg_text(picture):
    pytest.importorskip("pygraphviz")
    texts = ElementTree.fromstring(picture.svg()).iterfind(".//{*}text")
    return "\n".join(text.text.replace("\xa0", " ") for text in texts)


def reused():
    x = tg.tensor(3.0, requires_grad=True)
    square = x * x
    return x, square, square + square * 4 + 1


@pytest.mark.parametrize("after_backward", [False, True])
def test_graph_has_every_value_and_gradient(after_backward):
    x, square, y = reused()
    if after_backward:
        y.backward()
    assert shown(explain.graph(y)) == {
        "x": ("3", "30"),
        "square": ("9", "5"),
        "mul": ("36", "1"),
        "add": ("45", "1"),
        "y": ("46", "1"),
    }
    assert square.grad is None and x.grad == (30 if after_backward else None)
    if after_backward:
        with pytest.raises(RuntimeError, match="second time"):
            y.backward()


@pytest.mark.parametrize("through_numpy", [False, True])
def test_values_are_not_recomputed_from_a_leaf_that_has_changed(through_numpy):
    x = tg.tensor([1.0], requires_grad=True)
    y = x + 1 + 1
    (x.detach().numpy() if through_numpy else x.data)[0] = 100
    assert [value for value, _ in shown(explain.graph(y)).values()] == ["", "", "[3]"]


def test_a_graph_keeps_no_array_or_module_alive():
    gc.disable()
    try:
        model, data = nn.Linear(2, 2), tg.ones(5, 2)
        loss = (model(tg.ones(5, 2)) + data).sum()
        references = weakref.ref(data._array), weakref.ref(model)
        del data, model
        assert loss.requires_grad and [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_parameters_are_named_without_the_model_in_sight():
    models = [nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))]
    picture = explain.graph(models[0](tg.ones(2)).sum())
    assert {"0.weight", "0.bias", "2.weight", "2.bias"} <= set(shown(picture))


def test_two_models_do_not_share_names():
    encoder, decoder = (nn.Sequential(nn.Linear(2, 2)) for _ in "ab")
    picture = explain.graph(decoder(encoder(tg.ones(1, 2))))
    assert {"encoder.0.weight", "decoder.0.weight"} <= set(shown(picture))
    assert "only for one number" in str(picture)


def test_results_are_named_after_their_layers():
    layer = nn.TransformerEncoderLayer(8, 2, 8)
    formulas = {step.name: step.formula for step in explain.steps(layer(tg.randn(3, 8)).sum())}
    assert "linear2.weight" in formulas["linear2"] and "linear1.weight" in formulas["linear1"]
    assert any(name.startswith("self_attn.") and "softmax" in name for name in formulas)
    assert not any(name.startswith("linear_") for name in formulas)
    numbered = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    picture = explain.graph(numbered(tg.ones(1, 2)).sum())
    assert {"0.linear", "1.relu"} <= set(shown(picture))


HOLED = tg.tensor([1.0, tg.nan])


@pytest.mark.parametrize(
    ("function", "blamed"),
    [
        (lambda x: ((x - 1).log() * x).exp(), {"log": "made the first NaN"}),
        (lambda x: (x * 2).sqrt() * x, {"sqrt": "its rule made the first NaN"}),
        (lambda x: (x * HOLED).exp(), {"HOLED": "already held NaN"}),
        (lambda x: x.masked_fill(x > 1, -tg.inf).exp(), {}),
    ],
)
def test_the_box_that_made_a_nan_stands_out(function, blamed):
    x = tg.tensor([0.0, 4.0], requires_grad=True)
    picture = explain.graph(function(x).sum())
    assert {box.name: box.blame for box in picture.boxes if box.blame} == blamed
    assert picture.dot().count("class=culprit") == len(blamed)
    assert all(text in str(picture) and text in picture.mermaid() for text in blamed.values())


def test_a_folded_box_says_what_in_it_held_the_nan():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))
    nn.init.constant_(model[1].bias, tg.nan)
    picture = explain.graph(model(tg.ones(1, 2)).square().sum(), fold=1)
    blamed = {box.name: box.blame for box in picture.boxes if box.blame}
    assert blamed == {"1: Linear": "1.bias: already held NaN"}


def test_a_transformer_folds_by_module():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8), 2)
    loss = model(tg.randn(3, 2, 8)).square().mean()
    whole, folded, coarse = (explain.graph(loss, fold=fold) for fold in (False, True, 1))
    assert len(whole.boxes) > 80 and len(folded.boxes) < 35
    boxes = {box.name: box for box in folded.boxes}
    assert "softmax" in boxes["layers.1.self_attn: MultiheadAttention"].formula
    assert "normalize" in boxes["layers.0.norm1: LayerNorm"].formula
    assert [box.name for box in coarse.boxes if box.kind == "module"] == [
        "layers.0: TransformerEncoderLayer",
        "layers.1: TransformerEncoderLayer",
    ]
    every = [{node for box in g.boxes for node in box.nodes} for g in (whole, folded, coarse)]
    assert every[0] == every[1] == every[2]


def test_each_format_is_saved(tmp_path):
    graphviz = pytest.importorskip("pygraphviz")
    picture = explain.graph(reused()[2])
    for suffix in "svg", "png", "dot", "mmd":
        picture.save(tmp_path / f"graph.{suffix}")
    assert (tmp_path / "graph.svg").read_text("utf-8") == picture._repr_svg_()
    assert "grad 30" in svg_text(picture)
    assert image.imread(tmp_path / "graph.png").std() > 0
    assert graphviz.AGraph(str(tmp_path / "graph.dot")).number_of_edges() == 6
    assert (tmp_path / "graph.mmd").read_text("utf-8").count("-->") == 6
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        picture.save(tmp_path / "graph.jpg")
    assert not (tmp_path / "graph.jpg").exists()


def test_without_graphviz_text_works_and_pictures_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    picture = explain.graph(reused()[2])
    assert "mul" in str(picture) and "mul" in picture.dot() and "mul" in picture.mermaid()
    with pytest.raises(ImportError, match=r"tinygrad_gd\[explain\]"):
        picture.svg()


@pytest.mark.parametrize("name", AWKWARD)
def test_names_stay_text(name):
    x, _, y = reused()
    picture, walk = explain.graph(y, {name: x}), explain.steps(y, {name: x})
    assert name in str(picture) and name in str(walk) and name in explain.why(y, x, {name: x})
    label = picture.mermaid().splitlines()[1].removeprefix('  n0("').removesuffix('")')
    assert not set(label.replace("<br/>", "")) & set('<>"&\\$')
    assert f"mul({name}, {name})".replace(" ", "") in "".join(svg_text(picture).split())
    assert walk.html().count("</script>") == 2 and "<b>" not in walk.html()


def test_control_characters_are_spelled_out():
    x, _, y = reused()
    picture = explain.graph(y, {"a\n\x1b[2J\0": x})
    assert r"a\n\x1b[2J\x00" in str(picture) and r"a\n\x1b[2J\x00" in svg_text(picture)


def test_steps_show_a_reused_value_collecting_both_paths():
    x, square, y = reused()
    walk = explain.steps(y)
    assert [step.name for step in walk] == ["y", "add", "mul", "square", "x"]
    assert [step.totals.get("square") for step in walk] == [None, 1, 5, None, None]
    assert [(share.to, share.grad) for share in walk[3].passes] == [("x", 15), ("x", 15)]
    assert walk[3].op == "mul" and "return grad * b" in walk[3].rule
    assert walk[-1].totals == {"x": 30} and x.grad is square.grad is None
    y.backward()
    assert x.grad == 30


def test_steps_end_at_the_gradients_of_backward():
    model, x = nn.TransformerEncoderLayer(8, 2, 8), tg.randn(3, 2, 8)
    model.linear1.bias.register_hook(lambda grad: grad * 2)
    out, seed = model(x), tg.randn(3, 2, 8)
    walk = explain.steps(out, gradient=seed)
    assert "summed to shape (8,)" in str(walk)
    out.backward(seed)
    assert walk[-1].totals.keys() == dict(model.named_parameters()).keys()
    for name, parameter in model.named_parameters():
        np.testing.assert_array_equal(walk[-1].totals[name], parameter.grad.numpy())


class Both(tg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, first, second):
        return 2 * first + 3 * second


def test_a_function_is_one_step_with_its_own_source():
    x = tg.tensor(1.0, requires_grad=True)
    y = tg.mul(*Both.apply(x))
    walk = explain.steps(y)
    assert "return 2 * first + 3 * second" in walk[-2].rule and walk[-1].grad == 12
    assert "output 0: 3, output 1: 2" in str(walk) and "Both(x)" in str(explain.graph(y))


def test_a_lone_leaf_is_a_graph():
    x = tg.tensor(1.0, requires_grad=True)
    assert shown(explain.graph(x)) == {"x": ("1", "1")} and len(explain.steps(x)) == 1


WEIGHT = tg.tensor([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    "criterion",
    [
        lambda scores: F.cross_entropy(scores, tg.tensor([0, 2])),
        lambda scores: nn.CrossEntropyLoss()(scores, tg.tensor([0, -100], dtype=tg.int32)),
        lambda scores: F.cross_entropy(scores, tg.tensor([0, 2]), WEIGHT),
        lambda scores: F.cross_entropy(scores, tg.tensor([0, 2]), WEIGHT, reduction="sum"),
        lambda scores: F.cross_entropy(scores, tg.tensor([0, 2]), label_smoothing=0.1),
        lambda scores: F.cross_entropy(scores, tg.eye(3)[:2], label_smoothing=0.1),
        lambda scores: F.cross_entropy(scores.T[None], tg.tensor([[0, 2]])),
        lambda scores: F.nll_loss(scores.log_softmax(1), tg.tensor([0, 2])),
    ],
)
def test_steps_and_why_work_after_the_backward_of_cross_entropy(criterion):
    model, x = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)), tg.randn(2, 4)
    loss = criterion(model(x))
    loss.backward()
    totals = explain.steps(loss)[-1].totals
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(totals[name], parameter.grad.numpy(), 1e-5, 1e-7)
    assert explain.why(loss, model).causes == ()


def test_a_flattened_batch_is_found_again_but_a_transposed_one_is_not_mistaken_for_it():
    model, images = nn.Linear(4, 2), tg.randn(4, 2, 2)
    loss = model(images.flatten(1)).square().sum()
    loss.backward()
    totals = explain.steps(loss)[-1].totals
    np.testing.assert_allclose(totals["model.weight"], model.weight.grad.numpy(), 1e-6)
    loss = model(images.flatten(1).T).square().sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="look before backward"):
        explain.steps(loss)


def test_steps_say_so_when_the_values_are_gone():
    x = tg.randn(2, 3, requires_grad=True)
    loss = (x * tg.randn(3)).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="look before backward"):
        explain.steps(loss)
    picture = explain.graph(loss)
    assert "Only .grad" in picture.note and shown(picture)["x"][1]


def test_100_000_nodes_get_a_summary_or_a_refusal_within_seconds():
    x = tg.tensor(1.0, requires_grad=True)
    y = sum([x] * 99_999)
    start = time.process_time()
    picture = explain.graph(y)
    assert "100,000 nodes" in str(picture) and "99,999 × add" in picture.dot()
    with pytest.raises(RuntimeError, match="100,000 nodes"):
        explain.steps(y)
    assert time.process_time() - start < 5


def test_gradient_flow_plots_each_layers_size(tmp_path):
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(5)))
    with pytest.raises(RuntimeError, match=r"after loss\.backward"):
        explain.gradient_flow(model)
    for layer, size in zip(model, (1e-30, 1e30, 0.0, tg.nan)):
        layer.weight.grad = tg.tensor([[size, -size], [size, size]])
    (axes,) = explain.gradient_flow(model, tmp_path / "flow.png").axes
    np.testing.assert_allclose(axes.lines[0].get_xdata(), [1e-30, 1e30, *[np.nan] * 3], 1e-6)
    assert [text.get_text() for text in axes.texts] == ["zero", "not finite", "no gradient"]
    assert axes.get_xscale() == "log" and image.imread(tmp_path / "flow.png").std() > 0


def test_gradient_flow_keeps_names_as_text():
    model = nn.ModuleDict({name: nn.Linear(1, 1) for name in ("$x^$", "<b>")})
    sum(layer(tg.ones(1)) for layer in model.values()).backward()
    (axes,) = explain.gradient_flow(model, io.BytesIO()).axes
    assert [x.get_text() for x in axes.get_yticklabels()] == ["$x^$ (Linear)", "<b> (Linear)"]
