"""CSV, TSV and their relatives, as people and spreadsheets save them."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._errors import InputError
from ..._options.reading import ReadOptions
from .columns import annotation, assemble, choose_features, is_bookkeeping, storable_names
from .dialect import MISSING, SEPARATORS, Dialect, find_dialect, holds_numbers, too_many_fields

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CHUNK_VALUES = 2**24


def read_text(path: Path, options: ReadOptions, notes: list[str]) -> AnnData:
    try:
        with _open(path, options) as file:
            dialect = find_dialect(_first_lines(file), options)
        names = dialect.names if dialect.has_header else [str(at + 1) for at in range(len(dialect.names))]
        features = choose_features(names, _measured_columns(dialect, names), options)
        with _open(path, options) as file:
            values, rest = _read_body(file, dialect, names, features, options)
    except UnicodeError:
        raise InputError(
            f"This is not {options.encoding} text. Save it as UTF-8, or pass --encoding (Excel: cp1252 or utf-16)."
        ) from None
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise too_many_fields(int(line[1])) from None
        raise InputError(f"{str(error).split('C error: ')[-1].strip()}. Check the quotes in that row.") from None

    facts = [f"separated by {SEPARATORS[dialect.separator]}"]
    facts += ["decimal commas"] if dialect.decimal == "," else []
    facts += [] if dialect.has_header else ["no header"]
    facts += [f"{dialect.title_rows} row(s) above it skipped"] if dialect.title_rows else []
    if _ends_in_totals(values):
        values, rest = values[:-1], rest.iloc[:-1]
        facts.append("a last row of totals skipped")
    notes.append(f"Table: {', '.join(facts)}")

    rest = pd.DataFrame({at: _typed(rest[at], dialect.decimal) for at in rest}, index=rest.index)
    labels = [names[at] or f"column {at + 1}" for at in features]
    adata = assemble(values, labels, rest.set_axis([names[at] for at in rest], axis=1), options, notes)
    for name, row in zip(storable_names([row[0] for row in dialect.annotations]), dialect.annotations, strict=True):
        adata.obs[name] = annotation(pd.Series([row[at] for at in features], index=adata.obs_names))
        notes.append(f"Row set aside in obs: {name}")
    return adata


def _open(path: Path, options: ReadOptions) -> TextIO:
    encoding = "utf-8-sig" if options.encoding.lower() in ("utf-8", "utf8") else options.encoding
    return _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding)


def _first_lines(file: TextIO) -> list[str]:
    """A hundred, or as few as thirty if they are very long."""
    return [*islice(file, 30), *file.readlines(10**6)[:70]]


def _measured_columns(dialect: Dialect, names: list[str]) -> list[int]:
    def as_numbers(fields: tuple[str, ...]) -> np.ndarray:
        return np.array([float(field) if field.isdecimal() else np.nan for field in fields])

    columns = enumerate(zip(*dialect.sample, strict=True))
    return [at for at, fields in columns if holds_numbers(fields) and not is_bookkeeping(names[at], as_numbers(fields))]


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
        for index in chunk[len(names)].dropna().index:
            raise too_many_fields(dialect.first_row + index + 1)
        numbers = chunk[features]
        unparsed = [at for at, dtype in numbers.dtypes.items() if dtype.kind not in "biuf"]
        if unparsed:
            parsed = pd.DataFrame(
                {at: _parse(chunk[at], dialect.decimal, options.decimal is not None) for at in unparsed}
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


def _parse(column: pd.Series, decimal: str, stated: bool = False) -> pd.Series:
    """Numbers from text, NaN where there is none. Thousands marks count only once the decimal mark is stated."""
    text, other = column.astype(str).str.strip(), "," if decimal == "." else "."
    marked = text.str.contains(other, regex=False, na=False)
    if marked.any():
        in_groups = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{decimal}\d*)?", na=False)
        if stated:
            text = text.mask(marked, text.str.replace(other, "").where(in_groups, ""))
        elif (marked & ~in_groups).any() and not text.str.contains(decimal, regex=False, na=False).any():
            decimal = other  # this column was pasted in from a program with the other mark
        else:
            text = text.mask(marked, "")
    return pd.to_numeric(text.str.replace(decimal, "."), errors="coerce")


def _not_a_number(field: object, row: int, name: str) -> InputError:
    found = "is empty" if pd.isna(field) else f"holds {str(field)[:40]!r}, which is not a plain, finite number"
    marks = ", name the decimal mark with --decimal" if re.fullmatch(r"[-+]?\d+([.,]\d+)+", str(field)) else ""
    return InputError(
        f"Row {row}, column {name!r} {found}. Correct it{marks}, or set the column aside with --exclude-columns."
    )


def _typed(column: pd.Series, decimal: str) -> pd.Series:
    """Numbers where the whole column holds measurements; whole numbers only if that keeps their spelling (007)."""
    text = column.map(str.strip, na_action="ignore")
    present = text[text.notna() & ~text.isin(MISSING)]
    if present.empty or _parse(present.head(10), decimal).isna().any() or _parse(present, decimal).isna().any():
        return text
    spelling_matters = present.str.fullmatch(r"0\d+|\d{16,}").any()
    return text if spelling_matters else _parse(text, decimal)


def _ends_in_totals(values: np.ndarray) -> bool:
    totals = values[:-1].sum(axis=0, dtype=np.float64)
    telling = len(values) > 10 and int(np.count_nonzero(totals)) > 2
    return telling and np.allclose(values[-1], totals, rtol=1e-4, atol=0.01)
