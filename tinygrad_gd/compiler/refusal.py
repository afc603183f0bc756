"""Why a step has to run as Python."""

from typing import NamedTuple

from ..common.packages import Line


class Refusal(NamedTuple):
    deed: str  # Completes "the step ...".
    remedy: str
    line: Line | None = None

    def __str__(self) -> str:
        where = f" at {self.line}" if self.line else ""
        return f"the step {self.deed}{where}. {self.remedy}"
