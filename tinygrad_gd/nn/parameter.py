"""The tensors that a module trains."""

from collections.abc import Sequence
from typing import NoReturn

from ..functions import Tensor, zeros

__all__ = ["Parameter", "UninitializedParameter", "UninitializedBuffer"]


class Parameter(Tensor):
    """A tensor that joins `parameters()` when it is assigned to a module's attribute."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        super().__init__()
        self.data = zeros(0) if data is None else data
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class Uninitialized(Tensor):
    """A lazy layer's tensor, empty until the first batch shows what its shape must be."""

    becomes: type[Tensor] = Tensor

    def materialize(self, shape: Sequence[int]) -> None:
        """Take a shape and stay the same object, which an optimiser may already hold."""
        self.data = zeros(shape, dtype=self.dtype)
        self.__class__ = self.becomes  # type: ignore[assignment]

    def numel(self) -> NoReturn:
        raise ValueError(
            "This tensor of a lazy layer is uninitialized: it has no shape yet. Run one batch "
            "through the model first."
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedBuffer(Uninitialized):
    pass


class UninitializedParameter(Uninitialized, Parameter):
    becomes = Parameter
