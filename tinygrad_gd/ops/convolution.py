"""Convolution: each window of the input, contracted with the weight.

An input has shape (batch, groups · c, *size), and a weight (groups · d, c, *kernel). In the
subscripts, g is the group, pqr the window's position, ijk the place in it, and o or z the
example: `contract` lays out letters alphabetically, so that choice puts the batch first or last.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .movement import reshape, row_major
from .primitives import Array, Shape, primitive
from .reductions import sum
from .sliding import contract, fold, window_positions, windows

_MOST_COPIED = 2**23  # Elements of one group's windows.


def _batch_last(x: Array, weight_shape: Shape, groups: int) -> bool:
    """Say whether to put the batch last in memory.

    Windows are then copied out in long runs, which NumPy is fast at. That pays for transposing the
    output unless the windows are small beside it, as in a first layer.
    """
    return (
        isinstance(x, np.ndarray)
        and len(x) >= 8
        and groups * math.prod(weight_shape[1:]) > 4 * weight_shape[0]
    )


def _split(x: Array, axis: int, groups: int) -> Array:
    shape = tuple(x.shape)
    return reshape(x, (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]))


def _subscripts(x: Array, weight_shape: Shape, groups: int) -> tuple[str, str, str]:
    """Return the subscripts of the windows, the weight and the output."""
    n, rank = "z" if _batch_last(x, weight_shape, groups) else "o", x.ndim - 2
    position, place = "pqr"[:rank], "ijk"[:rank]
    return f"{n}gc{position}{place}", f"gdc{place}", f"{n}gd{position}"


def _patches(x: Array, weight_shape: Shape, groups: int, stride: Shape, dilation: Shape) -> Array:
    if _batch_last(x, weight_shape, groups):
        x = x.transpose(*range(1, x.ndim), 0).copy().transpose(-1, *range(x.ndim - 1))
    return windows(_split(x, 1, groups), weight_shape[2:], stride, dilation)


def _parts(x: Array, patch_elements: int) -> list[slice]:
    """Cut the batch so that each part's windows, once copied out, are still in the cache."""
    step = 8 * max(1, 2**15 // patch_elements)
    return [slice(start, start + step) for start in range(0, len(x), step)]


def _halves(x: Array, y_shape: Shape, weight: Shape, stride: Shape, dilation: Shape) -> list[Any]:
    """Halve a convolution whose windows, copied out, would fill memory: as with a long filter.

    Return for each half of the output its key, and the key of the input that it reads.
    """
    rows, span = y_shape[2], dilation[0] * (weight[2] - 1) + 1
    copied = min(y_shape[0], 8) * math.prod((*weight[1:], *y_shape[2:]))
    if not isinstance(x, np.ndarray) or copied <= _MOST_COPIED or rows == 1:
        return []
    return [
        (np.s_[:, :, start:end], np.s_[:, :, start * stride[0] : (end - 1) * stride[0] + span])
        for start, end in ((0, rows // 2), (rows // 2, rows))
    ]


def _in_parts(function: Callable[[Array], Array], x: Array, shape: Shape, patches: int) -> Array:
    """Return function(x), with its groups merged to give the shape, in contiguous memory."""
    if not isinstance(x, np.ndarray):
        return reshape(function(x), shape)
    result = np.empty(shape, x.dtype)
    for part in _parts(x, patches):
        piece = function(x[part])
        result[part].reshape(piece.shape)[...] = piece
    return result


@primitive
def convolve(x: Array, weight: Array, bias: Array, stride: Shape, dilation: Shape) -> Array:
    groups, kernel = x.shape[1] // weight.shape[1], weight.shape[2:]
    size = window_positions(x.shape[2:], kernel, stride, dilation)

    def part(x: Array) -> Array:
        subscripts = "{},{}->{}".format(*_subscripts(x, weight.shape, groups))
        patches = _patches(x, weight.shape, groups, stride, dilation)
        return contract(patches, _split(weight, 0, groups), subscripts)

    shape = x.shape[0], weight.shape[0], *size
    if halves := _halves(x, shape, weight.shape, stride, dilation):
        return np.concatenate(
            [convolve(x[key], weight, bias, stride, dilation) for _, key in halves], 2
        )
    output = _in_parts(part, x, shape, math.prod((x.shape[1], *size, *kernel)))
    if bias is not None:
        output += bias.reshape((-1, *[1] * len(size)))
    return output


@primitive
def convolve_transposed(
    y: Array, weight: Array, shape: Shape, stride: Shape, dilation: Shape
) -> Array:
    """The adjoint of `convolve`: each element of y adds a scaled kernel to zeros of the shape."""
    groups, kernel = shape[1] // weight.shape[1], weight.shape[2:]

    def part(y: Array) -> Array:
        subscripts = "{2},{1}->{0}".format(*_subscripts(y, weight.shape, groups))
        patches = contract(_split(y, 1, groups), _split(weight, 0, groups), subscripts)
        return fold(patches, (*patches.shape[:3], *shape[2:]), stride, dilation)

    if halves := _halves(y, y.shape, weight.shape, stride, dilation):
        total = np.zeros(shape, y.dtype)
        for rows, key in halves:
            total[key] += convolve_transposed(y[rows], weight, total[key].shape, stride, dilation)
        return total
    return _in_parts(part, y, shape, math.prod((shape[1], *y.shape[2:], *kernel)))


@convolve.gradient("x")
def convolve_backward_x(
    grad: Array, weight: Array, x_shape: Shape, stride: Shape, dilation: Shape
) -> Array:
    return convolve_transposed(grad, weight, x_shape, stride, dilation)


@convolve.gradient("weight")
def convolve_backward_weight(
    grad: Array, x: Array, weight_shape: Shape, stride: Shape, dilation: Shape
) -> Array:
    groups, kernel = x.shape[1] // weight_shape[1], weight_shape[2:]

    def part(x: Array, grad: Array) -> Array:
        subscripts = "{0},{2}->{1}".format(*_subscripts(x, weight_shape, groups))
        patches = _patches(x, weight_shape, groups, stride, dilation)
        return contract(patches, _split(grad, 1, groups), subscripts)

    if not isinstance(x, np.ndarray) or not len(x):
        return reshape(part(x, grad), weight_shape)
    if halves := _halves(x, grad.shape, weight_shape, stride, dilation):
        options = weight_shape, stride, dilation
        return np.add(*(convolve_backward_weight(grad[a], x[b], *options) for a, b in halves))
    parts = _parts(x, math.prod((x.shape[1], *grad.shape[2:], *kernel)))
    total = functools.reduce(np.add, (part(x[p], grad[p]) for p in parts))
    return row_major(total.reshape(weight_shape))


@convolve.gradient("bias")
def convolve_backward_bias(grad: Array) -> Array:
    return sum(grad, (0, *range(2, grad.ndim)), False)


@convolve_transposed.gradient("y")
def convolve_transposed_backward_y(
    grad: Array, weight: Array, stride: Shape, dilation: Shape
) -> Array:
    return convolve(grad, weight, None, stride, dilation)


@convolve_transposed.gradient("weight")
def convolve_transposed_backward_weight(
    grad: Array, y: Array, weight_shape: Shape, stride: Shape, dilation: Shape
) -> Array:
    return convolve_backward_weight(y, grad, weight_shape, stride, dilation)
