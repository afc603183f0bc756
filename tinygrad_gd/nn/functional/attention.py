"""Attention: each query takes an average of the values, weighted by how well their keys match."""

import functools
import math
from typing import Any

import numpy as np

from ... import ops
from ...core.errors import check_same_dtype
from ...core.fused import apply_fused
from ...core.tensor import apply, array_of, converted, wrap
from ...functions import Tensor, where
from .dropout import dropout

__all__ = ["scaled_dot_product_attention"]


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
    (scores,) = apply_fused(ops.attention_scores, query, key, causal, scale)
    if attn_mask is not None:
        if array_of(attn_mask).dtype == bool:
            attn_mask = where(attn_mask, 0.0, -math.inf)
        elif not attn_mask.is_floating_point():
            raise RuntimeError(f"attn_mask must be bool or floating point, not {attn_mask.dtype}.")
        scores = scores + converted(attn_mask, dtype).expand(scores.shape)
    return dropout(apply(ops.masked_softmax, scores, -1), dropout_p) @ value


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
