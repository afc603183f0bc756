"""`why` and anomaly detection name the true cause."""

import threading

import pytest

import tinygrad_gd as tg
from tinygrad_gd import explain, nn
from tinygrad_gd.autograd import detect_anomaly, set_detect_anomaly
from tinygrad_gd.core.anomaly import line_of
from tinygrad_gd.core.modes import mode, observing
from tinygrad_gd.nn import functional as F


def leaf(*numbers):
    return tg.tensor(numbers, dtype=tg.float32, requires_grad=True)


def shrunk(x):
    for _ in range(200):
        x = x * 0.5
    return x


HOLED = tg.tensor([1.0, tg.nan])
CASES = [
    ([1, 2], lambda x: x * x, (), "finite: [2, 4]"),
    ([-1, -2], lambda x: (x * 3).relu() + 1, ("dead ReLU",), "mul = [-3, -6]"),
    ([-1, 2], lambda x: x.relu(), ("dead ReLU",), "1 of the 2 units"),
    ([30, -40], lambda x: x.tanh(), ("saturation",), "gradient of x is zero"),
    ([9, -9], lambda x: x.sigmoid(), ("saturation",), "2 of 2 elements"),
    ([200, 0], lambda x: F.softmax(x, 0)[0], ("saturation",), "softmax(x"),
    ([0, 0], lambda x: F.softmax(x, 0), ("flat",), "softmax(x"),
    ([0.5, -0.5], lambda x: x.tanh(), (), "finite"),
    ([1, 2], lambda x: x - x, ("cancellation",), "shares that x receives"),
    ([1, 2], lambda x: x.sign(), ("flat",), "sign(x)"),
    ([0, 0], lambda x: x**2, ("flat",), "pow(x, 2)"),
    ([1, 2], shrunk, ("underflow",), "vanished"),
    ([0, 1], lambda x: x.sqrt() * 2, ("backward",), "rule of sqrt(x) made the first infinity"),
    ([-1, 1], lambda x: (x.log() + 1) ** 2, ("forward",), "log(x) made the first NaN"),
    ([-1, 1], lambda x: x.log() + 1, ("forward",), "finite: [-1, 1]"),
    ([99, 1], lambda x: x.exp() / (x.exp() + 1), ("forward",), "exp(x) made the first infinity"),
    ([-1, 1], lambda x: tg.where(x > 0, x.sqrt(), 0), ("forward",), "mask the input"),
    ([1, 2], lambda x: (x + HOLED) ** 2, ("data",), "HOLED, an input of add(x, HOLED)"),
    ([1, tg.nan], lambda x: (x + 1) ** 2, ("data",), "x already held NaN"),
]


@pytest.mark.parametrize("after_backward", [False, True])
@pytest.mark.parametrize(("numbers", "function", "causes", "words"), CASES)
def test_cause(numbers, function, causes, words, after_backward):
    x = leaf(*numbers)
    loss = function(x).sum()
    if after_backward:
        loss.backward()
    answer = explain.why(loss, x)
    if "mask the input" in words and after_backward:  # Its condition, a temporary, has been freed.
        words = "x.grad is not finite"
    assert answer.causes == causes and words in answer, answer
    assert (x.grad is not None) == after_backward


def test_missing_gradients():
    x, unused, data = leaf(1, 2), leaf(3), tg.ones(2)
    hidden = x * data
    loss = hidden.sum()
    assert explain.why(loss, hidden).causes == ("not a leaf",)
    assert explain.why(loss, unused).causes == ("not connected",)
    assert explain.why(loss, data).causes == ("no requires_grad",)
    assert "int64" in explain.why(loss, tg.tensor(1))
    assert "no graph at all" in explain.why(loss.detach(), x)
    assert "used its values without its graph" in explain.why((x * unused.detach()).sum(), unused)
    assert "None until backward() runs" in explain.why(loss, x)
    hidden.retain_grad()
    assert explain.why(loss, hidden).causes == ()


def test_zero_factor_hook_and_stale_grad():
    x, zero = leaf(1, 2), tg.zeros(2)
    assert explain.why((x * zero).sum(), x).causes == ("zero factor",)
    x.grad = tg.full((2,), tg.nan)
    assert explain.why(x.sum(), x).causes == ("stale .grad",)
    x.grad = None
    x.register_hook(lambda grad: grad * 0)
    assert explain.why(x.sum(), x).causes == ("hook",)


@pytest.mark.parametrize("after_backward", [False, True])
def test_a_dead_layer_of_a_classifier_starves_the_weights_on_both_sides(after_backward):
    model, x = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)), tg.randn(5, 4)
    nn.init.constant_(model[0].bias, -100)
    loss = F.cross_entropy(model(x), tg.tensor([0, 1, 2, 1, 0]))
    if after_backward:
        loss.backward()
    for weight in model[0].weight, model[2].weight:
        assert explain.why(loss, weight).causes == ("dead ReLU",)
    assert "dead ReLU" not in explain.why(loss, model[2].bias).causes


@pytest.mark.parametrize("passes", [1, 2, 3])
@pytest.mark.parametrize("clears", [False, True])
def test_a_forgotten_zero_grad(passes, clears):
    model, x = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh()), tg.randn(16, 4)
    for _ in range(passes):
        if clears:
            model.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
    answer = explain.why(loss, model[0].weight)
    assert answer.causes == (() if clears or passes == 1 else ("stale .grad",))
    assert (f"{passes} times this pass's gradient" in answer) == bool(answer.causes)
    assert "stale .grad" not in explain.why(loss, model[0].bias).causes  # It is all rounding.


def test_a_forgotten_zero_grad_in_a_training_loop():
    w, x = leaf(1, 2), tg.randn(5, 2)
    for _ in range(4):
        loss = (x @ w - 1).square().mean()
        loss.backward()
        answer = explain.why(loss, w)
        tg.optim.SGD([w], lr=0.1).step()
    assert answer.causes == ("stale .grad",) and "call zero_grad()" in answer
    assert "a zero_grad() is missing" in explain.why(loss, w)  # The old weights are gone.
    assert explain.why((x @ w).sum(), w).causes == ("stale .grad",)  # Before backward().
    w.grad.zero_()
    assert explain.why((x @ w).sum(), w).causes == ()


def test_clipping_is_not_taken_for_a_forgotten_zero_grad():
    w = leaf(3, 4)
    loss = (w * w).sum()
    loss.backward()
    nn.utils.clip_grad_norm_([w], 1)
    answer = explain.why(loss, w)
    assert answer.causes == () and "0.1 times" in answer


def by_argmax(scores, one_hot):
    labels = one_hot.argmax(1)
    guesses = scores.argmax(1)  # Cut: argmax() has no gradient
    return (guesses - labels).float().square().mean()


def by_max(scores, one_hot):
    _, guesses = tg.max(scores, 1)  # Cut: An index has no gradient
    return guesses.float().mean()


def by_threshold(scores, one_hot):
    print(end="" * int(scores.sum().item()))
    return ((scores > 0).float() - one_hot).abs().mean()  # Cut: A comparison has no gradient


def by_rewrapping(scores, one_hot):
    errors = []
    for row in range(scores.detach().shape[0]):
        errors.append((scores[row] - one_hot[row]).square().sum())
    return tg.tensor(errors, requires_grad=True).mean()  # Cut: tensor() keeps the numbers


def by_float(scores, one_hot):
    total = 0
    for row in scores:
        total += float(row.sum())  # Cut: float() keeps the number
    return tg.tensor(total)


def by_numpy(scores, one_hot):
    array = scores.data.numpy()  # Cut: .data drops the graph
    return tg.from_numpy(array).sum()


def by_no_grad(scores, one_hot):
    with tg.no_grad():  # Cut: no_grad() records no graph
        error = scores - one_hot
    return error.square().mean()


def by_decorator(scores, one_hot):
    return unrecorded(scores - one_hot)


@tg.no_grad()  # Cut: no_grad() records no graph
def unrecorded(error):
    return error.square().mean()


def by_match(scores, one_hot):
    match scores.ndim:
        case 2:
            error = scores.detach() - one_hot  # Cut: detach() keeps the numbers
        case _:
            error = one_hot
    return error.square().mean()


def by_try(scores, one_hot):
    try:
        error = scores - one_hot
    except* TypeError, RuntimeError:
        raise
    else:
        error = error.detach()  # Cut: detach() keeps the numbers
    return error.square().mean()


def by_comprehension(scores, one_hot):
    numbers = [x.item() for row in scores for x in row]  # Cut: item() keeps the numbers
    return one_hot.new_full((), sum(numbers))


def by_walrus(scores, one_hot):
    if (error := scores.detach() - one_hot).any():  # Cut: detach() keeps the numbers
        print(end="")
    return error.square().mean()


def by_walrus_that_rebinds(scores, one_hot):
    error = (scores := scores.detach()) - one_hot  # Cut: detach() keeps the numbers
    return (error * scores).mean()


def by_walrus_under_no_grad(scores, one_hot):
    with tg.no_grad():  # Cut: no_grad() records no graph
        (error := scores - one_hot).abs_()
    return error.square().mean()


def by_walrus_in_a_comprehension(scores, one_hot):
    terms = [n * n for row in scores if (n := row.sum().item())]  # Cut: item() keeps the numbers
    return one_hot.new_full((), sum(terms))


def by_starred(scores, one_hot):
    return total_of(one_hot, one_hot, one_hot, scores)


def total_of[T](*terms: T) -> T:
    return sum(terms).detach().sum()  # Cut: detach() keeps the numbers


@pytest.mark.parametrize(
    "criterion",
    [
        by_argmax, by_max, by_threshold, by_rewrapping, by_float, by_numpy, by_no_grad,
        by_decorator, by_match, by_try, by_comprehension, by_starred, by_walrus,
        by_walrus_that_rebinds, by_walrus_under_no_grad, by_walrus_in_a_comprehension,
    ],
)  # fmt: skip
def test_the_op_that_cuts_the_path_is_named_with_its_line(criterion):
    model = nn.Linear(4, 3)
    loss = criterion(model(tg.randn(3, 4)), tg.eye(3))
    answer = explain.why(loss, model.weight)
    (cut,) = answer.splitlines()[2:]
    assert answer.causes == ("not connected",)
    assert cut.strip().startswith(cut.partition("# Cut: ")[2] or "an innocent line"), answer


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        self.last = x.detach()
        return self.linear(x).tanh()


class CuttingBlock(Block):
    def forward(self, x):
        return super().forward(x).detach()  # The stray one.


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), nn.Sequential(CuttingBlock()), Block()])
        self.spare, self.frozen = nn.Linear(1, 1), nn.Linear(4, 1).requires_grad_(False)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.frozen(x)


@pytest.mark.parametrize("after_backward", [False, True])
def test_a_survey_has_every_parameter_and_the_line_of_a_stray_detach(after_backward):
    model, x = Net(), tg.randn(5, 4)
    loss = model(x).sum()
    if after_backward:
        loss.backward()
    answer = explain.why(loss, model)
    rows = dict(line.split(None, 1) for line in answer.partition("\n\n")[0].splitlines()[1:])
    assert list(rows) == [name for name, _ in model.named_parameters()]
    for name, row in rows.items():
        cause = "no requires_grad" if name.startswith("frozen") else "not connected"
        assert row.startswith("finite") if name.startswith("blocks.2") else row.endswith(cause)
    assert answer.count("detach() keeps") == answer.count("# The stray one.") == 1
    assert "stray" not in explain.why(loss, model.spare.weight)


def test_a_cut_is_found_in_a_loss_that_has_no_name():
    w = leaf(1, 2)
    assert "argmax() has no gradient" in explain.why((w * 2).argmax().float(), w)


def test_a_cut_is_found_in_an_earlier_cell_of_a_notebook():
    cells = ["", "w = tg.ones(2, requires_grad=True)", "loss = w.argmax() * 1.0", "not Python !"]
    notebook = {"tg": tg, "In": [*cells, "answer = tg.explain.why(loss, w)"]}
    for cell in *cells[:3], notebook["In"][-1]:
        exec(cell, notebook)
    assert "argmax() has no gradient, at In [2]:1: loss = w.argmax()" in notebook["answer"]


def test_after_an_update_the_new_weights_are_not_passed_off_as_the_old():
    x = leaf(1, 2)
    loss = (x.relu() * 2).sum()
    loss.backward()
    tg.optim.SGD([x], lr=10).step()  # Now the ReLU would be dead.
    answer = explain.why(loss, x)
    assert answer.causes == ("no walk",) and "forward pass again" in answer


class Cut(tg.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.slope = slope
        return x * 1, x * 2

    @staticmethod
    def backward(ctx, first, second):
        return None if ctx.slope is None else tg.full_like(first, ctx.slope), None


@pytest.mark.parametrize(
    ("slope", "cause"), [(None, "not connected"), (0.0, "flat"), (tg.nan, "backward")]
)
def test_a_function_can_be_the_cause(slope, cause):
    x = leaf(1, 2)
    assert explain.why(Cut.apply(x, slope)[0].sum(), x).causes == (cause,)


def test_forward_anomaly_has_its_op_inputs_and_line():
    x = leaf(1, -1)
    with detect_anomaly(), pytest.raises(RuntimeError) as error:
        (x * 2).log()
    message = str(error.value)
    assert message.startswith("log made NaN in the forward pass") and "x = [2, -2]" in message
    assert message.endswith(f"test_why.py:{error.tb.tb_lineno}: (x * 2).log()")


@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_anomaly_has_the_forward_line(create_graph):
    x = leaf(0, 4)
    with set_detect_anomaly(True):
        root = x.sqrt()
        with pytest.raises(RuntimeError, match=r"(?s)SqrtBackward0.*\[0, 4\].*root = x.sqrt\(\)"):
            root.sum().backward(create_graph=create_graph)
    assert x.grad is None


def test_anomaly_in_a_function_with_several_outputs():
    with detect_anomaly():
        first, _ = Cut.apply(leaf(1), tg.nan)
        with pytest.raises(RuntimeError, match=r"(?s)CutBackward.*first, _ = Cut.apply"):
            first.backward()


def test_overflow_is_an_anomaly_but_an_attention_mask_is_not():
    layer, x = nn.TransformerEncoderLayer(8, 2, 8), tg.randn(3, 2, 8)
    with detect_anomaly():
        layer(x, nn.Transformer.generate_square_subsequent_mask(3)).sum().backward()
        layer(x, tg.ones(3, 3).triu(1).bool()).sum().backward()
        x.masked_fill(x > 0, -tg.inf).exp()
        with pytest.raises(RuntimeError, match="exp made infinity"):
            (x + 100).exp()


def test_detection_switches_off_cleanly_and_keeps_other_observers():
    seen, x = [], leaf(-1)
    observer = observing(lambda op, args, result: seen.append(op.name)).__enter__()
    try:
        set_detect_anomaly(True)
        with set_detect_anomaly(False):
            assert line_of(x.log().grad_fn) is None
        with detect_anomaly(check_nan=False):
            assert "x.sqrt()" in line_of(x.sqrt().grad_fn)
        with pytest.raises(RuntimeError):
            x.log()
        set_detect_anomaly(False)
        assert mode.tool is observer and seen == ["log", "sqrt", "log"]
    finally:
        set_detect_anomaly(False)
        observer.__exit__()


def test_detection_belongs_to_one_thread():
    results = []
    with detect_anomaly():
        thread = threading.Thread(target=lambda: results.append(leaf(-1).log()))
        thread.start()
        thread.join()
    assert results[0].isnan()


def test_a_step_that_is_already_compiled_is_still_checked():
    step = tg.compile(lambda x: x.log().sum())
    for _ in range(4):
        step(tg.ones(3))
    with detect_anomaly(), pytest.raises(RuntimeError, match="log made NaN"):
        step(-tg.ones(3))


def test_next_functions_match_pytorch(torch):
    def outline(library):
        x = library.ones(2, requires_grad=True)
        node = (library.ones(2) * x.exp()).grad_fn
        assert node.next_functions[1][0].next_functions[0][0].variable is x
        return [(parent and parent.name(), index) for parent, index in node.next_functions]

    assert outline(tg) == outline(torch)
