"""Recurrent layers: a cell's step, run along a sequence in one or both directions."""

from typing import Any

from .. import ops
from ..core import dtypes
from ..core.dtypes import Device
from ..core.errors import check_same_dtype
from ..core.vmap import apply_as_one
from ..functions import Tensor, cat, empty, stack
from . import functional as F
from .cells import GRUCell, Hidden, LSTMCell, Recurrent, RNNCell, State, checked_nonlinearity
from .functional.dropout import check_probability
from .packing import Rows
from .parameter import Parameter
from .scan import scan
from .utils.rnn import PackedSequence

__all__ = ["RNNBase", "RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"]


class RNNBase(Recurrent):
    """Map a sequence (length, batch, input_size) to the last layer's outputs and the final state.

    The state has shape (layers · directions, batch, size). It starts as `hx`, or as zeros.
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False,
        proj_size: int = 0, device: Device = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias)
        for name, flag in ("bias", bias), ("batch_first", batch_first):
            if not isinstance(flag, bool):
                raise TypeError(
                    f"{name} must be True or False, not the {type(flag).__name__} {flag!r}."
                )
        if isinstance(dropout, bool) or isinstance(bidirectional, str):
            raise ValueError(
                "dropout must be a probability and bidirectional True or False, but they are "
                f"{dropout!r} and {bidirectional!r}."
            )
        check_probability(dropout)
        if num_layers <= 0:
            raise ValueError(f"num_layers must be greater than zero, not {num_layers}.")
        if proj_size and not (isinstance(self, LSTM) and 0 < proj_size < hidden_size):
            raise ValueError(f"proj_size={proj_size} needs an LSTM with a larger hidden_size.")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        inputs, outputs = input_size, proj_size or hidden_size
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, inputs, outputs, device=device, dtype=dtype)
                if proj_size:
                    projection = empty(proj_size, hidden_size, dtype=dtype)
                    self.register_parameter("weight_hr" + suffix, Parameter(projection))
            inputs = outputs * (1 + bidirectional)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    @property
    def _flat_weights_names(self) -> list[str]:
        return [name for name, _ in self.named_parameters()]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer and direction."""
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[p for name, p in self.named_parameters() if name.endswith(s)] for s in suffixes]

    def flatten_parameters(self) -> None:
        """Do nothing. In PyTorch this arranges memory for a GPU."""

    def forward(self, input: Tensor | PackedSequence, hx: Hidden = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            self._check_input(input.data, (2,))
            sizes = input.batch_sizes.tolist()
            state = _reordered(self._start(hx, input.data, sizes[0]), input.sorted_indices)
            data, state = self._run(input.data, sizes, state)
            output: Tensor | PackedSequence = input._replace(data=data)
            state = _reordered(state, input.unsorted_indices)
        else:
            self._check_input(input, (2, 3))
            swapped = self.batch_first and input.ndim == 3
            input = input.transpose(0, 1) if swapped else input
            steps, *batch, _ = input.shape
            if not steps:
                raise RuntimeError("A recurrent layer needs a sequence of at least one step.")
            state = self._start(hx, input, *batch)
            state = state if batch else tuple(part[:, None] for part in state)
            data, state = self._run(input.flatten(0, -2), (batch or [1]) * steps, state)
            state = state if batch else tuple(part[:, 0] for part in state)
            output = data.reshape(steps, *batch, data.shape[1])
            output = output.transpose(0, 1) if swapped else output
        return output, state if len(state) > 1 else state[0]

    def _start(self, hx: Hidden, input: Tensor, *batch: int) -> State:
        h, c = self.proj_size or self.hidden_size, self.hidden_size
        leading = (self.num_layers * (1 + self.bidirectional), *batch)
        widths = (h, c) if isinstance(self, LSTM) else (h,)
        return self._initial_state(hx, input, *((*leading, width) for width in widths))

    def _run(self, data: Tensor, sizes: list[int], initial: State) -> tuple[Tensor, State]:
        """Run every layer over packed data, which has `sizes[t]` rows for time step t."""
        finals: list[State] = []
        # With a projection, the steps are taken one by one, and no row can stand still.
        rows = Rows(sizes) if self.proj_size else Rows.rounded_up(sizes)
        for layer in range(self.num_layers):
            data = rows.padded(F.dropout(data, self.dropout, self.training and layer > 0))
            outputs = []
            for suffix in self._suffixes(layer):
                start = tuple(part[len(finals)] for part in initial)
                output, final = self._sweep(suffix, data, rows, start)
                outputs.append(output)
                finals.append(final)
            data = rows.unpadded(cat(outputs, 1) if self.bidirectional else outputs[0])
        return data, tuple(map(stack, zip(*finals)))

    def _sweep(self, suffix: str, data: Tensor, rows: Rows, start: State) -> tuple[Tensor, State]:
        """Run one layer in one direction."""
        weight, bias = (vars(self)[name + suffix] for name in ("weight_ih", "bias_ih"))
        data, way = F.linear(data, weight, bias), -1 if suffix.endswith("reverse") else 1
        blocks = rows.blocks(data)[::way]
        outputs, ended = [], []
        state = tuple(part[: blocks[0][0].shape[1]] for part in start)
        for x, active in blocks:
            width, before = x.shape[1], len(state[0])
            if width < before:  # The shortest sequences are over.
                ended.append(tuple(part[width:] for part in state))
                state = tuple(part[:width] for part in state)
            elif width > before:  # Going backwards, more of them begin.
                state = tuple(cat([part, new[before:width]]) for part, new in zip(state, start))
            output, state = self._scan(suffix, x, active, state, way)
            outputs.append(output.flatten(0, 1))
        output = cat(outputs[::way]) if outputs[1:] else outputs[0]
        return output, tuple(map(cat, zip(state, *reversed(ended)))) if ended else state

    def _scan(
        self, suffix: str, x: Tensor, active: Tensor | None, state: State, way: int
    ) -> tuple[Tensor, State]:
        """Take one step for each x[t], either way. Return all the outputs, and the last state."""
        weight, bias = (vars(self)[name + suffix] for name in ("weight_hh", "bias_hh"))
        check_same_dtype(type(self).__name__, input=x, weight=weight, bias=bias)
        if not self.proj_size:
            h, c = (*state, None)[:2]
            rows = apply_as_one(scan, x, weight, bias, h, c, active, ops.CELLS[self._kind], way)
            last = rows[len(x) - 1 if way == 1 else 0]
            return (rows, (last,)) if c is None else (rows[:-1], (last, rows[-1]))
        outputs = []
        for row in x.unbind()[::way]:
            h, c = self._step(row, state, weight, bias)
            state = F.linear(h, vars(self)["weight_hr" + suffix]), c
            outputs.append(state[0])
        return stack(outputs[::way]), state


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(part[:, order] for part in state)


class RNN(RNNBase):
    """Elman's network: h = tanh(x Wᵢₕᵀ + bᵢₕ + h Wₕₕᵀ + bₕₕ) at each step."""

    gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh",
        *args: Any, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, num_layers, *args, **options)
        self.nonlinearity = self._kind = checked_nonlinearity(nonlinearity)


class GRU(RNNBase):
    """A gated recurrent unit, whose gates choose how much of the state each step replaces."""

    gates, _kind = 3, "gru"


class LSTM(RNNBase):
    """A long short-term memory. Its state is the pair (h, c) of output and memory."""

    gates, _kind = 4, "lstm"
