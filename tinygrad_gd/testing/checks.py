"""`gradcheck` and `gradgradcheck`. Each returns True, or raises `GradcheckError`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..common.packages import package_of
from ..common.trees import leaves
from ..core.modes import set_grad_enabled
from ..core.tensor import Roots, Tensors, array_of, differentiate, required_node, wrap
from ..functions import Tensor, stack
from ..ops import Array
from . import mistakes
from .report import GradcheckError, conclude
from .search import Search
from .subject import Settings, TensorFunction
from .swapping import Swapped
from .tape import Tape


def _check(
    func: Callable[..., Any],
    inputs: Any,
    search: Callable[..., GradcheckError | None],
    modes: list[Settings],
) -> GradcheckError | None:
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    found = [(i, x) for i, arg in enumerate(args) for x in leaves(arg) if isinstance(x, Tensor)]
    positions = {x: i for i, x in reversed(found)}
    tensors = list(dict.fromkeys(x for _, x in found))
    variables = [x for x in tensors if x.requires_grad]
    if not variables:
        if strangers := [x for x in leaves(args) if hasattr(x, "shape") and not tensors]:
            raise TypeError(
                f"gradcheck takes tinygrad_gd's tensors, and not {package_of(strangers[0])}'s. For "
                "NumPy, PyTorch or JAX, use testing.check_gradient or testing.check_backward."
            )
        raise ValueError("gradcheck needs at least one input with requires_grad=True.")
    function = Swapped(lambda: func(*args), variables, [x for x in tensors if not x.requires_grad])
    with function.restoring():
        labels = [(positions[x], f"input {positions[x]}") for x in variables]
        errors = (search(function, function.point, labels, settings) for settings in modes)
        return next(filter(None, errors), None)


def _modes(
    reverse: bool, forward: bool, eps: float | None, fast_mode: bool, **given: Any
) -> list[Settings]:
    if not (reverse or forward):
        raise ValueError("There is nothing to check: both forward and reverse mode are turned off.")
    if eps is not None and not eps > 0:
        raise ValueError(f"eps must be above 0, but is {eps}. Leave it out to have it chosen.")
    options = {name: value for name, value in given.items() if value is not None}
    settings = Settings(eps, **options, exhaustive=8 if fast_mode else Settings.exhaustive)
    return [settings] * reverse + [replace(settings, forward=True)] * forward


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
    modes = _modes(
        check_backward_ad, check_forward_ad or check_batched_forward_grad, eps, fast_mode,
        atol=atol, rtol=rtol, nondet_tol=nondet_tol, omit_unused=check_undefined_grad,
    )  # fmt: skip
    error = _check(func, inputs, lambda *args: Search(*args).run(), modes)
    return conclude(error, raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Tensors | None = None,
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
    modes = _modes(
        check_rev_over_rev, check_fwd_over_rev, eps, fast_mode,
        atol=atol, rtol=rtol, nondet_tol=nondet_tol, omit_unused=check_undefined_grad,
    )  # fmt: skip
    search = partial(_second_order, grad_outputs, gen_non_contig_grad_outputs)
    return conclude(_check(func, inputs, search, modes), raise_exception)


def _second_order(
    grad_outputs: Tensors | None,
    strided: bool,
    function: TensorFunction,
    point: list[Array],
    labels: list[tuple[int, str]],
    settings: Settings,
    by_op: bool = True,
) -> GradcheckError | None:
    def backward(tensors: list[Tensor]) -> list[Tensor]:
        inputs = [x.requires_grad_() for x in tensors[: len(point)]]
        with set_grad_enabled(True):
            seeds = [stack([v, v], -1)[..., 0] if strided else v for v in tensors[len(point) :]]
            roots: Roots = [(y, v) for y, v in zip(function(inputs), seeds) if y.requires_grad]
        targets = {required_node(x): x for x in inputs}
        found = differentiate(roots, targets, True, True)
        return [found[node] if node in found else wrap(np.zeros(node.shape)) for node in targets]

    tape, random = Tape(function, point, lambda: None), np.random.default_rng(0)
    seeds = [np.asarray(random.uniform(-1, 1, tape.recorded[out].shape)) for out in tape.outputs]
    if grad_outputs is not None:
        shapes = [v.shape for v in seeds]
        seeds = [array_of(v).astype(float) for v in leaves(grad_outputs)]
        if [v.shape for v in seeds] != shapes:
            raise RuntimeError(f"grad_outputs must hold tensors of the outputs' shapes, {shapes}.")
    more = [(len(labels) + i, f"the incoming gradient of output {i}") for i in range(len(seeds))]
    error = Search(backward, point + seeds, labels + more, settings).run()
    if error is None or error.mistake != mistakes.CUT.kind or not by_op:
        return error
    for call, operands in tape.operands():  # Whose backward pass leaves the graph?
        names = [(i, f"input {i}") for i in call.variables]
        own = _second_order(
            None, False, partial(tape.run_alone, call), operands, names, settings, by_op=False
        )
        if own is not None and own.verdict == "wrong":
            own.op = call.op.name
            text = f"Wrong second derivative from {own.op}: its backward cannot be differentiated."
            own.args = text, *own.args[1:]
            return own
    return error
