"""From a pandas frame to features and targets, with the names that errors need."""

from __future__ import annotations  # Or a NamedTuple would import pandas to read its fields.

import re
import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple
lazy import difflib
lazy import unicodedata

import numpy as np
lazy import pandas as pd

from ...common.frames import not_numeric, numbers_in, place
from ...common.packages import users_stack_level
from ...core.dtypes import numpy_dtype
from ...ops import Array


class Names(NamedTuple):
    """What pandas called the rows and columns of one tensor, and the classes that it numbers."""

    rows: pd.Index
    columns: list[Hashable]
    classes: list[Hashable] | None = None


def names_of(table: pd.DataFrame | pd.Series) -> Names:
    return Names(table.index, table.columns.tolist() if table.ndim == 2 else [table.name])


def split_frame(
    frame: pd.DataFrame, target: Hashable | Sequence[Hashable], classes: bool
) -> tuple[list[Array], tuple[Names, Names]]:
    """Return the arrays of the features and of the targets, and their names."""
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise TypeError(
            f"from_frame takes a pandas DataFrame, not a {type(frame).__name__}. Read a file with "
            "pd.read_csv(path), and pass arrays to TensorDataset(X, y)."
        )
    chosen = _target_names(frame.columns, target)
    features, targets = frame.loc[:, ~frame.columns.isin(chosen)], frame[chosen]
    if not features.size:
        raise ValueError(
            f"Beside the target, the frame has {len(frame)} rows and {features.shape[1]} columns. "
            "Check how it was read or filtered."
        )
    if classes and len(chosen) > 1:
        raise ValueError(f"classes=True takes one column of labels, but target is {chosen}.")
    _warn_of_unnamed(features.columns)
    inputs = _floats(features)
    if classes:
        labels, kinds = _labels(targets.iloc[:, 0])
        return [inputs, labels], (names_of(features), Names(frame.index, chosen, kinds))
    outputs = _floats(targets, "If it holds labels, pass classes=True")
    return [inputs, outputs], (names_of(features), names_of(targets))


def _target_names(columns: pd.Index, target: Hashable | Sequence[Hashable]) -> list[Hashable]:
    names = columns.tolist()
    if columns.has_duplicates:
        raise ValueError(
            f"Two columns are named `{columns[columns.duplicated()][0]}`. Rename one, or keep the "
            "first with frame.loc[:, ~frame.columns.duplicated()]."
        )
    is_one = not pd.api.types.is_list_like(target) or (type(target) is tuple and target in names)
    chosen: list[Hashable] = [target] if is_one else list(target)  # type: ignore[arg-type]
    if not chosen or isinstance(target, pd.Series | pd.DataFrame | set):
        raise TypeError(
            "target is the name of a column or a list of names, as in "
            f"from_frame(frame, {names[-1] if names else 'y'!r})."
        )
    for name in chosen:
        if name not in names:
            spellings = {str(known).strip().lower(): known for known in names}
            close = difflib.get_close_matches(str(name).lower(), spellings, 1)
            hint = f"Did you mean {spellings[close[0]]!r}?" if close else ""
            hint = hint or "If those look wrong, check read_csv's sep=, header= and skiprows=."
            shown = ", ".join([*map(repr, names[:20]), *["..."] * (len(names) > 20)])
            raise KeyError(f"The frame has no column {name!r}. It has {shown}. {hint}")
    return chosen


def _warn_of_unnamed(columns: pd.Index) -> None:
    if unnamed := [name for name in columns if re.fullmatch(r"Unnamed: \d+", str(name))]:
        warnings.warn(
            f"Column `{unnamed[0]}` had no name in its file, and becomes a feature. If it only "
            f"numbers the rows, remove it with frame = frame.drop(columns={unnamed}).",
            stacklevel=users_stack_level(),
        )


def _floats(frame: pd.DataFrame, remedy: str | None = None) -> Array:
    array = np.empty(frame.shape, numpy_dtype(None))
    for number, (_, column) in enumerate(frame.items()):
        if column.dtype == "category":  # Its values name things, even if they are numbers.
            raise not_numeric(column, remedy)
        _check_complete(column)
        with np.errstate(over="ignore"):
            values = numbers_in(column, remedy).astype(array.dtype)
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            raise ValueError(
                f"The value {column.iloc[row]} in {place(frame.index, row, column.name)} is not a "
                f"finite {array.dtype}. Drop such rows, or scale the column down."
            )
        array[:, number] = values
    return array


def _labels(column: pd.Series) -> tuple[Array, list[Hashable]]:
    """Number the classes in sorted order, or those of a categorical column in its own."""
    _check_complete(column)
    labels = column.astype("category").cat
    _warn_of_lookalikes(labels.categories.tolist(), column.name)
    return labels.codes.to_numpy(np.int64, copy=True), labels.categories.tolist()


def _warn_of_lookalikes(classes: list[Hashable], column: Hashable) -> None:
    first: dict[str, str] = {}
    for name in (name for name in classes if isinstance(name, str)):
        plain = unicodedata.normalize("NFKC", name).strip().lower()
        if first.setdefault(plain, name) != name:
            warnings.warn(
                f"{first[plain]!r} and {name!r} in column `{column}` become two classes. If they "
                f"are one, use frame[{column!r}].str.normalize('NFKC').str.strip().str.lower().",
                stacklevel=users_stack_level(),
            )
            return


def _check_complete(column: pd.Series) -> None:
    if not (missing := column.isna().to_numpy()).any():
        return
    remedy = "Drop such rows with frame = frame.dropna(), or fill them in with frame.fillna(...)"
    if missing.all():
        remedy = f"Remove the column with frame = frame.drop(columns=[{column.name!r}])"
    where = place(column.index, int(missing.argmax()), column.name)
    raise ValueError(
        f"A value is missing in {where} ({missing.sum():,} of its {len(missing):,} rows). {remedy}."
    )
