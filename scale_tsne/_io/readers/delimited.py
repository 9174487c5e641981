"""Text files as rows of fields. Those that need hold no number, such as sheets, are read here."""

import bz2
import csv
import gzip
import lzma
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pandas as pd

from scale_tsne._errors import InputError

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", " ": "spaces"}
_OPENERS: dict[str, Callable[..., TextIO]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

Row = list[str]


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    opener = _OPENERS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding=codec) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"This is not {encoding} text. "
            "Save it as UTF-8, or pass `encoding` (Excel: cp1252 or utf-16)."
        ) from None


def split(lines: Iterable[str], separator: str) -> dict[int, Row]:
    """The rows that are not empty, by their numbers from 0."""
    rows = {}
    for at, fields in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True)):
        row = [field.strip() for field in fields]
        if any(row):
            rows[at] = row
    return rows


def read_table_rows(path: Path, encoding: str = "utf-8") -> dict[int, Row]:
    with open_text(path, encoding) as file:
        lines = file.readlines()
    rows = split(lines, _find_separator(lines[-100:]))
    if not rows:
        raise InputError(f"{path.name} is empty. Export or copy it again.")
    return rows


def _find_separator(lines: list[str]) -> str:
    """The one that gives most rows one width. If that is under a third, there is one column."""
    n_rows = {}
    n_alike = {}
    for separator in SEPARATORS:
        widths = Counter(map(len, split(lines, separator).values()))
        n_rows[separator] = widths.total()
        n_alike[separator] = max((n for width, n in widths.items() if width > 1), default=0)
    best = max(n_alike, key=n_alike.__getitem__)
    return best if 3 * n_alike[best] >= n_rows[best] else "\t"


def usual_width(rows: Iterable[Row]) -> int:
    """The commonest number of fields; of several, the first that is met."""
    widths = Counter(map(len, rows))
    return max(widths, key=widths.__getitem__, default=0)


def with_width(row: Row, width: int) -> Row:
    """Cut short, or filled with empty fields."""
    return row[:width] + [""] * (width - len(row))


def fit_header(header: Row, body: dict[int, Row]) -> Row:
    """A name for each column. R leaves out the first, and others end each row with a separator."""
    width = usual_width(body.values())
    # NumPy writes the header as a comment.
    if header[0] == "#" and len(header) > width:
        header = header[1:]
    elif header[0].startswith("#"):
        header = [header[0].lstrip("# ") or "#", *header[1:]]
    if len(header) < width:
        last_is_used = any(any(row[width - 1 :]) for row in body.values())
        header = ["", *header] if last_is_used else [*header, ""]
    for at, row in body.items():
        if any(row[len(header) :]):
            raise too_many_fields(at + 1)
    return header


def text_frame(header: Row, body: dict[int, Row]) -> pd.DataFrame:
    """Empty fields are missing values, and a column with neither a name nor values is left out."""
    header = fit_header(header, body)
    rows = [with_width(row, len(header)) for row in body.values()]
    table = pd.DataFrame(rows, columns=header, dtype=object)
    table = table.mask(table == "")
    has_name = table.columns != ""
    has_values = table.notna().any().to_numpy()
    return table.loc[:, has_name | has_values]


def too_many_fields(row: int) -> InputError:
    return InputError(
        f"Row {row} has more fields than there are columns. Correct it, or put its text in quotes."
    )
