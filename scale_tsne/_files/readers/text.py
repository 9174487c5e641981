"""CSV, TSV and their relatives, as people and spreadsheets save them."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._errors import InputError
from ..._options.reading import ReadOptions
from .columns import annotation, assemble, choose_features, measured_columns, storable_names
from .dialect import SEPARATORS, Dialect, find_dialect, holds_numbers, split, too_many_fields
from .doubts import check_summary_rows, ends_in_totals
from .numbers import parse, typed
from .report import Report

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_COMMENT = ("#", "!")  # the latter is GEO's
_CHUNK_VALUES = 2**24


def read_text(path: Path, options: ReadOptions, report: Report) -> AnnData:
    try:
        with open_text(path, options) as file:
            dialect = find_dialect(_first_lines(file), options)
        names = dialect.names if dialect.has_header else [str(at + 1) for at in range(len(dialect.names))]
        features = choose_features(names, _measured_columns(dialect, names, options, report), options)
        with open_text(path, options) as file:
            values, rest = _read_body(file, dialect, names, features, options)
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise too_many_fields(int(line[1])) from None
        raise InputError(f"{str(error).split('C error: ')[-1].strip()}. Check the quotes in that row.") from None

    facts = [f"separated by {SEPARATORS[dialect.separator]}"]
    facts += ["decimal commas"] if dialect.decimal == "," else []
    facts += [] if dialect.has_header else ["no header"]
    facts += [f"{dialect.title_rows} row(s) above it skipped"] if dialect.title_rows else []
    if ends_in_totals(values, rest):
        values, rest = values[:-1], rest.iloc[:-1]
        report.decisions.append("The last row holds totals, and is left out")
    check_summary_rows(rest, report)
    report.notes.append(f"Table: {', '.join(facts)}")

    rest = pd.DataFrame({at: typed(rest[at], dialect.decimal) for at in rest}, index=rest.index)
    labels = [names[at] or f"column {at + 1}" for at in features]
    adata = assemble(values, labels, rest.set_axis([names[at] for at in rest], axis=1), options, report)
    for name, row in zip(storable_names([row[0] for row in dialect.annotations]), dialect.annotations, strict=True):
        adata.obs[name] = annotation(pd.Series([row[at] for at in features], index=adata.obs_names))
        report.notes.append(f"Row set aside in obs: {name}")
    return adata


@contextmanager
def open_text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    encoding = "utf-8-sig" if options.encoding.lower() in ("utf-8", "utf8") else options.encoding
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"This is not {options.encoding} text. Save it as UTF-8, or pass `encoding` (Excel: cp1252 or utf-16)."
        ) from None


def _first_lines(file: TextIO) -> list[str]:
    """A hundred, or as few as thirty if they are very long, after the comments at the top."""
    comments: list[str] = []
    while (line := file.readline()).startswith(_COMMENT) and len(comments) < 1000:
        comments.append(line)
    # The last may be the header. If it holds numbers, these are no comments but rows with names such as #1.
    if comments and not any(holds_numbers(split(comments[-1:], mark)[0][1:]) for mark in SEPARATORS):
        comments[:-1] = ["#\n"] * (len(comments) - 1)
    return [*comments, line, *islice(file, 29), *file.readlines(10**6)[:70]]


def _measured_columns(dialect: Dialect, names: list[str], options: ReadOptions, report: Report) -> list[int]:
    numeric = [at for at, fields in enumerate(zip(*dialect.sample, strict=True)) if holds_numbers(fields)]
    whole = [[float(row[at]) if row[at].isdecimal() else np.nan for at in numeric] for row in dialect.sample]
    return measured_columns(names, numeric, np.array(whole), options, report)


def _read_body(
    file: TextIO, dialect: Dialect, names: list[str], features: list[int], options: ReadOptions
) -> tuple[np.ndarray, pd.DataFrame]:
    """The features as float32 and the other columns as text. Chunks keep pandas' wider copies small."""
    others = sorted(set(range(len(names))) - set(features))
    chunks = pd.read_csv(
        file,
        sep=dialect.separator,
        decimal=dialect.decimal,
        skiprows=dialect.first_row,
        header=None,
        names=range(len(names) + 1),  # pandas cuts a chunk's first row short in silence; a spare column shows it
        converters=dict.fromkeys(others, lambda field: field or None),  # dtype= would slow every column of a wide table
        keep_default_na=False,  # "NA" is a fine name for a cell, and "nan" is a gene
        na_values=[""],
        skipinitialspace=True,
        skip_blank_lines=False,  # so that messages can give the row's number
        low_memory=False,
        chunksize=max(_CHUNK_VALUES // len(names), 1),
    )
    blocks, rests = [], []
    for chunk in chunks:
        chunk = chunk.dropna(how="all")
        if 0 in others and (chunk[0] == "!series_matrix_table_end").any():
            chunk = chunk[chunk[0] != "!series_matrix_table_end"]
        for index in chunk[len(names)].dropna().index:
            raise too_many_fields(dialect.first_row + index + 1)
        numbers = chunk[features]
        unparsed = [at for at, dtype in numbers.dtypes.items() if dtype.kind not in "biuf"]
        if unparsed:
            parsed = pd.DataFrame(
                {at: parse(chunk[at], dialect.decimal, options.decimal is not None) for at in unparsed}
            )
            numbers = pd.concat([numbers.drop(columns=unparsed), parsed], axis=1)[features]
        with np.errstate(over="ignore"):
            block = numbers.to_numpy(np.float32)
        if not (finite := np.isfinite(block)).all():
            row, column = np.unravel_index(finite.argmin(), finite.shape)
            at = features[column]
            raise _not_a_number(chunk[at].iloc[row], dialect.first_row + chunk.index[row] + 1, names[at])
        blocks.append(block)
        rests.append(chunk[others])
    return np.ascontiguousarray(np.concatenate(blocks)), pd.concat(rests)


def _not_a_number(field: object, row: int, name: str) -> InputError:
    found = "is empty" if pd.isna(field) else f"holds {str(field)[:40]!r}, which is not a plain, finite number"
    marks = ", name the decimal mark with `decimal`" if re.fullmatch(r"[-+]?\d+([.,]\d+)+", str(field)) else ""
    return InputError(
        f"Row {row}, column {name!r} {found}. Correct it{marks}, or set the column aside with `exclude_columns`."
    )
