"""The features that many files share, and their cells' annotations as one table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from pandas.api.types import union_categoricals

from ...._errors import InputError
from ..columns import categories, same_values
from ..report import Report, listed


def match_features(
    tables: Sequence[pd.DataFrame], paths: Sequence[Path], report: Report
) -> tuple[pd.DataFrame, list[np.ndarray | None]]:
    """var of the features that every file has, and their columns in each file: None for all, as they are."""
    keys = _keys(tables)
    shared = keys[0]
    for path, table, key in zip(paths, tables, keys, strict=True):
        if 10 * (common := keys[0].isin(key).sum()) < min(len(key), len(keys[0])):
            raise InputError(
                f"{path} ({listed(list(table.index), 3)}) and {paths[0]} ({listed(list(tables[0].index), 3)}) share "
                f"{common:,} features. Pass files of one species or panel that name their features alike."
            )
        if (shared := shared[shared.isin(key)]).empty:
            raise InputError(f"{path} has none of the features that the files before it share. Leave it out.")
    if any(len(key) > len(shared) for key in keys):
        report.warnings.append(_differences(keys, len(shared), paths))
    columns = [None if key.equals(shared) else key.get_indexer(shared) for key in keys]
    var = tables[0] if columns[0] is None else tables[0].iloc[columns[0]]
    for table, kept in zip(tables, columns, strict=True):  # what differs, such as a sample's own means, is not kept
        table = table if kept is None else table.iloc[kept]
        var = var[[name for name in var if name in table and same_values(var[name], table[name])]]
    return var.copy(), columns


def _keys(tables: Sequence[pd.DataFrame]) -> list[pd.Index]:
    """Names; but two genes of one name are numbered in each file's own order, so their IDs must tell them apart."""
    names = [table.index for table in tables]
    if all(table is tables[0] for table in tables) or not all("gene_ids" in table for table in tables):
        return names
    both = [
        pd.Index(table.index.str.replace(r"-\d+$", "", regex=True) + table["gene_ids"].astype(str)) for table in tables
    ]
    return both if all(key.is_unique and set(key) == set(both[0]) for key in both) else names


def _differences(keys: Sequence[pd.Index], n_shared: int, paths: Sequence[Path]) -> str:
    every = keys[0]
    for key in keys:
        every = every.append(key[~key.isin(every)])
    poorest = sorted((at for at, key in enumerate(keys) if len(key) < len(every)), key=lambda at: len(keys[at]))
    lacks = [f"{paths[at]} lacks {listed(list(every[~every.isin(keys[at])]), 4)}" for at in poorest[:3]]
    lacks += [f"{len(poorest) - 3} more files lack some"] if len(poorest) > 3 else []
    return (
        f"The files differ in their features: the {n_shared:,} that all have are kept, and "
        f"{len(every) - n_shared:,} are left out. {'; '.join(lacks)}."
    )


def stack_cells(tables: Sequence[pd.DataFrame], samples: Sequence[str], report: Report) -> pd.DataFrame:
    """Every column that any file has. Names get their sample's as a suffix, if they would else repeat."""
    titles = list(dict.fromkeys(name for table in tables for name in table))
    if partial := [name for name in titles if not all(name in table for table in tables)]:
        report.notes.append(f"Columns of obs that only some files have, empty for the others: {listed(partial)}")
    index = pd.Index(np.concatenate([table.index.to_numpy(object) for table in tables]), dtype=object)
    if not index.is_unique:
        names = [table.index.to_numpy(object) + f"_{sample}" for table, sample in zip(tables, samples, strict=True)]
        index = make_index_unique(pd.Index(np.concatenate(names), dtype=object))
        report.notes.append(f"Cell names repeat, so each ends in its sample's: {listed(index, 2)}")
    return pd.DataFrame({name: _stack_column(name, tables).array for name in titles}, index=index.copy(deep=False))


def _stack_column(name: str, tables: Sequence[pd.DataFrame]) -> pd.Series:
    pieces = [table[name] if name in table else pd.Series(np.nan, range(len(table)), np.float32) for table in tables]
    alike = all(piece.dtype == pieces[0].dtype for piece in pieces)
    if alike or all(piece.dtype.kind in "iuf" for piece in pieces):
        return pd.concat(pieces, ignore_index=True)
    return pd.Series(union_categoricals([categories(piece) for piece in pieces], sort_categories=True))
