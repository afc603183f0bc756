"""The gradient checks that users call. Each returns True, or raises `GradcheckError`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..engine.modes import set_grad_enabled
from ..engine.node import Storage
from ..ops import Array
from ..tensors import Generator, Tensor, default_generator, stack
from ..tensors.gradients import differentiate
from ..tensors.promotion import converted
from ..tensors.tensor import node_of, wrap
from . import mistakes
from .comparison import Comparison
from .nests import leaves, map_leaves
from .report import GradcheckError, report
from .search import Search, headline
from .subject import EPS32, EPS64, Settings, Subject, TensorFunction
from .tape import users_line


class _Swapped:
    """The user's call as a function of `variables`.

    Values go into the user's own tensor objects, so a closure or a module that holds one sees them.
    """

    def __init__(self, call: Callable[[], Any], variables: list[Tensor], others: list[Tensor]):
        self.call, self.variables = call, variables
        self.dtypes = [x._array.dtype for x in variables]
        self.point = [x._array.astype(np.float64) for x in variables]
        self.others = [(x, x._array) for x in others]
        self.wide = True
        self.checked: list[int] | None = None  # Which of the results to check.

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        for own, new, dtype in zip(self.variables, inputs, self.dtypes):
            new = new if self.wide else converted(new, dtype)
            own._array, own._storage, own._node, own._view = new._array, new._storage, new._node, None
        for own, array in self.others:  # Fresh copies, since a call may update running statistics.
            wide = self.wide and array.dtype.kind == "f"
            own._array, own._storage = array.astype(np.float64 if wide else array.dtype), Storage()
            own._node = own._view = None
        try:
            results = [x for x in leaves(self.call()) if isinstance(x, Tensor)]
        except RuntimeError:
            if self.checked is not None or not self.wide:
                raise
            self.wide = False  # It has float32 tensors of its own. Only the replay will be float64.
            return self(inputs)
        if self.checked is None:  # As in PyTorch, a detached output counts only if all are.
            floats = [i for i, x in enumerate(results) if x.is_floating_point()]
            self.checked = [i for i in floats if results[i].requires_grad] or floats
            if not results:
                raise ValueError("The function to check must return a tensor, or several.")
        results = [results[i] for i in self.checked]
        return [wrap(x._array, node_of(x), x._storage) for x in results]


@contextmanager
def _restoring(tensors: Sequence[Tensor]) -> Iterator[None]:
    before = [(vars(x), vars(x).copy()) for x in tensors]
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _put_back(before)


def _put_back(snapshots: list[tuple[dict[str, Any], dict[str, Any]]]) -> None:
    for live, saved in snapshots:
        live.clear()
        live.update(saved)


def _check(
    func: Callable[..., Any], inputs: Any, search: Callable[..., GradcheckError | None]
) -> GradcheckError | None:
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    found = [(i, x) for i, arg in enumerate(args) for x in leaves(arg) if isinstance(x, Tensor)]
    positions = {x: i for i, x in reversed(found)}
    tensors = list(dict.fromkeys(x for _, x in found))
    variables = [x for x in tensors if x.requires_grad]
    if not variables:
        raise ValueError("gradcheck needs at least one input with requires_grad=True.")
    function = _Swapped(lambda: func(*args), variables, [x for x in tensors if not x.requires_grad])
    with _restoring(tensors):
        return search(function, function.point, [(positions[x], f"input {positions[x]}") for x in variables])


def _conclude(error: GradcheckError | None, raise_exception: bool = True) -> bool:
    __tracebackhide__ = True
    if error is not None and raise_exception:
        raise error
    return error is None


def _settings(eps: float | None, fast_mode: bool, forward_mode: bool, **given: Any) -> Settings:
    if forward_mode:
        raise NotImplementedError("There is no forward mode to check: only backward rules exist.")
    if eps is not None and not eps > 0:
        raise ValueError(f"eps must be above 0, but is {eps}. Leave it out to have it chosen.")
    options = {name: value for name, value in given.items() if value is not None}
    return Settings(eps, **options, exhaustive=8 if fast_mode else Settings.exhaustive)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Check the gradient of `func(*inputs)` for each input that requires one.

    The step and the tolerance are worked out from the function, unless you give them. The engine
    guarantees what `check_grad_dtypes` and `check_batched_grad` ask, and `masked` is for sparse
    tensors.

    >>> x = Tensor([0.0, 1.5], requires_grad=True)
    >>> gradcheck(lambda x: x.relu() - (-x).relu(), x)  # Float32, and two kinks at 0.
    True
    """
    __tracebackhide__ = True
    settings = _settings(
        eps, fast_mode, check_forward_ad or check_batched_forward_grad or not check_backward_ad,
        atol=atol, rtol=rtol, nondet_tol=nondet_tol, omit_unused=check_undefined_grad,
    )  # fmt: skip
    return _conclude(_check(func, inputs, lambda *a: Search(*a, settings).run()), raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """Check the gradient of the backward pass, for the inputs and for the incoming gradients."""
    __tracebackhide__ = True
    settings = _settings(
        eps, fast_mode, check_fwd_over_rev or not check_rev_over_rev,
        atol=atol, rtol=rtol, nondet_tol=nondet_tol, omit_unused=check_undefined_grad,
    )  # fmt: skip
    search = partial(_second_order, settings, grad_outputs, gen_non_contig_grad_outputs)
    return _conclude(_check(func, inputs, search), raise_exception)


def _second_order(
    settings: Settings,
    grad_outputs: Any,
    strided: bool,
    function: TensorFunction,
    point: list[Array],
    labels: list[tuple[int, str]],
    by_op: bool = True,
) -> GradcheckError | None:
    def backward(tensors: list[Tensor]) -> list[Tensor]:
        inputs = [x.requires_grad_() for x in tensors[: len(point)]]
        with set_grad_enabled(True):
            seeds = [stack([v, v], -1)[..., 0] if strided else v for v in tensors[len(point) :]]
            roots: Any = [pair for pair in zip(function(inputs), seeds) if pair[0].requires_grad]
        targets: Any = {x._node: x for x in inputs}
        found = differentiate(roots, targets, True, True)
        return [found[node] if node in found else wrap(np.zeros(node.shape)) for node in targets]

    first = Search(function, point, labels, settings)
    tape, random = first.record(point), np.random.default_rng(0)
    seeds = [np.asarray(random.uniform(-1, 1, node.shape)) for node in tape.outputs]
    if grad_outputs is not None:
        shapes, seeds = [v.shape for v in seeds], [v._array.astype(float) for v in leaves(grad_outputs)]
        if [v.shape for v in seeds] != shapes:
            raise RuntimeError(f"grad_outputs must hold tensors of the outputs' shapes, {shapes}.")
    more = [(len(labels) + i, f"the incoming gradient of output {i}") for i in range(len(seeds))]
    error = Search(backward, point + seeds, labels + more, settings).run()
    if error is None or error.mistake != mistakes.CUT.kind or not by_op:
        return error
    for step, operands in first.operands(tape):  # Whose backward pass leaves the graph?
        names = [(i, f"input {i}") for i in step.variables]
        own = _second_order(settings, None, False, partial(tape.run_alone, step), operands, names, by_op=False)
        if own is not None and own.verdict == "wrong":
            own.op = step.op.name
            own.args = (f"Wrong second derivative from {own.op}: its backward cannot be differentiated.", *own.args[1:])
            return own
    return error


def check_module(module: Any, *inputs: Any, **kwargs: Any) -> bool:
    """Check the gradient of `module(*inputs)` for each trainable parameter and floating input.

    Every run starts from the same buffers and random state, and all is left as it was found.
    """
    __tracebackhide__ = True
    if not hasattr(module, "named_parameters"):
        raise TypeError(f"check_module takes an nn.Module, not {module!r}. Use gradcheck.")
    if any(hasattr(layer, "cls_to_become") for layer in module.modules()):
        raise ValueError("A lazy layer has no parameters yet. Call the module once before the check.")
    given = [(i, x) for i, arg in enumerate([*inputs, *kwargs.values()]) for x in leaves(arg)]
    given = [(i, x) for i, x in given if isinstance(x, Tensor)]
    labels = {x: (i, f"input {i}") for i, x in given if x.is_floating_point()}
    labels |= {p: (None, f"parameter {name!r}") for name, p in module.named_parameters() if p.requires_grad}
    if not labels:
        raise ValueError("There is nothing to check: no trainable parameter and no floating input.")
    layers = list(module.modules())
    members = [member for layer in layers for member in vars(layer).values()]
    tensors = list(dict.fromkeys(x for x in [*members, *(x for _, x in given)] if isinstance(x, Tensor)))
    spaces = [space for layer in layers for space in (vars(layer), layer._buffers)]
    snapshots = [(space, space.copy()) for space in spaces]
    states = [(g, g.get_state()) for g in [default_generator, *members] if isinstance(g, Generator)]

    def reset() -> None:
        _put_back(snapshots)
        for generator, state in states:
            generator.set_state(state)

    def call() -> Any:
        reset()  # The inputs are cloned, since the first layer may work in place.
        args, named = map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else x, (inputs, kwargs))
        return module(*args, **named)

    function = _Swapped(call, list(labels), [x for x in tensors if x not in labels])
    search = Search(function, function.point, list(labels.values()), Settings(exhaustive=8), reset)
    for layer in layers:  # An embedding's padding row is meant to get no gradient.
        if getattr(layer, "padding_idx", None) is not None and layer.weight in labels:
            row = search.frozen[list(labels).index(layer.weight)] = np.zeros(layer.weight.shape, bool)
            row[layer.padding_idx] = True
    try:
        with _restoring(tensors):
            error = search.run()
    finally:
        reset()
    return _conclude(error)


def check_gradient(f: Callable[[Any], Any], grad_f: Callable[[Any], Any], x: Any) -> bool:
    """Check a NumPy function against its hand-derived gradient at x.

    If `f` returns an array, `grad_f` gives the Jacobian, or each slope of an elementwise `f`.

    >>> check_gradient(lambda w: w @ w, lambda w: 2 * w, [1.0, -3.0])
    True
    """
    __tracebackhide__ = True
    with np.errstate(all="ignore"):
        return _conclude(_check_gradient(f, grad_f, np.array(getattr(x, "_array", x), np.float64)))


def _check_gradient(f: Callable[[Any], Any], grad_f: Callable[[Any], Any], x: Array) -> GradcheckError | None:
    name = getattr(grad_f, "__name__", "grad_f").replace("<lambda>", "grad_f")
    fail = partial(report, place=users_line(), op=name, input=0)
    value, claimed = np.asarray(f(x.copy())), np.asarray(grad_f(x.copy()), np.float64)
    if not np.isfinite(value).all():
        return fail("Cannot tell whether the gradient is right: f(x) is not finite.", verdict="undecided")
    if not all(np.array_equal(f(x.copy()), value) for _ in range(4)):
        return fail("f is not deterministic, so it has no gradient to check.", mistake=mistakes.RANDOM)
    elementwise = value.size > 1 and claimed.shape == value.shape == x.shape
    expected = (*value.shape, *x.shape) if value.size > 1 else x.shape
    if not elementwise and claimed.shape not in (expected, value.shape + x.shape):
        mistake = mistakes.from_shapes(claimed.shape, expected)
        return fail(f"{name} returns shape {claimed.shape}, but must return {expected}.", mistake=mistake)

    def pull(weights: Array) -> list[Array]:
        return [weights * claimed.ravel() if elementwise else weights @ claimed.reshape(value.size, -1)]

    def evaluate(point: list[Array]) -> Array:
        return np.asarray(f(point[0].copy()), np.float64).ravel()

    precision = EPS32 if value.dtype == np.float32 else EPS64
    subject = Subject([x], evaluate([x]), [value.shape], evaluate, pull, precision)
    comparison = Comparison(subject, Settings())
    finding = comparison.examine()
    if finding is None:
        return None
    mistake = mistakes.diagnose(comparison, finding) if finding.verdict == "wrong" else None
    return fail(headline(finding, name), mistake=mistake, rule=grad_f, evidence=(comparison, finding), verdict=finding.verdict)
