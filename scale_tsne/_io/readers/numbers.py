"""Numbers in the columns that pandas left as text."""

import pandas as pd

from .roles import is_identifier, is_label

MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "null"})


def in_thousands(mark: str) -> str:
    """The pattern of a whole number in groups of three digits."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+"


def parse(column: pd.Series, decimal: str, stated: bool = False) -> pd.Series:
    """NaN where there is no number. A thousands mark is never guessed: the decimal mark must be stated, or follow it.

    pandas' own `thousands` drops the mark wherever it stands, and so would read 1,5 as 15.
    """
    text, other = column.astype(str).str.strip().str.replace("\u2212", "-"), "," if decimal == "." else "."
    marked = text.str.contains(other, regex=False, na=False)
    if marked.any():
        grouped = text.str.fullmatch(rf"{in_thousands(other)}(?:\{decimal}\d*)?", na=False)
        has_decimal = text.str.contains(decimal, regex=False, na=False)
        if not stated and (marked & ~grouped).any() and not has_decimal.any():
            decimal = other  # this column was pasted in from a program with the other mark
        else:
            text = text.str.replace(other, "").where(~marked | (grouped & (has_decimal | stated)), "")
    return pd.to_numeric(text.str.replace(decimal, "."), errors="coerce")


def typed(table: pd.DataFrame, decimal: str) -> pd.DataFrame:
    """A table of text, with numbers where a whole column holds them and their spelling does not matter."""
    columns = {at: _typed(column, decimal) for at, (_, column) in enumerate(table.items())}
    return pd.DataFrame(columns, index=table.index).set_axis(table.columns, axis=1)


def _typed(column: pd.Series, decimal: str) -> pd.Series:
    text = column.map(str.strip, na_action="ignore")
    present = text[text.notna() & ~text.isin(MISSING)].drop_duplicates()
    if present.empty or parse(present.head(10), decimal).isna().any() or parse(present, decimal).isna().any():
        return text
    # Donors 007 and 7 are two donors, and so are 1.10 and 1.1. Doses of 1.0 and 1 are one dose.
    names_things = is_identifier(str(column.name)) or is_label(str(column.name))
    spelled = present.str.fullmatch(r"0\d+|\d{16,}" + r"|\d+[.,]\d+0|\d+[eE]\d+" * names_things).any()
    merged = len(present) < 1000 and not parse(present[~present.str.fullmatch(r"-?\d+[.,]0+")], decimal).is_unique
    return text if spelled or merged else parse(text, decimal)
