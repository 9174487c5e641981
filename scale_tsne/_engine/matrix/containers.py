"""The many holders of a matrix, brought down to five: array, SciPy sparse, DataFrame, Dask array, StoredMatrix."""

import sys
import uuid
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import numpy as np
import scipy.sparse as sp

from scale_tsne._errors import InputError

from .stored import ELEMENTS_PER_READ, Element, StoredMatrix, path_of, read_compressed

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd

Block: TypeAlias = np.ndarray | sp.sparray | sp.spmatrix  # values in memory
Matrix = Union[Block, "pd.DataFrame", "da.Array", StoredMatrix]  # what `unwrap` gives

MAX_CHUNKS = 2**13  # of one Dask array, so that opening a file is quick at any size


def _is(value: object, module: str, *names: str) -> bool:
    """isinstance, without importing a library that the caller has not."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in names))


def is_sparse(matrix: object) -> TypeGuard[sp.sparray]:
    """sp.issparse, in the form that a type checker follows."""
    return sp.issparse(matrix)


def is_dask(matrix: object) -> TypeGuard["da.Array"]:
    return _is(matrix, "dask.array", "Array")


def is_table(matrix: object) -> TypeGuard["pd.DataFrame"]:
    return _is(matrix, "pandas", "DataFrame")


def is_lazy_table(matrix: object) -> bool:
    return _is(matrix, "anndata.experimental.backed", "Dataset2D")


def is_lazy(matrix: object) -> bool:
    """Whether a matrix's values are still in a file, or still to be computed."""
    in_file = _is(matrix, "anndata.abc", "CSRDataset", "CSCDataset") or _is(matrix, "h5py", "Dataset")
    return in_file or _is(matrix, "zarr", "Array") or isinstance(matrix, StoredMatrix) or is_dask(matrix)


def unwrap(matrix: Any) -> Matrix:
    """One of the five containers, with the same values. Nothing large is read or copied."""
    if isinstance(matrix, StoredMatrix) or sp.issparse(matrix) or is_table(matrix):
        return matrix
    if is_dask(matrix):
        if (stored := matrix.dask.get(f"source-{matrix.name}")) is not None:
            return stored
        return matrix.copy().compute_chunk_sizes() if np.isnan(matrix.shape).any() else matrix
    if _is(matrix, "anndata.abc", "CSRDataset", "CSCDataset"):
        path = path_of(matrix.group)
        return StoredMatrix.describe(path, matrix.group) if path else _read_by_dask(matrix.group)
    if _is(matrix, "h5py", "Dataset") or _is(matrix, "zarr", "Array"):
        path = path_of(matrix)
        return StoredMatrix.describe(path, matrix) if path else _read_by_dask(matrix)
    if is_lazy_table(matrix):
        return matrix.to_memory()
    if isinstance(matrix, np.ma.MaskedArray):
        return np.ma.filled(matrix.astype(np.float64), np.nan)
    try:
        return np.asarray(matrix)
    except (ValueError, TypeError):  # ragged, as awkward arrays are
        return np.empty((len(matrix), 1), object)


def _read_by_dask(element: Element) -> Matrix:
    """For an element that has no path to reopen: in an object store, a zip archive, or a file since replaced."""
    from anndata.experimental import read_elem_lazy
    from anndata.io import read_elem

    return read_elem(element) if hasattr(element, "file") else read_elem_lazy(element)


def numeric_matrix(matrix: object, name: str) -> Matrix:
    """unwrap(matrix), refused unless it is a table of real numbers."""
    matrix = unwrap(matrix)
    if len(matrix.shape) != 2:
        raise InputError(f"{name} has the shape {tuple(matrix.shape)}. Pass a matrix with a row for each cell.")
    if is_table(matrix):
        if text := [str(column) for column, dtype in matrix.dtypes.items() if dtype.kind not in "biuf"]:
            raise InputError(f"{name} has columns that are not real numbers: {text[:5]}. Leave them out.")
    elif matrix.dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers. Pass their real and imaginary parts as separate columns.")
    elif matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} holds text or other objects, not numbers. Convert it, or choose another matrix.")
    return matrix


def first_columns(matrix: Matrix, count: int) -> Matrix:
    if count == matrix.shape[1]:
        return matrix
    if isinstance(matrix, StoredMatrix):
        return matrix.take_columns(slice(count))
    if is_table(matrix):
        return matrix.iloc[:, :count]
    return (matrix.tocsr() if is_sparse(matrix) else matrix)[:, :count]


def take_rows(matrix: Matrix, rows: slice | np.ndarray) -> Matrix:
    """Rows of an unwrapped matrix. A lazy one stays lazy."""
    if isinstance(matrix, StoredMatrix):
        return matrix.take(rows)
    if is_table(matrix):
        return matrix.iloc[rows]
    return (matrix.tocsr() if is_sparse(matrix) else matrix)[rows]


def load(matrix: object) -> Block:
    """Any container in memory, as an array or a SciPy sparse matrix, with its dtype and its stored zeros."""
    matrix = unwrap(matrix)
    if isinstance(matrix, StoredMatrix):
        return matrix.read()
    if is_table(matrix):
        return matrix.to_numpy(np.float64, na_value=np.nan)
    return matrix.compute() if is_dask(matrix) else matrix


def as_dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def corner(matrix: Matrix, most: int = 200) -> Block:
    """A small piece of an unwrapped matrix, loaded: its first rows, or its first columns if it is stored by columns."""
    n_rows, n_columns = matrix.shape
    if isinstance(matrix, StoredMatrix) and matrix.form == "csc":
        height, width = matrix.stored_shape
        with matrix.opened() as element:
            return read_compressed(element, 0, min(max(2**22 // max(height, 1), 1), width), height, matrix.dtype).T
    if is_dask(matrix) and matrix.numblocks[1] > 1:
        matrix = matrix[:, : next((size for size in matrix.chunks[1] if size), 0)]
    return load(take_rows(matrix, slice(min(max(2**22 // max(n_columns, 1), 1), most, n_rows))))


def as_dask(matrix: StoredMatrix) -> "da.Array":
    """A Dask array, which an AnnData can hold. unwrap() finds the StoredMatrix again in its graph."""
    import dask.array as da

    name, shape = f"read-rows-{uuid.uuid4().hex}", matrix.shape
    chunks = [(size,) for size in shape]
    axis = int(matrix.form == "csc")  # it is cut the way that it is stored
    entries = matrix.n_entries if axis else int(np.prod(shape))
    size = max(shape[axis] * ELEMENTS_PER_READ // max(entries, 1), -(-shape[axis] // MAX_CHUNKS), 1)
    bounds = [*range(0, max(shape[axis], 1), size), shape[axis]]
    chunks[axis] = tuple(np.diff(bounds).tolist())
    graph: dict[object, object] = {f"source-{name}": matrix}
    for block, (first, last) in enumerate(pairwise(bounds)):
        part = (matrix.take_columns if axis else matrix.take)(slice(first, last))
        graph[(name, *(block if each == axis else 0 for each in range(len(shape))))] = (part.read,)
    meta = sp.csr_matrix((0, 0), dtype=matrix.dtype) if matrix.sparse else np.empty([0] * len(shape), matrix.dtype)
    return da.Array(graph, name, tuple(chunks), meta=meta)


def sources_of(matrix: "da.Array") -> list[StoredMatrix]:
    """The stored matrices that a Dask array was made from by as_dask and any later steps."""
    return [matrix.dask[key] for key in matrix.dask if isinstance(key, str) and key.startswith("source-")]


def has_sparse_chunks(matrix: "da.Array") -> bool:
    from dask.array.utils import meta_from_array

    return sp.issparse(meta_from_array(matrix))
