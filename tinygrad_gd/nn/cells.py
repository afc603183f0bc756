"""Recurrent cells, which take one time step. `ops/recurrence.py` has their mathematics."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ..core import dtypes
from ..core.dtypes import Device
from ..core.errors import check_same_dtype
from ..core.vmap import apply_as_one
from ..functions import Tensor, empty
from . import functional as F
from . import init
from .module import Module
from .parameter import Parameter
from .scan import advance

__all__ = ["RNNCell", "GRUCell", "LSTMCell"]

type State = tuple[Tensor, ...]
type Hidden = Tensor | Sequence[Tensor] | None  # A state as users give it: h, or an LSTM's (h, c).


def checked_nonlinearity(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}.")
    return nonlinearity


class Recurrent(Module):
    """What the cells share with the layers that run them over a sequence."""

    gates: ClassVar[int]
    _kind: str  # Its name in `ops.CELLS`.

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        for name, size in ("input_size", input_size), ("hidden_size", hidden_size):
            if not hasattr(type(size), "__index__"):
                raise TypeError(f"{name} must be an int, not {type(size).__name__}.")
            if size <= 0:
                raise ValueError(f"{name} must be greater than zero, not {size}.")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(self, suffix: str, inputs: int, outputs: int, **options: Any) -> None:
        rows = self.gates * self.hidden_size
        shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, outputs)}
        for name, shape in (shapes | {"bias_ih": (rows,), "bias_hh": (rows,)}).items():
            wanted = self.bias or name in shapes
            setattr(self, name + suffix, Parameter(empty(shape, **options)) if wanted else None)

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _check_input(self, input: Tensor, ranks: tuple[int, ...]) -> None:
        if input.ndim not in ranks or input.shape[-1] != self.input_size:
            raise (RuntimeError if input.ndim in ranks else ValueError)(
                f"{type(self).__name__} takes {' or '.join(map(str, ranks))} axes, the last of "
                f"input_size={self.input_size}, but got an input of shape {tuple(input.shape)}."
            )

    def _initial_state(self, hx: Hidden, input: Tensor, *shapes: tuple[int, ...]) -> State:
        if hx is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
        if (got := tuple(tuple(part.shape) for part in state)) != shapes:
            raise RuntimeError(
                f"Expected hidden state of shape {' and '.join(map(str, shapes))} for this input, "
                f"but got {' and '.join(map(str, got))}. batch_first does not apply to the state."
            )
        check_same_dtype(type(self).__name__, input=input, h=state[0], c=state[-1])
        return state

    def _step(self, x: Tensor, state: State, weight: Tensor, bias: Tensor | None) -> State:
        h, c = (*state, None)[:2]
        stacked = apply_as_one(advance, x, weight, bias, h, c, self._kind)
        return tuple(stacked[i].clone() for i in range(len(state)))  # A view has no detach_().

    def extra_repr(self) -> str:
        options = self._unusual(
            proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )
        return f"{self.input_size}, {self.hidden_size}{options}"


class _Cell(Recurrent):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, hidden_size, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Hidden = None) -> Any:
        self._check_input(input, (1, 2))
        shapes = [(*input.shape[:-1], self.hidden_size)] * (2 if isinstance(self, LSTMCell) else 1)
        state = self._initial_state(hx, input, *shapes)
        x = F.linear(input, self.weight_ih, self.bias_ih)
        check_same_dtype(type(self).__name__, input=x, weight=self.weight_hh, bias=self.bias_hh)
        if input.ndim == 1:
            x, state = x[None], tuple(part[None] for part in state)
        state = self._step(x, state, self.weight_hh, self.bias_hh)
        state = tuple(part[0] for part in state) if input.ndim == 1 else state
        return state if len(state) > 1 else state[0]


class RNNCell(_Cell):
    """Return the next state, tanh(x Wᵢₕᵀ + bᵢₕ + h Wₕₕᵀ + bₕₕ)."""

    gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh",
        device: Device = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = self._kind = checked_nonlinearity(nonlinearity)

    def extra_repr(self) -> str:
        return super().extra_repr() + self._unusual(nonlinearity="tanh")


class GRUCell(_Cell):
    """Return the next state of a gated recurrent unit."""

    gates, _kind = 3, "gru"


class LSTMCell(_Cell):
    """Return the next output and memory, (h, c), of a long short-term memory."""

    gates, _kind = 4, "lstm"
