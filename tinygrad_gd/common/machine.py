"""From LLVM text to a function that Python can call."""

import contextlib
import ctypes
import functools
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray
lazy import llvmlite.binding as llvm

POINTER, INTEGER = ctypes.c_void_p, ctypes.c_int64
DATA_FIELD = object.__basicsize__  # NumPy's C interface puts an array's address after this header.
# Indexed by an array's own address, in words, this gives that field.
_DATA_FIELDS = ctypes.cast(DATA_FIELD, ctypes.POINTER(ctypes.c_size_t))
_WORD_BYTES = ctypes.sizeof(ctypes.c_size_t)
_PYTHON_API = (
    "PyEval_SaveThread", "PyEval_RestoreThread", "PyObject_CallNoArgs", "Py_DecRef",
    "PyThread_acquire_lock", "PyThread_release_lock", "PyLong_AsVoidPtr", "PyLong_AsSsize_t",
    "PyList_GetItem", "PyErr_Occurred", "PyBool_FromLong",
)  # fmt: skip
_METH_FASTCALL = 0x80


class Target(NamedTuple):
    """The processor that code is generated for."""

    name: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def has_mask_registers(self) -> bool:
        return self.vector_bytes == 64

    @property
    def tile_bytes(self) -> int:
        """How wide a product's tile is: about six rows of it fill the registers."""
        return max(64, self.vector_bytes * self.registers // 8)  # At least a cache line.


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Ctrl-C would leave llvmlite's objects half built, or be lost in one of their finalisers."""
    is_main = threading.current_thread() is threading.main_thread()  # No other runs handlers.
    numbers = signal.valid_signals() if is_main else ()
    handlers = {int(n): handler for n in numbers if callable(handler := signal.getsignal(n))}
    with contextlib.ExitStack() as delivering, contextlib.ExitStack() as restoring:
        for number, handler in handlers.items():
            restoring.callback(signal.signal, number, handler)
            signal.signal(number, lambda n, frame: delivering.callback(handlers[n], n, frame))
        yield


@functools.cache
@_signals_held()
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in _PYTHON_API:
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], POINTER).value)
    features = llvm.get_host_cpu_features()  # On Apple silicon, it lists none.
    width = 64 if features.get("avx512f") else 32 if features.get("avx2") else 16
    is_arm = llvm.get_process_triple().startswith(("arm64", "aarch64"))
    registers = 32 if features.get("avx512f") or is_arm else 16
    return Target(llvm.get_host_cpu_name(), features.flatten(), width, registers)


@dataclass
class Symbol:
    """A compiled function, whose code lives at least as long as this does."""

    address: int
    owner: object


class _Owner:
    """When this dies, a module's code is freed."""


def compile_text(text: str, target: Target, *signature: Any, optimise: bool = True) -> Any:
    """Return the function `run` of an LLVM module. Its code lives as long as it does."""
    (symbol,) = compile_symbols(text, target, ["run"], optimise)
    function: Any = ctypes.CFUNCTYPE(*signature)(symbol.address)
    function.symbol = symbol
    return function


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p), ("code", POINTER), ("flags", ctypes.c_int), ("doc", POINTER),
    )  # fmt: skip


def compile_builtin(text: str, target: Target) -> Callable[..., bool]:
    """Return `run(self, args, count)` as a built-in function, which holds the GIL when called."""
    (symbol,) = compile_symbols(text, target, ["run"], optimise=False)
    definition = _MethodDefinition(b"run", symbol.address, _METH_FASTCALL)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, POINTER, ctypes.py_object, POINTER)
    new = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    kept_alive = definition, symbol  # As its `self`.
    builtin: Callable[..., bool] = new(ctypes.addressof(definition), kept_alive, None)
    return builtin


@_signals_held()
def compile_symbols(text: str, target: Target, names: list[str], optimise: bool) -> list[Symbol]:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        target.name, target.features, opt=2 if optimise else 1, jit=True
    )
    context = llvm.create_context()
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The loops are vectorised and unrolled already.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    if optimise:
        passes = builder.getModulePassManager()
    else:  # Without this much, LLVM 22 never finishes selecting instructions for 48 bytes.
        passes = llvm.create_new_module_pass_manager()
        passes.add_instruction_combine_pass()
    passes.run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    owner = _Owner()
    weakref.finalize(owner, _dispose, engine, context).atexit = False
    return [Symbol(engine.get_function_address(name), owner) for name in names]


def _dispose(engine: Any, context: Any) -> None:
    """The garbage collector would free these in any order, and an engine needs its context."""
    engine.close()
    context.close()


def address(array: NDArray[Any]) -> int:
    """Return `array.ctypes.data` several times as fast."""
    data: int = _DATA_FIELDS[id(array) // _WORD_BYTES]
    return data
