"""CSV, TSV and their relatives, as people and spreadsheets save them."""

import re
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .columns import annotations, from_table, table_features
from .delimited import SEPARATORS, open_text, split, too_many_fields
from .dialect import Dialect, find_dialect, holds_numbers
from .doubts import check_rows_are_cells
from .notes import Report, listed
from .numbers import parse

_COMMENT = ("#", "!")  # the latter is GEO's
_CHUNK_VALUES = 2**24


def read_text(path: Path, options: ReadOptions, report: Report) -> AnnData:
    with open_text(path, options.encoding) as file:
        dialect = find_dialect(_first_lines(file), options, report)
        names, sample = dialect.names, dialect.sample
        numeric = [at for at, fields in enumerate(zip(*sample, strict=True)) if holds_numbers(fields)]
        whole = [[float(row[at]) if row[at].isdecimal() else np.nan for at in numeric] for row in sample]
        features = table_features(names, numeric, np.array(whole), options, report)
        labels = [names[at] or f"column {at + 1}" for at in features]
        if 0 not in numeric and len({row[0] for row in sample}) == len(sample):  # this saves reading it twice
            check_rows_are_cells("", [row[0] for row in sample], labels, options)
        file.seek(0)
        try:
            values, rest = _read_body(file, dialect, features, options)
        except pd.errors.ParserError as error:
            if line := re.search(r"fields in line (\d+)", str(error)):
                raise too_many_fields(int(line[1])) from None
            raise InputError(f"{str(error).split('C error: ')[-1].strip()}. Check the quotes in that row.") from None
    adata = from_table(values, labels, rest.rename(columns=names.__getitem__), options, report, dialect.decimal)
    if dialect.annotations:
        adata.obs = annotations(pd.DataFrame(dialect.annotations).set_index(0, drop=False)[features].T, labels)
        report.decisions.append(f"Rows set aside in obs: {listed(list(adata.obs))}")
    return adata


def _first_lines(file: TextIO) -> list[str]:
    """A hundred, or as few as thirty if they are very long, after the comments at the top."""
    comments: list[str] = []
    while (line := file.readline()).startswith(_COMMENT) and len(comments) < 1000:
        comments.append(line)
    # The last may be the header. If it holds numbers, these are no comments but rows with names such as #1.
    if comments and not any(holds_numbers(split(comments[-1:], mark)[0][1:]) for mark in SEPARATORS):
        comments[:-1] = ["#\n"] * (len(comments) - 1)
    return [*comments, line, *islice(file, 29), *file.readlines(10**6)[:70]]


def _read_body(
    file: TextIO, dialect: Dialect, features: list[int], options: ReadOptions
) -> tuple[np.ndarray, pd.DataFrame]:
    """The features as float32 and the other columns as text. Chunks keep pandas' wider copies small."""
    names = dialect.names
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
        if unparsed := [at for at, dtype in numbers.dtypes.items() if dtype.kind not in "biuf"]:
            parsed = chunk[unparsed].apply(parse, args=(dialect.decimal, options.decimal is not None))
            numbers = numbers.drop(columns=unparsed).join(parsed)[features]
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
