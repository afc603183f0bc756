"""`save` and `load`: writing a file safely, and telling which format one has."""

import errno
import io
import os
import secrets
import shutil
from pathlib import Path
from typing import IO, Any

from ..core.dtypes import check_device, device
from ..core.modes import unreplayable
from . import pytorch, structure
from .memory import Unreadable, damaged

type File = str | os.PathLike[str] | IO[bytes]


def save(
    obj: object, f: File, *, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True
) -> None:
    """Write a tensor, a state dict, a module, or any nest of those and plain values.

    A file that is already at the path stays whole until the new one is complete. The two options
    choose among PyTorch's formats, and have no effect on ours.
    """
    unreplayable("saves a checkpoint")
    _check_file(f, "write")
    data = structure.write(obj)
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


def _check_file(f: object, method: str) -> None:
    if isinstance(f, io.TextIOBase) or not (isinstance(f, str | os.PathLike) or hasattr(f, method)):
        raise TypeError(
            f"Expected a path or a file opened in binary mode, not {type(f).__name__}. "
            "Write save(obj, path) and load(path)."
        )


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
    f: File, map_location: object = None, *, weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:  # fmt: skip
    """Return what `save` or `torch.save` wrote, or the tensors of any safetensors file as a dict.

    Loading never runs code, whatever `weights_only` says.
    """
    unreplayable("loads a checkpoint")
    _check_file(f, "read")
    if mmap:
        raise NotImplementedError("mmap=True is not implemented: the file is read whole.")
    if isinstance(map_location, str | device):
        check_device(map_location)
    data = Path(f).read_bytes() if isinstance(f, str | os.PathLike) else f.read()
    try:
        return _parse(data)
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can fail in any way, in zipfile or in NumPy too.
        reason = error if isinstance(error, Unreadable) else damaged(_evidence(error))
        name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", "the file object")
        raise RuntimeError(f"Cannot load {name}: {reason}") from None


def _evidence(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".encode("ascii", "backslashreplace").decode()


def _parse(data: bytes) -> Any:
    if not data:
        raise Unreadable("it is empty. Save it again or, for a file object, call seek(0) first.")
    # Safetensors has 8 bytes of length, and then a JSON header.
    if data[8:9] == b"" or (data[8:9] == b"{" and data[7] == 0):
        return structure.read(data)
    if data.startswith((pytorch.ZIP, pytorch.PICKLE)):
        return pytorch.read(data)
    if data[257:262] == b"ustar":
        raise Unreadable(
            "it is a tar archive. If a checkpoint is inside, unpack it. If PyTorch 0.1 wrote it, "
            "load it in today's PyTorch and save it again."
        )
    raise Unreadable(
        f"it is not a safetensors file or one of PyTorch's, but starts with {data[:24]!r}. Check "
        "the path, and that the whole file was downloaded."
    )
