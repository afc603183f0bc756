"""What a file may say about a module: the name of its class, and its attributes.

A name is only ever looked up among what the program has imported. No constructor runs.
"""

import inspect
import sys
from typing import Any, TypeIs

from .. import functions, nn
from ..nn import Module, Parameter
from .memory import Unreadable, damaged

# Where a module keeps its tensors and layers, and what each may be.
REGISTRIES = {"_parameters": Parameter, "_buffers": functions.Tensor, "_modules": Module}

# The functions that a module may hold, as a Transformer does its activation.
FUNCTIONS = {
    prefix + name: function
    for prefix, package in (("", functions), ("nn.functional.", nn.functional))
    for name, function in vars(package).items()
    if inspect.isfunction(function) and not name.startswith("_")
}
FUNCTION_NAMES = {function: name for name, function in FUNCTIONS.items()}


def class_name(kind: type) -> str:
    """Our own layers go by their public names, which outlive a move between files."""
    is_public = vars(nn).get(kind.__name__) is kind
    return f"{nn.__name__ if is_public else kind.__module__}:{kind.__qualname__}"


def imported_class(name: str) -> type[Module] | None:
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for part in path.split("."):
        found = inspect.getattr_static(found, part, None)  # getattr() might import something.
    return found if _is_class(found) and issubclass(found, Module) else None


def _is_class(thing: object) -> TypeIs[type]:
    return issubclass(type(thing), type)  # isinstance() would run a proxy's `__class__`.


def required_class(name: str) -> type[Module]:
    if (kind := imported_class(name)) is None:
        raise Unreadable(
            f"it needs {name.replace(':', '.')[:200]!a}, which is not a Module class that this "
            "program has imported. Loading imports nothing: define or import the class first."
        )
    return kind


def contents_of(module: Module) -> list[dict[str, Any]]:
    """Return the plain attributes, and then each registry."""
    registries = [dict(vars(module)[name]) for name in REGISTRIES]
    listed = set(REGISTRIES).union(*registries)
    return [{name: x for name, x in vars(module).items() if name not in listed}, *registries]


def restore(module: Module, parts: list[dict[str, Any]]) -> None:
    attributes, *registries = parts
    for registry, kind in zip(registries, REGISTRIES.values(), strict=True):
        if not all(isinstance(x, kind | None) for x in registry.values()):
            raise damaged(f"a module's member is not a {kind.__name__}")
    Module.__setstate__(module, attributes | dict(zip(REGISTRIES, registries)))


def obstacle(module: Module) -> str | None:
    """Say what to do about a module that could not be loaded again."""
    if imported_class(class_name(type(module))) is None:
        return "Define its class at the top level of a file"
    if module._forward_pre_hooks or module._forward_hooks or module._backward_hooks:
        return "Remove its hooks"
    if any(isinstance(x, nn.parameter.Uninitialized) for x in vars(module).values()):
        return "Run one batch through it, to give it its shapes"
    if isinstance(module, dict | list) or isinstance(object.__getstate__(module), tuple):
        return "Keep its state in ordinary attributes"
    return None
