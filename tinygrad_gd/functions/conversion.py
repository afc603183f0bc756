"""From a tensor to another dtype, to NumPy, and to Python numbers."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core import dtypes
from ..core.dtypes import Device
from ..core.forward import has_tangent
from ..core.tensor import Tensor, become, converted, values, wrap
from .creation import TypedTensor

__all__ = ["is_floating_point", "is_tensor"]


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    return input.dtype.is_floating_point


def target_dtype(
    *args: Any,
    dtype: dtypes.dtype | None = None,
    device: Device | int = None,
    non_blocking: bool = False,
    memory_format: str | None = None,
) -> dtypes.dtype | None:
    """Read the arguments of `to`: a device, a dtype, both, or a tensor to be like."""
    for arg in args:
        if isinstance(arg, Tensor):
            dtype = arg.dtype
        elif isinstance(arg, str | int | dtypes.device | None):
            device = device if isinstance(arg, bool) else arg
        else:
            dtype = arg
    dtypes.check_device(device)
    dtypes.check_memory_format(memory_format)
    return None if dtype is None else dtypes.DTYPES[dtypes.numpy_dtype(dtype)]


def to(input: Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Tensor:
    """Return the tensor in another dtype, or itself if it already has that one."""
    result = converted(input, dtypes.numpy_dtype(target_dtype(*args, **kwargs), input.dtype))
    return result.clone() if copy and result is input else result


def type_as(input: Tensor, other: Tensor) -> Tensor:
    return converted(input, other._array.dtype)


def tensor_type(input: Tensor, dtype: object = None, non_blocking: bool = False) -> Any:
    """Convert to a dtype, to `FloatTensor` or to "torch.FloatTensor"; or return such a name."""
    if dtype is None:
        return dtypes.TENSOR_TYPES[input.dtype]
    named: dict[object, dtypes.dtype] = {name: key for key, name in dtypes.TENSOR_TYPES.items()}
    named[Tensor] = dtypes.get_default_dtype()
    wanted = dtype.dtype if isinstance(dtype, TypedTensor) else named.get(dtype, dtype)
    return to(input, dtype=wanted)


def cuda(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return to(input, "cuda")


def converter(dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    def convert(input: Tensor) -> Tensor:
        return converted(input, dtype.dtype)

    return convert


def numpy(input: Tensor, *, force: bool = False) -> NDArray[Any]:
    """Return an array that shares this tensor's memory."""
    if (input.requires_grad or has_tangent(input)) and not force:
        raise RuntimeError(
            "Can't call numpy() on a tensor that requires grad or has a tangent, since NumPy would "
            "lose the gradient. Use tensor.detach().numpy() for the values alone."
        )
    input._storage.exported = True
    return values(input).view()


def as_array(
    input: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None
) -> NDArray[Any]:
    return np.array(numpy(input), dtype, copy=copy)


def to_dlpack(input: Tensor, **options: Any) -> Any:
    if input.requires_grad or has_tangent(input):
        raise BufferError("Cannot export a tensor that requires grad or has a tangent. Detach it.")
    if min(input._array.strides, default=0) < 0:  # PyTorch would abort the process.
        raise BufferError("Cannot export a tensor with negative strides. Use tensor.clone().")
    return numpy(input).__dlpack__(**options)


def dlpack_device(input: Tensor) -> tuple[int, int]:
    return input._array.__dlpack_device__()


def get_state(input: Tensor) -> tuple[Any, ...]:
    if not input.is_leaf:
        raise RuntimeError("Only a leaf tensor can be copied or pickled. Call detach() first.")
    extras = vars(input) | {"_grad": input._grad}
    return values(input), input._storage, input.requires_grad, extras


def set_state(target: Tensor, state: tuple[Any, ...]) -> None:
    array, storage, requires_grad, extras = state
    become(target, wrap(array, None, storage))
    target.requires_grad = requires_grad
    _set_extras(target, extras)


def _set_extras(target: Tensor, extras: dict[str, Any]) -> None:
    vars(target).update(extras)
    target._grad = vars(target).pop("_grad", None)


def deep_copy(input: Tensor, memo: dict[int, Any]) -> Tensor:
    """Tensors that share memory have copies that share memory."""
    array, storage, requires_grad, extras = get_state(input)
    twin = memo[id(input)] = object.__new__(type(input))
    set_state(twin, (*storage.copy_view(array, memo), requires_grad, {}))
    _set_extras(twin, copy.deepcopy(extras, memo))
    return twin


def element_size(input: Tensor) -> int:
    return input._array.itemsize


def data_ptr(input: Tensor) -> int:
    return values(input).ctypes.data


def _only_number(input: Tensor, error: type[Exception]) -> Any:
    if input._array.size != 1:
        raise error(
            f"A tensor of shape {tuple(input.shape)} is not one number. Reduce it first, with "
            "sum(), mean(), any() or all(), or use tolist()."
        )
    return values(input).item()


def item(input: Tensor) -> Any:
    """Return the one element as a Python number."""
    return _only_number(input, RuntimeError)


def tolist(input: Tensor) -> Any:
    return values(input).tolist()


def as_bool(input: Tensor) -> bool:
    return bool(item(input))


def as_float(input: Tensor) -> float:
    return float(_only_number(input, ValueError))  # Matplotlib relies on this type of error.


def as_int(input: Tensor) -> int:
    return int(_only_number(input, ValueError))


def as_index(input: Tensor) -> int:
    if is_floating_point(input) or input._array.size != 1:
        raise TypeError(
            f"An index is one integer, not {input.dtype} of shape {tuple(input.shape)}."
        )
    return as_int(input)
