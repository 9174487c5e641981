"""The sample sheet: one row for each sample, in any table that can be read."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from ...._errors import InputError
from ...._options.reading import ReadOptions
from ..binary import open_npy, parquet_frame, plain_text
from ..columns import annotation, categories, one_spelling, storable_names
from ..dialect import SEPARATORS, Row, split, too_many_fields
from ..formats import NPY, PARQUET, TEXT, explained, format_of, stem
from ..numbers import typed
from ..report import Report, listed
from ..text import open_text


def spellings(paths: Sequence[Path], samples: Sequence[str]) -> dict[str, str]:
    """The sample for each way in which a sheet may name it: also by its file's name or path, where only one fits."""
    found: dict[str, set[str]] = {}
    for path, sample in zip(paths, samples, strict=True):
        parts = path.absolute().parts
        for name in (stem(path), str(path), *(str(Path(*parts[at:])) for at in range(len(parts)))):
            found.setdefault(name, set()).add(sample)
    known = {name: min(fits) for name, fits in found.items() if len(fits) == 1} | {name: name for name in samples}
    return {one_spelling(name): sample for name, sample in known.items()}


def read_sheet(path: Path, known: Mapping[str, str], options: ReadOptions, report: Report) -> pd.DataFrame:
    """The sheet's columns, with a row under the name of each sample. `known` is as from `spellings`."""
    form = format_of(path)
    if form not in (TEXT, PARQUET, NPY):
        raise InputError(f"{path} is no table. Pass a CSV, TSV or Parquet file as `samples`.")
    with explained(path, form):
        if form is TEXT:
            table = _read_text(path, known, options)
        else:
            table = parquet_frame(path) if form is PARQUET else pd.DataFrame(open_npy(path))
        table = table.set_axis(storable_names([str(name) for name in table.columns]), axis=1)
        key, samples = _match(table, known)
        columns = {name: _column(column, form is TEXT, options) for name, column in table.items()}
        columns |= {name: categories(plain_text(table[name])) for name in (key, "sample") if name in table}
        sheet = pd.DataFrame(columns).set_axis(samples)
        for name, column in sheet.drop(columns=key).select_dtypes("category").items():
            if alike := _nearly_alike(list(column.cat.categories)):
                report.warnings.append(f"{path}: Column {name!r} has both {alike}, which count as two groups.")
        if key == "sample" or list(sheet[key]) == samples:
            sheet = sheet.drop(columns=key)
        return sheet.rename(columns={"sample": "sample_in_sheet"})  # obs["sample"] names the file


def _column(column: pd.Series, from_text: bool, options: ReadOptions) -> pd.Series:
    return annotation(typed(column, options.decimal or ".") if from_text else plain_text(column))


def _nearly_alike(labels: list[str]) -> str | None:
    """Two labels that differ only as typing makes them differ, and would split a batch."""
    seen: dict[str, str] = {}
    for label in labels:
        plain = re.sub(r"\s|\.$", "", unicodedata.normalize("NFKC", label).casefold())
        if seen.setdefault(plain, label) != label:
            return f"{seen[plain]!r} and {label!r}"
    return None


def _sample_of(field: object, known: Mapping[str, str]) -> str | None:
    text = one_spelling(field).strip()
    return known.get(text) or known.get(text.replace("\\", "/").removeprefix("./").rstrip("/"))


def _match(table: pd.DataFrame, known: Mapping[str, str]) -> tuple[str, list[str]]:
    """The column that names most samples, and the sample of each row."""
    named = {name: [_sample_of(field, known) for field in plain_text(column)] for name, column in table.items()}
    key = max(named, key=lambda name: (len(set(named[name]) - {None}), "sample" in name.lower()))
    found = [sample for sample in named[key] if sample is not None]
    lacking = [sample for sample in dict.fromkeys(known.values()) if sample not in found]
    if not found:
        raise InputError(f"No column of the sheet names the samples. Add a column 'sample' with {listed(lacking, 6)}.")
    unknown = [
        str(field or "an empty field") for field, sample in zip(table[key], named[key], strict=True) if sample is None
    ]
    faults = [f"has no row for {listed(lacking, 6)}"] if lacking else []
    faults += [f"names {listed(unknown, 6)}, for which there is no input"] if unknown else []
    if repeated := sorted({sample for sample in found if found.count(sample) > 1}):
        faults.append(f"has several rows for {listed(repeated, 6)}")
    if faults:
        raise InputError(f"The sheet's column {key!r} {', and '.join(faults)}. It needs one row for each sample.")
    return key, found


def _read_text(path: Path, known: Mapping[str, str], options: ReadOptions) -> pd.DataFrame:
    """A sheet may hold no number at all, so its layout is judged by where the samples' names are."""

    def hits(rows: list[Row]) -> list[int]:
        return [at for at, row in enumerate(rows) if any(_sample_of(field, known) for field in row)]

    with open_text(path, options) as file:
        lines = file.readlines()
    rows = max((split(lines, separator) for separator in SEPARATORS), key=lambda rows: len(hits(rows)))
    first = next(iter(hits(rows)), len(rows))
    # Titles have fewer distinct fields than the header, and no row below it has more, unless the index is unnamed.
    sizes = [len(set(row) - {""}) + (row[:1] == [""]) * any(row) for row in rows[:first]]
    if not any(sizes):
        raise InputError("The sheet has no header. Name its columns in the first row, such as sample,donor.")
    top = sizes.index(max(sizes))
    body = {at: row for at, row in enumerate(rows) if at > top and any(row)}
    short = bool(body) and all(len(row) == len(rows[top]) + 1 and row[-1] for row in body.values())  # R's header
    header = [""] * short + rows[top]
    for at, row in body.items():
        if any(row[len(header) :]):
            raise too_many_fields(at + 1)
    fields = [[field or None for field in [*row, *[""] * len(header)][: len(header)]] for row in body.values()]
    table = pd.DataFrame(fields, columns=header, dtype=object)
    return table.loc[:, (table.columns != "") | table.notna().any().to_numpy()]
