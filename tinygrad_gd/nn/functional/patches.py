"""Functions of each small neighbourhood in an image."""

from ...functions import Tensor
from .arguments import Sizes, input_shape, per_axis, spatial_shape
from .resizing import pad_last_axes

__all__ = ["unfold", "local_response_norm"]


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Return each patch that a convolution would see as a column: (batch, values, patches)."""
    spatial_shape("unfold", input, 2)
    x = pad_last_axes(input, tuple((n, n) for n in per_axis("padding", padding, 2, 0)))
    for axis, size, gap, step in zip(
        (input.ndim - 2, input.ndim - 1),
        per_axis("kernel_size", kernel_size, 2, 1),
        per_axis("dilation", dilation, 2, 1),
        per_axis("stride", stride, 2, 1),
    ):
        x = x.unfold(axis, (size - 1) * gap + 1, step)[..., ::gap]
    return x.movedim((-2, -1), (-4, -3)).clone().flatten(-2).flatten(-4, -2)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide each value by a power of the mean square over `size` neighbouring channels."""
    if len(shape := input_shape(input)) < 3:
        raise ValueError(f"local_response_norm() takes (batch, channels, ...), not {shape}.")
    if not input.numel():
        return input
    widths = ((size // 2, (size - 1) // 2), *[(0, 0)] * (len(shape) - 2))
    total = pad_last_axes(input * input, widths).unfold(1, size, 1).sum(-1)
    mean_square = total / size if input.is_floating_point() else total // size  # As in PyTorch.
    return input / (mean_square * alpha + k) ** beta
