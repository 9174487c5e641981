"""Where the numbers are in a text table, judged from its first rows: separator, header and decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .delimited import SEPARATORS, Row, fit_header, split
from .notes import Report
from .numbers import MISSING, in_thousands

# Wider than what can be parsed, so that a column of oddly written numbers is refused and not taken for text.
_NUMBER_LIKE = re.compile(r"[-+\u2212(]?[.,]?\d+([.,\xa0\u202f]\d{3})*([.,]\d+|\.)?([eE][-+]?\d+)?[-)%]?")


class Dialect(NamedTuple):
    separator: str
    decimal: str
    names: Row
    """One for each column; empty where the header gives none, and numbers from 1 where there is no header."""
    annotations: list[Row]
    """Rows of text between the header and the numbers. With genes in rows, they describe the cells."""
    first_row: int
    """How many rows of the file come before the numbers."""
    sample: list[Row]
    """The first rows of numbers."""


def number_like(field: str) -> bool:
    return field.isdecimal() or _NUMBER_LIKE.fullmatch(field) is not None


def holds_numbers(fields: Iterable[str]) -> bool:
    votes = [number_like(field) for field in fields if field not in MISSING]
    return 2 * sum(votes) > len(votes)


def find_dialect(lines: list[str], options: ReadOptions, report: Report) -> Dialect:
    def count_numbers(mark: str) -> int:
        rows = split([line[:10_000] for line in lines if line.strip(",; \t\n")][-20:], mark)
        return sum(number_like(field) for row in rows.values() for field in row)

    rows = split(lines, separator := max(SEPARATORS, key=count_numbers))
    if not (body := [row for row in rows.values() if any(map(number_like, row))]):
        raise InputError("It has no rows of numbers separated by commas, tabs, semicolons or spaces. Check the export.")
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    numeric = [at for at in range(width) if holds_numbers(row[at] for row in body if at < len(row))]

    def is_data(row: Row) -> bool:
        fields = [row[at] for at in numeric if at < len(row) and row[at]]
        return 2 * sum(field in MISSING or number_like(field) for field in fields) > len(numeric)

    if (first := next((at for at, row in rows.items() if is_data(row)), None)) is None:
        raise InputError("No column holds numbers. Check that this is the table of values.")
    header = _find_header(rows, first, numeric, width, options.header)
    top, first = first if header is None else header, first + (header == first)
    if not (sample := {at: row for at, row in rows.items() if at >= first}):
        raise InputError("There are no rows of numbers below the header. Check that the export finished.")
    names = fit_header([str(at + 1) for at in range(width)] if header is None else rows[header], sample)
    padded = {at: (row + [""] * len(names))[: len(names)] for at, row in rows.items()}
    if (between := [at for at in rows if top < at < first]) and not options.transpose:
        raise InputError(
            f"Row {between[0] + 1}, below the header, does not hold numbers. "
            "Delete it, or pass `transpose=True` if the table has genes in rows."
        )
    decimal = options.decimal or _find_decimal({at: padded[at] for at in sample}, numeric, separator)
    skipped = sum(at < top for at in rows)
    facts = {
        "decimal commas": decimal == ",",
        "no header": header is None,
        f"{skipped} row(s) above it skipped": skipped,
    }
    report.notes.append(", ".join([f"Table: separated by {SEPARATORS[separator]}", *filter(facts.get, facts)]))
    return Dialect(separator, decimal, names, [padded[at] for at in between], first, [padded[at] for at in sample])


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
