"""How a module keeps its parameters, buffers and children."""

import weakref
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any


class Registry[T](dict[str, T], MutableMapping[str, T]):
    """One kind of member, in order. Each is also kept as a plain attribute of its module.

    A plain attribute is many times quicker to read than one found by `__getattr__`. Programs do
    write to `module._modules` and `module._parameters`, so it is here that the two keep in step.
    """

    def __init__(self, module: object) -> None:
        self.module = weakref.ref(module)  # Weak, so that a module is freed with its last use.

    def __setitem__(self, name: str, member: T) -> None:
        super().__setitem__(name, member)
        if isinstance(name, str):
            getattr(self.module(), "__dict__", {})[name] = member

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        getattr(self.module(), "__dict__", {}).pop(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())  # A copy belongs to no module.


for _name in "update", "setdefault", "pop", "popitem", "clear":  # dict's own bypass the two above.
    setattr(Registry, _name, getattr(MutableMapping, _name))


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def distinct(members: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield a shared member under its first name only."""
    seen = {id(None)}
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
