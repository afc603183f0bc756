"""Turning integers into vectors."""

from functools import partial

import numpy as np

from ... import ops
from ...core.modes import no_grad
from ...core.tensor import apply, array_of, wrap
from ...functions import Tensor, where
from .arguments import input_shape

__all__ = ["embedding", "one_hot"]


def check_indices(
    what: str, indices: Tensor, count: int, error: type[Exception], ignored: int = 0
) -> None:
    """Require integers from 0 to count − 1. NumPy would take a negative one from the end."""
    input_shape(indices)
    if array_of(indices).dtype.kind not in "iu":
        raise RuntimeError(f"{what} must be integers, not {indices.dtype}. Call .long() first.")
    fit = apply(ops.labels_fit, indices, count, ignored)
    apply(ops.require, fit, partial(_out_of_bounds, what, count, error), indices, fit)


def _out_of_bounds(
    what: str, count: int, error: type[Exception], indices: ops.Array, fit: ops.Array
) -> Exception:
    return error(
        f"{what} must be from 0 to {count - 1}, but {indices[~fit][0]} is out of bounds. Number "
        f"them from 0, or make room for more than {count}."
    )


def padding_row(padding_idx: int, count: int) -> int:
    if not -count <= padding_idx < count:
        raise AssertionError(f"padding_idx={padding_idx} is not one of the {count} embeddings.")
    return padding_idx % count


def check_options(scale_grad_by_freq: bool, sparse: bool) -> None:
    if sparse or scale_grad_by_freq:
        raise NotImplementedError("embedding has neither sparse nor scale_grad_by_freq gradients.")


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the rows of `weight` that `input` names. Row `padding_idx` gets no gradient."""
    check_options(scale_grad_by_freq, sparse)
    if weight.ndim != 2:
        raise RuntimeError(f"The weight must be a matrix, not of shape {tuple(weight.shape)}.")
    check_indices("Embedding indices", input, len(weight), IndexError)
    if max_norm is not None:
        with no_grad():
            norms = weight[input].norm(norm_type, -1, True)
            weight[input] = weight[input] * where(norms > max_norm, max_norm / (norms + 1e-7), 1.0)
    rows = apply(ops.index, weight, (ops.SLOT, ...), input).contiguous()
    if padding_idx is None:
        return rows
    return where(
        (input == padding_row(padding_idx, len(weight))).unsqueeze(-1), rows.detach(), rows
    )


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Add a last axis that is 1 at each label and 0 elsewhere."""
    if num_classes == -1:
        if not tensor.numel():
            raise RuntimeError("There are no labels to count the classes from. Give num_classes.")
        num_classes = int(tensor.max()) + 1
    check_indices("Class labels", tensor, num_classes, RuntimeError)
    return tensor.unsqueeze(-1).eq(wrap(np.arange(num_classes))).long().contiguous()
