"""Tidying a traced program for a reader. No rewrite changes more than the rounding."""

import math
import operator
from typing import Any

import numpy as np

from ..compiler.tracing.program import INPUT, LITERAL, Value
from ..compiler.tracing.tracer import Tracer, literal


class Tidier(dict[Value, Value]):
    """Maps each value to its simplest form. Equal computations map to one value."""

    def __init__(self) -> None:
        self._shared: dict[object, Value] = {}
        self.labels: dict[Value, int] = {}  # The inputs that hold only labels below this number.
        self.ranges: set[Value] = set()  # The constants that count 0, 1, 2, ...

    def add(self, value: Value) -> Value:
        """Tidy a value whose operands have been added."""
        args = tuple(self[arg] if isinstance(arg, Value) else arg for arg in value.args)
        tidy = value
        if value.op is not INPUT:
            tidy = Value(value.op, args, value.shape, value.dtype)
            tidy = self._with_labels(tidy) or _simpler(tidy)
        key = tuple(arg if isinstance(arg, Value) else repr(arg) for arg in tidy.args)
        self[value] = self._shared.setdefault((tidy.op, key, tidy.dtype), tidy)
        return self[value]

    def _with_labels(self, value: Value) -> Value | None:
        """Use that no label is negative, and that each picks exactly one class."""
        if value.op is np.not_equal and origin(value.args[0]) in self.labels:
            return _filled(True, value) if (number(value.args[1]) or 0) < 0 else None
        is_row_sum = value.op == np.add.reduce and value.args[1] == (1,)
        if is_row_sum and (hot := self._hot(value.args[0])):
            return _stretched(hot[1], value)
        if value.op is np.subtract and (hot := self._hot(value.args[0])):
            # one_hot · c − softmax · c, where c is minus the gradient of the loss.
            match value.args[1]:
                case Value(np.multiply, (softmax, factor)) if _unshaped(factor) is hot[1]:
                    error = Value(np.subtract, (softmax, hot[0]), value.shape, value.dtype)
                    if hot[1].op is np.negative or (number(hot[1]) or 0) < 0:
                        return _simpler((Tracer(error) * _negated(hot[1])).value)
        return None

    def _hot(self, value: Value) -> tuple[Value, Value] | None:
        """Split `where(one_hot, c, 0)` into the one-hot matrix and the single number c."""
        match value:
            case Value(np.where, (one_hot, c, zero)) if self.is_one_hot(one_hot):
                if number(zero) == 0 and not _unshaped(c).shape:
                    return one_hot, _unshaped(c)
        return None

    def is_one_hot(self, value: Value) -> bool:
        """Recognise `labels[:, None] == classes`."""
        if value.op is not np.equal or len(value.shape) != 2:
            return False
        (column, classes), (rows, count) = map(unstretched, value.args), value.shape
        is_in_range = column.shape == (rows, 1) and self.labels.get(origin(column)) == count
        return is_in_range and classes in self.ranges


def origin(value: Value) -> Value:
    """Return the array that a value only shows differently, or widens to int64."""
    views = np.reshape, np.transpose, np.broadcast_to, operator.getitem
    while value.op in views or (value.op is np.astype and value.dtype == np.int64):
        value = value.args[0]
    return value


def _stretched(one: Value, like: Value) -> Value:
    return Value(np.broadcast_to, (one, like.shape), like.shape, like.dtype) if like.shape else one


def _filled(filler: float, like: Value) -> Value:
    return _stretched(literal(filler, like.dtype).value, like)


def _negated(value: Value) -> Tracer:
    return Tracer(value.args[0] if value.op is np.negative else _filled(-number(value), value))


def number(value: Value) -> Any:
    """Return the number that fills a value, or None if it is not a literal."""
    value = unstretched(value)
    return value.args[0] if value.op is LITERAL else None


def unstretched(value: Value) -> Value:
    return value.args[0] if value.op is np.broadcast_to else value


def _simpler(value: Value) -> Value:
    op, args = value.op, value.args
    if op is operator.getitem and args[1][-1:] == (...,):  # So that equal keys are written alike.
        return Value(op, (args[0], args[1][:-1]), value.shape, value.dtype)
    if op is np.add and args[1].op is np.negative:
        return Value(np.subtract, (args[0], args[1].args[0]), value.shape, value.dtype)
    if op is np.where and number(args[0]):
        return args[1]  # type: ignore[no-any-return]
    if op in (np.astype, np.negative) and number(args[0]) in (1, True):
        return _filled(1 if op is np.astype else -1, value) if value.dtype.kind == "f" else value
    if op == np.add.reduce and number(args[0]) == 1:
        return _filled(args[0].size // value.size, value)
    if op is np.reshape and args[0].op is np.matmul:
        return _vector_product(args[0], value.shape) or value
    if op in (np.reshape, np.broadcast_to) and args[0].op is op:
        inner = args[0].args[0]
        same = inner.shape == value.shape
        return inner if same else _simpler(Value(op, (inner, args[1]), value.shape, value.dtype))
    if op is np.reshape and args[0].op is np.multiply:
        # A dot product's rule scales a vector, which the library holds as a row or a column.
        a, b = map(_unshaped, args[0].args)
        if {a.shape, b.shape} == {(), value.shape} and len(value.shape) == 1:
            return Value(np.multiply, (a, b), value.shape, value.dtype)
    if op is np.transpose:
        inner, axes = args
        if inner.op is np.transpose:
            inner, axes = inner.args[0], tuple(inner.args[1][axis] for axis in axes)
        return inner if list(axes) == sorted(axes) else Tracer(inner).transpose(axes).value
    if op is np.divide and number(args[1]) == 1:
        return args[0]  # type: ignore[no-any-return]
    match _unshaped(args[1]) if op is np.multiply else None:
        case Value(np.divide, (one, count)) if number(one) == 1 and number(count):
            return (Tracer(args[0]) / number(count)).value  # type: ignore[no-any-return]
    if op is np.multiply and (scaled := _scaled(value)):
        factor, rest = scaled
        # The seed's ½ meets the square's 2. Merging is exact if one of them is a power of two.
        if (inner := _scaled(rest)) and 0.5 in (abs(math.frexp(x)[0]) for x in (factor, inner[0])):
            factor, rest = factor * inner[0], inner[1]
        if factor == 1:
            return rest
        return (literal(factor, value.dtype) * Tracer(rest)).value  # type: ignore[no-any-return]
    return value


def _unshaped(value: Value) -> Value:
    """Look through the views that keep the order of a vector's elements, or repeat one number."""
    if (first := origin(value)).shape == () and first.dtype == value.dtype:
        return first
    while value.op in (np.reshape, np.transpose, np.broadcast_to):
        inner = value.args[0]
        if inner.size > 1 and not inner.size == value.size == max(value.shape):
            break
        value = inner
    return value


def _scaled(value: Value) -> tuple[float, Value] | None:
    """Split a product into a number and the rest."""
    if value.op is np.multiply and value.dtype.kind == "f":
        for factor, rest in value.args, value.args[::-1]:
            if number(factor) is not None:
                return number(factor), rest
    return None


def _vector_product(product: Value, shape: tuple[int, ...]) -> Value | None:
    """The library multiplies a vector as a column or a row. NumPy's @ does that unasked."""
    if len(product.shape) != 2:
        return None
    operands, kept = [], []
    for operand, length in zip(product.args, product.shape):
        is_vector = length == 1 and operand.op is np.reshape and len(operand.args[0].shape) == 1
        operands.append(operand.args[0] if is_vector else operand)
        kept += [] if is_vector else [length]
    return Value(np.matmul, tuple(operands), shape, product.dtype) if tuple(kept) == shape else None
