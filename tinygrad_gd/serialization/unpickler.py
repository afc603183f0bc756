"""Reading a pickle without running it.

A pickle is a program for a stack machine, which may import and call anything. This machine imports
nothing: a name stands for whatever our own table says. Python's `Unpickler` can be restricted in
that way too, but a few bytes can still make it allocate gigabytes, or overflow the C stack.
"""

import pickletools
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..functions import Tensor, device, dtype
from .memory import Unreadable, damaged, natural

MAX_DEPTH = 100
MAX_KEY = 1000  # The parts of a tuple that is a key: hashing visits every one, each time.
SPARE_BYTES, MAX_GROWTH = 2**24, 100
OBJECT_BYTES = 64  # What each of the pickle's instructions, and each item copied, counts as.


class Allowance:
    """How much more a file may unpack to."""

    def __init__(self, file_size: int) -> None:
        self.limit = self.left = SPARE_BYTES + MAX_GROWTH * file_size

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise Unreadable(
                f"it unpacks to over {self.limit:,} bytes, the limit for a file of its size. It is "
                "damaged, or was compressed: save it again with torch.save."
            )


@dataclass
class _NumpyType:
    """Stands for a dtype, since a real one would accept any state."""

    code: str
    order: str = "="

    def array(self, data: bytes | str) -> NDArray[Any]:
        if not re.fullmatch(r"[<>=|][biuf][1248]", code := "".join([self.order, self.code])):
            raise Unreadable("it holds NumPy data that is not numbers. Save that as a list.")
        raw = data if isinstance(data, bytes) else data.encode("latin1")  # Python 2 wrote text.
        return np.frombuffer(raw, code)


def listed(items: object) -> Sequence[Any]:
    """Refuse to go through anything else: an expanded tensor can be of any length."""
    if not isinstance(items, list | tuple):
        raise damaged(f"a {type(items).__name__} stands in place of a list")
    return items


def _encoded(text: str, encoding: str) -> bytes:
    if not isinstance(encoding, str) or encoding != "latin1":
        raise damaged("bytes are in an unknown encoding")
    return text.encode("latin1")


_CONSTANTS: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None, "NEWTRUE": lambda: True, "NEWFALSE": bool, "EMPTY_LIST": list,
    "EMPTY_TUPLE": tuple, "EMPTY_DICT": dict, "EMPTY_SET": set,
}  # fmt: skip
_LITERALS = {
    "BININT", "BININT1", "BININT2", "INT", "LONG", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE",
    "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING", "BINBYTES",
    "SHORT_BINBYTES", "BINBYTES8",
}  # fmt: skip
_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_CONTAINERS = list, tuple, set, frozenset, dict, frozendict
_LEAVES = type(None), int, float, str, bytes, Tensor, dtype, device, np.ndarray, np.generic


class Unpickler:
    def __init__(
        self, names: Mapping[str, object], fetch: Callable[[Any], object], allowance: Allowance
    ) -> None:
        """`fetch` gives the object that a "persistent id" stands for."""
        self.fetch, self.allowance = fetch, allowance
        self.names = {
            "collections.OrderedDict": lambda pairs=(): self._filled(OrderedDict(), listed(pairs)),
            "collections.Counter": lambda counts: self._filled(Counter(), counts.items()),
            "collections.defaultdict": lambda factory=None: {},
            "builtins.set": lambda items=(): set(map(self._key, listed(items))),
            "builtins.frozenset": lambda items=(): frozenset(map(self._key, listed(items))),
            "builtins.frozendict": lambda items={}: frozendict(self._filled({}, items.items())),
            "builtins.bytes": lambda: b"",
            "_codecs.encode": _encoded,
            "numpy.dtype": lambda code, align, copy: _NumpyType(code),
            "numpy._core.multiarray._reconstruct": lambda kind, shape, code: np.empty(0),
            "numpy._core.multiarray.scalar": lambda kind, data: kind.array(data).reshape(())[()],
            # These are only ever mentioned, as the arguments of some above.
            **dict.fromkeys(["numpy.ndarray", "builtins.list", "builtins.dict"], ...),
            **dict.fromkeys(["builtins.int", "builtins.long", "builtins.float"], ...),
            **names,
        }

    def load(self, file: IO[bytes]) -> Any:
        """Read one pickle, and leave the file just after it."""
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []  # Each MARK sets the stack aside, and starts another.
        self.memo: dict[int, Any] = {}
        for instruction, argument, _ in pickletools.genops(file):
            self.allowance.spend(OBJECT_BYTES)
            self._run(instruction.name, argument)
        (result,) = self.stack
        _check_plain(result)
        return result

    def _run(self, name: str, argument: Any) -> None:
        push, pop = self.stack.append, self.stack.pop
        if name in _LITERALS:
            push(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            push(self.memo[argument])
        elif name in _CONSTANTS:
            push(_CONSTANTS[name]())
        elif name == "MARK":
            self.marked.append(self.stack)
            self.stack = []
        elif name.startswith(("TUPLE", "APPEND", "SETITEM", "ADDITEMS", "FROZENSET")):
            self._collect(name)
        elif name in ("GLOBAL", "INST"):
            push(self._named(*argument.split(" ", 1)))
        elif name == "STACK_GLOBAL":
            push(self._named(pop(-2), pop()))
        elif name in ("REDUCE", "NEWOBJ"):
            function, arguments = pop(-2), pop()
            self._count(arguments)
            push(function(*arguments))  # Only `names` can have put a function on the stack.
        elif name == "BUILD":
            self._set_state(self.stack[-2], pop())
        elif name == "BINPERSID":
            push(self.fetch(pop()))
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise damaged(f"a checkpoint's pickle has no use for the instruction {name}")

    def _named(self, module: str, name: str) -> object:
        path = ".".join([module, name])
        self.allowance.spend(len(path))
        today = path.replace("__builtin__.", "builtins.").replace("numpy.core.", "numpy._core.")
        if today not in self.names:
            raise Unreadable(
                f"its pickle names {path[:200]!a}, and loading never runs code. Only tensors of "
                "real numbers, plain values and containers are read. If you trust the file, open "
                "it in PyTorch and save just those: for a model, its state_dict()."
            )
        return self.names[today]

    def _collect(self, name: str) -> None:
        """Put the top items of the stack, or all since the last mark, into a container."""
        if name in _COUNTS:
            items = [self.stack.pop() for _ in range(_COUNTS[name])][::-1]
        else:
            items, self.stack = self.stack, self.marked.pop()
        if name.startswith("TUPLE"):
            self.stack.append(tuple(items))
        elif name == "FROZENSET":
            self.stack.append(frozenset(map(self._key, items)))
        elif name == "ADDITEMS":
            set.update(self.stack[-1], map(self._key, items))
        elif name.startswith("APPEND"):
            list.extend(self.stack[-1], items)
        else:
            self._filled(self.stack[-1], zip(items[::2], items[1::2], strict=True))

    def _filled(self, mapping: object, pairs: Iterable[Any]) -> dict[Any, Any]:
        if not isinstance(mapping, dict):
            raise damaged(f"a {type(mapping).__name__} is given keys")
        for key, value in map(listed, pairs):
            mapping[self._key(key)] = value
        return mapping

    def _key(self, key: object) -> object:
        parts = [key]
        for part in parts:
            parts += _contents(part) if isinstance(part, tuple | frozenset | frozendict) else ()
            self.allowance.spend(part.bit_length() // 8 if isinstance(part, int) else 0)
            if len(parts) > MAX_KEY:
                raise Unreadable(f"one of its keys has over {MAX_KEY} parts. Use a shorter one.")
        self.allowance.spend(OBJECT_BYTES * (len(parts) - 1))
        return key

    def _count(self, arguments: tuple[Any, ...]) -> None:
        """A call may copy its arguments, and a pickle can pass the same large one many times."""
        if type(arguments) is not tuple or len(arguments) > 8:
            raise damaged("a call has no list of arguments")
        for argument in arguments:
            if isinstance(argument, str | bytes):
                self.allowance.spend(len(argument))
            elif isinstance(argument, _CONTAINERS):
                self.allowance.spend(OBJECT_BYTES * len(argument))

    def _set_state(self, target: object, state: Any) -> None:
        if isinstance(target, _NumpyType):
            target.order = listed(state)[1]
        elif isinstance(target, np.ndarray):
            self._count(state)
            _, shape, kind, by_columns, data = state
            array = kind.array(data).reshape([*map(natural, listed(shape))])
            checked = 1, array.shape, array.dtype, by_columns is True, array.tobytes()
            target.__setstate__(checked)  # type: ignore[arg-type]
        elif not isinstance(target, OrderedDict):  # A state dict's notes on versions are dropped.
            raise damaged(f"a {type(target).__name__} is given attributes")


def _contents(container: Iterable[object]) -> Iterable[object]:
    return [*container, *container.values()] if isinstance(container, Mapping) else container


def _check_plain(result: object) -> None:
    """Go through the result level by level. A container that holds itself has no last level."""
    level = [result]
    for _ in range(MAX_DEPTH + 1):
        inner: list[object] = []
        for value in {id(x): x for x in level if not isinstance(x, _LEAVES)}.values():
            if not isinstance(value, _CONTAINERS):
                raise Unreadable("it holds a class, a function or a bare storage. Leave that out.")
            inner += _contents(value)
        if not (level := inner):
            return
    raise Unreadable(f"it nests over {MAX_DEPTH} levels deep, or holds itself. Flatten it.")
