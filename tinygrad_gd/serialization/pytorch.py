"""Reading what `torch.save` writes: a pickle, and beside it the memory that its tensors show."""

import io
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.dtypes import DTYPES
from ..functions import Size, Tensor, device, float32
from ..nn import Parameter
from .memory import LAYOUTS, Block, Unreadable, damaged, elements, natural
from .unpickler import Allowance, Unpickler, listed

ZIP, PICKLE = b"PK\x03\x04", b"\x80"  # How the two formats start.
_LEGACY_MARK = 0x1950A86A20F9469CFC6C


@dataclass(frozen=True)
class _StorageType:
    kind: str  # Of its elements in the file,
    dtype: type[np.generic]  # and here.

    def bytes_for(self, count: int) -> int:
        return count * np.dtype(LAYOUTS[self.kind]).itemsize


def _tensor(
    block: Block, offset: int, shape: object, strides: object, requires_grad: bool = False,
    hooks: object = None, lazy_signs: object = None,
) -> Tensor:  # fmt: skip
    if lazy_signs is not None:
        raise Unreadable("it holds a lazily negated tensor. Save tensor.resolve_neg().")
    return block.show(offset, listed(shape), listed(strides)).requires_grad_(requires_grad is True)


def _device(name: str, index: int | None = None) -> device:
    return device(str.lower(name), None if index is None else natural(index))


_NAMES = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda data, wanted, hooks: Parameter(data, wanted is True),
    "torch.Size": lambda sizes: Size(map(natural, listed(sizes))),
    "torch.device": _device,
    "torch.torch_version.TorchVersion": str.strip,  # Unlike `str`, it takes nothing but text.
    **{str(dtype): dtype for dtype in DTYPES.values()},
    "torch.float16": float32,
    "torch.bfloat16": float32,
    "torch.DoubleStorage": _StorageType("F64", np.float64),
    "torch.FloatStorage": _StorageType("F32", np.float32),
    "torch.HalfStorage": _StorageType("F16", np.float32),
    "torch.BFloat16Storage": _StorageType("BF16", np.float32),
    "torch.LongStorage": _StorageType("I64", np.int64),
    "torch.IntStorage": _StorageType("I32", np.int32),
    "torch.ShortStorage": _StorageType("I16", np.int16),
    "torch.CharStorage": _StorageType("I8", np.int8),
    "torch.ByteStorage": _StorageType("U8", np.uint8),
    "torch.BoolStorage": _StorageType("BOOL", np.bool_),
}
# Files from before 2018 name a GPU's storages apart.
_NAMES |= {n.replace(".", ".cuda."): x for n, x in _NAMES.items() if isinstance(x, _StorageType)}


class _Reader:
    """The pickle asks for blocks of memory by key. They are filled after it has been read."""

    def __init__(self, data: bytes) -> None:
        self.data, self.allowance = data, Allowance(len(data))
        self.unpickler = Unpickler(_NAMES, self._block, self.allowance)
        self.blocks: dict[str, tuple[_StorageType, Block]] = {}

    def _block(self, description: object) -> Block:
        _, stored, key, _, count, *part = listed(description)[:6]  # Every device becomes the CPU.
        if not isinstance(stored, _StorageType) or not isinstance(key, str):
            raise damaged("a storage has no type or no key")
        if key not in self.blocks:
            self.allowance.spend(stored.bytes_for(natural(count)))
            self.blocks[key] = stored, Block(np.zeros(count, stored.dtype))
        known, block = self.blocks[key]
        if (known, len(block.flat)) != (stored, natural(count)) and count:
            raise damaged("one storage has two types or sizes")
        if part and part[0] is not None:  # Before 2018, a storage could be a part of another.
            _, start, length = listed(part[0])
            return Block(block.flat[natural(start) :][: natural(length)])
        return block if count else Block(np.zeros(0, stored.dtype))

    def _fill(self, key: str, data: bytes, order: str = "<") -> None:
        stored, block = self.blocks.pop(key)
        if len(data) != stored.bytes_for(len(block.flat)):
            raise damaged(f"a storage of {len(block.flat):,} elements has {len(data):,} bytes")
        block.flat[:] = elements(data, stored.kind, order)

    def zipped(self) -> Any:
        archive = zipfile.ZipFile(io.BytesIO(self.data))
        entries = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "data.pkl" not in entries:
            raise Unreadable(
                "it is a zip archive without the data.pkl that torch.save writes. If a checkpoint "
                "is inside, unpack it; open a .npz file with numpy.load."
            )

        def read(name: str) -> bytes:
            info = entries[name]
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise damaged("its compression is unknown")  # The others take no limit on size.
            self.allowance.spend(info.file_size)
            with archive.open(info) as member:
                return member.read(info.file_size)

        result = self.unpickler.load(io.BytesIO(read("data.pkl")))
        order = ">" if "byteorder" in entries and read("byteorder") == b"big" else "<"
        for key in list(self.blocks):
            self._fill(key, read(f"data/{key}"), order)
        return result

    def legacy(self) -> Any:
        """Until PyTorch 1.6, a file was five pickles and then each storage after its length."""
        file = io.BytesIO(self.data)
        mark = self.unpickler.load(file)
        if type(mark) is not int or mark != _LEGACY_MARK:
            raise Unreadable(
                "it is a pickle, but torch.save did not write it. If you trust it, use pickle.load."
            )
        _version, _system, result, keys = (self.unpickler.load(file) for _ in range(4))
        for key in listed(keys):
            if not isinstance(key, str):
                raise damaged("a storage has no key")
            stored, _ = self.blocks[key]
            count = int.from_bytes(file.read(8), "little")
            self._fill(key, file.read(stored.bytes_for(count)))
        if self.blocks:
            raise damaged("a storage is missing")
        return result


def read(data: bytes) -> Any:
    reader = _Reader(data)
    return reader.zipped() if data.startswith(ZIP) else reader.legacy()
