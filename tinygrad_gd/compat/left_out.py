"""The parts of PyTorch that are missing on purpose. They can be named, and refuse when used."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..common.packages import OURS
from ..core import dtypes
from ..core.tensor import Tensor
from ..nn import Module

_GROUPS = {  # A name also stands for whatever is below it and has no stand-in.
    "it runs on the CPU only": "xpu mps mtia cuda accelerator backends",
    "it computes in float32 or float64": "amp HalfTensor BFloat16Tensor float16 bfloat16 "
    "Tensor.half Tensor.bfloat16 nn.Module.half nn.Module.bfloat16",
    "its one unsigned type is uint8": "uint16 uint32 uint64",
    "it has one compiler, tinygrad_gd.compile, and exports to no other": "jit fx export onnx "
    "package _dynamo _inductor",
    "it has no quantisation": "ao quantization quantize_per_tensor qint8 quint8 nn.quantized",
    "its tensors are dense and unnamed": "sparse sparse_coo sparse_coo_tensor sparse_csr_tensor "
    "spmm nested masked Tensor.to_sparse Tensor.rename",
    "it has no complex numbers (linalg.eigh takes symmetric matrices)": "fft complex complex64 "
    "complex128 polar view_as_complex view_as_real linalg.eig linalg.eigvals",
    "only squeeze_ and unsqueeze_ change a tensor's shape in place; write x = x.t() and the "
    "like": "Tensor.t_ Tensor.transpose_ Tensor.resize_",
    "its processes share no memory; start them with mpiexec, for "
    "nn.parallel.DistributedDataParallel": "multiprocessing distributed.rpc distributed.fsdp "
    "Tensor.share_memory_ nn.Module.share_memory",
    "it is a small library without tools of that kind": "profiler hub utils.cpp_extension "
    "utils.benchmark autograd.profiler",
    "it loads no compiled extensions": "_C ops.torchvision library",
}
REASONS = {name: reason for reason, names in _GROUPS.items() for name in names.split()}


def is_left_out(path: str) -> bool:
    return path in REASONS or ("." in path and is_left_out(path.rpartition(".")[0]))


def refuse(path: str) -> NoReturn:
    group = path
    while group not in REASONS:
        group = group.rpartition(".")[0]
    raise NotImplementedError(f"{path} is left out of {OURS} on purpose: {REASONS[group]}.")


class LeftOut(ModuleType):
    """A module, function or class that is missing: only its use would tell which."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(self.__name__.partition(".")[2])

    def __repr__(self) -> str:
        return f"<{self.__name__}, which is left out>"

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type(self.__name__, (), {"__new__": self}),)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __or__(self, other: object) -> object:  # In an annotation.
        return other

    __ror__ = __or__


class LeftOutDtype(dtypes.dtype):
    def __init__(self, name: str, itemsize: int) -> None:
        self.name, self.itemsize, self.is_floating_point = name, itemsize, "float" in name

    @property
    def dtype(self) -> NoReturn:  # type: ignore[override]
        refuse(self.name)

    def read(self, memory: NDArray[Any]) -> NDArray[Any]:
        """Widen what a file holds in half precision, as `load` does."""
        if self is bfloat16:  # It is the upper half of a float32.
            return (memory.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return memory.view(np.float16 if self is float16 else self.dtype)


float16 = half = LeftOutDtype("float16", 2)
bfloat16 = LeftOutDtype("bfloat16", 2)
uint16, uint32, uint64 = (LeftOutDtype(f"uint{8 * size}", size) for size in (2, 4, 8))
complex64 = cfloat = LeftOutDtype("complex64", 8)
complex128 = cdouble = LeftOutDtype("complex128", 16)


def _refusing(path: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: refuse(path)


for _owner, _prefix in (Tensor, "Tensor."), (Module, "nn.Module."):
    for _path in REASONS:
        if _path.startswith(_prefix):
            setattr(_owner, _path.removeprefix(_prefix), _refusing(_path))
