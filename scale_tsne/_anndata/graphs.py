"""Stored graphs: neighbours from other tools, distance matrices, and the P that pp.affinities saves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from .._errors import InputError, suggest
from .._matrix.containers import load

FORMAT_VERSION = 1


def stored_distances(adata: AnnData, key: str) -> sp.csr_array:
    """The distances of the neighbour graph that uns[key] describes, or of obsp[key] itself."""
    entry = adata.uns.get(key)
    usual = "distances" if key == "neighbors" else f"{key}_distances"
    name = str(entry.get("distances_key", usual)) if isinstance(entry, Mapping) else key
    if name not in adata.obsp:
        known = [k for k, value in adata.uns.items() if isinstance(value, Mapping) and "distances_key" in value]
        raise InputError(f"There is no neighbour graph {key!r}; scanpy.pp.neighbors makes one. {suggest(key, known)}")
    if name.endswith("connectivities"):
        raise InputError(f"obsp[{name!r}] holds similarities. Pass the graph's key in uns, such as 'neighbors'.")
    return clean_distances(load(adata.obsp[name]), f"obsp[{name!r}]")


def clean_distances(matrix: Any, name: str, most: int | None = None) -> sp.csr_array:
    """Each cell's distances to other cells. A stored zero is a neighbour; the cell itself and column -1 are none.

    Of a dense matrix, only each row's `most` smallest are kept.
    """
    n = matrix.shape[0]
    if matrix.shape != (n, n):
        raise InputError(
            f"{name} must be a square matrix of distances, and is {n} x {matrix.shape[1]}. Change the metric."
        )
    if sp.issparse(matrix):
        matrix = matrix if matrix.format == "csr" else matrix.tocsr()
        rows, columns, values = np.repeat(np.arange(n), np.diff(matrix.indptr)), matrix.indices, matrix.data
    else:
        matrix = np.asarray(matrix)
        _check_values(np.arange(n), matrix.argmin(axis=1), matrix.min(axis=1), name)
        k = min(n, (most or n) + 1)
        columns = np.concatenate([np.argpartition(matrix[i : i + 256], k - 1)[:, :k].ravel() for i in range(0, n, 256)])
        rows = np.repeat(np.arange(n), k)
        values = matrix[rows, columns]
    real = (columns >= 0) & (columns != rows) & (values != np.inf)
    rows, columns, values = rows[real], columns[real], values[real].astype(np.float32)
    _check_values(rows, columns, values, name)
    _, first = np.unique(rows * n + columns, return_index=True)  # a neighbour that is listed twice counts once
    lengths = np.bincount(rows[first], minlength=n)
    if empty := int(np.sum(lengths == 0)):
        raise InputError(
            f"{empty} cells have no neighbours in {name}, as happens after subsetting. Compute the graph again."
        )
    return sp.csr_array((values[first], columns[first], np.concatenate([[0], np.cumsum(lengths)])), shape=(n, n))


def store_affinities(
    adata: AnnData, key: str, p: sp.csr_array, copy_of: np.ndarray | None, record: dict[str, Any]
) -> None:
    # Which cells are copies is a matrix too, so that it follows the cells when they are reordered.
    n = adata.n_obs
    adata.obsp[key] = sp.csr_matrix(p)
    if copy_of is not None:
        adata.obsp[f"{key}_copies"] = sp.csr_matrix((np.ones(n, bool), copy_of, np.arange(n + 1)), shape=(n, n))
    elif f"{key}_copies" in adata.obsp:
        del adata.obsp[f"{key}_copies"]
    adata.uns[key] = {"format_version": FORMAT_VERSION, "n_cells": n, **record}


def stored_affinities(adata: AnnData, key: str) -> tuple[sp.csr_array, np.ndarray | None]:
    """P, and for each cell the one that it is a copy of, if any are."""
    record = adata.uns.get(key)
    if key not in adata.obsp or not isinstance(record, Mapping) or "n_cells" not in record:
        known = [
            name for name in adata.obsp if isinstance(adata.uns.get(name), Mapping) and "n_cells" in adata.uns[name]
        ]
        raise InputError(
            f"There are no affinities {key!r}; scale_tsne.pp.affinities stores them. {suggest(key, known)}"
        )
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"obsp[{key!r}] was written by a newer scale_tsne. Upgrade, or run pp.affinities again.")
    p = sp.csr_array(load(adata.obsp[key]), dtype=np.float32)
    if record["n_cells"] != adata.n_obs or not abs(p.data.sum(dtype=np.float64) - 1) < 1e-3 or p.data.min() < 0:
        raise InputError(
            f"obsp[{key!r}] was computed for {record['n_cells']} cells, and has since been subset or changed. "
            "Run scale_tsne.pp.affinities again on this object."
        )
    copies = f"{key}_copies"
    return p, sp.csr_array(load(adata.obsp[copies])).indices if copies in adata.obsp else None


def _check_values(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, name: str) -> None:
    if not (good := values >= 0).all():
        at = np.argmin(good)
        raise InputError(
            f"{name} has {values[at]} in row {rows[at]}, column {columns[at]}, which is no distance. Compute it again."
        )
