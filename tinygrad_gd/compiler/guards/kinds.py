"""The kinds of object whose whole behaviour can be seen from outside.

Every test here is of an exact type, since a subclass may do anything, and none runs the object's
own code.
"""

import collections
import functools
import gc
import types
import weakref
from typing import Any

import numpy as np

from ...common.packages import OURS, is_users, module_of, package_of
from ...functions import Generator, device, dtype
from ...ops import Primitive

_ATOMS = {
    type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range,
    types.GenericAlias, types.UnionType, dtype, device, Generator, sentinel,
    type(functools.Placeholder), types.LazyImportType,  # The first use of that one replaces it.
    *(kind for kind in np.sctypeDict.values() if kind is not np.void),
    *(type(np.dtype(kind)) for kind in np.sctypeDict.values()),
}  # fmt: skip
# The classes in C that an instance may be built on. A subclass comes before its base.
MAPPINGS = (collections.OrderedDict, collections.defaultdict, dict)
SEQUENCES = (tuple, frozenset, list, set, collections.deque)
SCALARS = (int, float, str)
_FOUNDATIONS = {*MAPPINGS, *SEQUENCES, *SCALARS, types.SimpleNamespace, object}

_PURE_PACKAGES = {
    OURS, "numpy", "builtins", "math", "cmath", "operator", "functools", "itertools", "collections",
    "typing", "abc", "enum", "types", "contextlib", "dataclasses", "copy", "numbers", "fractions",
    "reprlib", "bisect", "heapq",
}  # fmt: skip
_IMPURE_NAMES = {
    "print", "input", "open", "eval", "exec", "globals", "locals", "breakpoint", "id", "hash",
    "__import__", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap",
    "save", "savez", "savez_compressed", "savetxt", "seterr",
}  # fmt: skip
IMPURE_METHODS = {"tofile", "dump"}  # Of arrays.
_REFLECTIVE_NAMES = {
    "getattr", "hasattr", "setattr", "delattr", "vars", "dir", "attrgetter", "methodcaller",
}  # fmt: skip

_C_METHODS = (
    types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType,
)  # fmt: skip
_C_FUNCTIONS = (types.BuiltinFunctionType, type(np.sum), np.ufunc)
_FIELDS = (
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    type(vars(collections.namedtuple("Pair", "first second"))["first"]),
)


class Transparent:
    """An object that does just what calling its `step` would do."""

    step: Any


def is_atom(thing: object) -> bool:
    """Say whether something never changes, and leads to nothing that does."""
    kind = type(thing)
    return kind in _ATOMS or (kind is tuple and all(map(is_atom, thing)))  # type: ignore[call-overload]


def atom(value: Any) -> tuple[Any, ...]:
    """Describe a constant so that 1 and 1.0, or 0.0 and −0.0, differ, and NaN equals itself."""
    if type(value) is tuple:
        return tuple, *map(atom, value)
    is_odd = isinstance(value, float | np.floating) and (value == 0 or value != value)
    return type(value), repr(value) if is_odd else value


def is_setting(value: Any) -> bool:
    """Say whether a replay could read something afresh: a number, or a few of them."""
    items = value if type(value) is tuple and value else [value]
    return all(type(item) in (float, int, np.float64, np.float32) for item in items)


def is_c_routine(thing: object) -> bool:
    return type(thing) in _C_FUNCTIONS + _C_METHODS + _FIELDS


def is_pure(routine: Any) -> bool:
    """Say whether one of Python's or NumPy's functions or classes does nothing but compute."""
    if type(routine) in _FIELDS:
        return True
    if type(routine) is np.ufunc:  # What np.frompyfunc makes could call anything.
        return any("O" not in loop for loop in routine.types)
    owner = routine.__objclass__ if type(routine) in _C_METHODS else routine
    home = module_of(owner)
    if home == "argparse":
        return bool(routine.__qualname__.startswith(("Namespace", "_AttributeHolder")))
    impure = routine.__name__ in _IMPURE_NAMES or home.startswith("numpy.random")
    return package_of(owner).lstrip("_") in _PURE_PACKAGES and not impure


def is_reflective(routine: Any) -> bool:
    """Say whether a pure function may read attributes that its caller does not name."""
    return routine.__name__ in _REFLECTIVE_NAMES or package_of(routine) in ("copy", "dataclasses")


def namespace_of(cls: type) -> dict[str, Any]:
    """Return the very dict behind `vars(cls)`, which is quicker to look into."""
    (namespace,) = gc.get_referents(type.__dict__["__dict__"].__get__(cls))
    return namespace  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def is_written_in_c(cls: type) -> bool:
    if cls.__flags__ & 1 << 8:  # Py_TPFLAGS_IMMUTABLETYPE
        return True
    for member in namespace_of(cls).values():
        if type(member) in _C_METHODS and member.__objclass__ is cls:
            return True
        if type(member) is types.BuiltinFunctionType and member.__self__ is cls:
            return True
    return False


def hides_state(cls: type) -> bool:
    """Say whether the instances of a class may hold more than attributes and items."""
    return any(
        is_written_in_c(base) and base not in _FOUNDATIONS and package_of(base) != "typing"
        for base in cls.__mro__
    )


def could_be_member(thing: object) -> bool:
    """Say whether something is a layer, a tensor or the like, or a place for one."""
    return thing is None or any(package_of(base) == OURS for base in type(thing).__mro__)


def is_as_shipped(member: object) -> bool:
    """Say whether something in one of our namespaces is code that the user has no part in."""
    if type(member) in (property, staticmethod):
        return all(x is None or is_library_function(x) for x in parts_of(member) or ())
    if type(member) is types.ModuleType:
        return package_of(member) != OURS and not is_users(member)
    return is_library_function(member)


def is_library_function(thing: object) -> bool:
    return type(thing) is types.FunctionType and not is_users(thing)


def parts_of(thing: Any) -> tuple[Any, ...] | None:
    """Return the objects that a wrapper is made of, or None if this is no wrapper."""
    kind = type(thing)
    if issubclass(kind, Transparent):
        return (thing.step,)
    if issubclass(kind, Primitive) and package_of(kind) == OURS:
        return thing.forward, *thing.gradients, *thing.gradients.values()
    if kind in (types.MethodType, staticmethod, classmethod):
        return thing.__func__, thing.__self__ if kind is types.MethodType else None
    if kind in (functools.partial, functools.partialmethod):
        return thing.func, *thing.args, thing.keywords
    if kind is functools.cached_property:
        return (thing.func,)
    if kind is property:
        return thing.fget, thing.fset, thing.fdel
    if kind is frozendict:
        return *thing, *thing.values()
    if kind is slice:
        return thing.start, thing.stop, thing.step
    if kind is weakref.ref:
        return (thing(),)
    if kind is types.MappingProxyType:
        return tuple(gc.get_referents(thing))
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):  # Such as a list's append.
        owner = thing.__self__
        return None if type(owner) in (types.ModuleType, type(None)) else (thing.__name__, owner)
    return None
