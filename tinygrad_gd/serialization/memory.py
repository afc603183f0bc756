"""From a file's bytes to arrays. Nothing that the file says about them is taken on trust."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.storage import Storage
from ..core.tensor import Tensor, wrap


class Unreadable(Exception):
    """Says what is wrong with a file, and what to do about it."""


def damaged(evidence: object) -> Unreadable:
    return Unreadable(
        f"it is truncated or damaged ({evidence!s:.200}). Copy it again, or go back to an earlier "
        "checkpoint."
    )


# Element types by their names in safetensors, and how each lies in a file.
LAYOUTS = {
    "F64": "f8", "F32": "f4", "F16": "f2", "BF16": "u2", "I64": "i8", "I32": "i4", "I16": "i2",
    "I8": "i1", "U64": "u8", "U32": "u4", "U16": "u2", "U8": "u1", "BOOL": "u1",
}  # fmt: skip


def elements(data: bytes | bytearray | memoryview, kind: str, order: str = "<") -> NDArray[Any]:
    if kind not in LAYOUTS:
        raise Unreadable(f"there is no dtype {kind} here. Save the tensors as float32.")
    array: NDArray[Any] = np.frombuffer(data, order + LAYOUTS[kind])
    if kind == "BF16":  # It is the upper half of a float32.
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array != 0 if kind == "BOOL" else array


def natural(number: object) -> int:
    if type(number) is not int or not 0 <= number < 2**63:
        raise damaged("a size or an offset is not a whole number from 0 on")
    return number


def strided(
    flat: NDArray[Any], offset: int, shape: Sequence[int], strides: Sequence[int]
) -> NDArray[Any]:
    """Return the view whose element (i, j, ...) is flat[offset + i · strides[0] + ...]."""
    if not len(shape) == len(strides) <= 64 or any(type(step) is not int for step in strides):
        raise damaged("a tensor's strides do not fit its shape")
    if not math.prod(map(natural, shape)):
        return np.zeros(shape, flat.dtype)
    reaches = [(n - 1) * step for n, step in zip(shape, strides)]
    first = natural(offset) + sum(reach for reach in reaches if reach < 0)
    last = offset + sum(reach for reach in reaches if reach > 0)
    if first < 0 or last >= len(flat):
        raise damaged(f"a tensor reaches outside the {len(flat):,} elements of its storage")
    size = flat.itemsize
    return np.ndarray(shape, flat.dtype, flat, offset * size, [step * size for step in strides])


class Block:
    """Memory that several tensors of a file may show."""

    def __init__(self, flat: NDArray[Any]) -> None:
        self.flat, self.storage = flat, Storage()

    def show(self, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
        view = strided(self.flat, offset, shape, strides)
        if any(n > 1 and not step for n, step in zip(shape, strides)) and view.size:
            view.flags.writeable = False  # Like any other expanded tensor.
        return wrap(view, None, self.storage)
