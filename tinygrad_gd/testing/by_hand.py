"""`check_gradient` and `check_backward`: checks for derivatives that were worked out by hand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..common.packages import users_line
from ..common.trees import DICTS, leaves, rebuild
from ..ops import Array
from . import diagnosis, mistakes
from .arguments import Arguments, like, to_floats, to_numpy
from .comparison import Comparison
from .report import NOT_DETERMINISTIC, VALUE_NOT_FINITE, GradcheckError, conclude, headline, report
from .subject import EPS32, EPS64, Settings, Subject, unflatten


def check_gradient(
    f: Callable[[Any], Any], grad_f: Callable[[Any], Any] | None = None, x: object = None
) -> bool:
    """Check a function against its hand-derived gradient at x: an array, or a dict or list of them.

    With `grad_f=None`, `f` returns `(loss, gradients)`. If `f` returns an array, `grad_f` gives the
    Jacobian, or each slope of an elementwise `f`.

    >>> check_gradient(lambda w: w @ w, lambda w: 2 * w, [1.0, -3.0])
    True
    >>> check_gradient(lambda p: (p["w"] ** 3, {"w": 3 * p["w"] ** 2}), None, {"w": 2.0})
    True
    """
    __tracebackhide__ = True
    if x is None or not (grad_f is None or callable(grad_f)):
        raise TypeError("Call check_gradient(f, grad_f, x), or check_gradient(f, None, x).")

    def forward(x: Any) -> tuple[Any, Any]:
        result = f(x)
        is_pair = isinstance(result, tuple) and len(result) == 2
        if grad_f is None and not is_pair:
            raise TypeError("With grad_f=None, f must return the pair (loss, gradients).")
        if grad_f is not None and is_pair and (isinstance(result[1], DICTS) or np.ndim(result[1])):
            raise TypeError("f returns a pair. If that is (loss, gradients), pass grad_f=None.")
        return (to_numpy(result), None) if grad_f else (to_numpy(result[0]), result[1])

    arguments = Arguments(f, (x,))

    def run(point: list[Array]) -> tuple[Any, Callable[[Any], list[Any]]]:
        value, gradients = forward(*arguments.at(point))
        return value, lambda _: [grad_f(*arguments.at(point)) if grad_f else gradients]

    return conclude(ByHand(run, arguments, True).check(grad_f or f, "grad_f" if grad_f else "f"))


def check_backward(forward: Callable[..., Any], backward: Callable[..., Any], *inputs: Any) -> bool:
    """Check a layer: `forward(*inputs)` returns `(out, cache)`, and `backward(grad, cache)` a
    gradient for each input. Labels and options need none.

    With several outputs, these are `(h, c, cache)` and `backward(grad_h, grad_c, cache)`.

    >>> check_backward(lambda x: (np.sin(x), x), lambda grad, x: grad * np.cos(x), np.ones(3))
    True
    """
    __tracebackhide__ = True

    arguments = Arguments(forward, inputs)

    def run(point: list[Array]) -> tuple[Any, Callable[[Any], list[Any]]]:
        result = forward(*arguments.at(point))
        if not (isinstance(result, tuple | list) and len(result) >= 2):
            raise TypeError("forward must return (out, cache), even if the cache is None.")
        return result[:-1], lambda grads: arguments.one_each(backward(*grads, result[-1]))

    return conclude(ByHand(run, arguments, False).check(backward, "backward"))


def _weighted_rows(weights: Array, jacobian: Array, x: Array) -> Array:
    """An elementwise function's Jacobian may be given as its diagonal."""
    is_whole = jacobian.size == len(weights) * x.size
    return weights @ jacobian.reshape(len(weights), -1) if is_whole else weights * jacobian.flat


@dataclass
class ByHand:
    # Returns the outputs, and a function from their gradients to one gradient an argument.
    run: Callable[[list[Array]], tuple[Any, Callable[[Any], list[Any]]]]
    arguments: Arguments
    gives_jacobians: bool  # If so, that function ignores what it is given.

    def evaluate(self, point: list[Array]) -> Array:
        outputs = leaves(self.run(point)[0])
        return np.concatenate(list(map(to_floats, outputs)), None)

    def backward(self, point: list[Array], weights: Array | None = None) -> list[Any]:
        outputs, backward = self.run(point)  # Afresh, since a backward may write to its cache.
        shapes = [to_numpy(out).shape for out in leaves(outputs)]
        grads = map(np.ones, shapes) if weights is None else unflatten(weights, shapes)
        return backward(rebuild(outputs, map(like, leaves(outputs), grads)))

    def claims(self, point: list[Array], weights: Array | None = None) -> list[Array]:
        gradients = self.backward(point, weights)
        return [entry.gradient_in(gradients) for entry in self.arguments.checked]

    def subject(self, point: list[Array]) -> Subject:
        outputs = [to_numpy(out) for out in leaves(self.run(point)[0])]
        value = np.concatenate(outputs, None, dtype=np.float64)
        jacobians = self.claims(point) if self.gives_jacobians else []

        def pull(weights: Array) -> list[Array]:
            if not jacobians:
                return [claim.astype(np.float64) for claim in self.claims(point, weights)]
            return [_weighted_rows(weights, J, x) for J, x in zip(jacobians, point)]

        seen = [
            entry.original if entry.in_place else self.arguments.convert(entry.original, x)
            for entry, x in zip(self.arguments.checked, point)
        ]
        is_narrow = any(to_numpy(x).dtype == np.float32 for x in (*outputs, *seen))
        shapes, precision = [out.shape for out in outputs], EPS32 if is_narrow else EPS64
        return Subject(point, value, shapes, self.evaluate, pull, self.subject, precision)

    def check(self, rule: Callable[..., Any], name: str) -> GradcheckError | None:
        name = getattr(rule, "__name__", name).replace("<lambda>", name)
        fail = partial(report, place=users_line(), rule=rule, op=name)
        with self.arguments.restoring():
            self.arguments.first_call(self.backward)
            point = self.arguments.point()
            error = self._refuse(point, name, fail) or self._compare(point, name, fail)
            self.run(point)  # A function that stores its argument in a model leaves the right one.
        return error

    def _refuse(
        self, point: list[Array], name: str, fail: Callable[..., GradcheckError]
    ) -> GradcheckError | None:
        """Report what makes the numbers not worth comparing."""
        value, claims = self.evaluate(point), self.claims(point)
        if np.isnan(value).any() or not np.isfinite(value).any():
            return fail(VALUE_NOT_FINITE, verdict="undecided")
        if not all(np.array_equal(self.evaluate(point), value) for _ in range(4)):
            return fail(NOT_DETERMINISTIC, mistake=mistakes.RANDOM)
        shape = self.run(point)[0].shape if self.gives_jacobians else ()
        repeated = self.claims(point)
        for entry, x, claim, again in zip(self.arguments.checked, point, claims, repeated):
            if claim is None:
                text = f"{name} returns no gradient for {entry.name}. If it needs none, keep it"
                return fail(f"{text} out of the arguments, as with a lambda.", **entry.fields)
            expected = x.shape if value.size == 1 else shape + x.shape
            is_elementwise = claim.shape == shape == x.shape
            if claim.shape not in (expected, shape + x.shape) and not is_elementwise:
                text = f"{name} returns shape {claim.shape} for {entry.name}, but must return"
                mistake = mistakes.from_shapes(claim.shape, expected)
                return fail(f"{text} {expected}.", mistake=mistake, **entry.fields)
            if mistakes.differ(claim, again):
                text = f"Wrong gradient from {name} for {entry.name}."
                return fail(text, mistake=mistakes.UNSTEADY, **entry.fields)
        return None

    def _compare(
        self, point: list[Array], name: str, fail: Callable[..., GradcheckError]
    ) -> GradcheckError | None:
        self.arguments.find_closures(self.evaluate)
        # A gradient that was added up in float32 has errors in proportion to its largest terms.
        narrow = [c[np.isfinite(c)] for c in self.claims(point) if c.dtype == np.float32]
        atol = 16 * EPS32 * float(np.abs(np.concatenate([[0], *narrow])).max())
        finding = diagnosis.examine(Comparison(self.subject(point), Settings(atol=atol)))
        if finding is None:
            return None
        names, constants = [e.name for e in self.arguments.checked], leaves(self.arguments.given)
        finding, details = diagnosis.diagnose(finding, names, constants)
        entry = self.arguments.checked[finding.input]
        if entry.is_ignored and not entry.in_place:
            text = (
                f"Cannot tell: the function ignores its argument {entry.name}, and the original "
                "cannot be moved in place. Use the argument, or make it a writable array of floats."
            )
            return fail(text, verdict="undecided", **entry.fields)
        is_alone = self.gives_jacobians and len(entry.path) == 1
        text = headline(finding, name if is_alone else f"{name} for {entry.name}")
        return fail(text, **entry.fields, **details)
