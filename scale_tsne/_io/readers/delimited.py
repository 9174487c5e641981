"""Text files as rows of fields. Those that need hold no number, such as sample sheets, are read here."""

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
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=codec) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"This is not {encoding} text. Save it as UTF-8, or pass `encoding` (Excel: cp1252 or utf-16)."
        ) from None


def split(lines: Iterable[str], separator: str) -> dict[int, Row]:
    """The rows that are not empty, by their numbers from 0."""
    rows = ([field.strip() for field in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return {at: row for at, row in enumerate(rows) if any(row)}


def read_rows(path: Path, encoding: str = "utf-8") -> dict[int, Row]:
    """Split by the mark that gives most rows one width. If that is under a third of them, there is one column."""
    with open_text(path, encoding) as file:
        lines = file.readlines()
    widths = {mark: Counter(map(len, split(lines[-100:], mark).values())) for mark in SEPARATORS}
    alike = {mark: max([0, *(n for width, n in found.items() if width > 1)]) for mark, found in widths.items()}
    best = max(alike, key=alike.__getitem__)
    if not (rows := split(lines, best if 3 * alike[best] >= widths[best].total() else "\t")):
        raise InputError(f"{path.name} is empty. Export or copy it again.")
    return rows


def fit_header(header: Row, body: dict[int, Row]) -> Row:
    """A name for each column. R leaves out the first, and other programs end each row with a separator."""
    width = Counter(map(len, body.values())).most_common(1)[0][0] if body else 0
    if header[0].startswith("#"):  # NumPy writes the header as a comment
        header = (
            header[1:] if header[0] == "#" and len(header) > width else [header[0].lstrip("# ") or "#", *header[1:]]
        )
    if len(header) < width:
        header = ["", *header] if any(any(row[width - 1 :]) for row in body.values()) else [*header, ""]
    for at, row in body.items():
        if any(row[len(header) :]):
            raise too_many_fields(at + 1)
    return header


def text_frame(header: Row, body: dict[int, Row]) -> pd.DataFrame:
    """Empty fields are missing values, and a column with neither a name nor values is left out."""
    header = fit_header(header, body)
    width = len(header)
    rows = [row[:width] + [""] * (width - len(row)) for row in body.values()]
    table = pd.DataFrame(rows, columns=header, dtype=object)
    table = table.mask(table == "")
    return table.loc[:, (table.columns != "") | table.notna().any().to_numpy()]


def too_many_fields(row: int) -> InputError:
    return InputError(f"Row {row} has more fields than there are columns. Correct it, or put its text in quotes.")
