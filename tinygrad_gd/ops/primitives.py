"""A primitive: a function of arrays, and one derivative rule for each differentiable argument."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import Parameter, Signature, signature
from types import FunctionType
from typing import Any

import numpy as np

from ..common.packages import OURS, is_users, package_of
from .checks import checked_forward, checked_rule

# An ndarray, or a stand-in that NumPy dispatches to: a Tensor or the compiler's tracer.
type Array = Any
type Shape = tuple[int, ...]
type ArrayFunction = Callable[..., Array]

OUT = -1  # The result's position in the list [*arguments, result].
_PLAIN = frozenset({np.ndarray, tuple, bool, int, float})  # Quicker to rule out than by hasattr.


def is_pure(function: object) -> bool:
    """Say whether a function is known to read only its arguments, and so may become a kernel."""
    if isinstance(function, FunctionType):
        return package_of(function) == OURS and not function.__closure__
    return isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is function


@dataclass(slots=True)
class Rule:
    """How one argument's gradient follows from the result's gradient."""

    position: int  # Of that argument.
    function: ArrayFunction
    reads: tuple[tuple[int, bool], ...]  # For each of its parameters: (position, shape only?).
    saves: tuple[int, ...]  # The positions whose values it reads.
    written: ArrayFunction  # `function` as it stands in the source.


@dataclass(slots=True)
class Recipe:
    """The rules that one call needs, and what its node must keep for them."""

    rules: list[Rule]
    saves: set[int]  # The positions whose values they read.
    edges: list[
        tuple[int, bool]
    ]  # For each tensor, and the result if they name it: (position, saved?).
    reads_operand: bool  # Whether they read any argument that could have a gradient.


class Primitive:
    """An operation whose derivative is written by hand. All others are composed of these."""

    revision = 0  # Counts the rules ever registered, so that a compiled step notices a new one.

    def __init__(
        self, forward: ArrayFunction, is_view: bool = False, has_effect: bool = False
    ) -> None:
        self.forward = forward
        self.name = getattr(forward, "__name__", type(forward).__name__)
        self.is_users = is_users(forward)
        self.compute = checked_forward(forward, self.name, is_view) if self.is_users else forward
        self.is_view, self.has_effect = is_view, has_effect
        self.is_pure = is_pure(forward) and not (is_view or has_effect)
        self.gradients: dict[str, ArrayFunction] = {}
        self.recipe_for = functools.lru_cache(1024)(self._recipe_for)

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
            self.recipe_for.cache_clear()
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

    def _recipe_for(self, *needs_grad: bool | None) -> Recipe:
        """Return the rules of the arguments that need a gradient. None marks what is no tensor."""
        places = {"out": range(OUT, 0)}
        for i, parameter in enumerate(self.signature.parameters.values() if self.gradients else ()):
            is_variadic = parameter.kind is Parameter.VAR_POSITIONAL
            places[parameter.name] = range(i, len(needs_grad) if is_variadic else i + 1)
        rules = [
            self._rule(argument, position, places)
            for argument in places
            for position in places[argument]
            if argument in self.gradients and needs_grad[position]
        ]
        saves = {position for rule in rules for position in rule.saves}
        named = {position for rule in rules for position, _ in rule.reads}
        tensors = [i for i, needs in enumerate(needs_grad) if needs is not None]
        edges = [(position, position in saves) for position in (*tensors, *named & {OUT})]
        reads_operand = any(not saves.isdisjoint(places[name]) for name in self.gradients)
        return Recipe(rules, saves, edges, reads_operand)

    def _rule(self, argument: str, position: int, places: dict[str, range]) -> Rule:
        """Resolve the names that a rule reads to positions."""
        function = written = self.gradients[argument]
        _, *names = signature(written).parameters
        if "index" in names and "index" not in places:
            names.remove("index")
            function = partial(written, index=places[argument].index(position))
        reads = [
            (place, name not in places)
            for name in names
            for place in places[name if name in places else name.removesuffix("_shape")]
        ]
        if is_users(written):
            title = f"The rule {getattr(written, '__name__', written)} of {self.name}"
            function = checked_rule(function, title, argument)
            reads.append((position, True))
        saves = tuple(place for place, shape_only in reads if not shape_only)
        return Rule(position, function, tuple(reads), saves, written)

    def shortcut(self, above: int = -1) -> Callable[[ArrayFunction], ArrayFunction]:
        """Register a better way for a real first array of more than `above` elements.

        Where it returns None, `forward` runs.
        """
        forward = self.forward

        def register(function: ArrayFunction) -> ArrayFunction:
            def compute(*args: Any) -> Array:
                result = function(*args) if getattr(args[0], "size", -1) > above else None
                return forward(*args) if result is None else result

            self.compute = compute
            return function

        return register

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        if self.is_users or kwargs:  # The user's may have defaults and keywords.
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
