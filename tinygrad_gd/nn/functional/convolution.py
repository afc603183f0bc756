"""Convolution: each window of the input, contracted with the weight."""

from collections.abc import Callable

from ... import ops
from ...tensors import Tensor
from ...tensors.linalg import check_same_dtype
from ...tensors.tensor import apply
from .arguments import Sizes, check_window_fits, in_each_rank, per_axis, spatial_shape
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
    x, w = input._array, weight._array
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
    if bias is not None and bias._array.shape != (made,):
        raise RuntimeError(f"The bias must have shape {(made,)}, not {tuple(bias.shape)}.")
    check_same_dtype("A convolution", input=input, weight=weight, bias=bias)


def _grouped(input: Tensor, rank: int, groups: int) -> tuple[Tensor, tuple[str, str, str]]:
    """Return the input as (batch, groups, channels, ...), and the subscripts of a convolution.

    Those are the windows', the weight's and the output's. g is the group, c and d the channel in
    and out, pqr the window's position and ijk the place in it. NumPy copies fastest in long runs,
    so a large batch goes last in memory, as z; a small one goes first, as o.
    """
    *batch, channels = input._array.shape[:-rank]
    count = batch[0] if batch else 1
    x = input.reshape(count, groups, channels // groups, *input._array.shape[-rank:])
    n, position, place = "z" if count >= 8 else "o", "pqr"[:rank], "ijk"[:rank]
    if n == "z":
        x = x.permute(*range(1, x.ndim), 0).clone().permute(-1, *range(x.ndim - 1))
    return x, (f"{n}gc{position}{place}", f"gdc{place}", f"{n}gd{position}")


def _ungrouped(output: Tensor, batch: ops.Shape, bias: Tensor | None) -> Tensor:
    _, groups, channels, *size = output._array.shape
    output = output.contiguous().reshape(*batch, groups * channels, *size)
    return output if bias is None else output + bias.reshape(-1, *[1] * len(size))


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
        kernel = weight._array.shape[2:]
        stride = per_axis("stride", stride, rank, 1)
        dilation = per_axis("dilation", dilation, rank, 1)
        x, subscripts = _grouped(input, rank, groups)
        x = pad_last_axes(x, padding_widths(padding, kernel, stride, dilation))
        check_window_fits(x._array.shape[-rank:], kernel, dilation)
        patches = apply(ops.windows, x, kernel, stride, dilation)
        weight = weight.reshape(groups, -1, *weight._array.shape[1:])
        output = apply(ops.contract, patches, weight, "{},{}->{}".format(*subscripts))
        return _ungrouped(output, input._array.shape[: -rank - 1], bias)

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
        kernel = weight._array.shape[2:]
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
        x, subscripts = _grouped(input, rank, groups)
        weight = weight.reshape(groups, -1, *weight._array.shape[1:])
        patches = apply(ops.contract, x, weight, "{2},{1}->{0}".format(*subscripts))
        output = apply(ops.fold, patches, (*patches._array.shape[:3], *full), stride, dilation)
        output = pad_last_axes(output, tuple((-p, e - p) for p, e in zip(padding, extra)))
        return _ungrouped(output, input._array.shape[: -rank - 1], bias)

    return conv_transpose


conv1d, conv2d, conv3d = in_each_rank(_convolution)
conv_transpose1d, conv_transpose2d, conv_transpose3d = in_each_rank(_transposed_convolution)
