"""Attention layers."""

import math
from typing import Any

from .. import ops
from ..core import dtypes
from ..core.dtypes import Device
from ..core.tensor import apply
from ..functions import Tensor, cat, empty, where, zeros
from . import functional as F
from . import init
from .linear import Linear
from .module import Module
from .parameter import Parameter

__all__ = ["MultiheadAttention"]


class NonDynamicallyQuantizableLinear(Linear):
    """The output layer. Having PyTorch's own type, it too is passed over by `type(m) is Linear`."""


class MultiheadAttention(Module):
    """Project queries, keys and values, attend in several narrow heads, and join the results.

    Inputs are (length, batch, features) unless `batch_first`. A bool mask is True where a query
    may NOT look: the opposite of `scaled_dot_product_attention`'s.
    """

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True,
        add_bias_kv: bool = False, add_zero_attn: bool = False, kdim: int | None = None,
        vdim: int | None = None, batch_first: bool = False, device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise ValueError(
                f"embed_dim must be divisible by num_heads, but got {embed_dim} and {num_heads}."
            )
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn

        def new(wanted: bool, *shape: int) -> Any:
            return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None

        joint = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = new(joint, 3 * embed_dim, embed_dim)
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            new(not joint, embed_dim, n) for n in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = new(bias, 3 * embed_dim)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self.bias_k, self.bias_v = (new(add_bias_kv, 1, 1, embed_dim) for _ in "kv")
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        fill = {1: init.zeros_, 2: init.xavier_uniform_, 3: init.xavier_normal_}
        for parameter in self.parameters(recurse=False):
            fill[parameter.ndim](parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None = None,
        need_weights: bool = True, attn_mask: Tensor | None = None,
        average_attn_weights: bool = True, is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """Return the output, and the weights as (batch, queries, keys) or with a heads axis too."""
        if not 2 <= query.ndim == key.ndim == value.ndim <= 3:
            raise RuntimeError(
                "query, key and value must all have 3 axes, or 2 without a batch, but got shapes "
                f"{[tuple(x.shape) for x in (query, key, value)]}."
            )
        if is_causal and attn_mask is None:
            raise RuntimeError(
                "is_causal is only a hint about attn_mask. Pass the mask too: "
                "nn.Transformer.generate_square_subsequent_mask(length)."
            )
        q, k, v = map(self._heads, self._project(query, key, value))
        if len(q) != len(k) or k.shape != v.shape:
            raise RuntimeError(
                "query, key and value must have one batch size, and key and value one length, but "
                f"got shapes {[tuple(x.shape) for x in (query, key, value)]}. Check batch_first."
            )
        mask = self._mask(attn_mask, key_padding_mask, q, k.shape[2], query.ndim == 3)
        extras = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        extras += [(zeros(1, 1, self.embed_dim, dtype=q.dtype),) * 2] * self.add_zero_attn
        for pair in extras:  # One more key and value, which every query may see.
            more = (self._heads(x).expand(len(q), -1, -1, -1) for x in pair)
            k, v = (cat(parts, 2) for parts in zip((k, v), more))
            mask = None if mask is None else F.pad(mask, (0, 1))

        p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q * (1 / math.sqrt(self.head_dim))) @ k.mT
            weights = F.dropout(
                apply(ops.masked_softmax, scores if mask is None else scores + mask, -1), p
            )
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, p)
        # Length first in memory, as in PyTorch: a dropout that follows draws in that order.
        joined = mixed.permute(2, 0, 1, 3).flatten(2)
        output = F.linear(joined, self.out_proj.weight, self.out_proj.bias)
        if query.ndim == 2:
            return output[:, 0], None if weights is None else weights[0]
        return output.transpose(0, 1) if self.batch_first else output, weights

    def _project(self, *inputs: Tensor) -> Any:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and inputs[0] is inputs[1] is inputs[2]:
            return F.linear(inputs[0], weight, bias).chunk(3, -1)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if weight is None else weight.chunk(3)
        return map(F.linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3))

    def _heads(self, x: Tensor) -> Tensor:
        """Return x as (batch, heads, length, head_dim)."""
        split = x.reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        if x.ndim == 2:
            return split.transpose(0, 1)[None]
        return split.permute((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _mask(
        self, mask: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, batched: bool
    ) -> Tensor | None:
        """Return both masks as one amount to add to the scores."""
        batch, heads, queries, _ = q.shape
        if mask is not None:
            mask = _additive("attn_mask", mask, q, (queries, keys), (batch * heads, queries, keys))
            mask = mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask
        if padding is None:
            return mask
        padding = _additive("key_padding_mask", padding, q, (batch, keys) if batched else (keys,))
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if mask is None else mask + padding


def _additive(name: str, mask: Tensor, like: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    if mask.shape not in shapes or not (mask.is_floating_point() or mask.dtype == dtypes.bool):
        raise RuntimeError(
            f"{name} must be bool or floating point, of shape {' or '.join(map(str, shapes))}, "
            f"but got {mask.dtype} of shape {tuple(mask.shape)}. Check batch_first."
        )
    return (mask if mask.is_floating_point() else where(mask, -math.inf, 0.0)).to(like.dtype)
