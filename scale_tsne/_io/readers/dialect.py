"""A text table's separator, header and decimal mark, judged from its first rows."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .delimited import SEPARATORS, Row, fit_header, split, usual_width, with_width
from .notes import ReadingNotes
from .numbers import MISSING, in_thousands

# Wider than what can be parsed, so that a column of oddly written numbers is refused and not taken
# for text.
_NUMBER_LIKE = re.compile(
    r"[-+\u2212(]?[.,]?\d+([.,\xa0\u202f]\d{3})*([.,]\d+|\.)?([eE][-+]?\d+)?[-)%]?"
)
# How much of the table tells its separator.
_LAST_LINES = 20
_CHARACTERS_PER_LINE = 10_000


class Dialect(NamedTuple):
    separator: str
    decimal: str
    names: Row
    """One for each column: empty where the header gives none; numbers from 1 with no header."""
    annotations: list[Row]
    """Rows of text between the header and the numbers. With genes in rows, they describe cells."""
    first_row: int
    """How many rows of the file come before the numbers."""
    sample: list[Row]
    """The first rows of numbers."""


def number_like(field: str) -> bool:
    return field.isdecimal() or _NUMBER_LIKE.fullmatch(field) is not None


def looks_numeric(fields: Iterable[str]) -> bool:
    votes = [number_like(field) for field in fields if field not in MISSING]
    return 2 * sum(votes) > len(votes)


def find_dialect(lines: list[str], options: ReadOptions, report: ReadingNotes) -> Dialect:
    separator = _separator_of_numbers(lines)
    rows = split(lines, separator)
    width, numeric = _numeric_columns(rows)
    first = _first_row_of_numbers(rows, numeric)
    header = _find_header(rows, first, numeric, width, options.header)
    top = first if header is None else header
    if header == first:
        first += 1
    sample = {at: row for at, row in rows.items() if at >= first}
    if not sample:
        raise InputError(
            "There are no rows of numbers below the header. Check that the export finished."
        )

    titles = [str(at + 1) for at in range(width)] if header is None else rows[header]
    names = fit_header(titles, sample)
    between = [at for at in rows if top < at < first]
    if between and not options.transpose:
        raise InputError(
            f"Row {between[0] + 1}, below the header, does not hold numbers. "
            "Delete it, or pass `transpose=True` if the table has genes in rows."
        )
    annotations = [with_width(rows[at], len(names)) for at in between]
    sample = {at: with_width(row, len(names)) for at, row in sample.items()}
    decimal = options.decimal or _find_decimal(sample, numeric, separator)

    n_skipped = sum(at < top for at in rows)
    report.notes.append(_describe(separator, decimal, header is not None, n_skipped))
    return Dialect(separator, decimal, names, annotations, first, list(sample.values()))


def _describe(separator: str, decimal: str, has_header: bool, n_skipped: int) -> str:
    facts = [f"Table: separated by {SEPARATORS[separator]}"]
    if decimal == ",":
        facts.append("decimal commas")
    if not has_header:
        facts.append("no header")
    if n_skipped:
        facts.append(f"{n_skipped} row(s) above it skipped")
    return ", ".join(facts)


def _separator_of_numbers(lines: list[str]) -> str:
    """The one that gives the most numbers."""
    filled = [line[:_CHARACTERS_PER_LINE] for line in lines if line.strip(",; \t\n")]

    def count_numbers(separator: str) -> int:
        rows = split(filled[-_LAST_LINES:], separator)
        return sum(number_like(field) for row in rows.values() for field in row)

    return max(SEPARATORS, key=count_numbers)


def _numeric_columns(rows: dict[int, Row]) -> tuple[int, list[int]]:
    """The table's width, and the positions of the columns that mostly hold numbers."""
    body = [row for row in rows.values() if any(map(number_like, row))]
    if not body:
        raise InputError(
            "It has no rows of numbers separated by commas, tabs, semicolons or spaces. "
            "Check the export."
        )
    width = usual_width(reversed(body))
    numeric = []
    for at in range(width):
        if looks_numeric(row[at] for row in body if at < len(row)):
            numeric.append(at)
    return width, numeric


def _fields_at(row: Row, columns: list[int]) -> list[str]:
    return [row[at] for at in columns if at < len(row)]


def _first_row_of_numbers(rows: dict[int, Row], numeric: list[int]) -> int:
    for at, row in rows.items():
        filled = filter(None, _fields_at(row, numeric))
        n_values = sum(field in MISSING or number_like(field) for field in filled)
        if 2 * n_values > len(numeric):
            return at
    raise InputError("No column holds numbers. Check that this is the table of values.")


def _find_header(
    rows: dict[int, Row], first: int, numeric: list[int], width: int, stated: bool | None
) -> int | None:
    """The row that names the columns: one above the `first` row of numbers, or that one itself."""
    if stated is False:
        return None
    # Titles, group names and units have fewer distinct fields than the names of the columns.
    above = [at for at, row in rows.items() if at < first and len(row) >= width - 1]
    n_distinct = {at: len(set(rows[at]) - {""}) for at in above}
    best = max(n_distinct, key=n_distinct.__getitem__, default=None)
    if best is not None and 2 * n_distinct[best] > len(numeric):
        return best
    if stated or _numbers_are_names(rows, first, numeric, width):
        return first
    return None


def _numbers_are_names(rows: dict[int, Row], first: int, numeric: list[int], width: int) -> bool:
    """Whether the first row of numbers is the header. Where it may well be, the user must say."""
    row = rows[first]
    if len(row) == width - 1:  # R names all columns but the first
        return True
    rows_below_are_named = all(below[0] for at, below in rows.items() if at > first)
    if row[0] == "" and rows_below_are_named:
        return True
    fields = list(filter(number_like, _fields_at(row, numeric)))
    as_pandas_names_columns = [str(number) for number in range(len(fields))]
    if len(fields) > 2 and fields == as_pandas_names_columns:
        return True

    like_identifiers = all(field.isdecimal() for field in fields) and len(set(fields)) == len(
        fields
    )
    plain = [float(field) for field in fields if re.fullmatch(r"\d+\.?\d*", field)]
    # A rising series, such as times or wavelengths.
    like_a_scale = len(plain) == len(fields) > 6 and plain == sorted(set(plain))
    if like_identifiers or like_a_scale:
        raise InputError(
            f"Row {first + 1} holds numbers that could be values or names. "
            "Pass `header=True` if they name the columns, or `header=False`."
        )
    return False


def _find_decimal(sample: dict[int, Row], numeric: list[int], separator: str) -> str:
    fields = [(at, row[column]) for at, row in sample.items() for column in numeric]
    marked = {}
    n_certain = {}  # numbers in which the mark cannot part thousands
    for mark in ".,":
        marked[mark] = [(at, field) for at, field in fields if mark in field and number_like(field)]
        grouped = re.compile(in_thousands(mark))
        n_certain[mark] = sum(not grouped.fullmatch(field) for _, field in marked[mark])
    if any(n_certain.values()):
        return max(n_certain, key=n_certain.__getitem__)

    doubtful = marked[","]
    if separator == ";":  # where semicolons are the custom, points part thousands
        doubtful += marked["."]
    if doubtful:
        at, field = doubtful[0]
        raise InputError(
            f"{field!r} in row {at + 1} could hold a decimal mark or a thousands mark. "
            "Name the decimal mark: `decimal='.'` or `decimal=','`."
        )
    return "."
