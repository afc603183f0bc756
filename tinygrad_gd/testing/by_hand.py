"""`check_gradient`: the gradient check for a formula in plain NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..common.packages import users_line
from ..ops import Array
from . import mistakes
from .comparison import Comparison
from .report import GradcheckError, conclude, report
from .search import headline
from .subject import EPS32, EPS64, Settings, Subject


def check_gradient(f: Callable[[Any], Any], grad_f: Callable[[Any], Any], x: Any) -> bool:
    """Check a NumPy function against its hand-derived gradient at x.

    If `f` returns an array, `grad_f` gives the Jacobian, or each slope of an elementwise `f`.

    >>> check_gradient(lambda w: w @ w, lambda w: 2 * w, [1.0, -3.0])
    True
    """
    __tracebackhide__ = True
    with np.errstate(all="ignore"):
        return conclude(_check_gradient(f, grad_f, np.array(getattr(x, "_array", x), np.float64)))


def _check_gradient(
    f: Callable[[Any], Any], grad_f: Callable[[Any], Any], x: Array
) -> GradcheckError | None:
    name = getattr(grad_f, "__name__", "grad_f").replace("<lambda>", "grad_f")
    fail = partial(report, place=users_line(), op=name, input=0)
    value, claimed = np.asarray(f(x.copy())), np.asarray(grad_f(x.copy()), np.float64)
    if not np.isfinite(value).all():
        return fail(
            "Cannot tell whether the gradient is right: f(x) is not finite.", verdict="undecided"
        )
    if not all(np.array_equal(f(x.copy()), value) for _ in range(4)):
        return fail(
            "f is not deterministic, so it has no gradient to check.", mistake=mistakes.RANDOM
        )
    elementwise = value.size > 1 and claimed.shape == value.shape == x.shape
    expected = (*value.shape, *x.shape) if value.size > 1 else x.shape
    if not elementwise and claimed.shape not in (expected, value.shape + x.shape):
        mistake = mistakes.from_shapes(claimed.shape, expected)
        return fail(
            f"{name} returns shape {claimed.shape}, but must return {expected}.", mistake=mistake
        )

    def pull(weights: Array) -> list[Array]:
        return [
            weights * claimed.ravel() if elementwise else weights @ claimed.reshape(value.size, -1)
        ]

    def evaluate(point: list[Array]) -> Array:
        return np.asarray(f(point[0].copy()), np.float64).ravel()

    precision = EPS32 if value.dtype == np.float32 else EPS64
    subject = Subject([x], evaluate([x]), [value.shape], evaluate, pull, precision)
    comparison = Comparison(subject, Settings())
    finding = comparison.examine()
    if finding is None:
        return None
    mistake = mistakes.diagnose(comparison, finding) if finding.verdict == "wrong" else None
    return fail(
        headline(finding, name),
        mistake=mistake,
        rule=grad_f,
        evidence=(comparison, finding),
        verdict=finding.verdict,
    )
