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

from .columns import annotations, from_table, other_columns, table_features
from .delimited import SEPARATORS, open_text, split, too_many_fields
from .dialect import Dialect, find_dialect, looks_numeric
from .doubts import check_rows_are_cells
from .notes import ReadingNotes, listed
from .numbers import parse
from .roles import FIRST_ROWS

_COMMENT = ("#", "!")  # the latter is GEO's
_END_OF_GEO_TABLE = "!series_matrix_table_end"
_MOST_COMMENTS = 1000
_FEWEST_FIRST_LINES = 30
_MOST_FURTHER_CHARACTERS = 10**6  # in the first lines beyond those
_CHUNK_VALUES = 2**24


def read_text(path: Path, options: ReadOptions, report: ReadingNotes) -> AnnData:
    with open_text(path, options.encoding) as file:
        dialect = find_dialect(_first_lines(file), options, report)
        features, labels = _find_features(dialect, options, report)
        file.seek(0)
        try:
            values, rest = _read_body(file, dialect, features, options)
        except pd.errors.ParserError as error:
            raise _in_our_words(error) from None
    rest = rest.rename(columns=dict(enumerate(dialect.names)))
    adata = from_table(values, labels, rest, options, report, dialect.decimal)
    if dialect.annotations:
        by_title = pd.DataFrame(dialect.annotations).set_index(0, drop=False)
        adata.obs = annotations(by_title[features].T, labels)
        report.decisions.append(f"Rows set aside in obs: {listed(list(adata.obs))}")
    return adata


def _first_lines(file: TextIO) -> list[str]:
    """The comments at the top, and the first rows below them: fewer if they are very long."""
    comments: list[str] = []
    line = file.readline()
    while line.startswith(_COMMENT) and len(comments) < _MOST_COMMENTS:
        comments.append(line)
        line = file.readline()
    # The last may be the header. If it holds numbers, they all are rows with names such as #1.
    if comments and not _is_row_of_numbers(comments[-1]):
        comments[:-1] = ["#\n"] * (len(comments) - 1)
    fewest = [line, *islice(file, _FEWEST_FIRST_LINES - 1)]
    further = file.readlines(_MOST_FURTHER_CHARACTERS)[: FIRST_ROWS - _FEWEST_FIRST_LINES]
    return comments + fewest + further


def _is_row_of_numbers(line: str) -> bool:
    for separator in SEPARATORS:
        _name, *fields = split([line], separator)[0]
        if looks_numeric(fields):
            return True
    return False


def _find_features(
    dialect: Dialect, options: ReadOptions, report: ReadingNotes
) -> tuple[list[int], list[str]]:
    """Their positions and their names."""
    columns = zip(*dialect.sample, strict=True)
    numeric = [at for at, fields in enumerate(columns) if looks_numeric(fields)]
    first_rows = [[_whole_or_nan(row[at]) for at in numeric] for row in dialect.sample]
    features = table_features(dialect.names, numeric, np.array(first_rows), options, report)
    labels = [dialect.names[at] or f"column {at + 1}" for at in features]
    # If the first rows show that these are genes, the table need not be read twice.
    row_names = [row[0] for row in dialect.sample]
    if 0 not in numeric and len(set(row_names)) == len(row_names):
        check_rows_are_cells("", row_names, labels, options)
    return features, labels


def _whole_or_nan(field: str) -> float:
    return float(field) if field.isdecimal() else np.nan


def _read_body(
    file: TextIO, dialect: Dialect, features: list[int], options: ReadOptions
) -> tuple[np.ndarray, pd.DataFrame]:
    """The features as float32 and the other columns as text. Chunks keep pandas' copies small."""
    width = len(dialect.names)
    spare = width  # pandas cuts a chunk's first row short in silence; one more column shows it
    others = other_columns(dialect.names, features)
    chunks = pd.read_csv(
        file,
        sep=dialect.separator,
        decimal=dialect.decimal,
        skiprows=dialect.first_row,
        header=None,
        names=range(spare + 1),
        # dtype= would slow every column of a wide table.
        converters=dict.fromkeys(others, lambda field: field or None),
        keep_default_na=False,  # "NA" is a fine name for a cell, and "nan" is a gene
        na_values=[""],
        skipinitialspace=True,
        skip_blank_lines=False,  # so that messages can give the row's number
        low_memory=False,
        chunksize=max(_CHUNK_VALUES // width, 1),
    )
    blocks = []
    rests = []
    for chunk in chunks:
        chunk = chunk.dropna(how="all")
        if 0 in others and (chunk[0] == _END_OF_GEO_TABLE).any():
            chunk = chunk[chunk[0] != _END_OF_GEO_TABLE]
        too_long = chunk[spare].dropna().index
        if len(too_long):
            raise too_many_fields(dialect.first_row + too_long[0] + 1)
        blocks.append(_as_numbers(chunk, dialect, features, options))
        rests.append(chunk[others])
    return np.ascontiguousarray(np.concatenate(blocks)), pd.concat(rests)


def _as_numbers(
    chunk: pd.DataFrame, dialect: Dialect, features: list[int], options: ReadOptions
) -> np.ndarray:
    numbers = chunk[features]
    unparsed = [at for at, dtype in numbers.dtypes.items() if dtype.kind not in "biuf"]
    if unparsed:
        stated = options.decimal is not None
        parsed = chunk[unparsed].apply(parse, decimal=dialect.decimal, stated=stated)
        numbers = numbers.drop(columns=unparsed).join(parsed)[features]
    block = numbers.to_numpy(np.float32)
    finite = np.isfinite(block)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        at = features[column]
        row_in_file = dialect.first_row + chunk.index[row] + 1
        raise _not_a_number(chunk[at].iloc[row], row_in_file, dialect.names[at])
    return block


def _in_our_words(error: pd.errors.ParserError) -> InputError:
    if line := re.search(r"fields in line (\d+)", str(error)):
        return too_many_fields(int(line[1]))
    cause = str(error).split("C error: ")[-1].strip()
    return InputError(f"{cause}. Check the quotes in that row.")


def _not_a_number(field: object, row: int, name: str) -> InputError:
    if pd.isna(field):
        fault = "is empty"
    else:
        fault = f"holds {str(field)[:40]!r}, which is not a plain, finite number"
    remedy = "Correct it"
    if re.fullmatch(r"[-+]?\d+([.,]\d+)+", str(field)):
        remedy += ", name the decimal mark with `decimal`"
    return InputError(
        f"Row {row}, column {name!r} {fault}. "
        f"{remedy}, or set the column aside with `exclude_columns`."
    )
