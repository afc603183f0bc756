"""Element types, shapes and the one device, under PyTorch's names."""

import builtins
import math
from collections.abc import Iterable
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .modes import unreplayable

__all__ = [
    "dtype", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool", "float",
    "double", "int", "long", "get_default_dtype", "set_default_dtype", "Size", "device",
    "finfo", "iinfo", "contiguous_format", "preserve_format",
    "channels_last", "strided", "get_default_device",
    "set_default_device",
]  # fmt: skip


class dtype:
    """An element type. NumPy accepts it wherever it accepts its own."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.dtype = self.__numpy_dtype__ = np.dtype(name)
        self.is_floating_point = self.dtype.kind == "f"
        self.itemsize = self.dtype.itemsize
        DTYPES[self.dtype] = self

    def read(self, memory: NDArray[Any]) -> NDArray[Any]:
        """Return the numbers that an array's bytes mean in this type."""
        return memory.view(self.dtype)

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> str:
        return self.name  # Copies and pickles refer to this very object.


DTYPES: dict[np.dtype[Any], dtype] = {}
float32 = float = dtype("float32")
float64 = double = dtype("float64")
int8, int16, uint8 = dtype("int8"), dtype("int16"), dtype("uint8")
int32 = int = dtype("int32")
int64 = long = dtype("int64")
bool = dtype("bool")

TENSOR_TYPES = {
    dtype: f"torch.{name}Tensor"
    for dtype, name in zip(
        (float, double, long, int, uint8, bool, int8, int16),
        ("Float", "Double", "Long", "Int", "Byte", "Bool", "Char", "Short"),
    )
}

_default = float32


def get_default_dtype() -> dtype:
    return _default


def set_default_dtype(d: dtype) -> None:
    """Choose the dtype that Python floats and new layers get."""
    global _default
    if d not in (float32, float64):
        raise TypeError(f"The default dtype must be float32 or float64, not {d!r}.")
    unreplayable("changes the default dtype")
    _default = d


def numpy_dtype(given: dtype | None, fallback: DTypeLike | None = None) -> np.dtype[Any]:
    """Check a `dtype=` argument. Without one, use `fallback`, or else the default dtype."""
    if given is None:
        return np.dtype(fallback or _default)
    if isinstance(given, dtype):
        return given.dtype
    python_types: dict[Any, dtype] = {
        builtins.float: float64,
        builtins.int: long,
        builtins.bool: bool,
    }
    if given in python_types:
        return python_types[given].dtype
    raise TypeError(f"dtype must be one of ours, such as tinygrad_gd.float32, not {given!r}.")


class finfo:
    """The limits of a floating point dtype, as Python numbers."""

    def __init__(self, type: dtype | None = None) -> None:
        limits = np.finfo(numpy_dtype(type))
        self.bits, self.eps, self.tiny = limits.bits, limits.eps.item(), limits.tiny.item()
        self.min, self.max = limits.min.item(), limits.max.item()


iinfo = np.iinfo


class Size(tuple[builtins.int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> builtins.int:
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> builtins.int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: SupportsIndex | slice) -> object:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(item) is tuple else item

    def __add__(self, other: Any) -> Size:
        return Size((*self, *other))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class device:
    """A place for data. Any can be named, but only the CPU can be used."""

    def __init__(self, type: str | device, index: builtins.int | None = None) -> None:
        self.type, _, number = str(type).partition(":")
        self.index = builtins.int(number) if number else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __eq__(self, other: object) -> builtins.bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> builtins.int:
        return hash(str(self))


type Device = device | str | None


def check_device(given: Any) -> None:
    if given is not None and device(given).type != "cpu":
        raise RuntimeError(f"tinygrad_gd runs on the CPU only, not on {given!r}. Use device='cpu'.")


def get_default_device() -> device:
    return device("cpu")


def set_default_device(device: Device) -> None:
    """Accept the CPU, which is the default already, and refuse any other."""
    check_device(device)


contiguous_format, preserve_format = "torch.contiguous_format", "torch.preserve_format"
channels_last, strided = "torch.channels_last", "torch.strided"


def check_memory_format(given: Any) -> None:
    """A new tensor is laid out row by row, whichever format is asked for."""
    if given not in (None, contiguous_format, preserve_format, channels_last):
        raise NotImplementedError(f"memory_format={given!r} is not available. Leave it out.")


_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2}


def promoted(operands: Iterable[Any]) -> np.dtype[Any]:
    """Return PyTorch's dtype for a result of some arrays and numbers, which is not NumPy's.

    The highest kind wins: bool < integer < float. Within that kind, arrays with axes choose the
    width; failing those, 0-d arrays; failing those, Python numbers. So float32 times an int64
    array, or times a float64 scalar, stays float32.
    """
    ranked = []
    for value in operands:
        if isinstance(value, np.ndarray):
            kind, priority = value.dtype, 2 if value.ndim else 1
        else:
            natural = None if type(value) is builtins.float else type(value)
            kind, priority = numpy_dtype(None, natural), 0
        ranked.append(((_KINDS[kind.kind], priority), kind))
    top = max(rank for rank, _ in ranked)
    return np.result_type(*(kind for rank, kind in ranked if rank == top))
