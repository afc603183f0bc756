"""A primitive whose gradients share their work, with each other and with the forward pass."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature

from .primitives import Array, ArrayFunction, Primitive


class Fused(Primitive):
    """Its function returns the result, and then whatever else the gradients can use again."""

    backward: ArrayFunction

    def __init__(self, whole: ArrayFunction) -> None:
        super().__init__(functools.wraps(whole)(lambda *args: whole(*args)[0]))
        self.whole = whole

    def gradient_of(self, *arguments: str) -> Callable[[ArrayFunction], ArrayFunction]:
        """Register one function for the gradients of these leading arguments.

        It takes `grad`, a truth value for each argument, the arguments, and the rest of what
        `whole` returned. It returns the gradients that those truth values ask for.
        """

        def register(backward: ArrayFunction) -> ArrayFunction:
            self.backward = backward
            for argument in arguments:
                self.gradient(argument)(self._rule_alone(argument))
            return backward

        return register

    def _rule_alone(self, argument: str) -> ArrayFunction:
        """Return an ordinary rule, for the tools that look at one gradient at a time."""
        needs = tuple(name == argument for name in self.signature.parameters)

        @functools.wraps(self.backward)
        def rule(grad: Array, *args: Array) -> Array:
            return self.backward(grad, needs, *args, *self.whole(*args)[1:])[0]

        first = Parameter("grad", Parameter.POSITIONAL_OR_KEYWORD)
        vars(rule)["__signature__"] = Signature([first, *self.signature.parameters.values()])
        return rule
