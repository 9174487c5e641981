"""Which columns of a table are features, and how the rest become names and annotations."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from ..._errors import InputError, suggest, warn
from ..._options.reading import ReadOptions

_IDENTIFIER = re.compile(
    r"unnamed: [\d.]+|\.\.\.\d+|index|level_0|id|.*[ _.]id|(cell|barcode|event|row)s?[ _.]?(id|name|number|#)?", re.I
)
_LABEL = re.compile(
    r"(.*[ _.])?(cluster|label)s?|cell[ _.]?type|batch|class|donor|leiden|louvain|patient|sample|target|time", re.I
)
_GENE_COLUMN = re.compile(r"(gene|feature)s?[ _.]?(id|name|symbol)?s?|symbol", re.I)
_GENE_NAME = re.compile(r"ENS[A-Z]*G\d{11}.*|ACTB|GAPDH|MALAT1", re.I)
_BARCODE = re.compile(r"[ACGT]{12}")


def is_bookkeeping(name: str, first_values: np.ndarray) -> bool:
    """Whether a column of numbers holds identifiers, labels or row numbers, by its name or its first values."""
    if _IDENTIFIER.fullmatch(name) or _LABEL.fullmatch(name):
        return True
    if (first_values != np.round(first_values)).any():
        return False
    steps = np.diff(first_values)
    return bool(not name or (len(steps) >= 4 and (steps == 1).all()) or (len(steps) >= 19 and (steps > 0).all()))


def choose_features(names: Sequence[str], by_default: Sequence[int], options: ReadOptions) -> list[int]:
    """The positions of the feature columns, in the file's order."""
    wanted = _matching(names, options.columns, "--columns") if options.columns else set(by_default)
    features = sorted(wanted - _matching(names, options.exclude_columns, "--exclude-columns"))
    if not features:
        raise InputError(f"No column is left to embed. Name some with --columns. {suggest('', names)}")
    return features


def _matching(names: Sequence[str], patterns: Sequence[str], flag: str) -> set[int]:
    found: set[int] = set()
    for pattern in patterns:
        wildcard = pattern.replace("[", "[[]")  # brackets are common in names, and so stay text
        matches = [at for at, name in enumerate(names) if name == pattern]
        matches = matches or [at for at, name in enumerate(names) if fnmatchcase(name, wildcard)]
        if not matches:
            raise InputError(f"{flag} {pattern!r} matches no column. {suggest(pattern, names)}")
        found.update(matches)
    return found


def assemble(
    values: np.ndarray, features: Sequence[str], rest: pd.DataFrame, options: ReadOptions, notes: list[str]
) -> AnnData:
    """The table as cells by features. `rest` holds the other columns, under the names that the file gives them."""
    rows, columns = ("Feature", "Cell") if options.transpose else ("Cell", "Feature")
    source = _name_column(rest)
    if source is None:
        title, row_names = "", [str(number) for number in range(len(values))]
        notes.append(f"{rows} names: row numbers from 0")
    else:
        title, row_names = str(rest.columns[source]), [str(name) for name in rest.iloc[:, source]]
        notes.append(f"{rows} names: {f'column {title!r}' if title else 'an unnamed column'} ({listed(row_names, 3)})")
    notes.append(f"{columns}s: {listed(features)}")
    kept = [at for at, name in enumerate(rest.columns) if at != source and (name or rest.iloc[:, at].notna().any())]
    by_row = rest.iloc[:, kept].set_axis(storable_names(rest.columns[kept]), axis=1)
    by_row = pd.DataFrame({name: annotation(column) for name, column in by_row.items()}, index=rest.index)
    by_row.index = pd.Index(row_names, dtype=object)
    by_column = pd.DataFrame(index=pd.Index(features, dtype=object))
    if kept:
        notes.append(f"Set aside in {'var' if options.transpose else 'obs'}: {listed(list(by_row.columns), 30)}")
    if options.transpose:
        values, by_row, by_column = np.ascontiguousarray(values.T), by_column, by_row
    elif (
        _GENE_COLUMN.fullmatch(title)
        or all(_BARCODE.search(name) for name in features)
        or any(map(_GENE_NAME.fullmatch, row_names[:100_000]))
    ):
        warn("The table seems to have genes in rows, so the map will show genes. Pass --transpose for a map of cells.")
    by_column.index = make_index_unique(by_column.index)
    return AnnData(values, obs=by_row, var=by_column)


def _name_column(rest: pd.DataFrame) -> int | None:
    """Text that differs in every row makes the best names; next comes a column that is named like an identifier."""
    ranks = {}
    for at, (name, column) in enumerate(rest.items()):
        if column.notna().all() and column.dtype.kind not in "bfmM":
            text = bool(pd.to_numeric(column.head(100), errors="coerce").isna().any())
            named = not name or bool(_IDENTIFIER.fullmatch(str(name)) or _GENE_COLUMN.fullmatch(str(name)))
            mostly_distinct = 2 * column.nunique() > len(column)  # barcodes repeat between samples
            if (text and column.is_unique) or (named and mostly_distinct):
                ranks[at] = (text, named, column.is_unique)
    return max(ranks, key=ranks.__getitem__, default=None)


def annotation(column: pd.Series) -> pd.Series:
    """A column as obs can hold it: numbers stay numbers, and everything else becomes categories."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column
    if column.dtype.kind in "iuf":
        return column.astype(float)
    text = column.astype(object).map(str, na_action="ignore")
    return pd.Series(pd.Categorical(text, pd.Index(sorted(text.dropna().unique()), dtype=object)), column.index)


def storable_names(names: Sequence[str]) -> pd.Index:
    """Names that h5ad and zarr can hold as keys."""
    cleaned = [re.sub(r"[/\\\x00-\x1f]|^\.|^(?=_index$)", "_", name) or "unnamed" for name in names]
    return make_index_unique(pd.Index(cleaned, dtype=object))


def listed(names: Sequence[str], limit: int = 16) -> str:
    shown = [name if name.isprintable() else repr(name) for name in [*names[:limit], *names[-1:]]]
    return ", ".join(shown[:-1] if len(names) <= limit else [*shown[: limit - 1], "...", shown[-1]])
