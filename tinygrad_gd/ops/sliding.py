"""Sliding windows, padding and contraction: what convolution and pooling are made of."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .movement import permute
from .primitives import Array, Shape, primitive, view_primitive

Widths = tuple[tuple[int, int], ...]


@functools.lru_cache(maxsize=512)
def window_positions(size: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> Shape:
    """Return how many windows fit along each axis."""
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    if min(*kernel, *stride, *dilation) < 1 or any(span > n for span, n in zip(spans, size)):
        raise RuntimeError(
            f"The kernel spans {tuple(spans)}, but the padded input is only {tuple(size)}. Use a "
            "smaller kernel, more padding, or fewer layers that shrink the input."
        )
    return tuple((n - span) // s + 1 for n, span, s in zip(size, spans, stride, strict=True))


def _strided_windows(x: Array, kernel: Shape, stride: Shape, dilation: Shape) -> Array:
    """Stepping to the next window and stepping within one are both just strides through x."""
    lead = x.ndim - len(kernel)
    shape = *x.shape[:lead], *window_positions(x.shape[lead:], kernel, stride, dilation), *kernel
    between, within = (map(operator.mul, x.strides[lead:], step) for step in (stride, dilation))
    strides = *x.strides[:lead], *between, *within
    if x.flags.c_contiguous and x.size:  # The same view, in a tenth of the time.
        return np.ndarray(shape, x.dtype, x, 0, strides)
    return as_strided(x, shape, strides)


@view_primitive
def windows(x: Array, kernel: Shape, stride: Shape, dilation: Shape) -> Array:
    """Show every window over the last axes of x, with shape (*leading, *positions, *kernel)."""
    view = _strided_windows(x, kernel, stride, dilation)
    view.flags.writeable = False
    return view


@windows.gradient("x")
def windows_backward(grad: Array, x_shape: Shape, stride: Shape, dilation: Shape) -> Array:
    return fold(grad, x_shape, stride, dilation)


@primitive
def fold(columns: Array, shape: Shape, stride: Shape, dilation: Shape) -> Array:
    """Lay windows back onto zeros of the given shape, adding where they overlap."""
    rank = len(stride)
    positions, kernel = columns.shape[-2 * rank : -rank], columns.shape[-rank:]
    total = np.zeros_like(columns[(..., *[0] * rank)], shape=shape)  # In the same memory order.
    places = _strided_windows(total, kernel, stride, dilation)
    # One += must not touch an element twice, so take one window, or one place in each, at a time.
    by_window = math.prod(positions) < math.prod(kernel)
    rest = [slice(None)] * rank if by_window else []
    overlap = any(d * (k - 1) >= s for k, s, d in zip(kernel, stride, dilation))
    for index in itertools.product(*map(range, positions if by_window else kernel)):
        key = (..., *index, *rest)
        if overlap:
            part = places[key]
            part += columns[key]
        else:
            places[key] = columns[key]
    return total


@fold.gradient("columns")
def fold_backward(grad: Array, columns_shape: Shape, stride: Shape, dilation: Shape) -> Array:
    return windows(grad, tuple(columns_shape[-len(stride) :]), stride, dilation)


@primitive
def unfold(x: Array, kernel: Shape, stride: Shape, dilation: Shape) -> Array:
    """Copy the windows to shape (*kernel, *leading, *positions): leading axes reduce fastest."""
    axes = tuple(range(x.ndim + len(kernel)))
    return np.copy(
        permute(windows(x, kernel, stride, dilation), axes[x.ndim :] + axes[: x.ndim]), order="C"
    )


@unfold.gradient("x")
def unfold_backward(grad: Array, x_shape: Shape, stride: Shape, dilation: Shape) -> Array:
    axes, rank = tuple(range(grad.ndim)), len(stride)
    return fold(permute(grad, axes[rank:] + axes[:rank]), x_shape, stride, dilation)


def _inside(shape: Shape, widths: Widths) -> tuple[slice, ...]:
    return tuple(slice(before, before + n) for n, (before, _) in zip(shape, widths))


@primitive
def pad(x: Array, widths: Widths, value: float) -> Array:
    """Surround x with `value`. `widths` has one (before, after) pair for every axis."""
    shape = [before + n + after for n, (before, after) in zip(x.shape, widths)]
    padded = np.full_like(x, value, shape=shape)
    padded[_inside(x.shape, widths)] = x
    return padded


@pad.gradient("x")
def pad_backward(grad: Array, x_shape: Shape, widths: Widths) -> Array:
    return grad[_inside(x_shape, widths)]


@primitive
def contract(a: Array, b: Array, subscripts: str) -> Array:
    """Return einsum(subscripts, a, b), where each letter is in at least two of the three terms.

    Letters that play the same part merge into one axis, which leaves a stack of matrix products.
    They merge in alphabetical order, so the choice of letters decides the layout in memory.
    """
    left, right, swap, shape, axes = _plan(subscripts, a.shape, b.shape)
    a, b = _matrices(b if swap else a, left), _matrices(a if swap else b, right)
    product = a * b if a.shape[-1] == 1 else a @ b
    return product.reshape(shape).transpose(axes)


@contract.gradient("a")
def contract_backward_a(grad: Array, b: Array, subscripts: str) -> Array:
    first, second, result = _terms(subscripts)
    return contract(grad, b, f"{result},{second}->{first}")


@contract.gradient("b")
def contract_backward_b(grad: Array, a: Array, subscripts: str) -> Array:
    first, second, result = _terms(subscripts)
    return contract(a, grad, f"{first},{result}->{second}")


def _terms(subscripts: str) -> list[str]:
    return subscripts.replace("->", ",").split(",")


class _Layout(NamedTuple):
    """How an operand becomes a stack of matrices."""

    axes: Shape
    shape: Shape
    transposed: bool


def _matrices(x: Array, layout: _Layout) -> Array:
    stack = x.transpose(layout.axes).reshape(layout.shape)
    return stack.mT if layout.transposed else stack


@functools.lru_cache(maxsize=512)
def _plan(subscripts: str, a: Shape, b: Shape) -> tuple[_Layout, _Layout, bool, Shape, Shape]:
    """Lay out both operands and the product, each with its last letter varying fastest."""
    first, second, result = _terms(subscripts)
    sizes = dict(zip(first + second, a + b))
    stack = sorted(set(first) & set(second) & set(result))
    inner = sorted(set(first) - set(result))
    rows, columns = sorted(set(first) - set(second)), sorted(set(second) - set(first))
    # The fastest letter should end up last. If it is summed away, BLAS prefers more rows.
    height, width = (math.prod(sizes[letter] for letter in group) for group in (rows, columns))
    swap = height < width if inner[-1:] > max(rows[-1:], columns[-1:]) else rows[-1:] > columns[-1:]
    if swap:
        first, second, rows, columns = second, first, columns, rows

    def layout(term: str, down: list[str], across: list[str]) -> _Layout:
        transposed = down[-1:] > across[-1:]  # BLAS reads a transposed matrix at no cost.
        groups = (stack, across, down) if transposed else (stack, down, across)
        axes = tuple(term.index(letter) for group in groups for letter in group)
        shape = tuple(math.prod(sizes[letter] for letter in group) for group in groups)
        return _Layout(axes, shape, transposed)

    letters = stack + rows + columns
    shape, axes = tuple(sizes[letter] for letter in letters), tuple(map(letters.index, result))
    return layout(first, rows, inner), layout(second, inner, columns), swap, shape, axes
