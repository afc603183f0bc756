"""A primitive: a function of arrays, and one derivative rule for each differentiable argument."""

from collections.abc import Callable
from functools import cached_property, partial
from inspect import Parameter, Signature, signature
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..packages import is_users
from .checks import checked_forward, checked_rule

# An ndarray, or a stand-in that NumPy dispatches to: a Tensor or the compiler's tracer.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
ArrayFunction: TypeAlias = Callable[..., Array]

OUT = -1  # The result's position in the list [*arguments, result].
_PLAIN = frozenset({np.ndarray, tuple, bool, int, float})  # Quicker to rule out than by hasattr.


class Rule(NamedTuple):
    """How one argument's gradient follows from the result's gradient."""

    function: ArrayFunction
    reads: tuple[tuple[int, bool], ...]  # For each of its parameters: (position, shape only?).
    saves_operand: bool
    written: ArrayFunction  # `function` as it stands in the source.


class Primitive:
    """An operation whose derivative is written by hand. All others are composed of these."""

    revision = 0  # Counts the rules ever registered, so that a compiled step notices a new one.

    def __init__(
        self, forward: ArrayFunction, is_view: bool = False, has_effect: bool = False
    ) -> None:
        self.forward = forward
        self.name = getattr(forward, "__name__", type(forward).__name__)
        self.compute = (
            checked_forward(forward, self.name, is_view) if is_users(forward) else forward
        )
        self.is_view, self.has_effect = is_view, has_effect
        self.gradients: dict[str, ArrayFunction] = {}
        self.rules = _RulesByArgumentCount(self)

    def gradient(self, argument: str) -> Callable[[ArrayFunction], ArrayFunction]:
        """Register the rule for `argument`.

        A rule takes `grad`, then whatever it reads, by name: any argument of the forward function,
        `out` for the result, or `x_shape` for just the shape of `x`. Only those are saved. The
        rule for a `*variadic` argument also takes the keyword `index`. The engine sums away
        broadcast axes and restores the dtype, so rules need not.
        """

        def register(rule: ArrayFunction) -> ArrayFunction:
            self._check_names(argument, rule)
            self.gradients[argument] = rule
            Primitive.revision += 1
            self.rules.clear()
            return rule

        return register

    @cached_property
    def signature(self) -> Signature:
        return signature(self.forward)

    def _check_names(self, argument: str, rule: ArrayFunction) -> None:
        own, names = list(self.signature.parameters), list(signature(rule).parameters)
        if argument not in own:
            raise ValueError(f"{self.name} has no argument {argument!r}. Name one of {own}.")
        choices = [*own, "out", *(f"{name}_shape" for name in (*own, "out")), "index"]
        title = f"The rule {getattr(rule, '__name__', rule)} of {self.name}"
        if not names or names[0] in choices:
            raise TypeError(f"{title} must take the incoming gradient first, as in (grad, ...).")
        if unknown := [name for name in names[1:] if name not in choices]:
            raise TypeError(
                f"{title} takes {unknown[0]}, but after grad it can read only {', '.join(own)}, "
                f"out for the result, or a shape such as {own[0]}_shape."
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        if self.compute is not self.forward or kwargs:  # The user's may have defaults and keywords.
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = (*bound.args, *bound.kwargs.values())
        for arg in args:
            if type(arg) not in _PLAIN and hasattr(type(arg), "__primitive__"):
                return arg.__primitive__(self, *args)
        return self.compute(*args)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def primitive(forward: ArrayFunction) -> Primitive:
    """Declare an operation that returns new memory."""
    return Primitive(forward)


def view_primitive(forward: ArrayFunction) -> Primitive:
    """Declare an operation whose result may share the memory of its first argument."""
    return Primitive(forward, is_view=True)


def effect_primitive(forward: ArrayFunction) -> Primitive:
    """Declare an operation that a compiled step must call every time, and in its original order."""
    return Primitive(forward, has_effect=True)


class _RulesByArgumentCount(dict[int, list[Rule | None]]):
    """Each argument's rule, with names resolved to positions once and not at every call."""

    def __init__(self, op: Primitive) -> None:
        self.op = op

    def __missing__(self, count: int) -> list[Rule | None]:
        rules: list[Rule | None] = [None] * count
        gradients = self.op.gradients
        parameters = self.op.signature.parameters if gradients else {}
        positions = {
            name: range(i, count if parameter.kind is Parameter.VAR_POSITIONAL else i + 1)
            for i, (name, parameter) in enumerate(parameters.items())
        } | {"out": range(OUT, 0)}
        for argument, function in gradients.items():
            _, *names = signature(function).parameters
            reads = tuple(
                (position, name not in positions)
                for name in names
                if name != "index" or name in positions
                for position in positions[
                    name if name in positions else name.removesuffix("_shape")
                ]
            )
            saves_operand = any(name in gradients for name in names)
            for index, position in enumerate(positions[argument]):
                wants_index = "index" in names and "index" not in positions
                bound = partial(function, index=index) if wants_index else function
                if not is_users(function):
                    rules[position] = Rule(bound, reads, saves_operand, function)
                    continue
                name = f"The rule {getattr(function, '__name__', function)} of {self.op.name}"
                checked = checked_rule(bound, name, argument)
                rules[position] = Rule(checked, (*reads, (position, True)), saves_operand, function)
        self[count] = rules
        return rules
