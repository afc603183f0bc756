"""Deciding when a function of large arrays has run often enough to deserve machine code.

Only shapes and counts decide, never the clock, so two runs of a program give the same bits.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from types import EllipsisType, FunctionType, NoneType
from typing import Any

import numpy as np

from .. import ops
from ..common.extras import with_llvm
from ..ops import Array, ArrayFunction, Primitive, Shape, is_pure

LARGE = 2**14  # Elements. On fewer, NumPy is done before a kernel has been handed its arguments.
# BLAS wakes its threads for smaller products than that, and they would then spin against ours.
MEDIUM = 2**12
_PRODUCTS = {
    ops.linear, ops.linear_backward_x, ops.linear_backward_weight,
    ops.matmul, ops.matmul_backward_a, ops.matmul_backward_b,
}  # fmt: skip
# NumPy takes about eight passes' time over these. A convolution copies each element into windows.
_SLOW = {
    ops.convolve, ops.convolve_backward_x, ops.convolve_backward_weight, ops.convolve_transposed,
    ops.convolve_transposed_backward_y, ops.convolve_transposed_backward_weight,
    ops.cross_entropy.whole, ops.cross_entropy_backward, ops.index_backward,
    ops.logsumexp, ops.logsumexp_backward,
}  # fmt: skip

# Work is counted in the elements that calls touch: NumPy gets through a few billion a second.
_WORK_BEFORE_COUNTING = 2**28  # In all. Until then, not even the forms of the calls are noted.
_WORK_BEFORE_LLVM = 2**30  # In all. A script that ends sooner could not repay any compiling.
_WORK_BEFORE_KERNEL = 2**23  # By the one function.
_WORK_OF_COMPILING = 2**25  # Takes NumPy at least as long as one kernel takes LLVM.
_HEAVY_WORK = 2**26  # By the one function. In training, a few calls are then enough.
_WORK_OF_FUSED = 2**17  # What it costs to start the NumPy calls in a fused op, at any size.
_PASSES_OF_UPDATE = 4  # About how often NumPy goes over each array of an optimiser's formula.
_PASSES_OF_SLOW = 8
_FEW_CALLS, _LEAST_CALLS, _MANY_CALLS = 3, 12, 500
_MOST_VARIANTS = 256  # Of one function. Past that, the oldest is forgotten.

_LITERALS = frozenset({int, bool, str, slice, NoneType, EllipsisType})
_SIMPLE = _LITERALS - {slice} | {FunctionType, np.ufunc}

_deterministic = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make each result depend on its operands alone, and not on what ran before.

    A kernel rounds differently from the NumPy calls that it replaces, and a resumed run would
    change over at another step than an unbroken one. With this on, no kernel takes over.
    """
    global _deterministic
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms takes True or False, not {mode!r}.")
    _deterministic = mode


def are_deterministic_algorithms_enabled() -> bool:
    return _deterministic


class _Variant:
    """A function, for arguments of one form."""

    calls = 0
    work = 0  # Of one call.
    is_settled = False  # Whether the compiler has had its turn.
    kernel: Callable[[Sequence[Any]], Array] | None = None


class _Tally(threading.local):
    """Each thread counts for itself, or the order of their turns would decide."""

    def __init__(self) -> None:
        self.work = 0
        self.trains_natively = False  # Whether some rule or update has a kernel.
        self.variants: dict[ArrayFunction, dict[Hashable, _Variant]] = {}


_tally = _Tally()


def expect_long_run() -> None:
    """Stop waiting to see whether the script lasts. A compiled model's work goes uncounted."""
    _tally.work = max(_tally.work, _WORK_BEFORE_LLVM)


def is_worth_counting(function: ArrayFunction, args: Sequence[Any], size: int) -> bool:
    """Say whether a kernel could gain on a call that has an argument of this size."""
    if function in _PRODUCTS:  # BLAS multiplies by a vector as fast as we, if it has the cores.
        a, b = args[:2]
        return _tally.trains_natively or (a.size not in a.shape and b.size not in b.shape)
    if function is ops.index:  # A few rows of a large table are little work.
        x, key, *indices = args
        axis = ops.indexed_axis(key, tuple(indices), x.ndim)
        size = 0 if axis is None else indices[0].size * (x.size // max(1, x.shape[axis]))
    return size >= LARGE or function in _SLOW


def run_fused(function: ArrayFunction, args: Sequence[Any], steps: int) -> Array:
    """`run` a function of so many NumPy calls that a kernel gains even on small arrays."""
    _tally.work += _WORK_OF_FUSED * steps
    return run(function, args)


def run(
    function: ArrayFunction, args: Sequence[Any], shape: Shape | None = None, updates: bool = False
) -> Array:
    """Return `function(*args)`, from a kernel if there is one.

    A kernel also sums the result down to `shape`. If the function `updates` its arguments in place,
    its floats may differ from call to call.
    """
    if _tally.work < _WORK_BEFORE_LLVM:
        _tally.work += _work(function, args) * (_PASSES_OF_UPDATE if updates else 1)
        if _tally.work < _WORK_BEFORE_COUNTING:
            return function(*args)
    variants = _tally.variants.get(function)
    if variants is None and (isinstance(function, Primitive) or is_pure(function)):
        variants = _tally.variants[function] = {}
    if variants is None or _deterministic:
        return function(*args)
    forms = [
        (x.dtype, x.shape, x.strides) if type(x) is np.ndarray else _form(x, updates) for x in args
    ]
    variant = variants.get(key := (shape, *forms))
    if variant is None:
        if not all(map(_shows_in_form, args)):
            return function(*args)
        if len(variants) >= _MOST_VARIANTS:
            del variants[next(iter(variants))]
        variant = variants[key] = _Variant()
    if variant.kernel is not None:
        return variant.kernel(args)
    result = function(*args)
    if not variant.is_settled:
        variant.calls += 1
        variant.work = variant.work or _work(function, [*args, result])
        is_training = updates or shape is not None or _tally.trains_natively
        if _is_due(function, variant, len(variants), is_training):
            variant.is_settled = True
            if compiler := with_llvm(".compiler.standalone"):
                variant.kernel = compiler.kernel_for(function, args, result, shape, updates)
                _tally.trains_natively |= is_training and bool(variant.kernel)
    return result


def _is_due(function: ArrayFunction, variant: _Variant, forms: int, is_training: bool) -> bool:
    """Say whether one of a function's forms is likely to repay a kernel."""
    if _tally.work < _WORK_BEFORE_LLVM:
        return False
    done = variant.calls * variant.work
    # Training comes back to its shapes, and beside so much work a kernel is a small stake.
    if is_training and variant.calls >= _FEW_CALLS and done >= _HEAVY_WORK:
        return True
    # Where shapes keep changing, as in generating text, each must prove itself for longer.
    patience = 2 if done < _WORK_OF_COMPILING else 0.5
    if variant.calls < _LEAST_CALLS + patience * forms:
        return False
    return done >= _WORK_BEFORE_KERNEL or function in _PRODUCTS or variant.calls >= _MANY_CALLS


def _work(function: ArrayFunction, values: Sequence[Any]) -> int:
    passes = _PASSES_OF_SLOW if function in _SLOW else 1
    return passes * sum([x.size for x in values if type(x) is np.ndarray])


def _form(arg: Any, floats_vary: bool) -> Hashable:
    """Return all that a kernel may assume about an argument that is not an array."""
    kind: Any = type(arg)
    if kind is float:
        return floats_vary or arg.hex()  # As numbers, −0.0 would equal 0.0.
    if kind in _SIMPLE:
        return kind, arg  # So would True, 1 and 1.0.
    if kind is tuple or kind is slice:
        return repr(arg)
    if isinstance(arg, np.generic):
        return arg.dtype, (), ()
    return (kind, arg) if isinstance(arg, np.dtype) else None


def _shows_in_form(arg: object) -> bool:
    """Say whether an argument cannot change unseen."""
    is_numpys = type(arg) is np.ndarray or isinstance(arg, np.generic | np.dtype)
    return is_numpys or type(arg) is float or _is_literal(arg) or is_pure(arg)


def _is_literal(arg: object) -> bool:
    return all(map(_is_literal, arg)) if type(arg) is tuple else type(arg) in _LITERALS
