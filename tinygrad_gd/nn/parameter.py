"""The tensors that a module trains."""

from ..tensors import Tensor, zeros

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A tensor that joins `parameters()` when it is assigned to a module's attribute."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        super().__init__()
        self.data = zeros(0) if data is None else data
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()
