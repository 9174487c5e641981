"""Which columns of a table are features, and how the rest become names and annotations."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from ..._errors import InputError, suggest
from ..._options.reading import ReadOptions
from ..._slots.features import is_control
from .channels import from_a_cytometer, marker_channels
from .doubts import check_marks, check_not_long, check_not_spot_positions
from .report import Report, listed
from .roles import descriptions, is_bookkeeping, is_identifier, leading_key, names_genes, words

_GENE_NAME = re.compile(r"ENS[A-Z]*G\d{11}.*|ACTB|GAPDH|MALAT1", re.I)
_BARCODE = re.compile(r"[ACGT]{12}")


def measured_columns(
    names: Sequence[str], numeric: Sequence[int], first_rows: np.ndarray, options: ReadOptions, report: Report
) -> list[int]:
    """Those of the `numeric` columns that are features unless the user says otherwise. `first_rows` has only them."""
    if options.columns:
        return []
    kept = [place for place, at in enumerate(numeric) if not is_bookkeeping(names[at], first_rows[:, place])]
    if kept and numeric[kept[0]] == 0 and leading_key(first_rows[:, kept]):
        kept = kept[1:]
    columns = [numeric[place] for place in kept]
    titles = [names[at] for at in columns]
    aside = descriptions(titles, of_genes=options.transpose)
    if not options.transpose and from_a_cytometer(titles):
        aside = [
            describes or not marker for describes, marker in zip(aside, marker_channels(titles, titles), strict=True)
        ]
    others = [at for at, describes in zip(columns, aside, strict=True) if not describes]
    if sum(aside) > 2 * len(others) and not from_a_cytometer(titles):
        report.warnings.append(
            f"The table mostly describes its cells ({listed([names[at] for at in columns if at not in others], 4)}), "
            f"and the map will show {listed([names[at] for at in others], 4) or 'just that'}. "
            "For a map of expression, pass the file of counts; else name the features with `columns`."
        )
    return [at for at in others if options.transpose or not is_control(names[at])] or columns


def choose_features(
    names: Sequence[str], by_default: Sequence[int], options: ReadOptions, aliases: Sequence[Sequence[str]] = ()
) -> list[int]:
    """The positions of the feature columns, in the file's order. `aliases` are further lists of their names."""

    def find(option: str) -> set[int]:
        found = set()
        for pattern in getattr(options, option):
            if not (matches := matching(pattern, [names, *aliases])):
                raise InputError(f"{pattern!r} in `{option}` matches no column. {suggest(pattern, names)}")
            found.update(matches)
        return found

    features = sorted((find("columns") if options.columns else set(by_default)) - find("exclude_columns"))
    if not features:
        raise InputError(f"No column is left to embed. Name some with `columns`. {suggest('', names)}")
    return features


def matching(pattern: str, namings: Sequence[Sequence[str]]) -> list[int]:
    """The columns with this very name, or else those that it matches as a wildcard, in the first naming with any."""
    wildcard = pattern.replace("[", "[[]")  # brackets are common in names, and so stay text
    for fits in (pattern.__eq__, lambda name: fnmatchcase(name, wildcard)):
        for names in namings:
            if found := [at for at, name in enumerate(names) if fits(name)]:
                return found
    return []


def assemble(
    values: np.ndarray, features: Sequence[str], rest: pd.DataFrame, options: ReadOptions, report: Report
) -> AnnData:
    """The table as cells by features. `rest` holds the other columns, under the names that the file gives them."""
    if not len(values):
        raise InputError("It holds no rows. Check that the export finished.")
    if not options.columns:
        check_not_long(values, features, rest, report)
        check_not_spot_positions(values)
    title, by_row = _describe_rows(rest, options, report)
    check_marks(values, features, by_row.index, bool(options.cofactor), report)
    report.notes.append(f"{'Cells' if options.transpose else 'Features'}: {listed(features)}")
    if len(by_row.columns):
        report.decisions.append(f"Set aside in {'var' if options.transpose else 'obs'}: {listed(list(by_row), 30)}")
    by_column = pd.DataFrame(index=pd.Index(features, dtype=object))
    if options.transpose:
        values, by_row, by_column = np.ascontiguousarray(values.T), by_column, by_row
    else:
        _check_rows_are_cells(title, by_row, features, report)
    by_column.index = make_index_unique(by_column.index)
    adata = AnnData(values, obs=by_row, var=by_column)
    return without_controls(adata, report) if options.transpose else adata


def without_controls(adata: AnnData, report: Report) -> AnnData:
    controls = np.array([is_control(name) for name in adata.var_names], bool)
    if controls.all() or not controls.any():
        return adata
    report.decisions.append(f"Controls left out: {listed(list(adata.var_names[controls]), 6)}")
    return adata[:, ~controls].copy()


def _describe_rows(rest: pd.DataFrame, options: ReadOptions, report: Report) -> tuple[str, pd.DataFrame]:
    """The title of the column of names, and the other columns under those names."""
    source, rows = _name_column(rest, options), "Feature" if options.transpose else "Cell"
    if source is None:
        title, names, origin = "", [str(number) for number in range(len(rest))], "row numbers from 0"
    else:
        title, names = str(rest.columns[source]), [str(name) for name in rest.iloc[:, source]]
        origin = f"{f'column {title!r}' if title else 'an unnamed column'} ({listed(names, 3)})"
    report.notes.append(f"{rows} names: {origin}")
    kept = [at for at, name in enumerate(rest.columns) if at != source and (name or rest.iloc[:, at].notna().any())]
    others = rest.iloc[:, kept].set_axis(storable_names(rest.columns[kept]), axis=1)
    frame = pd.DataFrame({name: annotation(column) for name, column in others.items()}, index=rest.index)
    return title, frame.set_axis(pd.Index(names, dtype=object))


def _check_rows_are_cells(title: str, obs: pd.DataFrame, features: Sequence[str], report: Report) -> None:
    if (
        names_genes(title)
        or all(_BARCODE.search(name) for name in features)
        or any(map(_GENE_NAME.fullmatch, obs.index[:100_000]))
    ):
        report.warnings.append(
            "The table seems to have genes in rows, so the map will show genes. "
            "Pass `transpose=True` for a map of cells."
        )
    columns = {words(name): column for name, column in obs.items()} | {words(title): obs.index}
    if {"fov", "cell id"} <= columns.keys():
        outside = columns["cell id"].astype(str) == "0"
        if outside.sum() > 1:
            report.warnings.append(
                f"{outside.sum():,} rows have the cell ID 0, under which CosMx counts the transcripts outside all "
                "cells. They are read as cells: delete those rows."
            )


def _name_column(rest: pd.DataFrame, options: ReadOptions) -> int | None:
    """Text that differs in every row makes the best names; next comes an identifier, or a key in the first column."""
    ranks = {}
    for at, (name, column) in enumerate(rest.items()):
        if column.notna().all() and column.dtype.kind not in "bfmM":
            text = bool(pd.to_numeric(column.head(100), errors="coerce").isna().any())
            named = not name or is_identifier(str(name)) or names_genes(str(name))
            mostly_distinct = 2 * column.nunique() > len(column)  # barcodes repeat between samples
            excluded = any(matching(pattern, [[str(name)]]) for pattern in options.exclude_columns)
            key = at == 0 and not (column.is_monotonic_increasing or excluded or descriptions([str(name)])[0])
            if ((text or key) and column.is_unique) or (named and mostly_distinct):
                ranks[at] = (text, named, column.is_unique)
    return max(ranks, key=ranks.__getitem__, default=None)


def annotation(column: pd.Series) -> pd.Series:
    """A column as obs can hold it: numbers stay numbers, and everything else becomes categories."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column
    if column.dtype.kind in "iuf":
        return column.astype(float)
    return categories(column)


def one_spelling(field: object) -> str:
    """Text with its accents composed, which macOS keeps apart, and without NUL, which HDF5 cannot store."""
    return unicodedata.normalize("NFC", str(field)).replace("\0", "")


def categories(column: pd.Series) -> pd.Series:
    text = column.astype(object).map(one_spelling, na_action="ignore")
    return pd.Series(pd.Categorical(text, pd.Index(sorted(text.dropna().unique()), dtype=object)), column.index)


def storable_names(names: Sequence[str]) -> pd.Index:
    """Names that h5ad and zarr can hold as keys."""
    cleaned = [re.sub(r"[/\\\x00-\x1f]|^\.|^(?=_index$)", "_", name) or "unnamed" for name in names]
    return make_index_unique(pd.Index(cleaned, dtype=object))


def add_columns(obs: pd.DataFrame, columns: Mapping[str, pd.Series], report: Report) -> None:
    """A column that the files already have, with other values, is kept under another name."""
    for name, column in columns.items():
        if name in obs and not same_values(obs[name], column):
            kept = f"{name}_in_file"
            while kept in obs:
                kept += "_"
            obs[kept] = obs[name]
            report.notes.append(f"The files' own column {name!r} is kept as {kept!r}")
        obs[name] = column.array


def same_values(one: pd.Series, other: pd.Series) -> bool:
    return pd.Index(one.to_numpy(object)).equals(pd.Index(other.to_numpy(object)))
