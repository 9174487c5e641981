"""A choice of an object's cells, which loads no matrix."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from scale_tsne._engine.matrix.containers import as_dask, is_table, take_rows, unwrap
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._errors import InputError, suggest

from .objects import assemble
from .parts import layer_keys, matrix_x
from .private import become, viewed

_MOST_TO_SUGGEST_FROM = 1000


def select_cells(cells: pd.Series, column: str, values: Sequence[object]) -> np.ndarray:
    """The rising row numbers of the cells with one of these values, which may be given as text."""
    codes, levels = cells.factorize()
    levels = pd.Index(np.asarray(levels).tolist())
    if not len(values):
        raise InputError(f"No value of obs[{column!r}] was chosen. Name at least one.")
    wanted: list[int] = []
    for value in values:
        matches = _matching(levels, str(value))
        if not len(matches):
            hint = suggest(value, levels[:_MOST_TO_SUGGEST_FROM])
            raise InputError(f"No cell has {str(value)!r} in obs[{column!r}]. {hint}")
        wanted.extend(matches)
    return np.flatnonzero(np.isin(codes, wanted))


def _matching(levels: pd.Index, text: str) -> np.ndarray:
    if pd.api.types.is_bool_dtype(levels):
        return np.flatnonzero(levels.astype(str).str.lower() == text.lower())
    if pd.api.types.is_float_dtype(levels):  # "3" means 3.0, and "0.1" also the nearest float32
        number = float(pd.to_numeric(text, errors="coerce"))
        return np.flatnonzero(levels.isin([number, float(np.float32(number))]) & levels.notna())
    return np.flatnonzero(levels.astype(str) == text)


def take_cells(adata: AnnData, rows: np.ndarray) -> AnnData:
    """A new AnnData of these cells. Matrices that lie in a file stay there."""
    obs = adata.obs.iloc[rows]
    obs = obs.copy() if is_table(obs) else obs.to_memory()
    uns = dict(adata.uns)
    _drop_unused_categories(obs, uns)
    matrix = matrix_x(adata)
    if matrix is not None:
        matrix = _take(matrix, rows)
    layers = {key: _take(adata.layers[key], rows) for key in layer_keys(adata)}
    obsm = {key: _take(value, rows) for key, value in adata.obsm.items()}
    obsp = {key: _take(value, rows, square=True) for key, value in adata.obsp.items()}
    raw = raw_parts(adata)
    if raw is not None:
        raw["X"] = _take(raw["X"], rows)
    return assemble(
        matrix,
        obs,
        adata.var.copy(),
        uns=uns,
        layers=layers,
        obsm=obsm,
        obsp=obsp,
        varm=dict(adata.varm),
        varp=dict(adata.varp),
        raw=raw,
    )


def _drop_unused_categories(obs: pd.DataFrame, uns: dict[str, Any]) -> None:
    """In place. Each category that stays keeps its colour."""
    for name in obs.select_dtypes("category"):
        categories = obs[name].cat.categories
        obs[name] = obs[name].cat.remove_unused_categories()
        colors = uns.get(f"{name}_colors")
        if colors is not None and len(colors) == len(categories):
            is_used = categories.isin(obs[name].cat.categories)
            uns[f"{name}_colors"] = np.asarray(colors)[is_used]


def raw_parts(adata: AnnData) -> dict[str, Any] | None:
    """The X, var and varm of .raw.

    For a view of a backed object, whose raw X anndata would load, X stays lazy.
    """
    whole = adata
    rows = None
    if adata.is_view and adata.isbacked:
        whole, rows, _ = viewed(adata)
    raw = getattr(whole, "raw", None)
    if raw is None:
        return None
    matrix = raw.X if rows is None else _take(raw.X, rows)
    return {"X": matrix, "var": raw.var.copy(), "varm": dict(raw.varm)}


def detach_backed_view(view: AnnData) -> None:
    """Let a view of a backed object take results.

    anndata would have to copy the file, so X becomes a Dask array.
    """
    if not (view.is_view and view.isbacked):
        return
    matrix = matrix_x(view)
    if isinstance(matrix, StoredMatrix):
        matrix = as_dask(matrix)
    slots = {slot: dict(getattr(view, slot).copy()) for slot in ("obsm", "varm", "obsp", "varp")}
    own = assemble(
        matrix,
        view.obs.copy(),
        view.var.copy(),
        uns=deepcopy(dict(view.uns)),
        layers={key: view.layers[key].copy() for key in layer_keys(view)},
        raw=raw_parts(view),
        **slots,
    )
    become(view, own)


def take_entry(path: str, value: Any, rows: np.ndarray) -> object:
    """An entry such as "obsm/X_pca" for these cells."""
    slot = path.split("/")[0]
    if slot == "obs":
        return value[rows]
    if slot in ("obsm", "obsp"):
        return _take(value, rows, square=slot == "obsp")
    return value


def _take(matrix: Any, rows: np.ndarray, square: bool = False) -> Any:
    whole = unwrap(matrix)
    # Indexing `matrix` itself lets a ragged array stay as it is.
    part = matrix[rows] if isinstance(whole, np.ndarray) else take_rows(whole, rows)
    if isinstance(part, StoredMatrix):
        return as_dask(part.take_columns(rows) if square else part)
    return part[:, rows] if square else part


def spread_rows(values: np.ndarray, rows: np.ndarray, n_cells: int) -> np.ndarray:
    """The chosen cells' values at their rows in the whole file, and NaN for the other cells."""
    dtype = np.result_type(values.dtype, np.float32)
    spread = np.full((n_cells, *values.shape[1:]), np.nan, dtype)
    spread[rows] = values
    return spread


def spread_entry(path: str, value: Any, rows: np.ndarray, n_cells: int) -> object:
    """The reverse of take_entry."""
    if path.startswith("obs/"):
        missing = {"fill_value": False} if value.dtype == bool else {}
        return pd.Series(value, rows).reindex(pd.RangeIndex(n_cells), **missing).values
    if path.startswith("obsm/"):
        return spread_rows(value, rows, n_cells)
    if path.startswith("obsp/"):
        edges = value.tocoo()
        return sp.csr_matrix((edges.data, (rows[edges.row], rows[edges.col])), (n_cells, n_cells))
    return value
