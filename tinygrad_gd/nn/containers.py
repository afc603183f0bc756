"""Modules that hold other modules, or parameters, as a list or a dict would."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ..functions import Tensor
from .module import Module
from .parameter import Parameter

__all__ = ["Sequential", "ModuleList", "ParameterList", "ModuleDict", "ParameterDict"]


class _Container(Module):
    """Holds modules. Subclasses that hold something else say where they go."""

    @property
    def _items(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._items)


class _OfParameters(_Container):
    @property
    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, Parameter(item) if type(item) is Tensor else item)

    def _children_repr(self) -> list[str]:
        return [
            f"  ({name}): Parameter containing: [{p.dtype} of size {'x'.join(map(str, p.shape))}]"
            for name, p in self.named_parameters(remove_duplicate=False)
        ]


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, index: int | slice) -> Any:
        items = list(self._items.values())
        return self._like(items[index]) if isinstance(index, slice) else items[index]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items)[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _like(self, items: Iterable[Any]) -> _List:
        kind = next(k for k in (Sequential, ModuleList, ParameterList) if isinstance(self, k))
        return kind().extend(items)

    def _renumber(self, items: list[Any]) -> None:
        checked = self._like(items)
        self._items.clear()
        self.extend(checked)

    def append(self, module: Any) -> Self:
        names = map(str, itertools.count(len(self)))  # A slice of a Sequential keeps its numbers.
        self._put(next(name for name in names if name not in self._items), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    __iadd__ = extend

    def __add__(self, other: Iterable[Any]) -> _List:
        return self._like([*self, *other])

    def insert(self, index: int, module: Any) -> Self:
        items = list(self)
        items.insert(index, module)
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
    """Feed each layer's output to the next. Takes layers, or one dict of named layers."""

    def __init__(self, *layers: Module | Mapping[str, Module]) -> None:
        super().__init__()
        first = layers[0] if len(layers) == 1 else None
        for name, layer in first.items() if isinstance(first, Mapping) else enumerate(layers):
            self._put(str(name), layer)

    def forward(self, input: Any) -> Any:
        for layer in self._modules.values():
            input = layer(input)  # type: ignore[misc]
        return input

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._items.items())[index]))
        return super().__getitem__(index)

    def __mul__(self, times: int) -> _List:
        return self._like(list(self) * times)

    __rmul__ = __mul__


class ModuleList(_List):
    """A list of modules that `parameters()` can see into. A plain list hides them."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _children_repr(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            stop = start + (count := len(list(run)))
            label = f"({start}-{stop - 1}): {count} x" if count > 1 else f"({start}):"
            lines.append(f"{label} {text}")
            start = stop
        return lines


class ParameterList(_List, _OfParameters):
    """A list of parameters. A plain tensor becomes one."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


type Entries[Item] = Mapping[str, Item] | Iterable[tuple[str, Item]] | _Dict


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def keys(self) -> Iterable[str]:
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, modules: Entries[object]) -> None:
        for key, item in dict(modules).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dict of modules, in the order in which they were added."""

    def __init__(self, modules: Entries[Module | None] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterDict(_Dict, _OfParameters):
    """A dict of parameters. As in PyTorch, those given in a plain dict are sorted by name."""

    def __init__(self, parameters: Entries[object] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def update(self, parameters: Entries[object]) -> None:
        super().update(sorted(parameters.items()) if type(parameters) is dict else parameters)
