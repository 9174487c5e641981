"""The record of a correction for batches, and whether it still describes the object."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from .._counts.collecting import pieces
from .._errors import InputError
from .._matrix.containers import first_columns, take_rows, unwrap

CORRECTION_KEY = "tsne_harmony"  # in uns
FORMAT_VERSION = 1


def corrected_key(adata: AnnData) -> str | None:
    """The key in obsm of what we corrected, unless it or its source has been replaced since."""
    record = stored_record(adata, CORRECTION_KEY, FORMAT_VERSION)
    if record is None or record["key"] not in adata.obsm:
        return None
    if "pca_variance" in record and not same_pca(adata, record["pca_variance"]):
        return None
    if record["n_cells"] == adata.n_obs:  # a choice of cells cannot be told from a replacement, and is more likely
        for key, marks in ((record["key"], record["marks"]), (record["params"]["use_rep"], record["source_marks"])):
            if key in adata.obsm and not _bears(unwrap(adata.obsm[key]), marks):
                return None
    return str(record["key"])


def correction_note(adata: AnnData) -> str:
    record = stored_record(adata, CORRECTION_KEY, FORMAT_VERSION) or {}
    columns = " and ".join(repr(str(column)) for column in record["params"]["correct"])
    return f"Using obsm[{record['key']!r}], which is corrected for {columns}"


def stored_record(adata: AnnData, key: str, newest: int) -> dict[str, Any] | None:
    """A record of ours in uns, in memory: anndata's read_lazy leaves even these arrays on disk."""
    if not isinstance(record := adata.uns.get(key), Mapping):
        return None
    if record["format_version"] > newest:
        raise InputError(f"uns[{key!r}] was written by a newer scale_tsne. Upgrade to use it.")
    return _in_memory(record)


def same_pca(adata: AnnData, variance: np.ndarray) -> bool:
    """Whether no other PCA has left its record in uns["pca"]."""
    return np.array_equal(_in_memory(adata.uns.get("pca", {}).get("variance", variance)), variance)


def marks_of(matrix: Any) -> np.ndarray:
    """The first row, by which a matrix is known quickly, and the columns' maxima, which outlast a new order."""
    return np.stack([_first_row(matrix), column_maxima(matrix)[0]])


def column_maxima(matrix: Any) -> tuple[np.ndarray, int]:
    """The maxima of the rows that are not NaN, and the number of those rows."""
    maxima, n_rows = np.full(matrix.shape[1], -np.inf, np.float32), 0
    for _, values in pieces(matrix):
        maxima, n_rows = np.fmax(maxima, np.fmax.reduce(values)), n_rows + int(np.isfinite(values[:, 0]).sum())
    return maxima, n_rows


def _bears(matrix: Any, marks: np.ndarray) -> bool:
    if matrix.shape[1] < marks.shape[1]:
        return False
    matrix = first_columns(matrix, marks.shape[1])
    return np.array_equal(_first_row(matrix), marks[0]) or np.array_equal(column_maxima(matrix)[0], marks[1])


def _first_row(matrix: Any) -> np.ndarray:
    return next(pieces(take_rows(matrix, slice(1))))[1][0]


def _in_memory(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _in_memory(item) for key, item in value.items()}
    return value.compute() if hasattr(value, "compute") else value
