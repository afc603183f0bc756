"""What a recording may depend on in the arguments of a call."""

from collections import OrderedDict
from collections.abc import Container, Iterable
from typing import Any

from ...common.trees import DICTS
from ...core.storage import Storage
from ...core.tensor import node_of
from ...core.views import is_hidden
from ...functions import Size, Tensor
from ...ops import Array
from .kinds import atom, is_atom

_PLAIN = {tuple, list, dict, frozendict, OrderedDict, Size}


def is_plain_branch(thing: object) -> bool:
    """Say whether a container is nothing but its items, so that it can be built again."""
    kind = type(thing)
    is_named = issubclass(kind, tuple) and hasattr(kind, "_make") and not kind.__dictoffset__
    return kind in _PLAIN or is_named


class Arguments:
    """Sorts the leaves of a call's arguments into the program's inputs, and objects to walk."""

    __slots__ = ("_held", "arrays", "objects", "signature", "storages", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], held: Container[int]) -> None:
        """`held` has the ids of the arrays that the step reaches anyway."""
        self.tensors: list[Tensor] = []
        self.arrays: list[Array] = []
        self.storages: set[Storage] = set()
        self.objects: list[Any] = []
        self._held = held
        self.signature = self._describe(args)
        if kwargs:
            self.signature += ..., self._describe(kwargs.items())
        if len(self.storages) < len(self.tensors):
            self.signature += (self._sharing(),)

    def _describe(self, items: Iterable[Any]) -> tuple[Any, ...]:
        facts: list[Any] = []
        for x in items:
            kind = type(x)
            if (kind is Tensor or issubclass(kind, Tensor)) and id(x._array) not in self._held:
                array, node = x._array, x._node if x._view is None else node_of(x)
                self.tensors.append(x)
                self.arrays.append(array)
                self.storages.add(x._storage)
                # Whether it needs a gradient, and whether that goes no further.
                place = node and node.is_leaf and not node.hooks and not node.after_backward
                facts.append((array.shape, array.dtype, array.strides, place))
                if x.__dict__ or x._grad is not None or kind is not Tensor or x._view:
                    facts += self._extras(x)
            elif is_atom(x):
                facts.append(atom(x))
            elif is_plain_branch(x):
                facts.append((kind, *self._describe(x.items() if isinstance(x, DICTS) else x)))
                self.objects += [] if kind in _PLAIN else [kind]  # It may have methods.
            else:
                self.objects.append(x)
                facts.append(None)
        return tuple(facts)

    def _extras(self, x: Tensor) -> list[Any]:
        if type(x) is not Tensor:
            self.objects.append(type(x))
        elif not vars(x) and x._grad is None and not is_hidden(x):
            return []
        return [(type(x), is_hidden(x), *self._describe([x._grad, *vars(x).items()]))]

    def _sharing(self) -> tuple[int, ...]:
        """Return for each tensor, and then for each array, the place where it first appears."""
        first: dict[int, int] = {}
        parts = [*self.tensors, *self.arrays]
        return tuple(first.setdefault(id(part), i) for i, part in enumerate(parts))
