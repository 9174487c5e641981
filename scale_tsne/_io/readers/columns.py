"""Which columns of a table are features, and how the rest become names and annotations."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import compress

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from scale_tsne._errors import InputError, suggest
from scale_tsne._options.reading import ReadOptions
from scale_tsne._study.features.feature_types import is_control

from .doubts import (
    AS_IT_IS,
    check_marks,
    check_not_long,
    check_not_spot_positions,
    check_rows_are_cells,
    rows_of_cells,
)
from .marker_channels import from_a_cytometer, marker_channels
from .notes import Report, listed
from .numbers import typed
from .roles import descriptions, is_bookkeeping, is_identifier, leading_key, names_genes


def table_features(
    names: Sequence[str], numeric: Sequence[int], first_rows: np.ndarray, options: ReadOptions, report: Report
) -> list[int]:
    """The positions of a table's features. `first_rows` has only its `numeric` columns."""
    report.intensities = not options.transpose and from_a_cytometer(names)
    report.panel = any(map(is_control, names))
    kept = [place for place, at in enumerate(numeric) if not is_bookkeeping(names[at], first_rows[:, place])]
    if kept and numeric[kept[0]] == 0 and leading_key(first_rows[:, kept]):
        kept = kept[1:]
    columns = [numeric[place] for place in kept]
    titles = [names[at] for at in columns]
    aside = np.array(descriptions(titles, of_genes=bool(options.transpose)), bool)
    if report.intensities:
        aside |= ~np.array(marker_channels(titles, titles), bool)
    elif aside.sum() > 2 * (~aside).sum() and not options.columns and max(map(len, titles)) > 1:  # x, y, z are points
        raise InputError(
            f"The table mostly describes its cells ({listed([*compress(titles, aside)], 4)}). "
            f"For a map of expression, pass the file of counts. {AS_IT_IS}"
        )
    measured = [at for at in compress(columns, ~aside) if options.transpose or not is_control(names[at])]
    return choose_features(names, measured or columns, options)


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


def from_table(
    values: np.ndarray,
    features: Sequence[str],
    rest: pd.DataFrame,
    options: ReadOptions,
    report: Report,
    mark: str = "",
) -> AnnData:
    """`assemble`, for a table that may hold other things than cells. With a decimal `mark`, `rest` is still text."""
    if len(values) and not (kept := rows_of_cells(values, rest, report)).all():
        values, rest = values[kept], rest[kept]
    rest = typed(rest, mark) if mark else rest
    if not options.columns:
        check_not_long(values, features, rest)
        check_not_spot_positions(values)
    adata = assemble(values, features, rest, options, report)
    check_marks(values, features, adata.var_names if options.transpose else adata.obs_names, options)
    return without_controls(adata, report) if options.transpose else adata


def assemble(
    values: np.ndarray, features: Sequence[str], rest: pd.DataFrame, options: ReadOptions, report: Report
) -> AnnData:
    """The table as cells by features. `rest` holds the other columns, under the names that the file gives them."""
    if not len(values):
        raise InputError("It holds no rows. Check that the export finished.")
    source, rows = _name_column(rest, options), "Feature" if options.transpose else "Cell"
    if source is None:
        title, names, origin = "", [str(number) for number in range(len(rest))], "row numbers from 0"
    else:
        title, names = str(rest.columns[source]), [one_spelling(name) for name in rest.iloc[:, source]]
        origin = f"{f'column {title!r}' if title else 'an unnamed column'} ({listed(names, 3)})"
    check_rows_are_cells(title, names, features, options)
    kept = [at for at, name in enumerate(rest.columns) if at != source and (name or rest.iloc[:, at].notna().any())]
    by_row, by_column = annotations(rest.iloc[:, kept], names), annotations(pd.DataFrame(index=features), features)
    report.notes += [f"{rows} names: {origin}", f"{'Cells' if options.transpose else 'Features'}: {listed(features)}"]
    if kept:
        report.decisions.append(f"Set aside in {'var' if options.transpose else 'obs'}: {listed(list(by_row), 30)}")
    if options.transpose:
        values, by_row, by_column = np.ascontiguousarray(values.T), by_column, by_row
    return AnnData(values, obs=by_row, var=by_column.set_axis(make_index_unique(by_column.index)))


def without_controls(adata: AnnData, report: Report) -> AnnData:
    return adata if (kept := no_controls(adata.var_names, report)).all() else adata[:, kept].copy()


def no_controls(names: pd.Index, report: Report) -> np.ndarray:
    """A mask of the features to keep."""
    controls = np.array([is_control(name) for name in names], bool)
    if controls.all() or not controls.any():
        return np.ones(len(names), bool)
    report.decisions.append(f"Controls left out: {listed(list(names[controls]), 6)}")
    report.panel = True
    return ~controls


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


def annotations(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The table as obs can hold it, with these names for its rows."""
    table = table.set_axis(storable_names([str(title) for title in table.columns]), axis=1)
    columns = {title: _annotation(column).array for title, column in table.items()}
    return pd.DataFrame(columns, index=pd.Index(names, dtype=object))


def _annotation(column: pd.Series) -> pd.Series:
    """Numbers stay numbers, and everything else becomes categories."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column
    if column.dtype.kind in "iuf":
        return column.astype(float)
    return categories(column)


def one_spelling(field: object) -> str:
    """Text with its accents composed, which macOS keeps apart, and without NUL, which HDF5 cannot store."""
    text = field.decode(errors="replace") if isinstance(field, bytes) else str(field)
    return unicodedata.normalize("NFC", text).replace("\0", "")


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
