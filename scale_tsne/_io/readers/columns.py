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
from scale_tsne._study.features.channels import MARKERS_IN_OBS, has_metal, viability_and_barcodes
from scale_tsne._study.features.feature_types import is_control

from .doubts import (
    AS_IT_IS,
    check_marks,
    check_not_long,
    check_not_spot_positions,
    check_rows_are_cells,
    rows_of_cells,
)
from .marker_channels import Panel, from_a_cytometer, names_a_detector
from .notes import LeftOutMarker, ReadingNotes, listed
from .numbers import typed
from .roles import FIRST_ROWS, descriptions, is_bookkeeping, is_identifier, leading_key, names_genes

# Slashes, control characters, a leading dot, and the start of anndata's own key "_index".
_NOT_STORABLE = re.compile(r"[/\\\x00-\x1f]|^\.|^(?=_index$)")
_ROWS_FOR_LEVELS = 10_000
_MOST_LEVELS = 100  # of a dose, an age or the like


def table_features(
    names: Sequence[str],
    numeric: Sequence[int],
    first_rows: np.ndarray,
    options: ReadOptions,
    report: ReadingNotes,
) -> list[int]:
    """The positions of a table's features. `first_rows` has only its `numeric` columns."""
    report.intensities = not options.transpose and from_a_cytometer(names)
    report.panel = any(map(is_control, names))
    columns = _without_bookkeeping(names, numeric, first_rows)
    titles = [names[at] for at in columns]
    aside = np.array(descriptions(titles, of_genes=bool(options.transpose)), bool)
    if report.intensities:
        aside |= ~np.array(Panel.from_titles(titles).is_marker, bool)
    elif not options.columns:
        _check_not_mostly_descriptions(titles, aside)
    has_cofactor = options.cofactor is not None and not options.transpose
    if has_cofactor and not report.intensities:
        aside |= np.array(viability_and_barcodes(titles), bool)
    measured = list(compress(columns, ~aside))
    if not options.transpose:
        measured = [at for at in measured if not is_control(names[at])]
    features = choose_features(names, measured or columns, options)
    report.left_out = []
    if report.intensities or has_cofactor:
        report.left_out = left_out_markers(names, names, measured, features)
    return features


def left_out_markers(
    names: Sequence[str], channels: Sequence[str], markers: Sequence[int], features: Sequence[int]
) -> list[LeftOutMarker]:
    """Those of the `markers` that are no `features`. Both are positions in `names`."""
    wanted = set(markers)
    others = enumerate(other_columns(names, features))
    return [LeftOutMarker(place, names[at], channels[at]) for place, at in others if at in wanted]


def _without_annotations(
    markers: Sequence[LeftOutMarker], values: np.ndarray, rest: pd.DataFrame, options: ReadOptions
) -> list[LeftOutMarker]:
    """A table's numbers may also be doses or ages, which have few levels beside its features."""
    rows = slice(None, None, len(values) // _ROWS_FOR_LEVELS + 1)
    fewest_of_a_feature = min(len(np.unique(feature)) for feature in values[rows].T)
    most_levels = min(_MOST_LEVELS, fewest_of_a_feature / 2)
    with_own_cofactor = options.cofactor if isinstance(options.cofactor, dict) else {}
    channels = Panel.from_titles([marker.name for marker in markers]).channels
    kept = []
    for marker, channel in zip(markers, channels, strict=True):
        column = rest.iloc[rows, marker.place]
        name_tells = marker.name in with_own_cofactor or names_a_detector(channel)
        is_marker = name_tells or has_metal(channel) or column.nunique() > most_levels
        if is_marker and column.dtype.kind in "iuf":
            kept.append(marker)
    return kept


def _without_bookkeeping(
    names: Sequence[str], numeric: Sequence[int], first_rows: np.ndarray
) -> list[int]:
    """The numeric columns that are no identifiers, labels or row numbers."""
    kept = [
        place
        for place, at in enumerate(numeric)
        if not is_bookkeeping(names[at], first_rows[:, place])
    ]
    has_the_first = bool(kept) and numeric[kept[0]] == 0
    if has_the_first and leading_key(first_rows[:, kept]):
        kept = kept[1:]
    return [numeric[place] for place in kept]


def _check_not_mostly_descriptions(titles: Sequence[str], describes: np.ndarray) -> None:
    mostly = describes.sum() > 2 * (~describes).sum()
    if mostly and max(map(len, titles)) > 1:  # x, y and z alone are points to embed
        shown = listed(list(compress(titles, describes)), 4)
        raise InputError(
            f"The table mostly describes its cells ({shown}). "
            f"For a map of expression, pass the file of counts. {AS_IT_IS}"
        )


def choose_features(
    names: Sequence[str],
    by_default: Sequence[int],
    options: ReadOptions,
    aliases: Sequence[Sequence[str]] = (),
) -> list[int]:
    """The positions of the features, in the file's order. `aliases` are more lists of `names`."""

    def named_in(option: str) -> set[int]:
        found = set()
        for pattern in getattr(options, option):
            matches = matching(pattern, [names, *aliases])
            if not matches:
                raise InputError(
                    f"{pattern!r} in `{option}` matches no column. {suggest(pattern, names)}"
                )
            found.update(matches)
        return found

    wanted = named_in("columns") if options.columns else set(by_default)
    features = sorted(wanted - named_in("exclude_columns"))
    if not features:
        raise InputError(
            f"No column is left to embed. Name some with `columns`. {suggest('', names)}"
        )
    return features


def other_columns(names: Sequence[str], features: Sequence[int]) -> list[int]:
    """The positions of the columns that are no features."""
    return sorted(set(range(len(names))) - set(features))


def matching(pattern: str, namings: Sequence[Sequence[str]]) -> list[int]:
    """The columns of this very name, or else those that it matches as a wildcard.

    They come from the first naming that has any.
    """
    wildcard = pattern.replace("[", "[[]")  # brackets are common in names, and so stay text
    for names in namings:
        if found := [at for at, name in enumerate(names) if name == pattern]:
            return found
    for names in namings:
        if found := [at for at, name in enumerate(names) if fnmatchcase(name, wildcard)]:
            return found
    return []


def from_table(
    values: np.ndarray,
    features: Sequence[str],
    rest: pd.DataFrame,
    options: ReadOptions,
    report: ReadingNotes,
    decimal: str | None = None,
) -> AnnData:
    """`assemble`, for a table that may hold other things than cells.

    With a `decimal` mark, `rest` is still text.
    """
    if len(values):
        kept = rows_of_cells(values, rest, report)
        if not kept.all():
            values = values[kept]
            rest = rest[kept]
    if decimal:
        rest = typed(rest, decimal)
    if not options.columns:
        check_not_long(values, features, rest)
        check_not_spot_positions(values)
    if report.left_out:
        report.left_out = _without_annotations(report.left_out, values, rest, options)
    adata = table_as_anndata(values, features, rest, options, report)
    row_names = adata.var_names if options.transpose else adata.obs_names
    check_marks(values, features, row_names, options)
    return without_controls(adata, report) if options.transpose else adata


def table_as_anndata(
    values: np.ndarray,
    features: Sequence[str],
    rest: pd.DataFrame,
    options: ReadOptions,
    report: ReadingNotes,
) -> AnnData:
    """The table as cells by features. `rest` holds the other columns, named as in the file."""
    if not len(values):
        raise InputError("It holds no rows. Check that the export finished.")
    name_column = _name_column(rest, options)
    title, names, origin = _row_names(rest, name_column)
    check_rows_are_cells(title, names, features, options)
    kept = [
        at
        for at, (name, column) in enumerate(rest.items())
        if at != name_column and (name or column.notna().any())
    ]
    by_row = annotations(rest.iloc[:, kept], names)
    by_column = annotations(pd.DataFrame(index=features), features)

    if options.transpose:
        report.notes += [f"Feature names: {origin}", f"Cells: {listed(features)}"]
        values = np.ascontiguousarray(values.T)
        obs, var = by_column, by_row
    else:
        report.notes += [f"Cell names: {origin}", f"Features: {listed(features)}"]
        obs, var = by_row, by_column
    if kept:
        slot = "var" if options.transpose else "obs"
        report.decisions.append(f"Set aside in {slot}: {listed(list(by_row), 30)}")
    adata = AnnData(values, obs=obs, var=var.set_axis(make_index_unique(var.index)))
    titles = dict(zip(kept, by_row.columns, strict=True))
    report.left_out = [marker for marker in report.left_out if marker.place in titles]
    for marker in report.left_out:
        marker.title = titles[marker.place]
    list_markers(adata, [marker.title for marker in report.left_out])
    return adata


def list_markers(adata: AnnData, titles: Sequence[str]) -> None:
    """Notes in uns which columns of obs are markers, with a value for each cell as in X."""
    adata.uns.pop(MARKERS_IN_OBS, None)
    if complete := [title for title in titles if np.isfinite(adata.obs[title]).all()]:
        adata.uns[MARKERS_IN_OBS] = complete


def _row_names(rest: pd.DataFrame, name_column: int | None) -> tuple[str, list[str], str]:
    """The title of their column, the names, and for the user, where they come from."""
    if name_column is None:
        return "", [str(number) for number in range(len(rest))], "row numbers from 0"
    title = str(rest.columns[name_column])
    names = [one_spelling(name) for name in rest.iloc[:, name_column]]
    column = f"column {title!r}" if title else "an unnamed column"
    return title, names, f"{column} ({listed(names, 3)})"


def without_controls(adata: AnnData, report: ReadingNotes) -> AnnData:
    kept = no_controls(adata.var_names, report)
    return adata if kept.all() else adata[:, kept].copy()


def no_controls(names: pd.Index, report: ReadingNotes) -> np.ndarray:
    """A mask of the features to keep."""
    controls = np.array([is_control(name) for name in names.tolist()], bool)
    if controls.all() or not controls.any():
        return np.ones(len(names), bool)
    report.decisions.append(f"Controls left out: {listed(list(names[controls]), 6)}")
    report.panel = True
    return ~controls


def _name_column(rest: pd.DataFrame, options: ReadOptions) -> int | None:
    """The position of the column that names the rows.

    Text that differs in every row is best. Next comes an identifier, or a key in the first column.
    """
    ranks = {}
    for at, (name, column) in enumerate(rest.items()):
        if column.isna().any() or column.dtype.kind in "bfmM":  # flags, fractions and times
            continue
        title = str(name)
        is_text = bool(pd.to_numeric(column.head(FIRST_ROWS), errors="coerce").isna().any())
        titled_as_names = not name or is_identifier(title) or names_genes(title)
        mostly_distinct = 2 * column.nunique() > len(column)  # barcodes repeat between samples
        is_key = at == 0 and _may_be_key(title, column, options)
        tells_rows_apart = (is_text or is_key) and column.is_unique
        if tells_rows_apart or (titled_as_names and mostly_distinct):
            ranks[at] = (is_text, titled_as_names, column.is_unique)
    return max(ranks, key=ranks.__getitem__, default=None)


def _may_be_key(title: str, column: pd.Series, options: ReadOptions) -> bool:
    excluded = any(matching(pattern, [[title]]) for pattern in options.exclude_columns)
    return not (column.is_monotonic_increasing or excluded or descriptions([title])[0])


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
    """Text with composed accents (macOS keeps them apart) and without NUL (HDF5 cannot hold it)."""
    text = field.decode(errors="replace") if isinstance(field, bytes) else str(field)
    return unicodedata.normalize("NFC", text).replace("\0", "")


def categories(column: pd.Series) -> pd.Series:
    text = column.astype(object).map(one_spelling, na_action="ignore")
    labels = pd.Index(sorted(text.dropna().unique()), dtype=object)
    return pd.Series(pd.Categorical(text, labels), column.index)


def storable_names(names: Sequence[str]) -> pd.Index:
    """Names that h5ad and zarr can hold as keys."""
    cleaned = [_NOT_STORABLE.sub("_", name) or "unnamed" for name in names]
    return make_index_unique(pd.Index(cleaned, dtype=object))


def add_columns(obs: pd.DataFrame, columns: Mapping[str, pd.Series], report: ReadingNotes) -> None:
    """A column that the files already have, with other values, is kept under another name."""
    for name, column in columns.items():
        if name in obs and not same_values(obs[name], column):
            new_name = f"{name}_in_file"
            while new_name in obs:
                new_name += "_"
            obs[new_name] = obs[name]
            report.notes.append(f"The files' own column {name!r} is kept as {new_name!r}")
        obs[name] = column.array


def same_values(one: pd.Series, other: pd.Series) -> bool:
    return pd.Index(one.to_numpy(object)).equals(pd.Index(other.to_numpy(object)))
