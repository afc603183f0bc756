"""Attention: each query takes an average of the values, weighted by how well their keys match."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ...core.errors import check_same_dtype
from ...core.fused import apply_fused
from ...core.tensor import apply, array_of, converted, wrap
from ...functions import Tensor, broadcast_shapes, cat, where
from .dropout import dropout

__all__ = ["scaled_dot_product_attention"]

_MOST_SCORES = 2**20  # Of a piece. Smaller ones would cost more Python than they save.
_LEAST_CUT = 3 * _MOST_SCORES
_BANDS, _LEAST_QUERIES = 4, 128  # Each band of causal queries needs kernels of its own.


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return softmax(Q Kᵀ / √width + mask) V, for inputs of shape (..., length, width).

    A bool mask is True where a query may look. A query that may look nowhere gets zeros.
    """
    q, k, v = array_of(query).shape, array_of(key).shape, array_of(value).shape
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            "Attention takes shapes (..., queries, width), (..., keys, width) and (..., keys, "
            f"any), but got query {q}, key {k} and value {v}."
        )
    check_same_dtype("Attention", query=query, key=key, value=value)
    if enable_gqa:  # Each head of keys and values serves several heads of queries.
        key, value = (_repeat_heads(x, q[-3]) for x in (key, value))
    dtype = array_of(query).dtype
    causal = wrap(_causal_mask(q[-2], k[-2], dtype)) if is_causal else None
    scale = 1 / math.sqrt(q[-1] or 1) if scale is None else float(scale)
    if attn_mask is not None:
        attn_mask = _additive(attn_mask, dtype, query, key)
    attend = functools.partial(_attend, scale, dropout_p)
    if math.prod(q[:-1]) * k[-2] <= _LEAST_CUT:
        return attend(query, key, value, causal, attn_mask)
    if causal is None or dropout_p or attn_mask is not None or q[-2] < 2 * _LEAST_QUERIES:
        return _in_pieces(attend, query, key, value, causal, attn_mask)
    return _in_bands(attend, query, key, value, causal)


def _attend(
    scale: float,
    dropout_p: float,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    causal: Tensor | None,
    mask: Tensor | None,
) -> Tensor:
    (scores,) = apply_fused(ops.attention_scores, query, key, causal, scale)
    scores = scores if mask is None else scores + mask
    return dropout(apply(ops.masked_softmax, scores, -1), dropout_p) @ value


def _in_bands(
    attend: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor, causal: Tensor
) -> Tensor:
    """Early queries look at no late key, so those scores need not be computed at all."""
    step, outputs = max(_LEAST_QUERIES, -(-len(causal) // _BANDS)), []
    for start, queries in zip(range(0, len(causal), step), query.split(step, -2)):
        seen, rows = slice(start + step), slice(start, start + step)
        keys, values = key[..., seen, :], value[..., seen, :]
        outputs.append(_in_pieces(attend, queries, keys, values, causal[rows, seen], None))
    return cat(outputs, -2)


def _in_pieces(attend: Callable[..., Tensor], *operands: Any) -> Tensor:
    """Cut the batch, and then the heads, until a piece's scores stay in the cache between ops."""
    query, key, value = operands[:3]
    *stack, queries, _ = shape = array_of(query).shape
    count = math.prod(stack) * queries * key.shape[-2]
    is_stacked_alike = key.shape[:-2] == value.shape[:-2] == shape[:-2]
    if count <= _MOST_SCORES or math.prod(stack) == 1 or not is_stacked_alike:
        return attend(*operands)
    axis = next(axis for axis, n in enumerate(shape, -len(shape)) if n > 1)
    step = max(1, shape[axis] * _MOST_SCORES // count)
    pieces = [
        x.split(step, axis)
        if x is not None and x.ndim >= -axis and x.shape[axis] > 1
        else itertools.repeat(x)
        for x in operands
    ]
    return cat([_in_pieces(attend, *piece) for piece in zip(*pieces)], axis)


def _additive(mask: Tensor, dtype: np.dtype[Any], query: Tensor, key: Tensor) -> Tensor:
    """Return what to add to each score."""
    if array_of(mask).dtype == bool:
        mask = where(mask, 0.0, -math.inf)
    elif not mask.is_floating_point():
        raise RuntimeError(f"attn_mask must be bool or floating point, not {mask.dtype}.")
    stack = broadcast_shapes(query.shape[:-2], key.shape[:-2])
    return converted(mask, dtype).expand(*stack, query.shape[-2], key.shape[-2])


@functools.lru_cache(maxsize=4)
def _causal_mask(queries: int, keys: int, dtype: np.dtype[Any]) -> ops.Array:
    return np.triu(np.full((queries, keys), -np.inf, dtype), 1)


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    *batch, own, length, width = array_of(x).shape
    if heads % own:
        raise RuntimeError(
            f"{heads} heads of queries cannot share {own} of keys and values evenly."
        )
    return x.unsqueeze(-3).expand(*batch, own, heads // own, length, width).flatten(-4, -3)
