"""Checkpoints: safetensors files, with the nesting around the tensors as JSON in the metadata.

Nothing is pickled, so loading a file cannot run code. docs/checkpoints.md describes the format.
"""

import errno
import io
import json
import math
import os
import secrets
import shutil
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import safetensors.numpy

from .core.dtypes import DTYPES, check_device
from .core.modes import unreplayable
from .core.tensor import values
from .functions import Size, Tensor, device, dtype, from_numpy
from .nn import Parameter
from .ops import Array

__all__ = ["save", "load"]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

VERSION = "1"
VERSION_KEY, STRUCTURE_KEY = "tinygrad_gd.version", "tinygrad_gd.structure"

_SEQUENCES = {kind.__name__: kind for kind in (tuple, set, frozenset, bytes, Size)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


def save(obj: Any, f: File) -> None:
    """Write a tensor, a state dict, or any nest of those and plain values.

    A file that is already at the path stays whole until the new one is complete.
    """
    unreplayable("saves a checkpoint")
    _check_file(f, "write")
    arrays: dict[str, Array] = {}
    structure = json.dumps(_describe(obj, (), arrays), separators=(",", ":"))
    try:
        data = safetensors.numpy.save(arrays, {VERSION_KEY: VERSION, STRUCTURE_KEY: structure})
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"Cannot save this checkpoint: {error}. Arrays can have up to 64 bits an element, and "
            "plain values up to 100 MB in all, so store long lists of numbers as tensors."
        ) from None
    if isinstance(f, str | os.PathLike):
        _replace_file(Path(f), data)
    else:
        left = memoryview(data)
        while left:  # An unbuffered file may take only a part, and raises when asked for the rest.
            taken = f.write(left if len(left) < len(data) else data)
            if taken == 0 or (taken is None and isinstance(f, io.RawIOBase)):
                raise OSError(
                    f"The file took only {len(data) - len(left):,} of {len(data):,} bytes."
                )
            left = left[len(left) if taken is None else taken :]
        f.flush()


def _check_file(f: Any, method: str) -> None:
    if isinstance(f, io.TextIOBase) or not (isinstance(f, str | os.PathLike) or hasattr(f, method)):
        raise TypeError(
            f"Expected a path or a file opened in binary mode, not {type(f).__name__}. "
            "Write save(obj, path) and load(path)."
        )


def _describe(value: Any, path: tuple[Any, ...], arrays: dict[str, Array]) -> Any:
    """Return a value as JSON data, moving its arrays into `arrays` under their paths."""
    kind: type = dict if type(value) is defaultdict else type(value)
    if kind is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list or kind in _SEQUENCES.values():
        items = [_describe(item, (*path, i), arrays) for i, item in enumerate(value)]
        return items if kind is list else {kind.__name__: items}
    if kind in _MAPPINGS.values():
        pairs = [[_describe(x, (*path, pair[0]), arrays) for x in pair] for pair in value.items()]
        return {kind.__name__: pairs}
    if isinstance(value, dtype | device):
        return {kind.__name__: str(value)}
    if isinstance(value, np.str_):
        return str(value)

    name = ".".join(map(str, path))
    while name in arrays or name == "__metadata__":
        name += "'"
    if isinstance(value, Tensor):
        arrays[name] = np.asarray(values(value), order="C")  # safetensors ignores strides.
        tag = "parameter" if isinstance(value, Parameter) else "tensor"
        return {tag: [name, value.requires_grad]}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
        arrays[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        return {"ndarray" if kind is np.ndarray else "scalar": name}
    where = "".join(f"[{key!r}]" for key in path)
    remedy = (
        "Save its state_dict(), and load that into a new one with load_state_dict()."
        if hasattr(value, "state_dict")
        else "Convert it to tensors, numeric arrays, numbers, strings, lists or dicts."
    )
    raise TypeError(f"Cannot save obj{where}, of type {kind.__name__}. {remedy}")


def _replace_file(path: Path, data: bytes) -> None:
    """Write beside the file and then rename, which either happens wholly or not at all."""
    if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
        path.write_bytes(data)
        return
    path = path.resolve()  # Nor must a symbolic link: write where it points.
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))
    draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def load(
    f: File, map_location: Any = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """Return what `save` wrote, or the tensors of any safetensors file as a dict.

    Loading never runs code, whatever `weights_only` says.
    """
    unreplayable("loads a checkpoint")
    _check_file(f, "read")
    if mmap:
        raise NotImplementedError("mmap=True is not implemented: the file is read whole.")
    if isinstance(map_location, str | device):
        check_device(map_location)
    by_path = isinstance(f, str | os.PathLike)
    data = Path(f).read_bytes() if isinstance(f, str | os.PathLike) else f.read()
    try:
        return _parse(data)
    except _Unreadable as reason:
        name = f if by_path else getattr(f, "name", "the file object")
        raise RuntimeError(f"Cannot load {name}: {reason}") from None


class _Unreadable(Exception):
    """Says what is wrong with a file, and what to do about it."""


def _parse(data: bytes) -> Any:
    if not data:
        raise _Unreadable("it is empty. Save it again or, for a file object, call seek(0) first.")
    foreign = data[8:9] not in (b"{", b"")  # Ours has 8 bytes of length, and then a JSON header.
    if foreign and data.startswith((b"PK\x03\x04", b"\x80")):
        raise _Unreadable(
            "it is a pickle or a zip archive, as PyTorch's torch.save writes, and opening a pickle "
            "can run code. Convert it where PyTorch is installed: "
            'safetensors.torch.save_file(torch.load(path), "model.safetensors").'
        )
    if foreign:
        raise _Unreadable(
            f"it is not a safetensors file, but starts with {data[:24]!r}. Check the path, and "
            "that the whole file was downloaded."
        )
    try:
        arrays = safetensors.numpy.load(data)
    except safetensors.SafetensorError as error:
        raise _Unreadable(
            f"it is truncated or damaged, at {len(data):,} bytes ({error}). Copy it again, or go "
            "back to an earlier checkpoint."
        ) from None
    except KeyError as error:
        raise _Unreadable(f"NumPy has no dtype {error}. Save the tensors as float32.") from None

    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = header.pop("__metadata__", None) or {}
    if VERSION_KEY not in metadata:
        return {name: from_numpy(arrays[name]) for name in header}
    if metadata[VERSION_KEY] != VERSION:
        raise _Unreadable(
            f"it has format version {metadata[VERSION_KEY]}, and this release reads only version "
            f"{VERSION}. Upgrade tinygrad_gd."
        )
    try:
        return _rebuild(json.loads(metadata[STRUCTURE_KEY]), arrays)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise _Unreadable(
            f"the structure in its metadata is damaged ({error!r}). Go back to an earlier "
            "checkpoint, or rescue the tensors with safetensors.numpy.load_file."
        ) from None


def _rebuild(described: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(described, list):
        return [_rebuild(item, arrays) for item in described]
    if not isinstance(described, dict):
        return described
    ((tag, content),) = described.items()
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](list(_rebuild(content, arrays)))
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(_rebuild(content, arrays)))
    if tag in ("tensor", "parameter"):
        name, requires_grad = content
        tensor = from_numpy(arrays[name]).requires_grad_(requires_grad)
        return tensor if tag == "tensor" else Parameter(tensor, requires_grad)
    if tag in ("ndarray", "scalar"):
        return arrays[content] if tag == "ndarray" else arrays[content][()]
    if tag == "dtype":
        return {str(known): known for known in DTYPES.values()}[content]
    return {"float": float, "device": device}[tag](content)
