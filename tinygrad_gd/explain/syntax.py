"""Spelling a program's values as Python."""

import keyword
import operator
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..compiler.tracing.program import LITERAL, Value
from ..ops import Primitive
from .algebra import number, unstretched
from .names import subscript

_COMPARISON, _OR, _XOR, _AND, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = range(9)
_OPERATORS: dict[Any, tuple[str, int]] = {
    np.less: ("<", _COMPARISON), np.less_equal: ("<=", _COMPARISON), np.equal: ("==", _COMPARISON),
    np.greater: (">", _COMPARISON), np.greater_equal: (">=", _COMPARISON),
    np.not_equal: ("!=", _COMPARISON), np.bitwise_or: ("|", _OR), np.bitwise_xor: ("^", _XOR),
    np.bitwise_and: ("&", _AND), np.add: ("+", _SUM), np.subtract: ("-", _SUM),
    np.multiply: ("*", _PRODUCT), np.divide: ("/", _PRODUCT), np.matmul: ("@", _PRODUCT),
    np.power: ("**", _POWER), np.negative: ("-", _UNARY), np.invert: ("~", _UNARY),
}  # fmt: skip
REDUCTIONS: dict[object, str] = {
    np.add.reduce: "sum",
    np.multiply.reduce: "prod",
    np.maximum.reduce: "max",
    np.minimum.reduce: "min",
}


class Code(NamedTuple):
    text: str
    binding: int = _ATOM  # How tightly its outermost operator binds.

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def identifier(name: str) -> str:
    """Return the nearest name that Python accepts. Chinese is accepted as it is."""
    letters = unicodedata.normalize("NFKC", name)
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in letters).strip("_") or "x"
    if keyword.iskeyword(name):
        return f"{name}_"
    return name if name.isidentifier() else f"layer_{name}"


def constant(value: Any) -> str:
    """Return source that evaluates to exactly this value."""
    if isinstance(value, np.ndarray):
        if not value.size:
            return f"np.zeros({value.shape}, {constant(value.dtype)})"
        if value.dtype == np.int64 and np.array_equal(value, range(value.size)):
            return f"np.arange({value.size})"
        text = np.array2string(
            value,
            96,
            separator=", ",
            prefix="    ",
            formatter={"all": _bare_number},
            threshold=value.size,
        )
        if "\n" in text:
            return f"np.array(\n    {text},\n    {constant(value.dtype)},\n)"
        return f"np.array({text}, {constant(value.dtype)})"
    if isinstance(value, np.generic):
        return f"{constant(value.dtype)}({_bare_number(value)})"
    if isinstance(value, np.dtype):
        return f"np.{value.name}"
    if isinstance(value, tuple | list):
        items = ", ".join(map(constant, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float):
        return _bare_number(value)
    if isinstance(value, int | str | slice | None) or value is ...:
        return "..." if value is ... else repr(value)
    raise NotImplementedError(f"A {type(value).__name__} cannot be written as NumPy source.")


def _bare_number(value: Any) -> str:
    return str(value).replace("inf", "np.inf").replace("nan", "np.nan")


def spell(value: Value, code: Callable[[Value], Code], call: Callable[..., str]) -> Code:
    """Write one value's operation, given the code for its operands and for a primitive's call."""
    op, args, dtype = value.op, value.args, constant(value.dtype)
    if op is LITERAL:
        return Code(constant(value.dtype.type(args[0])))
    if (filler := number(value)) is not None:
        if filler == 1 or repr(filler) in ("0", "0.0", "False"):
            return Code(f"np.{'ones' if filler else 'zeros'}({value.shape}, {dtype})")
        return Code(f"np.full({value.shape}, {_bare_number(value.dtype.type(filler))}, {dtype})")
    if op is np.where or isinstance(op, np.ufunc):
        return _elementwise(value, code)

    def text(arg: Any) -> str:
        return code(arg).text if isinstance(arg, Value) else constant(arg)

    if op is np.reshape and args[0].op in REDUCTIONS and operands(value) != [args[0]]:
        return Code(_reduction(args[0], code)[:-1] + ", keepdims=True)")
    if op in REDUCTIONS:
        return Code(_reduction(value, code))
    if op is np.reshape:
        return Code(f"{code(args[0]).within(_ATOM)}.reshape({', '.join(map(str, args[1])) or ()})")
    if op is np.astype:
        return Code(f"{code(args[0]).within(_ATOM)}.astype({dtype})")
    if op is np.transpose:
        last = len(value.shape) - 1
        swaps = args[1] == (*range(last - 1), last, last - 1)
        suffix = "T" if last == 1 else "mT" if swaps else f"transpose{args[1]}"
        return Code(f"{code(args[0]).within(_ATOM)}.{suffix}")
    if op in (operator.getitem, ops.index):
        key = subscript(ops.fill_slots(args[1], args[2:]), text)
        return Code(code(args[0]).within(_ATOM) + key)
    if isinstance(op, Primitive):
        return Code(call(op, args, text))
    return Code(f"np.{op.__name__}({', '.join(map(text, args))})")


def operands(value: Value) -> list[Value]:
    """Return the operands as `spell` writes them: NumPy broadcasts and keeps axes by itself."""
    if value.op is np.where or isinstance(value.op, np.ufunc):
        if value.op is np.matmul:
            return value.operands
        bare = [unstretched(x) for x in value.operands]
        if np.broadcast_shapes(*(x.shape for x in bare)) != value.shape:
            first = next((i for i, x in enumerate(bare) if x.op is not LITERAL), 0)
            bare[first] = value.operands[first]
        return bare
    if value.op is np.reshape and (inner := value.args[0]).op in REDUCTIONS:
        whole, axes = inner.args
        if value.shape == tuple(1 if i in axes else n for i, n in enumerate(whole.shape)):
            return [whole]
    return [] if number(value) is not None else value.operands


def _reduction(value: Value, code: Callable[[Value], Code]) -> str:
    x, axes = value.args
    options = f", axis={axes[0] if len(axes) == 1 else axes}" if value.shape else ""
    if REDUCTIONS[value.op] in ("sum", "prod") and np.zeros(1, x.dtype).sum().dtype != value.dtype:
        options += f", dtype={constant(value.dtype)}"
    return f"np.{REDUCTIONS[value.op]}({code(x).text}{options})"


def _elementwise(value: Value, code: Callable[[Value], Code]) -> Code:
    given = operands(value)
    # A bare number takes the dtype of the array beside it. With no such array, it needs its own.
    typed = any(x.op is not LITERAL for x in given[value.op is np.where :])
    parts = []
    for x in given:
        if x.op is LITERAL and typed:
            text = _bare_number(x.dtype.type(x.args[0]))
            text = text.removesuffix(".0") if text != "-0.0" else text
            parts.append(Code(text, _UNARY if text[0] == "-" else _ATOM))
        else:
            parts.append(code(x))
    if value.op not in _OPERATORS:
        return Code(f"np.{value.op.__name__}({', '.join(part.text for part in parts)})")
    symbol, binding = _OPERATORS[value.op]
    if len(parts) == 1:
        return Code(symbol + parts[0].within(_POWER), binding)
    left = parts[0].within(binding + (binding in (_COMPARISON, _POWER) or symbol == "@"))
    return Code(f"{left} {symbol} {parts[1].within(binding + 1)}", binding)
