"""The error that a failed check raises: a short report, and the same facts as fields."""

import math
from collections.abc import Sequence

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from ..common.packages import Line
from ..ops import Array, Shape
from .comparison import Finding
from .mistakes import Mistake
from .regions import Region
from .survey import terms

NOT_DETERMINISTIC = "The function is not deterministic, so it has no gradient to check."
VALUE_NOT_FINITE = "Cannot tell whether the gradient is right: the function's value is not finite."


class GradcheckError(RuntimeError, AssertionError):
    """A gradient is wrong, or could not be confirmed. A field that does not apply is None."""

    verdict = "wrong"  # Or "undecided".
    op: str | None = None
    input: int | None = None  # Its position among the op's arguments, or else the function's.
    key: tuple[object, ...] | None = None  # The way to it, if it is inside dicts or lists.
    file: str | None = None
    line: int | None = None
    index: Shape | None = None  # Of the worst element of that input.
    analytic: float | None = None
    numeric: float | None = None
    region: Region | None = None
    mistake: str | None = None
    factor: float | None = None  # analytic / numeric, if that is the same everywhere.
    points: tuple[Array, Array, Array] | None = None  # Numeric, analytic, and which disagree.

    def __str__(self) -> str:
        return "\n  ".join(self.args)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw analytic against numeric slopes, and return the axes. Right ones lie on the line."""
        if self.points is None:
            raise ValueError("This check stopped before it had any slopes to plot.")
        numeric, analytic, flagged = self.points
        ax = ax or pyplot.subplots(layout="constrained")[1]
        ax.axline((0, 0), slope=1, color="0.6", linewidth=1, label="analytic = numeric")
        ax.plot(numeric[~flagged], analytic[~flagged], "o", markersize=4, label="agrees")
        ax.plot(numeric[flagged], analytic[flagged], "x", color="tab:red", label=self.verdict)
        ax.set(xlabel="numeric slope", ylabel="analytic slope")
        ax.set_title(self.args[0], parse_math=False, wrap=True, fontsize="medium")
        ax.legend()
        return ax


def report(
    headline: str,
    place: Line,
    mistake: Mistake | None = None,
    finding: Finding | None = None,
    rule: object = None,
    notes: Sequence[str] = (),
    **fields: object,
) -> GradcheckError:
    error = GradcheckError()
    vars(error).update(fields, file=place.file, line=place.number)
    lines = [headline, f"at {place.quoted()}"]
    if code := getattr(rule, "__code__", None):
        lines.append(f"its rule is {code.co_qualname}, at {code.co_filename}:{code.co_firstlineno}")
    if finding is not None:
        error.verdict = finding.verdict
        lines.append(_worst_element(error, finding))
    if error.region is not None:
        lines.append(f"where: only {error.region.text}.")
    if mistake is not None and error.verdict == "wrong":
        error.mistake, error.factor = mistake.kind, mistake.factor
        lines.append(f"likely mistake: {mistake.advice}")
    error.args = (*lines, *notes)
    return error


def headline(finding: Finding, what: str) -> str:
    claim = "forward-mode tangent" if finding.comparison.settings.forward else "gradient"
    if finding.verdict == "wrong":
        return f"Wrong {claim} from {what}."
    return f"Cannot tell whether the {claim} from {what} is right. Try a less extreme input."


def _worst_element(error: GradcheckError, finding: Finding) -> str:
    comparison, (k, row) = finding.comparison, finding.worst
    x, shapes = comparison.subject.point[finding.input], comparison.subject.output_shapes
    error.index = _index(finding.elements[k], x.shape)
    analytic, numeric = finding.analytic[k, row], finding.numeric[k, row]
    output: int | None = row if comparison.by_output and row < len(comparison.weights) else None
    if not (comparison.by_output or comparison.subject.remainder) and finding.verdict == "wrong":
        outputs, claimed, measured, _ = terms(comparison, finding.input, finding.elements[k])
        if not np.allclose(claimed, measured, 1e-5, 0):
            j = np.abs(claimed - measured).argmax()
            output, analytic, numeric = outputs[j], claimed[j], measured[j]
    name = "a weighted sum of the outputs"
    for position, shape in enumerate(shapes):
        if output is not None and 0 <= output < math.prod(shape):
            name = f"output{f' {position}' * (len(shapes) > 1)}{_brackets(_index(output, shape))}"
        output = None if output is None else output - math.prod(shape)
    error.analytic, error.numeric = float(analytic) + 0, float(numeric) + 0
    shown = slice(None, -1 if row < len(comparison.weights) else None)
    error.points = finding.numeric[:, shown], finding.analytic[:, shown], finding.flagged[:, shown]
    margin = finding.margin[k, row]
    doubt = f" ± {margin:.2g}" if margin > 1e-4 * abs(numeric) + 1e-9 else ""
    measure = f"{error.numeric:.7g}{doubt}" if margin < np.inf else "unknown"
    return (
        f"worst element: slope of {name} along input{_brackets(error.index)} = {x[error.index]:.7g}"
        f": analytic {error.analytic:.7g}, numeric {measure}"
    )


def _index(flat: int, shape: Shape) -> Shape:
    return tuple(map(int, np.unravel_index(flat, shape)))


def _brackets(index: Shape) -> str:
    return str(list(index)) if index else ""


def conclude(error: GradcheckError | None, raise_exception: bool = True) -> bool:
    __tracebackhide__ = True
    if error is not None and raise_exception:
        raise error
    return error is None
