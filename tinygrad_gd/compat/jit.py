"""Hints for PyTorch's compilers and exporters. None of them is here, so code runs as Python."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any
from typing import Final as Final

from ..nn import Module

ScriptModule = Module
type OneOrEach[T] = Annotated[T, "one, or one per axis"]
BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = OneOrEach
config = SimpleNamespace()


def script(obj: object = None, *args: object, **options: object) -> Any:
    """Return the function or module unchanged. As a decorator, it may be given options first."""
    return script if obj is None or isinstance(obj, bool) else obj


script_method = export = ignore = unused = interface = wrap = disable = allow_in_graph = script
script_if_tracing = _script_if_tracing = _overload_method = script


def annotate[T](the_type: object, the_value: T) -> T:
    return the_value


def is_scripting() -> bool:
    return False


is_tracing = is_compiling = is_in_onnx_export = is_scripting


def is_compile_supported(device_type: str) -> bool:
    return False


def parse_args[T](*descriptions: str) -> Callable[[T], T]:
    return script


def register_custom_op_symbolic(name: str, function: object, opset_version: int) -> None:
    """Describe an op to an exporter that will never run."""


def reset() -> None:
    """Forget what was compiled. Each compiled function here checks its own recordings."""
