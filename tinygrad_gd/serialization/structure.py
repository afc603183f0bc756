"""Our format: a safetensors file, with the nesting around the tensors as JSON in its metadata."""

import json
import math
from collections import Counter, OrderedDict, defaultdict
from functools import partial
from inspect import isfunction
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ..core.dtypes import DTYPES
from ..core.tensor import array_of, storage_of, values
from ..functions import Size, Tensor, device, dtype, from_numpy
from ..nn import Module, Parameter
from . import modules
from .memory import Block, Unreadable, damaged, elements, strided

VERSIONS = PLAIN, WITH_MODULES = "1", "2"
VERSION_KEY, STRUCTURE_KEY = "tinygrad_gd.version", "tinygrad_gd.structure"

_SEQUENCES = {kind.__name__: kind for kind in (tuple, set, frozenset, bytes, Size)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, frozendict, OrderedDict, Counter)}

type Keys = tuple[object, ...]  # The way through the nest to a value.
type Place = tuple[str, int, list[int], list[int]]  # Block, offset, shape and strides.
type Arrays = dict[str, NDArray[Any]]


def write(obj: object) -> bytes:
    writer = _Writer()
    structure = writer.describe(obj, ())
    if writer.modules:
        writer.keep_ties()
    metadata = {
        VERSION_KEY: WITH_MODULES if writer.modules else PLAIN,
        STRUCTURE_KEY: json.dumps(structure, separators=(",", ":")),
    }
    try:
        return safetensors.numpy.save(writer.arrays, metadata)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"Cannot save this checkpoint: {error}. Arrays can have up to 64 bits an element, and "
            "plain values up to 100 MB in all, so store long lists of numbers as tensors."
        ) from None


def _unsavable(value: object, path: Keys, remedy: str) -> TypeError:
    where = "".join(f"[{key!r}]" for key in path)
    return TypeError(f"Cannot save obj{where}, of type {type(value).__name__}. {remedy}")


class _Writer:
    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.modules: dict[int, int] = {}  # The number of each, by its id.
        self.tensors: list[tuple[Tensor, list[Any]]] = []  # Each with its description.

    def describe(self, value: Any, path: Keys, in_module: bool = False) -> Any:
        """Return a value as JSON data, moving its arrays into `arrays` under their paths."""
        if hasattr(type(value), "__checkpoint__"):
            value = value.__checkpoint__()  # Plain data that stands for it.
        kind: type = dict if type(value) is defaultdict else type(value)

        def inner(item: object, key: object) -> Any:
            return self.describe(item, (*path, key), in_module)

        if kind is float and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list or kind in _SEQUENCES.values():
            items = [inner(item, i) for i, item in enumerate(value)]
            return items if kind is list else {kind.__name__: items}
        if kind in _MAPPINGS.values():
            return {kind.__name__: [[inner(key, key), inner(x, key)] for key, x in value.items()]}
        if isinstance(value, dtype | device):
            return {kind.__name__: str(value)}
        if isinstance(value, np.str_):
            return str(value)
        if isinstance(value, Tensor):
            content = [self._store(values(value), path), value.requires_grad]
            self.tensors.append((value, content))
            return {"parameter" if isinstance(value, Parameter) else "tensor": content}
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
            return {"ndarray" if kind is np.ndarray else "scalar": self._store(value, path)}
        if isinstance(value, Module):
            return self._module(value, path)
        if in_module:
            return self._callable(value, path)
        remedy = (
            "Save its state_dict(), and load that into a new one with load_state_dict()."
            if hasattr(value, "state_dict")
            else "Convert it to tensors, numeric arrays, numbers, strings, lists or dicts."
        )
        raise _unsavable(value, path, remedy)

    def _store(self, array: NDArray[Any], path: Keys) -> str:
        name = ".".join(map(str, path))
        while name in self.arrays or name == "__metadata__":
            name += "'"
        # safetensors ignores strides.
        self.arrays[name] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        return name

    def _module(self, module: Module, path: Keys) -> Any:
        while "_orig_mod" in vars(type(module)):  # A compiled module is saved as its original.
            module = vars(type(module))["_orig_mod"]
        if id(module) in self.modules:
            return {"again": self.modules[id(module)]}
        if remedy := modules.obstacle(module):
            raise _unsavable(module, path, f"{remedy}, or save the model's state_dict().")
        self.modules[id(module)] = len(self.modules)
        parts = [self.describe(part, path, True) for part in modules.contents_of(module)]
        return {"module": [modules.class_name(type(module)), *parts]}

    def _callable(self, value: object, path: Keys) -> Any:
        if isfunction(value) and value in modules.FUNCTION_NAMES:
            return {"function": modules.FUNCTION_NAMES[value]}
        if isinstance(value, type) and modules.imported_class(name := modules.class_name(value)):
            return {"class": name}
        if type(value) is partial:
            return {"partial": self.describe([value.func, value.keywords, *value.args], path, True)}
        remedy = (
            "A saved module may hold tensors, plain values, other modules and this library's "
            "functions. Make it one of those, or save the model's state_dict()."
        )
        raise _unsavable(value, path, remedy)

    def keep_ties(self) -> None:
        """Store a tensor once however often it occurs, and likewise memory that several show."""
        first: dict[int, list[Any]] = {}
        sharing = defaultdict(list)
        for tensor, content in self.tensors:
            if first.setdefault(id(tensor), content) is not content:
                del self.arrays[content[0]]
                content[0] = first[id(tensor)][0]
            elif array_of(tensor).size:
                sharing[storage_of(tensor)].append((array_of(tensor), content))
        for group in sharing.values():
            if len(group) > 1:
                self._store_together(group)

    def _store_together(self, group: list[tuple[NDArray[Any], list[Any]]]) -> None:
        starts, ends = zip(*(byte_bounds(array) for array, _ in group))
        start, size = min(starts), group[0][0].itemsize
        flat = np.zeros((max(ends) - start) // size, group[0][0].dtype)
        block = self._store(flat, (group[0][1][0], "shared"))
        for array, content in group:
            strides = [step // size for step in array.strides]
            place = (array.ctypes.data - start) // size, array.shape, strides
            strided(self.arrays[block], *place)[...] = self.arrays.pop(content[0])
            content.append([block, *place])


def read(data: bytes) -> Any:
    try:
        stored = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise damaged(f"at {len(data):,} bytes: {error}") from None
    arrays = {name: elements(x["data"], x["dtype"]).reshape(x["shape"]) for name, x in stored}
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = header.pop("__metadata__", None) or {}
    if VERSION_KEY not in metadata:
        return {name: _tensor(arrays[name]) for name in header}
    if metadata[VERSION_KEY] not in VERSIONS:
        raise Unreadable(
            f"it has format version {metadata[VERSION_KEY]:.20}, and this release reads up to "
            f"version {VERSIONS[-1]}. Upgrade tinygrad_gd."
        )
    try:
        return _Reader(arrays).rebuild(json.loads(metadata[STRUCTURE_KEY]))
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise Unreadable(
            f"the structure in its metadata is damaged ({error!r:.200}). Go back to an earlier "
            "checkpoint, or rescue the tensors with safetensors.numpy.load_file."
        ) from None


def _tensor(array: NDArray[Any]) -> Tensor:
    if array.dtype == np.uint64:
        raise Unreadable("there is no dtype U64 here. Save the tensors as int64.")
    return from_numpy(array)


class _Reader:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.modules: list[Module] = []
        self.tensors: dict[str, Tensor] = {}
        self.blocks: dict[str, Block] = {}

    def rebuild(self, described: Any) -> Any:
        if isinstance(described, list):
            return [self.rebuild(item) for item in described]
        if not isinstance(described, dict):
            return described
        ((tag, content),) = described.items()
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](self._listed(content))
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(map(self._listed, content)))
        if tag in ("tensor", "parameter"):
            return self._tensor(tag, *content)
        if tag in ("ndarray", "scalar"):
            return self.arrays[content] if tag == "ndarray" else self.arrays[content][()]
        if tag == "module":
            self.modules.append(module := object.__new__(modules.required_class(content[0])))
            modules.restore(module, self.rebuild(content[1:]))
            return module
        if tag == "again":
            return self.modules[content]
        if tag == "function":
            return modules.FUNCTIONS[content]
        if tag == "partial":
            function, keywords, *args = self._listed(content)
            return partial(function, *args, **keywords)
        if tag == "dtype":
            return {str(known): known for known in DTYPES.values()}[content]
        if tag == "class":
            return modules.required_class(content)
        return {"float": float, "device": device}[tag](content)

    def _listed(self, content: object) -> list[Any]:
        if not isinstance(content, list):
            raise TypeError(f"Expected a list, not {type(content).__name__}")
        return [self.rebuild(item) for item in content]

    def _tensor(
        self, tag: str, name: str, requires_grad: bool, place: Place | None = None
    ) -> Tensor:
        if name not in self.tensors:
            tensor = _tensor(self.arrays[name]) if place is None else self._shown(*place)
            tensor.requires_grad = requires_grad
            self.tensors[name] = tensor if tag == "tensor" else Parameter(tensor, requires_grad)
        return self.tensors[name]

    def _shown(self, block: str, offset: int, shape: list[int], strides: list[int]) -> Tensor:
        if block not in self.blocks:
            self.blocks[block] = Block(array_of(_tensor(self.arrays[block])).reshape(-1))
        return self.blocks[block].show(offset, shape, strides)
