"""`gradcheck` and `gradgradcheck`. Each returns True, or raises `GradcheckError`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..common.trees import leaves
from ..core.modes import set_grad_enabled
from ..core.tensor import array_of, differentiate, node_of, wrap
from ..functions import Tensor, stack
from ..ops import Array
from . import mistakes
from .report import GradcheckError, conclude
from .search import Search
from .subject import Settings, TensorFunction
from .swapping import Swapped, restoring
from .tape import Tape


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
    function = Swapped(lambda: func(*args), variables, [x for x in tensors if not x.requires_grad])
    with restoring(tensors):
        return search(
            function, function.point, [(positions[x], f"input {positions[x]}") for x in variables]
        )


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
    error = _check(func, inputs, lambda f, point, labels: Search(f, point, labels, settings).run())
    return conclude(error, raise_exception)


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
    return conclude(_check(func, inputs, search), raise_exception)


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
        targets: Any = {node_of(x): x for x in inputs}
        found = differentiate(roots, targets, True, True)
        return [found[node] if node in found else wrap(np.zeros(node.shape)) for node in targets]

    tape, random = Tape(function, point, lambda: None), np.random.default_rng(0)
    seeds = [np.asarray(random.uniform(-1, 1, tape.recorded[out].shape)) for out in tape.outputs]
    if grad_outputs is not None:
        shapes, seeds = (
            [v.shape for v in seeds],
            [array_of(v).astype(float) for v in leaves(grad_outputs)],
        )
        if [v.shape for v in seeds] != shapes:
            raise RuntimeError(f"grad_outputs must hold tensors of the outputs' shapes, {shapes}.")
    more = [(len(labels) + i, f"the incoming gradient of output {i}") for i in range(len(seeds))]
    error = Search(backward, point + seeds, labels + more, settings).run()
    if error is None or error.mistake != mistakes.CUT.kind or not by_op:
        return error
    for step, operands in tape.operands():  # Whose backward pass leaves the graph?
        names = [(i, f"input {i}") for i in step.variables]
        own = _second_order(
            settings, None, False, partial(tape.run_alone, step), operands, names, by_op=False
        )
        if own is not None and own.verdict == "wrong":
            own.op = step.op.name
            own.args = (
                f"Wrong second derivative from {own.op}: its backward cannot be differentiated.",
                *own.args[1:],
            )
            return own
    return error
