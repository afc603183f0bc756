"""The parts of PyTorch that are missing on purpose, and errors that say so."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .. import linalg, nn
from ..common.packages import OURS
from ..core.tensor import Tensor

_GROUPS = {
    "it runs on the CPU only": "xpu mps mtia cuda.* accelerator.* backends.*",
    "it computes in float32 or float64": "amp autocast GradScaler float16 half bfloat16 "
    "HalfTensor cuda.amp Tensor.half Tensor.bfloat16",
    "it has one compiler, tinygrad_gd.compile": "jit fx export onnx",
    "it has no quantisation": "ao quantization quantize_per_tensor qint8 quint8",
    "its tensors are dense and unnamed": "sparse sparse_coo_tensor sparse_csr_tensor nested masked "
    "Tensor.to_sparse Tensor.names Tensor.rename",
    "it has no complex numbers (linalg.eigh takes symmetric matrices)": "fft complex complex64 "
    "complex128 cfloat cdouble polar view_as_complex view_as_real linalg.eig linalg.eigvals",
    "a tensor keeps its shape for life; write x = x.unsqueeze(0) and the like": "Tensor.t_ "
    "Tensor.transpose_ Tensor.resize_",
    "it has one memory layout": "strided channels_last",
    "it runs in parallel through nn.parallel.DistributedDataParallel alone": "multiprocessing "
    "nn.DataParallel distributed.rpc",
    "NumPy owns the threads; set OPENBLAS_NUM_THREADS before starting": "set_num_threads "
    "get_num_threads",
    "it is a small library without tools of that kind": "profiler hub utils.tensorboard "
    "utils.cpp_extension autograd.profiler",
    "it has PyTorch's public names only": "_C nn.modules serialization.safe_globals",
}
_REASONS = {name: reason for reason, names in _GROUPS.items() for name in names.split()}


def _explanation(path: str) -> str | None:
    package, _, name = path.partition(".")
    reason = _REASONS.get(name) or _REASONS.get(name.rpartition(".")[0] + ".*")
    if package != OURS or reason is None or name.endswith("__"):
        return None
    return f"{name} is left out of {package} on purpose: {reason}."


def missing(owner: str, name: str) -> NoReturn:
    plain = f"module {owner!r} has no attribute {name!r}"
    raise AttributeError(_explanation(f"{owner}.{name}") or plain)


def explain_missing(module: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for a module."""
    return lambda name: missing(module, name)


def publish(module: str) -> Callable[[str], Any]:
    """Give a module of this package the import path that it has in PyTorch, and a `__getattr__`."""
    path = module.replace(".compat.", ".")
    sys.modules[path] = sys.modules[module]
    return explain_missing(path)


class _Finder:
    """Python asks this last, about a module that it found nowhere."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if explanation := _explanation(name):
            raise ImportError(explanation)


class _MissingMethod:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, *owner: object) -> NoReturn:
        missing(f"{OURS}.Tensor", self.name)


for _name in _REASONS:
    if _name.startswith("Tensor."):
        setattr(
            Tensor, _name.removeprefix("Tensor."), _MissingMethod(_name.removeprefix("Tensor."))
        )
for _module in linalg, nn:
    vars(_module)["__getattr__"] = explain_missing(_module.__name__)
sys.meta_path.append(_Finder)
