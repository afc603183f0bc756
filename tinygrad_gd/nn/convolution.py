"""Convolution layers."""

from collections.abc import Sequence

from ..core import dtypes
from ..core.dtypes import Device
from ..functions import Tensor, empty
from . import functional as F
from .functional.arguments import Sizes, per_axis, spatial_shape
from .functional.convolution import padding_widths
from .linear import reset_by_fan_in
from .module import Module
from .parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _Conv(Module):
    _rank: int
    transposed = False
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"in_channels={in_channels} and out_channels={out_channels} must both be divisible "
                f"by a positive groups, not {groups}."
            )
        modes = ["zeros"] if self.transposed else ["zeros", "reflect", "replicate", "circular"]
        if padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, not {padding_mode!r}.")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank, 1)
        self.stride = per_axis("stride", stride, self._rank, 1)
        self.dilation = per_axis("dilation", dilation, self._rank, 1)
        self.padding = (
            padding if isinstance(padding, str) else per_axis("padding", padding, self._rank, 0)
        )
        self.padding_mode, self.output_padding = padding_mode, (0,) * self._rank
        try:
            self._widths()
        except RuntimeError as error:
            raise ValueError(str(error)) from None
        rows, columns = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        shape = rows, columns // groups, *self.kernel_size
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", Parameter(empty(out_channels, dtype=dtype)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def _widths(self) -> list[int]:
        widths = padding_widths(self.padding, self.kernel_size, self.stride, self.dilation)
        return [width for pair in reversed(widths) for width in pair]

    def forward(self, input: Tensor) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._widths(), self.padding_mode), 0
        conv = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return conv(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}"
            + self._unusual(padding=zeros, dilation=ones, output_padding=zeros, groups=1)
            + ", bias=False" * (self.bias is None)
            + self._unusual(padding_mode="zeros")
        )


class _ConvTranspose(_Conv):
    transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias,
            padding_mode, device, dtype,
        )  # fmt: skip
        self.output_padding = per_axis("output_padding", output_padding, self._rank, 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """A stride maps several sizes to one, so `output_size` may choose which to go back to."""
        extra: Sequence[int] = self.output_padding
        if output_size is not None:
            size = spatial_shape("conv_transpose", input, self._rank)
            axes = zip(size, self.kernel_size, self.stride, self.padding, self.dilation)
            least = [(n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in axes]
            extra = [wanted - n for wanted, n in zip(output_size[-self._rank :], least)]
            fits = all(0 <= e < s for e, s in zip(extra, self.stride))
            if not fits or len(output_size) not in (self._rank, input.ndim):
                raise ValueError(
                    f"output_size={tuple(output_size)} must be at least {tuple(least)}, and exceed "
                    f"it by less than stride={self.stride}."
                )
        conv = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return conv(input, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    _rank = 1


class Conv2d(_Conv):
    _rank = 2


class Conv3d(_Conv):
    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    _rank = 3
