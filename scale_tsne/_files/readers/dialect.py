"""Where the numbers are in a text table, judged from its first rows: separator, header and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ..._errors import InputError
from ..._options.reading import ReadOptions
from .numbers import MISSING, in_thousands

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", " ": "spaces"}

# Wider than what can be parsed, so that a column of oddly written numbers is refused and not taken for text.
_NUMBER_LIKE = re.compile(r"[-+\u2212(]?[.,]?\d+([.,\xa0\u202f]\d{3})*([.,]\d+|\.)?([eE][-+]?\d+)?[-)%]?")

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str
    names: Row
    """One for each column; empty where the header gives none."""
    has_header: bool
    title_rows: int
    """How many rows that are not empty come before the table."""
    annotations: list[Row]
    """Rows of text between the header and the numbers. With genes in rows, they describe the cells."""
    first_row: int
    """How many rows of the file come before the numbers."""
    sample: list[Row]
    """The first rows of numbers, at full width."""


def number_like(field: str) -> bool:
    return field.isdecimal() or _NUMBER_LIKE.fullmatch(field) is not None


def holds_numbers(fields: Iterable[str]) -> bool:
    votes = [number_like(field) for field in fields if field not in MISSING]
    return 2 * sum(votes) > len(votes)


def too_many_fields(row: int) -> InputError:
    return InputError(f"Row {row} has more fields than there are columns. Correct it, or put its text in quotes.")


def find_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    separator = max(SEPARATORS, key=lambda mark: _count_numbers(lines[-20:], mark))
    if not _count_numbers(lines, separator):
        raise InputError(
            "There are no rows of numbers separated by commas, tabs, semicolons or spaces. Check the export."
        )
    rows = {at: row for at, row in enumerate(split(lines, separator)) if any(row)}
    width = Counter(len(row) for row in reversed(rows.values()) if any(map(number_like, row))).most_common(1)[0][0]
    padded = {at: row + [""] * (width - len(row)) for at, row in rows.items()}
    body = [row for row in padded.values() if any(map(number_like, row))]
    numeric = [column for column in range(width) if holds_numbers(row[column] for row in body)]

    def is_data(row: Row) -> bool:
        fields = [row[column] for column in numeric]
        return 2 * sum(field != "" and (field in MISSING or number_like(field)) for field in fields) > len(fields)

    first = next((at for at, row in padded.items() if is_data(row)), None)
    if first is None:
        raise InputError("No column holds numbers. Check that this is the table of values.")
    header = _find_header(rows, first, numeric, width, options.header)
    if header == first:
        first += 1
    sample = {at: row for at, row in padded.items() if at >= first}
    if not sample:
        raise InputError("There are no rows of numbers below the header. Check that the export finished.")
    names = [""] * width if header is None else _fit_header(rows[header], list(sample.values()), width)
    for at, row in sample.items():
        if len(row) > len(names):
            raise too_many_fields(at + 1)
    between = [at for at in rows if header is not None and header < at < first]
    if between and not options.transpose:
        raise InputError(
            f"Row {between[0] + 1}, below the header, does not hold numbers. "
            "Delete it, or pass `transpose=True` if the table has genes in rows."
        )
    return Dialect(
        separator=separator,
        decimal=options.decimal or _find_decimal(sample, numeric, separator),
        names=names,
        has_header=header is not None,
        title_rows=sum(at < (first if header is None else header) for at in rows),
        annotations=[padded[at] + [""] * (len(names) - width) for at in between],
        first_row=first,
        sample=[row + [""] * (len(names) - len(row)) for row in sample.values()],
    )


def split(lines: list[str], separator: str) -> list[Row]:
    return [[field.strip() for field in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def _count_numbers(lines: list[str], separator: str) -> int:
    return sum(number_like(field) for row in split([line[:10_000] for line in lines], separator) for field in row)


def _find_header(rows: dict[int, Row], first: int, numeric: list[int], width: int, stated: bool | None) -> int | None:
    if stated is False:
        return None
    # Titles, group names and units have fewer distinct fields than the names of the columns.
    distinct = {at: len(set(row) - {""}) for at, row in rows.items() if at < first and len(row) >= width - 1}
    best = max(distinct, key=distinct.__getitem__, default=None)
    if best is not None and 2 * distinct[best] > len(numeric):
        return best
    row = rows[first]
    if stated or len(row) == width - 1 or (row[0] == "" and all(rest[0] for at, rest in rows.items() if at > first)):
        return first
    fields = [row[column] for column in numeric if column < len(row) and number_like(row[column])]
    if len(fields) > 2 and fields == [str(number) for number in range(len(fields))]:  # as pandas names columns
        return first
    identifiers = all(field.isdecimal() for field in fields) and len(set(fields)) == len(fields)
    plain = [float(field) for field in fields if re.fullmatch(r"\d+\.?\d*", field)]
    scale = len(plain) == len(fields) > 6 and plain == sorted(set(plain))  # such as times or wavelengths
    if identifiers or scale:
        raise InputError(
            f"Row {first + 1} holds numbers that could be values or names. "
            "Pass `header=True` if they name the columns, or `header=False`."
        )
    return None


def _fit_header(header: Row, sample: list[Row], width: int) -> Row:
    if header[0].startswith("#") and header[0] != "#":  # NumPy writes the header as a comment
        header = [header[0].lstrip("# "), *header[1:]]
    elif header[0] == "#" and len(header) == width + 1:
        header = header[1:]
    if len(header) >= width:
        return header
    # R leaves out the name of the first column; other programs end each row of numbers with a separator.
    return ["", *header] if any(row[width - 1] for row in sample) else [*header, ""]


def _find_decimal(sample: dict[int, Row], numeric: list[int], separator: str) -> str:
    fields = [(at, row[column]) for at, row in sample.items() for column in numeric]
    marked = {mark: [(at, field) for at, field in fields if mark in field and number_like(field)] for mark in ".,"}
    plain = {mark: sum(not re.fullmatch(in_thousands(mark), field) for _, field in marked[mark]) for mark in ".,"}
    if any(plain.values()):
        return max(plain, key=plain.__getitem__)
    for at, field in marked[","] + (marked["."] if separator == ";" else []):
        raise InputError(
            f"{field!r} in row {at + 1} could hold a decimal mark or a thousands mark. "
            "Name the decimal mark: `decimal='.'` or `decimal=','`."
        )
    return "."
