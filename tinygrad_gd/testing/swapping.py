"""Calling users' code on other values, and leaving their tensors as they were."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..common.restoring import remember
from ..common.trees import leaves
from ..core.tensor import array_of, become, converted, node_of, storage_of, wrap
from ..functions import Tensor


class Swapped:
    """The user's call as a function of `variables`.

    Values go into the user's own tensor objects, so a closure or a module that holds one sees them.
    """

    def __init__(self, call: Callable[[], Any], variables: list[Tensor], others: Iterable[Tensor]):
        self.call, self.variables = call, variables
        self.dtypes = [array_of(x).dtype for x in variables]
        self.point = [array_of(x).astype(np.float64) for x in variables]
        self.others = {x: array_of(x) for x in others}
        self.wide = True
        self.checked: list[int] | None = None  # Which of the results to check.

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        for own, new, dtype in zip(self.variables, inputs, self.dtypes):
            become(own, new if self.wide else converted(new, dtype))
        for own, array in self.others.items():  # Copies, as a call may update running statistics.
            wide = self.wide and array.dtype.kind == "f"
            become(own, wrap(array.astype(np.float64 if wide else array.dtype)))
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
        return [wrap(array_of(x), node_of(x), storage_of(x)) for x in results]

    @contextmanager
    def restoring(self) -> Iterator[None]:
        put_back = remember([*self.variables, *self.others])
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            put_back()
