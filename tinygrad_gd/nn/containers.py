"""Modules that hold other modules."""

from collections.abc import Iterator
from typing import Any, Self, cast

from .module import Module

__all__ = ["Sequential"]


class Sequential(Module):
    """Feed each layer's output to the next. Takes layers, or one dict of named layers."""

    def __init__(self, *layers: Module | dict[str, Module]) -> None:
        super().__init__()
        named: Any = (
            layers[0].items() if layers and isinstance(layers[0], dict) else enumerate(layers)
        )
        for name, layer in named:
            self.add_module(str(name), layer)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input

    def append(self, module: Module) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return cast("Iterator[Module]", iter(self._modules.values()))

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(zip(self._modules, self))[index]))
        return list(self)[index]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(list(self._modules)[index], module)
