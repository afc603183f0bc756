"""From "the numbers differ" to the op that is at fault.

A gradient is right if each op's rule is right and no value bypasses the graph. So when the whole
function disagrees with its differences, as even a right one does at a kink or in float32, we check
those two things.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from .. import ops
from ..common.packages import Line, users_line
from ..core.tensor import array_of
from ..functions import Tensor
from ..ops import Array
from . import detached, diagnosis, mistakes, ties
from .comparison import Comparison, Finding
from .report import NOT_DETERMINISTIC, VALUE_NOT_FINITE, GradcheckError, headline, report
from .subject import EPS32, EPS64, Settings, TensorFunction, subject_of
from .tape import ON_SYMMETRIC_MATRICES, OpCall, Tape


@dataclass
class Search:
    function: TensorFunction
    point: list[Array]
    labels: Sequence[tuple[int | None, str]]  # Each input's position in the call, and its name.
    settings: Settings
    reset: Callable[[], None] = lambda: None
    frozen: dict[int, Array] = field(default_factory=dict)

    def run(self) -> GradcheckError | None:
        subject = subject_of(self.function, self.point, self.settings)
        subject.frozen, value = self.frozen, subject.value
        whole = Comparison(subject, self.settings)
        usable = not np.isnan(value).any() and (whole.live.any() or not value.size)
        if usable and whole.agrees():
            return None
        tape = Tape(self.function, self.point, self.reset)
        repeats = [subject.evaluate(self.point) for _ in range(4)]
        if not np.allclose(repeats, value, 0, self.settings.nondet_tol, equal_nan=True):
            return self._find_randomness(tape)
        if not usable:
            return self._find_nan(tape)
        if any(array.itemsize < 8 for array in tape.recorded.values()):
            subject.precision = EPS32
        return self._look_inside(tape, whole)

    def _look_inside(self, tape: Tape, whole: Comparison) -> GradcheckError | None:
        fewer = min(self.settings.exhaustive, 256)  # Many checks follow, so sample sooner.
        self.settings = replace(self.settings, eps=None, exhaustive=fewer)
        precision = whole.subject.precision
        replayed = subject_of(tape.replay, self.point, self.settings)
        replayed.frozen = self.frozen
        graph = Comparison(replayed, self.settings)

        error = self._find_op(tape)
        finite = all(np.isfinite(rows).all() for rows in graph.rows)
        if (error.verdict == "undecided") if error else not finite:
            error = self._second_opinion(graph, error)
        leak = detached.find_leak(tape, graph.subject.value)
        if error is not None and error.verdict == "wrong":
            # A rule may make up for a value that was detached on purpose.
            excused = leak is not None and precision == EPS64 and whole.examine() is None
            return None if excused else error
        if leak is not None:
            remainder = replace(replayed, evaluate=partial(detached.bypass, tape), remainder=True)
            missing = Comparison(replace(remainder, precision=precision), self.settings)
            if finding := missing.examine():
                return self._about_input(finding, leak, mistakes.CUT)
        return (
            self._find_interference(tape, whole) or error or self._unexplained(tape, whole, graph)
        )

    def _unexplained(
        self, tape: Tape, whole: Comparison, graph: Comparison
    ) -> GradcheckError | None:
        """Each rule and the chain rule are right, and no value bypasses the graph.

        That proves the gradient if each op depends on its arguments alone, as ours do. The user's
        may not, so the whole must also agree a little way off, where there is no kink or jump.
        Only rounding excuses it there: in float32, or where it misleads about the replay too.
        """
        suspects = [call for call in tape.calls if call.is_users]
        if not suspects or whole.subject.precision == EPS32:
            return None
        finding = whole.wrong_nearby(0) and whole.wrong_nearby(1)
        if finding is None or graph.wrong_nearby(1):
            return None
        names = " or ".join(dict.fromkeys(call.op.name for call in suspects))
        text = (
            "Cannot tell which gradient is wrong: each op is right alone, but the whole is not. "
            f"Does {names} depend on something that is not among its arguments?"
        )
        return report(text, suspects[0].place, None, finding._replace(verdict="undecided"))

    def _find_op(self, tape: Tape) -> GradcheckError | None:
        """Check each op alone, on the values that it met."""
        undecided = None
        for call, point in tape.operands():
            error = self._check_op(tape, call, point)
            if error is not None and error.verdict == "wrong":
                return error
            undecided = undecided or error
        return undecided

    def _check_op(self, tape: Tape, call: OpCall, point: list[Array]) -> GradcheckError | None:
        name = call.op.name
        subject = subject_of(partial(tape.run_alone, call), point, self.settings)
        if call.op is ops.binary_cross_entropy and call.variables[0] == 0:
            subject.frozen[0] = np.isin(point[0], (0, 1))  # There its rule is bounded on purpose.
        comparison = Comparison(subject, self.settings)
        finding = diagnosis.examine(comparison)
        if finding and (finding.verdict != "wrong" or not ties.is_right_nearby(finding)):
            return self._about_op(tape, call, finding)
        if comparison.met_kink and (tied := ties.shared_badly(subject, self.settings)):
            text = f"Wrong gradient from {name} where its inputs tie, and move together."
            rule = call.rule(call.variables[0], self.settings.forward)
            return report(text, call.place, mistakes.TIES, tied, rule, op=name)
        if call.op in ON_SYMMETRIC_MATRICES:
            text = f"The gradient of {name} holds only for symmetric changes: pass (A + A.mT) / 2."
            return report(text, call.place, verdict="undecided", op=name, input=0)
        return None

    def _second_opinion(
        self, graph: Comparison, doubt: GradcheckError | None
    ) -> GradcheckError | None:
        """An op that cannot be judged alone may not matter, or may be the source of a NaN."""
        finding = graph.examine()
        if finding is None:
            return None
        place = Line(doubt.file or "", doubt.line or 0) if doubt else users_line()
        if finding.verdict == "wrong" and not np.isfinite(finding.analytic).all():
            op = doubt.op if doubt else None
            return self._about_input(finding, place, mistakes.NOT_FINITE, op)
        return doubt or self._about_input(finding._replace(verdict="undecided"), place, None)

    def _find_interference(self, tape: Tape, whole: Comparison) -> GradcheckError | None:
        """Ops that are right alone may be wrong together, through a hook or some shared state."""
        hooked = [call for call in tape.calls if any(node.hooks for node in call.outputs)]
        suspects = hooked or [call for call in tape.calls if call.is_users]
        chained = tape.pull_op_by_op(whole.incoming, self.settings)
        expected, got = np.concatenate(chained, None), np.hstack([rows[-1] for rows in whole.rows])
        tolerance = whole.subject.precision**0.45 * np.abs(expected).max()
        if np.allclose(got, expected, 0, tolerance) or not (finding := whole.examine()):
            return None
        if not suspects:
            return self._about_input(finding, users_line(), None)
        names = {call.op.name for call in suspects}
        op = names.pop() if len(names) == 1 and not hooked else None
        mistake = mistakes.HOOK if hooked else mistakes.SHARED_STATE
        return self._about_input(finding, suspects[0].place, mistake, op)

    def _find_randomness(self, tape: Tape) -> GradcheckError:
        other = tape.again(self.point)
        for ours, theirs in zip(tape.calls, other.calls):
            a, b = tape.recorded[ours.outputs[0]], other.recorded[theirs.outputs[0]]
            if not np.array_equal(a, b, equal_nan=True):
                op = ours.op.name if ours.is_function else None
                return report(NOT_DETERMINISTIC, ours.place, mistakes.RANDOM, op=op)
        return report(NOT_DETERMINISTIC, users_line(), mistakes.RANDOM)

    def _find_nan(self, tape: Tape) -> GradcheckError:
        spoiled = (c for c in tape.calls if not np.isfinite(tape.recorded[c.outputs[0]]).all())
        place = next((call.place for call in spoiled), users_line())
        return report(VALUE_NOT_FINITE, place, verdict="undecided")

    def _about_op(self, tape: Tape, call: OpCall, finding: Finding) -> GradcheckError:
        def label(position: int) -> str:
            text = f"input {position}" + "".join(f" ({n})" for n in call.names[position:][:1])
            if call.args[position] in tape.inputs:
                source = self.labels[tape.inputs.index(call.args[position])][1]
                text += "" if source.startswith("input ") else f", which is {source}"
            return text

        constants = [array_of(arg) if isinstance(arg, Tensor) else arg for arg in call.args]
        finding, details = diagnosis.diagnose(finding, list(map(label, call.variables)), constants)
        name, position = call.op.name, call.variables[finding.input]
        text = headline(finding, f"{name} for its {label(position)}")
        rule = call.rule(position, self.settings.forward)
        return report(text, call.place, rule=rule, op=name, input=position, **details)

    def _about_input(
        self, finding: Finding, place: Line, mistake: mistakes.Mistake | None, op: str | None = None
    ) -> GradcheckError:
        position, label = self.labels[finding.input]
        text = headline(finding, f"the function for {label}{f', through {op}' if op else ''}")
        return report(text, place, mistake, finding, op=op, input=position)
