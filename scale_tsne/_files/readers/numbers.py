"""Numbers in the columns that pandas left as text."""

import pandas as pd

MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "null"})


def in_thousands(mark: str) -> str:
    """The pattern of a whole number in groups of three digits."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+"


def parse(column: pd.Series, decimal: str, stated: bool = False) -> pd.Series:
    """NaN where there is no number. As in pandas, thousands marks are never guessed: the decimal mark must be stated.

    pandas' own `thousands` drops the mark wherever it stands, and so would read 1,5 as 15.
    """
    text, other = column.astype(str).str.strip(), "," if decimal == "." else "."
    marked = text.str.contains(other, regex=False, na=False)
    if marked.any():
        grouped = text.str.fullmatch(rf"{in_thousands(other)}(?:\{decimal}\d*)?", na=False)
        if not stated and (marked & ~grouped).any() and not text.str.contains(decimal, regex=False, na=False).any():
            decimal = other  # this column was pasted in from a program with the other mark
        else:
            text = text.str.replace(other, "").where(~marked | (grouped & stated), "")
    return pd.to_numeric(text.str.replace(decimal, "."), errors="coerce")


def typed(column: pd.Series, decimal: str) -> pd.Series:
    """Numbers where the whole column holds measurements; whole numbers only if that keeps their spelling (007)."""
    text = column.map(str.strip, na_action="ignore")
    present = text[text.notna() & ~text.isin(MISSING)]
    if present.empty or parse(present.head(10), decimal).isna().any() or parse(present, decimal).isna().any():
        return text
    spelling_matters = present.str.fullmatch(r"0\d+|\d{16,}").any()
    return text if spelling_matters else parse(text, decimal)
