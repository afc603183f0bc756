"""What all distributions share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import ops
from ..core.tensor import apply
from ..functions import Size, Tensor, broadcast_tensors, tensor


def as_parameters(*given: Tensor | float) -> tuple[Tensor, ...]:
    """Broadcast to one shape. Numbers take the dtype of the first tensor."""
    dtype = next((x.dtype for x in given if isinstance(x, Tensor)), None)
    return broadcast_tensors(
        *(x if isinstance(x, Tensor) else tensor(float(x), dtype=dtype) for x in given)
    )


class Distribution:
    """A batch of independent distributions. A sample has the shape (*batch, *event)."""

    has_rsample = False
    _shown: tuple[str, ...] = ()

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        self._validate_args = validate_args is None or validate_args

    def _require(self, holds: Tensor, what: str, given: Tensor) -> None:
        try:
            if self._validate_args:
                apply(ops.require, holds, RuntimeError)
        except RuntimeError:
            raise ValueError(f"{type(self).__name__} needs {what}, but got {given}.") from None

    if TYPE_CHECKING:  # A subclass may make it a property, or assign to it.

        @property
        def variance(self) -> Tensor: ...

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(sample_shape).detach()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return a sample through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no differentiable samples.")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def __repr__(self) -> str:
        shown = ((name, getattr(self, name)) for name in self._shown)
        parts = (f"{name}: {x if x.numel() == 1 else x.size()}" for name, x in shown)
        return f"{type(self).__name__}({', '.join(parts)})"
