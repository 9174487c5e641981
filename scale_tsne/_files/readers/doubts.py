"""Signs that a table is not what it seems: a long table, a row of totals, a mark for missing values."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from ..._errors import InputError
from .report import Report
from .roles import names_cells, names_genes, words

_SUMMARY = re.compile(r"(grand |col(umn)? )?(total|sum|mean|average|median)s?( counts)?")
_MARKS = {10.0**digits - 1 for digits in range(3, 8)} | {2.0**31, 2.0**32}  # -999, and integers' limits in float32


def check_not_long(values: np.ndarray, features: Sequence[str], rest: pd.DataFrame, report: Report) -> None:
    """A long table has few columns of values, and two columns that repeat and are cell and gene, or a key together."""
    if len(features) > 3 or len(values) < 20:
        return
    columns = [(str(name), column.to_numpy()[:100_000]) for name, column in rest.items()]
    if triplets := len(features) + len(columns) == 3 and not (values[:100_000, :-1] % 1).any():  # as R's i, j, x
        columns += [(name, values[:100_000, at]) for at, name in enumerate(features[:-1])]
    coded = [(name, pd.factorize(column)[0] + 1) for name, column in columns]
    repeating = [(name, codes) for name, codes in coded if 2 <= codes.max() <= len(codes) / 2][:20]
    for (one, these), (other, those) in combinations(repeating, 2):
        named = (names_genes(one) and names_cells(other)) or (names_cells(one) and names_genes(other))
        if named or len(np.unique(these * (those.max() + 1) + those)) == len(these):
            message = (
                f"The table seems to be in long form, with one row for each {one!r} and {other!r}. "
                "Pivot it to one row for each cell and one column for each feature (pandas: pivot; R: pivot_wider)."
            )
            if len(features) == 1 or (not triplets and (names_genes(one) or names_genes(other))):
                raise InputError(f"{message} To embed these rows as they are, name the features with `columns`.")
            report.warnings.append(message)
            return


def check_not_spot_positions(values: np.ndarray) -> None:
    """Space Ranger's older list has no header: a flag, a row and a column on a honeycomb, and two pixel coordinates."""
    if values.shape[1] != 5 or len(values) < 30:
        return
    flag, row, column = values[:, :3].T
    on_the_slide = ((row >= 0) & (row < 128) & (column >= 0) & (column < 224) & ((row + column) % 2 == 0)).all()
    if on_the_slide and np.isin(flag, (0, 1)).all() and len(np.unique(row * 224 + column)) == len(values):
        raise InputError(
            "The table seems to hold the positions of Visium spots, and nothing that was measured. Pass the file of "
            "counts. To embed these rows as they are, name the features with `columns`."
        )


def ends_in_totals(values: np.ndarray, rest: pd.DataFrame) -> bool:
    """Sums alone prove nothing: those of centred columns are near zero, as a real cell may be."""
    if len(values) < 3:
        return False
    last, above = values[-1], values[:-1]
    totals = above.sum(axis=0, dtype=np.float64)
    if not np.allclose(last, totals, rtol=1e-4, atol=0.01):
        return False
    beyond_all = np.abs(last) > 2 * np.maximum(above.max(axis=0), -above.min(axis=0)) + 0.1
    return _summary_label(rest, -1) is not None or (len(values) > 10 and int(beyond_all.sum()) > 2)


def check_summary_rows(rest: pd.DataFrame, report: Report) -> None:
    rows = sorted({0, *range(max(len(rest) - 3, 0), len(rest))}) if len(rest) else []
    for label in filter(None, (_summary_label(rest, row) for row in rows)):
        report.warnings.append(f"The row {label!r} is read like any other. If it sums up the table, delete it.")


def _summary_label(rest: pd.DataFrame, row: int) -> str | None:
    for at, field in enumerate(rest.iloc[row]):
        if isinstance(field, str) and _SUMMARY.fullmatch(words(field)) and (rest.iloc[:, at] == field).sum() == 1:
            return field
    return None


def check_marks(values: np.ndarray, names: Sequence[str], rows: Sequence[str], tamed: bool, report: Report) -> None:
    """Programs that cannot write "missing" write a number far from all others. `tamed`: arcsinh will shrink it."""
    for at in (int(values.argmax()), int(values.argmin())):
        mark = values.flat[at]
        size = abs(float(mark))
        if not (size in _MARKS or 1e9 <= size < np.inf):
            continue
        inside = values < min(mark, 1e30) if mark > 0 else values > max(mark, -1e30)
        others = float(values.max(where=inside, initial=0) if mark > 0 else -values.min(where=inside, initial=0))
        usual = 2 * np.count_nonzero(np.abs(values) >= min(size, 1e30)) > np.count_nonzero(values) and size >= 1e9
        if usual or size < others * (10 if size in _MARKS else 1e4):
            continue
        row, column = divmod(at, values.shape[1])
        message = (
            f"Column {names[column]!r} holds {mark:.7g} for {rows[row]!r}, far from all other values, as a mark for a "
            "missing value is. Correct or delete such rows, or set the column aside with `exclude_columns`."
        )
        if size >= 1e30 and not tamed:
            raise InputError(message)
        report.warnings.append(message)
