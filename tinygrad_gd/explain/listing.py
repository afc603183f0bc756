"""A function and its derivative as a NumPy module: the compiler's traced program, printed."""

import inspect
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from .. import ops
from ..compiler.tracing.program import INPUT, VIEWS, Value
from ..core.node import Node
from ..core.tensor import array_of
from ..core.walk import ancestors
from ..functions import Tensor, as_tensor, ones_like
from ..ops import Primitive
from .algebra import number, origin
from .copying import RESERVED, Copies
from .lookback import op_name
from .names import Distinct, Given, Names, printable
from .syntax import REDUCTIONS, Code, constant, identifier, operands, spell
from .tracing import AnnotatedTrace

MOST_NUMBERS, _LONGEST_INLINED, _LONGEST_PREFIX = 200_000, 60, 12
_NOUNS = {
    "add": "total", "sum": "total", "sub": "difference", "subtract": "difference", "mul": "product",
    "multiply": "product", "matmul": "product", "div": "quotient", "divide": "quotient",
    "pow": "power", "getitem": "part", "astype": "converted",
    "reshape": "reshaped", "transpose": "transposed", "negative_log_likelihood": "nll",
    "max": "largest", "min": "smallest",
}  # fmt: skip
_MODULE = '''\
"""The value and {derivative} of {title}, in plain NumPy."""

{top}


def checked(*arrays):
    """Sizes are written into this code, so it is right only for the shapes it was traced with."""
    shapes = {shapes}
    if [np.shape(array) for array in arrays] != shapes:
        raise ValueError(f"Expected arrays of shapes {{shapes}}."){checks}
    return map(np.asarray, arrays)


@np.errstate(all="ignore")
def value_and_{prefix}({inputs}):
{body}
'''
_LABEL_CHECK = """
    if np.min(arrays[{i}]) < 0 or np.max(arrays[{i}]) > {last}:
        raise ValueError("The labels in {name} must be from 0 to {last}.")"""


def source(
    fn: Callable[..., Tensor],
    *inputs: Any,
    names: Given = None,
    mode: Literal["reverse", "forward"] = "reverse",
) -> str:
    """Return a NumPy module whose `value_and_grad(*arrays)` computes `fn` and its gradients.

    There is one gradient for each input that requires grad, or if none does, for each that is
    floating point. Other tensors that `fn` uses, and its random draws, are written as constants.

    With `mode="forward"` it defines `value_and_tangent(*arrays, *tangents)`. That takes a tangent
    for each of the same inputs, and returns the value with the Jacobian times those tangents.
    """
    if mode not in ("reverse", "forward"):
        raise ValueError(f'mode must be "reverse" or "forward", not {mode!r}.')
    if not callable(fn):
        raise TypeError(f"source() takes a function and its inputs, not a {type(fn).__name__}.")
    given = [as_tensor(x) for x in inputs]
    chosen = [x.requires_grad for x in given]
    chosen = chosen if any(chosen) else [x.is_floating_point() for x in given]
    if not any(chosen):
        raise ValueError("source() needs at least one floating point input to differentiate by.")
    tensors: list[Tensor] = []
    for x, wanted in zip(given, chosen):
        # A model that `fn` closes over must find its own parameters, so a leaf goes in as it is.
        is_repeat = any(array_of(x) is array_of(y) for y in tensors)
        usable = x.requires_grad and x.is_leaf and not is_repeat
        tensors.append(x if usable else x.detach().clone().requires_grad_(wanted))

    known = Names(names, sys._getframe(1))
    ranked = known.ranked(None)
    parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
    declared = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    tangents = [ones_like(x) for x in tensors if x.requires_grad and mode == "forward"]
    trace = AnnotatedTrace([*tensors, *tangents], ranked)
    for i, (x, value) in enumerate(zip(given, trace.inputs)):
        labels = [name for name, other in known.given if other is x] + declared[i : i + 1]
        trace.labels[value] = [*labels, *(name for name, other in ranked if other is x), "x"][0]
    wanted_inputs = [value for value, wanted in zip(trace.inputs, chosen) if wanted]
    if mode == "forward":
        for primal, tangent in zip(wanted_inputs, trace.inputs[len(tensors) :]):
            trace.labels[tangent] = f"tangent_{identifier(trace.labels[primal])}"
        listing = _Listing(trace, trace.run_forward(fn, tensors, tangents), None)
    else:
        listing = _Listing(trace, trace.run_reverse(fn, tensors), wanted_inputs)
    title = getattr(fn, "__name__", type(fn).__name__)
    return listing.module("a function" if title == "<lambda>" else identifier(title))


class _Listing:
    """Chooses which values get a line and a name. The others are written where they are used."""

    def __init__(
        self, trace: AnnotatedTrace, results: list[Value], wanted: list[Value] | None
    ) -> None:
        """`wanted` are the inputs whose gradients follow the value. Forward mode has None."""
        self.trace, self.copies, self.is_forward = trace, Copies(), wanted is None
        self.prefix, self.derivative = ("tangent",) * 2 if wanted is None else ("grad", "gradient")
        self.uses = Counter(results)
        stack = list(self.uses)
        while stack:
            for operand in operands(stack.pop()):
                self.uses[operand] += 1
                stack += [operand] * (self.uses[operand] == 1)
        self.needed = [value for value in trace.makers if value in self.uses]
        for value in self.needed:
            if isinstance(value.op, Primitive) and value.op is not ops.index:
                self.copies.call(value.op, value.args, lambda _: "")  # Their names come first.

        self.distinct = Distinct(["slice", *RESERVED, *self.copies.names.values()])
        self.names = {x: self.distinct(identifier(trace.labels[x])) for x in trace.inputs}
        subjects = ["value"] if wanted is None else [self.names[x] for x in wanted]
        outputs = [self.distinct(n) for n in ("value", *(f"{self.prefix}_{x}" for x in subjects))]
        self.outputs = dict(zip(outputs, results))
        for position, (name, value) in enumerate(self.outputs.items()):
            if (value in trace.rules) == (position > 0) and not self._is_borrowed(value):
                self.names.setdefault(value, name)
        self.constants = [x for x in self.needed if x.op is INPUT and x not in self.names]
        self.names |= {value: self.distinct(self._noun(value)) for value in self.constants}
        self.inlined: dict[Value, Code] = {}
        self.lines = self._lines()

    def _is_borrowed(self, value: Value) -> bool:
        """Say whether a result is read-only, or shows memory that has another use."""
        while _is_view(value) and operands(value) == value.operands:
            if value.op is np.broadcast_to or self.uses[value.args[0]] > 1:
                return True
            value = value.args[0]
        return value.op is INPUT

    def _noun(self, value: Value) -> str:
        """Name a value after the user's variable, or else after what made it."""
        trace = self.trace
        if value in self.names or value in trace.labels:
            return self.names.get(value) or identifier(trace.labels[value])
        if value in trace.gradient_of:
            part = "_part" * (value not in trace.complete)
            return f"{self.prefix}_{self._noun(trace.gradient_of[value])}{part}"
        if value.op is INPUT:
            return "classes" if value in trace.tidy.ranges and trace.tidy.labels else "constant"
        if noun := self._textbook_name(value):
            return noun
        inner = REDUCTIONS.get(value.op) or getattr(value.op, "name", None) or value.op.__name__
        noun = _NOUNS.get(inner, inner)
        if value.op in (np.reshape, np.transpose) and value.args[0] in self.names:
            return f"{self.names[value.args[0]]}_{noun}"
        if value.op in (np.reshape, np.transpose):
            return self._noun(value.args[0])
        maker = op_name(trace.rules[value]) if value in trace.rules else trace.makers[value]
        if value in trace.whole:
            noun = identifier(_NOUNS.get(maker, maker))
            return f"{noun}_out" if noun in self.copies.names.values() else noun
        return identifier(f"{maker}_{noun}" if len(maker) <= _LONGEST_PREFIX else noun)

    def _textbook_name(self, value: Value) -> str | None:
        match value:
            case Value(np.exp, (x,)) if self.trace.makers[x] == "log_softmax":
                return "softmax" if x in self.trace.whole else None
            case Value(np.divide, (Value(np.exp) as powers, total)):
                total = origin(total)
                return "softmax" if total.op == np.add.reduce and powers in total.operands else None
            case Value(np.subtract, (_, top)) if origin(top).op == np.maximum.reduce:
                return "shifted"
        return "one_hot" if self.trace.tidy.is_one_hot(value) else None

    def code(self, value: Value) -> Code:
        return Code(self.names[value]) if value in self.names else self.inlined[value]

    def _lines(self) -> dict[Value, str]:
        """Return the right-hand side of each line, in order."""
        trace, lines = self.trace, {}
        # Each rule's result has a line, for one comment to explain, and each grad_x has its x.
        pairs = [pair for pair in trace.gradient_of.items() if pair[0] in self.uses]
        notable = {value for pair in pairs for value in pair if not _is_view(value)}
        notable -= {x.args[0] for x in trace.labels if x.op is np.reshape}
        notable |= {x for x in self.needed if self._textbook_name(x) == "softmax"}
        for value in (x for x in self.needed if x.op is not INPUT):
            code = spell(value, self.code, self.copies.call)
            is_free = number(value) is not None or (value.op in VIEWS and len(code.text) < 24)
            is_shared = self.uses[value] > 1 and not is_free
            is_named = value in self.names or value in trace.labels or value in notable
            if is_named or is_shared or len(code.text) > _LONGEST_INLINED:
                self.names[value] = self.names.get(value) or self.distinct(self._noun(value))
                lines[value] = code.text
            else:
                self.inlined[value] = code
        return lines

    def _homes(self) -> dict[Node, str]:
        """Return the name of the forward line on which each node's op is written."""
        homes: dict[Node, str] = {}
        for node in reversed(ancestors(self.trace.nodes)):
            value = self.trace.nodes.get(node)
            while value and value not in self.lines and _is_view(value) and not _only_views(node):
                value = value.args[0]
            if value in self.lines:
                homes[node] = self.names[value]
            if node in homes:
                homes |= dict.fromkeys(node.parents, homes[node])
        return homes

    def _remark(self, value: Value, homes: dict[Node, str]) -> str:
        """Say which forward ops' rules a backward line comes from, and where those ops are."""
        nodes: dict[Node, None] = {}
        stack = [value]
        while stack:
            if (part := stack.pop()) in self.trace.rules and number(part) is None:
                nodes[self.trace.rules[part]] = None
                stack += [x for x in operands(part) if x not in self.names and self.uses[x] == 1]
        computing = [node for node in nodes if not _only_views(node)]
        sources = [
            op if home in (op, None) else f"{op} in {home}"
            for node in computing or nodes
            for op, home in [(op_name(node), homes.get(node))]
        ]
        if not sources:
            return f"a constant {self.derivative}"
        return (
            f"{'tangent' if self.is_forward else 'backward'} of {', '.join(dict.fromkeys(sources))}"
        )

    def module(self, title: str) -> str:
        trace, homes = self.trace, self._homes()
        forward: list[str] = []
        backward = forward if self.is_forward else []  # A tangent stands beside its value.
        for value, text in self.lines.items():
            if value in trace.rules:
                backward += _commented(f"{self.names[value]} = {text}", self._remark(value, homes))
            else:
                line, shape = f"{self.names[value]} = {text}", f"  # shape {value.shape}"
                forward.append(line + shape * (bool(value.shape) and len(line + shape) <= 96))
        for position, (name, value) in enumerate(self.outputs.items()):
            if self.names.get(value) != name:  # The caller may write to a result.
                fresh, text = number(value) is not None, self.code(value).text
                line = f"{name} = {text}" if fresh else f"{name} = np.copy({text})"
                if not position:
                    forward.append(line)
                elif value in self.inlined and (fresh or value in trace.rules):
                    backward += _commented(line, self._remark(value, homes))
                else:
                    backward += _commented(line, "passed on unchanged")

        if (count := sum(value.size for value in self.constants)) > MOST_NUMBERS:
            raise ValueError(
                f"The function uses {count:,} numbers that are not among its inputs, which is too "
                "many to write out. Pass its data and parameters as inputs."
            )
        constants = [
            f"{self.names[x]} = {constant(trace.constants[x.args[0].number])}"
            for x in self.constants
        ]
        renamed = [
            f"# {self.names[x]} is {printable(label)}"
            for x, label in trace.labels.items()
            if x in self.names and not f"_{label}".replace(".", "").isidentifier()
        ]
        inputs = [self.names[x] for x in trace.inputs]
        value_name, *gradients = self.outputs
        unpacked = _listed(inputs, True)
        unpacked = f"({unpacked})" if len(inputs) == 1 or "\n" in unpacked else unpacked
        body = [*renamed, f"{unpacked} = checked({_listed(inputs)})"]
        if self.is_forward:
            body += ["", *forward, f"return {value_name}, {gradients[0]}"]
        else:
            body += ["", "# Forward", *forward, "", "# Backward", *backward]
            body += [f"return {value_name}, ({_listed(gradients, True)})"]
        imports = "\n".join(sorted(self.copies.imports, key=lambda line: (line[0] == "f", line)))
        top = ["\n\n".join([imports, "\n".join(constants)]).strip(), *self.copies.definitions]
        return _MODULE.format(
            title=title,
            prefix=self.prefix,
            derivative=self.derivative,
            top="\n\n\n".join(top),
            shapes=f"[{_listed(str(x.shape) for x in trace.inputs)}]".replace("\n", "\n    "),
            checks="".join(
                _LABEL_CHECK.format(i=i, name=self.names[x], last=trace.tidy.labels[x] - 1)
                for i, x in enumerate(trace.inputs)
                if x in trace.tidy.labels
            ),
            inputs=_listed(inputs),
            body=textwrap.indent("\n".join(body), "    "),
        )


def _is_view(value: Value) -> bool:
    return value.op in VIEWS or getattr(value.op, "is_view", False)


def _only_views(node: Node) -> bool:
    return node.op is not None and node.op.is_view


def _commented(line: str, comment: str) -> list[str]:
    return [f"{line}  # {comment}"] if len(line + comment) <= 92 else [f"# {comment}", line]


def _listed(items: Iterable[str], is_tuple: bool = False) -> str:
    """Separate items with commas, on lines of their own if they are many."""
    parts = list(items)
    text = ", ".join(parts) + "," * (is_tuple and len(parts) == 1)
    if len(text) <= 40:
        return text
    return "\n" + textwrap.indent(textwrap.fill(text, 90, break_long_words=False), "    ") + "\n"
