"""What a rule and a formula share: finding a fault, and choosing the input that shows it best."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .comparison import Comparison, Finding
from .mistakes import grows_as_inputs_shrink, name_mistake
from .regions import listed, locate
from .survey import Survey

MOST_SURVEYS = 8
# These are not about a place.
EVERYWHERE = (
    "factor",
    "sign",
    "zero",
    "epsilon",
    "not linear",
    "ignored gradient",
    "not deterministic",
)


def examine(comparison: Comparison) -> Finding | None:
    """Examine the inputs, and look again at any mismatch that was excused."""
    finding, settings = comparison.examine(), comparison.settings
    if finding is not None:
        return finding
    if comparison.forgave and settings.rtol is None and not settings.atol:
        # A rounded constant leaves a slight error, but so does a forgotten eps.
        slight = Comparison(comparison.subject, replace(settings, rtol=1e-8)).examine()
        if slight and slight.verdict == "wrong" and grows_as_inputs_shrink(slight):
            return slight
    if comparison.met_kink and any(map(comparison.is_large, range(len(comparison.rows)))):
        return comparison.wrong_nearby()  # Where many move at once, a kink may hide a fault.
    return None


def diagnose(
    first: Finding, labels: list[str], constants: Sequence[object]
) -> tuple[Finding, dict[str, Any]]:
    """Return the finding to report, and what `report` should say of it.

    One slip often spoils several gradients. A wrong gate spoils all of an LSTM's dx, but only that
    gate's columns of dW, so we take the first input that has a likely mistake or a place.
    """
    if first.verdict != "wrong":
        return first, {"finding": first}
    findings = [
        first if i == first.input else first.comparison.examine_input(i) for i in range(len(labels))
    ]
    wrong = [finding for finding in findings if finding and finding.verdict == "wrong"]
    for finding in wrong[:MOST_SURVEYS]:
        survey = Survey(finding.comparison, finding)
        mistake = name_mistake(finding, survey, constants)
        region = None if mistake and mistake.kind in EVERYWHERE else locate(survey)
        if mistake or region:
            break
    else:
        finding = first
    others = {
        "also wrong": [labels[other.input] for other in wrong if other is not finding],
        "right": [label for label, found in zip(labels, findings) if found is None],
    }
    notes = [f"{heading}: {listed(names)}." for heading, names in others.items() if names]
    return finding, {"finding": finding, "mistake": mistake, "region": region, "notes": notes}
