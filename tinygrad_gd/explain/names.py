"""What the user calls each tensor. Tensors carry no names, so we read the caller's variables."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from ..core.node import Node
from ..core.tensor import array_of, node_of
from ..functions import Tensor
from ..nn import Module
from ..nn.hooks import module_calls

type Given = Mapping[str, Tensor | Module] | Module | None
type LayerRun = tuple[Module, int, int]


class Names:
    """A given name comes first, then a parameter's path in its model, then a variable's name."""

    def __init__(self, given: Given, caller: FrameType) -> None:
        chosen = {"model": given} if isinstance(given, Module) else {} if given is None else given
        if not isinstance(chosen, Mapping) or not all(
            isinstance(name, str) and isinstance(thing, Tensor | Module)
            for name, thing in chosen.items()
        ):
            raise TypeError("names must be a Module, or a dict from names to tensors or modules.")
        variables = [*visible(caller.f_locals), *visible(caller.f_globals)]
        self.given = [(name, x) for name, x in chosen.items() if isinstance(x, Tensor)]
        self.variables = [(name, x) for name, x in variables if isinstance(x, Tensor)]
        self.models = [(n, x) for n, x in (*chosen.items(), *variables) if isinstance(x, Module)]

    def modules(self, nodes: list[Node] | None) -> dict[Module, str]:
        """Return the path of each module in a graph. Only among several is a model named too."""
        called = {module for node in nodes or () for module, _, _ in module_calls(node)}
        models = self.models + sorted(((type(x).__name__, x) for x in called), key=lambda x: x[0])
        models.sort(key=lambda pair: -len(list(pair[1].modules())))  # A whole before its parts.
        present = set(nodes or ())
        found: dict[Module, tuple[str, str]] = {}
        for name, model in models:
            used = any(node_of(p) in present for p in model.parameters()) or model in called
            if model not in found and (used or nodes is None):
                found |= {x: (name, path) for path, x in model.named_modules() if x not in found}
        wholes = [x for x, (_, path) in found.items() if not path and list(x.parameters())]
        return {
            module: printable(f"{name}.{path}" if len(wholes) > 1 and path else path or name)
            for module, (name, path) in found.items()
        }

    def ranked(self, nodes: list[Node] | None) -> list[tuple[str, Tensor]]:
        """Return every name with its tensor, the best first."""
        paths = self.modules(nodes).items()
        weights = [(f"{path}.{name}", x) for owner, path in paths for name, x in own_tensors(owner)]
        return [(printable(name), x) for name, x in self.given + weights + self.variables]


def own_tensors(module: Module) -> list[tuple[str, Tensor]]:
    return [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]


def call_stacks(nodes: list[Node]) -> dict[Node, tuple[LayerRun, ...]]:
    """Return the module calls that were under way when each op ran, outermost first."""
    by_start = {call[1]: call for node in nodes for call in module_calls(node)}
    pending = [by_start[start] for start in sorted(by_start, reverse=True)]
    stacks: dict[Node, tuple[LayerRun, ...]] = {}
    stack: tuple[LayerRun, ...] = ()
    for node in (node for node in nodes if node.parents):
        while pending and pending[-1][1] < node.serial:
            stack += (pending.pop(),)
        stacks[node] = stack = tuple(call for call in stack if node.serial < call[2])
    if len({stack[0] for stack in stacks.values() if len(stack) > 1}) == 1:
        # A model that holds all the others is the picture itself, and no box in it.
        whole = next(stack[0] for stack in stacks.values() if len(stack) > 1)
        stacks = {node: stack[stack[:1] == (whole,) :] for node, stack in stacks.items()}
    return stacks


def visible(variables: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Leave out the likes of `_` and `_3`, in which a notebook keeps its results."""
    return [(name, x) for name, x in list(variables.items()) if not str(name).startswith("_")]


def key_of(tensor: Tensor) -> Node | int:
    """Identify a tensor as a graph does: by its node, or if it is a constant, by its array."""
    return node_of(tensor) or id(array_of(tensor))


class Distinct:
    """Hands out each name once: x, x_2, x_3."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self.counts = Counter[str]()

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self.counts[wanted] += 1
            name = f"{wanted}_{self.counts[wanted] + 1}"
        self.taken.add(name)
        return name


def printable(text: str) -> str:
    """Spell out newlines and control characters, which would act on a terminal or break XML."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def subscript(key: Iterable[Any], text: Callable[[Any], str] = str) -> str:
    """Write a key as it stands between brackets."""
    parts = []
    for part in key:
        if isinstance(part, slice):
            ends = ("" if n is None else str(n) for n in (part.start, part.stop, part.step))
            parts.append(":".join(ends).removesuffix(":"))
        else:
            parts.append("..." if part is ... else text(part))
    return f"[{', '.join(parts).removesuffix(', ...') or ()}]"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Align columns in a terminal, where a Chinese character is two columns wide."""

    def width(text: str) -> int:
        return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)

    widths = [max(map(width, column)) for column in zip(*rows)]
    padded = ([cell + " " * (n - width(cell)) for cell, n in zip(row, widths)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in padded)
