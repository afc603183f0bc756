"""Where the elements of a view lie in its buffer. A view moves no data: it changes this map."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...ops import Shape


class NeedsCopy(Exception):
    """No strides give this reshape."""


class Layout(NamedTuple):
    """Element (i, j, ...) lies at offset + i · strides[0] + j · strides[1] + ..."""

    offset: int
    strides: Shape

    def position(self, indices: Shape) -> int:
        return self.offset + sum(map(operator.mul, indices, self.strides))

    def bounds(self, shape: Shape) -> tuple[int, int]:
        """Return the lowest and the highest position of any element."""
        spans = [(n - 1) * stride for n, stride in zip(shape, self.strides)]
        return self.offset + sum(min(s, 0) for s in spans), self.offset + sum(
            max(s, 0) for s in spans
        )

    def viewed(self, shape: Shape, view: Any, argument: Any, *more: Any) -> Layout:
        """Return the layout of `view(x, argument, ...)`, where x has this layout and `shape`."""
        if view is operator.getitem:
            return self._indexed(shape, argument)
        if view is ops.windows:
            return self._windowed(shape, argument, *more)
        if view is np.transpose:
            strides = tuple(self.strides[axis] for axis in argument)
        elif view is np.broadcast_to:  # Axes of length 1 have stride 0 already.
            strides = (0,) * (len(argument) - len(shape)) + self.strides
        else:
            strides = self._reshaped(shape, argument)
        return Layout(self.offset, strides)

    def _windowed(self, shape: Shape, kernel: Shape, step: Shape, dilation: Shape) -> Layout:
        lead = len(shape) - len(kernel)
        axes = list(zip(shape[lead:], self.strides[lead:], kernel, step, dilation))
        between = [stride * s * (n - (k - 1) * d > s) for n, stride, k, s, d in axes]
        within = [stride * d * (k > 1) for _, stride, k, _, d in axes]
        return Layout(self.offset, (*self.strides[:lead], *between, *within))

    def _reshaped(self, old: Shape, new: Shape) -> Shape:
        runs: list[tuple[int, int]] = []  # (length, stride) of each evenly spaced run of axes.
        for n, stride in zip(old, self.strides):
            if n > 1:
                joins = runs and runs[-1][1] == n * stride
                runs.append((n * runs.pop()[0] if joins else n, stride))
        strides = []
        for n in reversed(new):
            length, stride = runs.pop() if n > 1 else (1, 0)
            if length % n:
                raise NeedsCopy
            strides.append(stride)
            if length > n:
                runs.append((length // n, stride * n))
        return tuple(reversed(strides))

    def _indexed(self, shape: Shape, key: tuple[Any, ...]) -> Layout:
        key = key if ... in key else (*key, ...)
        named = sum(part is not None and part is not ... for part in key)
        gap = key.index(...)
        key = (*key[:gap], *[slice(None)] * (len(shape) - named), *key[gap + 1 :])
        offset, strides, axes = self.offset, [], zip(shape, self.strides)
        for part in key:
            if part is None:
                strides.append(0)
                continue
            n, stride = next(axes)
            chosen = range(n)[part]
            if isinstance(chosen, range):
                strides.append(stride * chosen.step if len(chosen) > 1 else 0)
                chosen = chosen.start
            offset += chosen * stride
        return Layout(offset, tuple(strides))
