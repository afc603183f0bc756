"""Layers that take their input size from the first batch, and then become the ordinary layer."""

from typing import Any, ClassVar

from ..functions import Tensor, empty
from .convolution import Conv1d, Conv2d
from .functional.arguments import input_shape
from .linear import Linear
from .module import Module
from .normalization import BatchNorm1d, BatchNorm2d
from .parameter import Uninitialized, UninitializedBuffer, UninitializedParameter

__all__ = ["LazyLinear", "LazyConv1d", "LazyConv2d", "LazyBatchNorm1d", "LazyBatchNorm2d"]


class _Lazy(Module):
    """Takes the arguments of the layer that it becomes, except for the first: the input size."""

    cls_to_become: ClassVar[Any]
    _size: ClassVar[tuple[str, int]]  # The name of that argument, and its axis in the input.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.cls_to_become.__init__(self, 0, *args, **kwargs)
        self._shapes = {}
        for name, tensor in self.state_dict(keep_vars=True).items():
            if tensor.ndim:
                self._shapes[name], tensor.data = tuple(tensor.shape), empty(0, dtype=tensor.dtype)
                trained = name in self._parameters
                tensor.__class__ = UninitializedParameter if trained else UninitializedBuffer

    def reset_parameters(self) -> None:
        """Wait: random numbers are drawn when the first batch arrives."""

    def forward(self, input: Tensor) -> Any:
        (argument, axis), shape = self._size, input_shape(input)
        groups = vars(self).get("groups", 1)
        if not -len(shape) <= axis < len(shape) or shape[axis] % groups:
            raise RuntimeError(
                f"{type(self).__name__} takes {argument} from axis {axis} of its input, but that "
                f"has shape {shape}" + (f" and groups={groups}." if groups > 1 else ".")
            )
        waiting = [name for name in self._shapes if isinstance(vars(self)[name], Uninitialized)]
        for name in waiting:  # None are left if a state dict was loaded.
            vars(self)[name].materialize([n or shape[axis] // groups for n in self._shapes[name]])
        setattr(self, argument, shape[axis])
        del self._shapes
        self.__class__ = self.cls_to_become
        if waiting:
            self.reset_parameters()
        return self.forward(input)


class LazyLinear(_Lazy, Linear):
    cls_to_become, _size = Linear, ("in_features", -1)


class LazyConv1d(_Lazy, Conv1d):
    cls_to_become, _size = Conv1d, ("in_channels", -2)


class LazyConv2d(_Lazy, Conv2d):
    cls_to_become, _size = Conv2d, ("in_channels", -3)


class LazyBatchNorm1d(_Lazy, BatchNorm1d):
    cls_to_become, _size = BatchNorm1d, ("num_features", 1)


class LazyBatchNorm2d(_Lazy, BatchNorm2d):
    cls_to_become, _size = BatchNorm2d, ("num_features", 1)
