"""Subclasses of `Tensor` that label their data, as torchvision's `Image` and `Mask` do.

In PyTorch, `__torch_function__` sees every op. Those classes use it to make results plain tensors,
which they are here anyway, and to keep their label through a few methods. So only those call it.
"""

from collections.abc import Callable
from typing import Any, SupportsIndex

from ..core.tensor import Tensor


def as_subclass(input: Tensor, cls: type[Tensor]) -> Tensor:
    view = input.view(input.shape)
    view.__class__ = cls
    return view


def _keeping_label(method: Callable[..., Tensor]) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.__torch_function__(method, (type(self),), (self, *args), kwargs)

    return call


def _pickled(self: object, protocol: SupportsIndex, /) -> Any:
    return object.__reduce_ex__(self, 1)  # Later protocols would call __new__ without the data.


def _prepare(cls: type[Tensor]) -> None:
    if hasattr(cls, "__torch_function__") and cls.__module__.startswith("torchvision."):
        cls.__init__ = lambda *args, **kwargs: None  # type: ignore[method-assign]  # __new__ does it.
        cls.__reduce_ex__ = _pickled  # type: ignore[method-assign]
        for name in "clone", "to", "detach":
            setattr(cls, name, _keeping_label(getattr(Tensor, name)))


Tensor.as_subclass = as_subclass  # type: ignore[attr-defined]
Tensor.__init_subclass__ = classmethod(_prepare)  # type: ignore[method-assign,assignment]
