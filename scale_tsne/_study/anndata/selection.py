"""A choice of an object's cells, which loads no matrix."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._engine.matrix.containers import as_dask, is_table, take_rows, unwrap
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._errors import InputError, suggest

from .objects import assemble
from .parts import layer_keys, matrix_x
from .private import become, viewed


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
            raise InputError(f"No cell has {str(value)!r} in obs[{column!r}]. {suggest(value, levels[:1000])}")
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
    for name in obs.select_dtypes("category"):
        used = obs[name].cat.remove_unused_categories()
        colors = uns.get(f"{name}_colors")
        if colors is not None and len(colors) == len(obs[name].cat.categories):  # each type keeps its colour
            uns[f"{name}_colors"] = np.asarray(colors)[obs[name].cat.categories.isin(used.cat.categories)]
        obs[name] = used
    matrix, raw = matrix_x(adata), raw_parts(adata)
    return assemble(
        None if matrix is None else _take(matrix, rows),
        obs,
        adata.var.copy(),
        uns=uns,
        layers={key: _take(adata.layers[key], rows) for key in layer_keys(adata)},
        obsm={key: _take(value, rows) for key, value in adata.obsm.items()},
        obsp={key: _take(value, rows, square=True) for key, value in adata.obsp.items()},
        varm=dict(adata.varm),
        varp=dict(adata.varp),
        raw=raw and raw | {"X": _take(raw["X"], rows)},
    )


def raw_parts(adata: AnnData) -> dict[str, Any] | None:
    """The X, var and varm of .raw. For a view of a backed object, whose raw X anndata would load, X stays lazy."""
    whole, rows, _ = viewed(adata) if adata.is_view and adata.isbacked else (adata, None, None)
    if (raw := getattr(whole, "raw", None)) is None:
        return None
    return {"X": raw.X if rows is None else _take(raw.X, rows), "var": raw.var.copy(), "varm": dict(raw.varm)}


def detach_backed_view(view: AnnData) -> None:
    """Let a view of a backed object take results. anndata would have to copy the file, so X becomes a Dask array."""
    if not (view.is_view and view.isbacked):
        return
    matrix = matrix_x(view)
    slots = {slot: getattr(view, slot).copy() for slot in ("obsm", "varm", "obsp", "varp")}
    own = assemble(
        as_dask(matrix) if isinstance(matrix, StoredMatrix) else matrix,
        view.obs.copy(),
        view.var.copy(),
        uns=deepcopy(dict(view.uns)),
        layers={key: view.layers[key].copy() for key in layer_keys(view)},
        raw=raw_parts(view),
        **{slot: dict(values) for slot, values in slots.items()},
    )
    become(view, own)


def take_entry(path: str, value: Any, rows: np.ndarray) -> object:
    """An entry such as "obsm/X_pca" for these cells."""
    slot = path.split("/")[0]
    return value[rows] if slot == "obs" else _take(value, rows, slot == "obsp") if slot in ("obsm", "obsp") else value


def _take(matrix: Any, rows: np.ndarray, square: bool = False) -> Any:
    whole = unwrap(matrix)
    part = matrix[rows] if isinstance(whole, np.ndarray) else take_rows(whole, rows)  # a ragged array stays as it is
    if isinstance(part, StoredMatrix):
        return as_dask(part.take_columns(rows) if square else part)
    return part[:, rows] if square else part


def spread_rows(values: np.ndarray, rows: np.ndarray, n_cells: int) -> np.ndarray:
    """The chosen cells' values at their rows in the whole file, and NaN for the other cells."""
    spread = np.full((n_cells, *values.shape[1:]), np.nan, np.result_type(values.dtype, np.float32))
    spread[rows] = values
    return spread


def spread_entry(path: str, value: Any, rows: np.ndarray, n_cells: int) -> object:
    """The reverse of take_entry."""
    if path.startswith("obs/"):
        missing = {"fill_value": False} if value.dtype == bool else {}
        return pd.Series(value, rows).reindex(pd.RangeIndex(n_cells), **missing).values
    return spread_rows(value, rows, n_cells) if path.startswith("obsm/") else value
