"""`check_module`: the gradient check for a whole model."""

from typing import Any

import numpy as np

from ..common.restoring import remember
from ..common.trees import leaves, map_leaves
from ..functions import Generator, Tensor, default_generator
from ..functions.generator import remember_streams
from .report import conclude
from .search import Search
from .subject import Settings
from .swapping import Swapped


def check_module(module: Any, *inputs: Any, **kwargs: Any) -> bool:
    """Check the gradient of `module(*inputs)` for each trainable parameter and floating input.

    Every run starts from the same buffers and random state, and all is left as it was found.
    """
    __tracebackhide__ = True
    if not hasattr(module, "named_parameters"):
        raise TypeError(f"check_module takes an nn.Module, not {module!r}. Use gradcheck.")
    if any(hasattr(layer, "cls_to_become") for layer in module.modules()):
        raise ValueError(
            "A lazy layer has no parameters yet. Call the module once before the check."
        )
    given = [(i, x) for i, arg in enumerate([*inputs, *kwargs.values()]) for x in leaves(arg)]
    given = [(i, x) for i, x in given if isinstance(x, Tensor)]
    labels = {x: (i, f"input {i}") for i, x in given if x.is_floating_point()}
    labels |= {
        p: (None, f"parameter {name!r}") for name, p in module.named_parameters() if p.requires_grad
    }
    if not labels:
        raise ValueError("There is nothing to check: no trainable parameter and no floating input.")
    layers = list(module.modules())
    attributes = [value for layer in layers for value in vars(layer).values()]
    others = {x for x in [*attributes, *(x for _, x in given)] if isinstance(x, Tensor)}
    put_back = remember([*(layer._buffers for layer in layers), *layers])
    generators = [default_generator, *(x for x in attributes if isinstance(x, Generator))]
    rewind = remember_streams(generators)

    def reset() -> None:
        put_back()
        rewind()

    def call() -> Any:
        reset()  # The inputs are cloned, since the first layer may work in place.
        args, named = map_leaves(
            lambda x: x.clone() if isinstance(x, Tensor) else x, (inputs, kwargs)
        )
        return module(*args, **named)

    function = Swapped(call, list(labels), others.difference(labels))
    search = Search(function, function.point, list(labels.values()), Settings(exhaustive=8), reset)
    for layer in layers:  # An embedding's padding row is meant to get no gradient.
        if getattr(layer, "padding_idx", None) is not None and layer.weight in labels:
            is_padding = np.zeros(layer.weight.shape, bool)
            is_padding[layer.padding_idx] = True
            search.frozen[list(labels).index(layer.weight)] = is_padding
    try:
        with function.restoring():
            error = search.run()
    finally:
        reset()
    return conclude(error)
