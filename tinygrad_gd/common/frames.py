"""Reading pandas columns as numbers, or saying which pandas call would make them so.

pandas is imported only once a user has handed over one of its objects.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_ROWS_TO_TRY = 1000
# These only choose the advice. A numeral may have a sign, separators, an exponent or a unit.
_DATE = r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}([ T].*)?"
_NUMERAL = r"\W*\d[\d\s.,']*([eE][-+]?\d+| [A-Za-z]{1,3})?\W*"


def place(rows: pd.Index, position: int, column: object) -> str:
    """Name a cell by its labels, which are what the user would write in `.loc[...]`."""
    (label,) = rows[[position]].tolist()
    row = repr(label) if isinstance(label, str) else label
    return f"row {row}" if column is None else f"row {row}, column `{column}`"


def numbers_in(column: pd.Series, remedy: str | None = None) -> NDArray[Any]:
    """Return a column's values, with NaN for the missing ones. `remedy` is one for plain text."""
    values: NDArray[Any] = column.to_numpy()
    if values.dtype.kind in "biuf":
        return values
    if not len(values):
        return np.empty(0)
    if values.dtype != object or pd.api.types.infer_dtype(values) not in _NUMBERS:
        raise not_numeric(column, remedy)
    if (missing := pd.isna(values)).any():
        return np.where(missing, np.nan, values).astype(np.float64)
    values = np.array(values.tolist())
    return values.astype(np.float64) if values.dtype == object else values


def not_numeric(column: pd.Series, remedy: str | None = None) -> TypeError:
    """Name a value that is no number, and the call that would encode its column."""
    known = column.dropna() if column.notna().any() else column
    held = "series" if column.name is None else f"frame[{column.name!r}]"
    kind, culprit = pd.api.types.infer_dtype(known), 0
    if kind.startswith("timedelta"):
        call = f"Count its seconds with {held} = pd.to_timedelta({held}).dt.total_seconds()"
    elif kind == "period":
        call = f"Number its periods with {held} = {held}.astype('int64')"
    elif kind.startswith("date") or _share_matching(known, _DATE) == 1:
        days = f"days = pd.to_datetime({held}); {held} = (days - days.min()).dt.days"
        call = f"Count its days with {days}"
    elif kind != "categorical" and _share_matching(known, _NUMERAL) > 0.5:
        culprit = int(pd.to_numeric(known.astype(str), errors="coerce").isna().to_numpy().argmax())
        call = (
            "It looks like numbers that were read as text. Give read_csv the file's decimal=, "
            f"thousands= or na_values=, or use {held} = pd.to_numeric({held}, errors='coerce'), "
            "which turns what it cannot read into missing values"
        )
    elif column.name is None:
        call = "Encode it with pd.get_dummies(series)"
    else:
        call = remedy or f"Encode it with frame = pd.get_dummies(frame, columns=[{column.name!r}])"
    value, where = known.tolist()[culprit], place(known.index, culprit, column.name)
    return TypeError(
        f"Column {column.name!r} is not numeric: it has dtype {column.dtype}, and {value!r} in "
        f"{where}. {call}."
    )


def _share_matching(column: pd.Series, pattern: str) -> float:
    sample = column.iloc[:_ROWS_TO_TRY].tolist()
    return sum(bool(re.fullmatch(pattern, str(value).strip())) for value in sample) / len(sample)
