"""The annotations of many files' cells as one table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from pandas.api.types import union_categoricals

from scale_tsne._io.readers.columns import categories
from scale_tsne._io.readers.notes import Report, listed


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
