"""Calling users' code on other values, and leaving their tensors as they were."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..engine.node import Storage
from ..tensors import Tensor
from ..tensors.promotion import converted
from ..tensors.tensor import node_of, wrap
from ..trees import leaves


class Swapped:
    """The user's call as a function of `variables`.

    Values go into the user's own tensor objects, so a closure or a module that holds one sees them.
    """

    def __init__(self, call: Callable[[], Any], variables: list[Tensor], others: list[Tensor]):
        self.call, self.variables = call, variables
        self.dtypes = [x._array.dtype for x in variables]
        self.point = [x._array.astype(np.float64) for x in variables]
        self.others = [(x, x._array) for x in others]
        self.wide = True
        self.checked: list[int] | None = None  # Which of the results to check.

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        for own, new, dtype in zip(self.variables, inputs, self.dtypes):
            new = new if self.wide else converted(new, dtype)
            own._array, own._storage, own._node, own._view = (
                new._array,
                new._storage,
                new._node,
                None,
            )
        for own, array in self.others:  # Fresh copies, since a call may update running statistics.
            wide = self.wide and array.dtype.kind == "f"
            own._array, own._storage = array.astype(np.float64 if wide else array.dtype), Storage()
            own._node = own._view = None
        try:
            results = [x for x in leaves(self.call()) if isinstance(x, Tensor)]
        except RuntimeError:
            if self.checked is not None or not self.wide:
                raise
            self.wide = False  # It has float32 tensors of its own. Only the replay will be float64.
            return self(inputs)
        if self.checked is None:  # As in PyTorch, a detached output counts only if all are.
            floats = [i for i, x in enumerate(results) if x.is_floating_point()]
            self.checked = [i for i in floats if results[i].requires_grad] or floats
            if not results:
                raise ValueError("The function to check must return a tensor, or several.")
        results = [results[i] for i in self.checked]
        return [wrap(x._array, node_of(x), x._storage) for x in results]


@contextmanager
def restoring(tensors: Sequence[Tensor]) -> Iterator[None]:
    before = [(vars(x), vars(x).copy()) for x in tensors]
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        put_back(before)


def put_back(snapshots: list[tuple[dict[str, Any], dict[str, Any]]]) -> None:
    for live, saved in snapshots:
        live.clear()
        live.update(saved)
