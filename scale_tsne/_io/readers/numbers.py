"""Numbers in the columns that pandas left as text."""

import pandas as pd

from .roles import is_identifier, is_label

MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "null"})
_MOST_LABELS = 1000  # a column with as many distinct numbers holds measurements


def in_thousands(mark: str) -> str:
    """The pattern of a whole number in groups of three digits."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+"


def parse(column: pd.Series, decimal: str, stated: bool = False) -> pd.Series:
    """NaN where there is no number.

    A thousands mark is never guessed: the decimal mark must be stated, or follow it. pandas' own
    `thousands` drops the mark wherever it stands, and so would read 1,5 as 15.
    """
    text = column.astype(str).str.strip().str.replace("\u2212", "-")
    other = "," if decimal == "." else "."
    has_other = text.str.contains(other, regex=False, na=False)
    if has_other.any():
        grouped = text.str.fullmatch(rf"{in_thousands(other)}(?:\{decimal}\d*)?", na=False)
        has_decimal = text.str.contains(decimal, regex=False, na=False)
        if not stated and (has_other & ~grouped).any() and not has_decimal.any():
            decimal = other  # this column was pasted in from a program with the other mark
        else:
            parts_thousands = grouped & (has_decimal | stated)
            text = text.str.replace(other, "").where(~has_other | parts_thousands, "")
    return pd.to_numeric(text.str.replace(decimal, "."), errors="coerce")


def typed(table: pd.DataFrame, decimal: str) -> pd.DataFrame:
    """A table of text, with numbers in the columns of numbers whose spelling does not matter."""
    columns = {at: _typed(column, decimal) for at, (_, column) in enumerate(table.items())}
    return pd.DataFrame(columns, index=table.index).set_axis(table.columns, axis=1)


def _typed(column: pd.Series, decimal: str) -> pd.Series:
    text = column.map(str.strip, na_action="ignore")
    distinct = text[text.notna() & ~text.isin(MISSING)].drop_duplicates()
    if distinct.empty:
        return text
    for fields in (distinct.head(10), distinct):  # the first few settle most columns of text
        if parse(fields, decimal).isna().any():
            return text
    if _spelling_matters(str(column.name), distinct, decimal):
        return text
    return parse(text, decimal)


def _spelling_matters(title: str, distinct: pd.Series, decimal: str) -> bool:
    """Donors 007 and 7 are two donors, and so are 1.10 and 1.1. Doses of 1.0 and 1 are one dose."""
    lost_in_a_number = r"0\d+|\d{16,}"
    if is_identifier(title) or is_label(title):
        lost_in_a_number += r"|\d+[.,]\d+0|\d+[eE]\d+"
    if distinct.str.fullmatch(lost_in_a_number).any():
        return True
    if len(distinct) >= _MOST_LABELS:
        return False
    whole_with_zeros = distinct.str.fullmatch(r"-?\d+[.,]0+")
    return not parse(distinct[~whole_with_zeros], decimal).is_unique
