"""Convolution, and its transpose."""

from collections.abc import Callable

from ... import ops
from ...core.errors import check_same_dtype
from ...core.tensor import apply, array_of
from ...functions import Tensor
from .arguments import Sizes, in_each_rank, per_axis, spatial_shape
from .resizing import pad_last_axes

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def padding_widths(
    padding: Sizes | str, kernel: ops.Shape, stride: ops.Shape, dilation: ops.Shape
) -> ops.Widths:
    """Return (before, after) for each axis. "same" puts an odd element after, as PyTorch does."""
    if not isinstance(padding, str):
        return tuple((p, p) for p in per_axis("padding", padding, len(kernel), 0))
    if padding not in ("same", "valid"):
        raise RuntimeError(f"padding must be 'same', 'valid' or a number, not {padding!r}.")
    if padding == "same" and max(stride) > 1:
        raise RuntimeError(f"padding='same' needs stride 1, not {stride}. Give it as a number.")
    lost = [d * (k - 1) if padding == "same" else 0 for k, d in zip(kernel, dilation)]
    return tuple((n // 2, n - n // 2) for n in lost)


def _check_operands(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> None:
    x, w = array_of(input), array_of(weight)
    if w.ndim != rank + 2 or groups < 1 or len(w) % groups or not w.size:
        raise RuntimeError(
            f"A {rank}d convolution needs a weight with {rank + 2} axes, none empty and the first "
            f"divisible by groups={groups}, but got shape {w.shape}."
        )
    channels = (w.shape[1] * groups, len(w))
    taken, made = channels[::-1] if transposed else channels
    if x.shape[-rank - 1] != taken:
        raise RuntimeError(
            f"A weight of shape {w.shape} with groups={groups} expects {taken} channels, but the "
            f"input of shape {x.shape} has {x.shape[-rank - 1]}. Change in_channels, or permute() "
            "the input so that its channels come straight after the batch."
        )
    if bias is not None and array_of(bias).shape != (made,):
        raise RuntimeError(f"The bias must have shape {(made,)}, not {tuple(bias.shape)}.")
    check_same_dtype("A convolution", input=input, weight=weight, bias=bias)


def _convolution(rank: int) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Slide a weight of shape (out, in / groups, *kernel) over the input, without flipping."""
        spatial_shape("conv", input, rank)
        _check_operands(rank, input, weight, bias, groups, False)
        kernel = array_of(weight).shape[2:]
        stride = per_axis("stride", stride, rank, 1)
        dilation = per_axis("dilation", dilation, rank, 1)
        batched = input.ndim == weight.ndim
        x = input if batched else input.unsqueeze(0)
        x = pad_last_axes(x, padding_widths(padding, kernel, stride, dilation))
        output = apply(ops.convolve, x, weight, bias, stride, dilation)
        return output if batched else output.squeeze(0)

    return conv


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """Run a convolution backwards: each input element adds a scaled kernel to the output."""
        size = spatial_shape("conv_transpose", input, rank)
        _check_operands(rank, input, weight, bias, groups, True)
        kernel = array_of(weight).shape[2:]
        stride = per_axis("stride", stride, rank, 1)
        dilation = per_axis("dilation", dilation, rank, 1)
        padding = per_axis("padding", padding, rank, 0)
        extra = per_axis("output_padding", output_padding, rank, 0)
        full = [(n - 1) * s + d * (k - 1) + 1 for n, k, s, d in zip(size, kernel, stride, dilation)]
        if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation)):
            raise RuntimeError(
                f"output_padding={extra} must be below stride={stride} or dilation={dilation}."
            )
        if any(n + e <= 2 * p for n, e, p in zip(full, extra, padding)):
            raise RuntimeError(f"padding={padding} leaves nothing of an output of size {full}.")
        batched = input.ndim == weight.ndim
        x = input if batched else input.unsqueeze(0)
        shape = len(x), groups * array_of(weight).shape[1], *full
        output = apply(ops.convolve_transposed, x, weight, shape, stride, dilation)
        output = pad_last_axes(output, tuple((-p, e - p) for p, e in zip(padding, extra)))
        output = output.contiguous() if bias is None else output + bias.reshape(-1, *[1] * rank)
        return output if batched else output.squeeze(0)

    return conv_transpose


conv1d, conv2d, conv3d = in_each_rank(_convolution)
conv_transpose1d, conv_transpose2d, conv_transpose3d = in_each_rank(_transposed_convolution)
