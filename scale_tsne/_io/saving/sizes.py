"""The bytes that matrices take in an h5ad file, told without reading their values."""

import math
from typing import Any

import anndata as ad
import numpy as np

from scale_tsne._engine.matrix.containers import (
    is_dask,
    is_lazy,
    is_sparse,
    is_table,
    stack_of,
    unwrap,
)
from scale_tsne._engine.matrix.elements import is_group
from scale_tsne._engine.matrix.stored import StoredMatrix

from .sparse import index_type, is_saved_packed, is_written_sparse

_PACKED_ENTRY = 1  # byte; real counts take 1.5 to 2


def stored_bytes(element: Any) -> int:
    """Of an open array, or of all arrays in an open group."""
    if is_group(element):
        return sum(stored_bytes(element[key]) for key in element)
    return math.prod(element.shape or ()) * element.dtype.itemsize


def least_bytes(matrix: Any) -> int:
    """A lower bound for a matrix in an h5ad file. What cannot be known counts as nothing."""
    if is_lazy(matrix):
        return _least_lazy_bytes(matrix)
    if is_sparse(matrix):
        return _least_sparse_bytes(matrix)
    if is_table(matrix):
        return sum(_dense_bytes(matrix.shape[:1], dtype) for dtype in matrix.dtypes)
    if isinstance(matrix, np.ndarray):
        return _dense_bytes(matrix.shape, matrix.dtype)
    return 0


def _dense_bytes(shape: tuple[int, ...], dtype: object) -> int:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biufc":
        return 0
    return math.prod(map(int, shape)) * dtype.itemsize


def _least_sparse_bytes(matrix: Any) -> int:
    """anndata writes CSC's three arrays as they are, unless it is told to narrow the indices."""
    if is_written_sparse(matrix):
        return _bytes_by_rows(matrix, matrix.nnz)
    if matrix.format != "csc":
        return 0
    may_be_narrowed = getattr(ad.settings, "write_csr_csc_indices_with_min_possible_dtype", False)
    index_size = 1 if may_be_narrowed else matrix.indices.itemsize
    return matrix.nnz * (matrix.dtype.itemsize + index_size) + matrix.indptr.nbytes


def _least_lazy_bytes(matrix: Any) -> int:
    if is_dask(matrix) and np.isnan(matrix.shape).any():  # only computing it would tell
        return 0
    matrix = unwrap(matrix)
    if not is_lazy(matrix):
        return least_bytes(matrix)
    if isinstance(matrix, StoredMatrix) and matrix.form == "table":
        return math.prod(matrix.shape)  # its columns keep their own types, of one byte at least
    if not is_written_sparse(matrix):
        return _dense_bytes(matrix.shape, matrix.dtype)
    stack = stack_of(matrix)
    n_entries = sum(_least_entries(part) for part in stack.parts if part.sparse) if stack else 0
    return _bytes_by_rows(matrix, n_entries)


def _bytes_by_rows(matrix: Any, n_entries: int) -> int:
    n_rows, n_columns = map(int, matrix.shape)
    entry_size = matrix.dtype.itemsize + index_type(n_columns).itemsize
    if is_saved_packed(matrix):
        entry_size = _PACKED_ENTRY
    return n_entries * entry_size + (n_rows + 1) * index_type(n_entries).itemsize


def _least_entries(matrix: StoredMatrix) -> int:
    """Of the chosen rows and columns of a sparse element, from its offsets alone.

    A row of CSR loses at most one entry with each column that is left out, as long as no entry is
    stored twice. For CSC it is the other way round.
    """
    with matrix.opened() as element:
        lengths = np.diff(np.asarray(element["indptr"][:], np.int64))
    height, width = matrix.stored_shape
    rows = matrix.row_numbers()
    columns = matrix.column_numbers()
    if matrix.form == "csr":
        kept = lengths[rows] - _count_left_out(width, columns)
    else:
        kept = lengths[columns] - _count_left_out(height, rows)
    return int(kept[kept > 0].sum())


def _count_left_out(length: int, chosen: np.ndarray) -> int:
    is_left_out = np.ones(length, bool)
    is_left_out[chosen] = False
    return int(is_left_out.sum())
