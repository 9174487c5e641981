"""The many holders of a matrix, brought down to five.

Those are an array, a SciPy sparse matrix, a DataFrame, a Dask array and a StoredMatrix.
"""

import math
import sys
import uuid
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import numpy as np
import scipy.sparse as sp

from scale_tsne._errors import InputError

from .elements import Element, is_hdf5, path_of, read_compressed
from .lost_chunks import check_chunks
from .stacks import STACK, Stack
from .stored import ELEMENTS_PER_READ, StoredMatrix, how_many_fit

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd

Block: TypeAlias = np.ndarray | sp.sparray | sp.spmatrix  # values in memory
Matrix = Union[Block, "pd.DataFrame", "da.Array", StoredMatrix]  # what `unwrap` gives

MAX_CHUNKS = 2**13  # of one Dask array, so that opening a file is quick at any size
_ELEMENTS_IN_CORNER = 2**22
_SOURCE = "source-"  # starts the keys under which a Dask graph holds its stored matrices


def _is_instance(value: object, module: str, *class_names: str) -> bool:
    """isinstance, without importing a library that the caller has not."""
    if module not in sys.modules:
        return False
    classes = tuple(getattr(sys.modules[module], name) for name in class_names)
    return isinstance(value, classes)


def is_sparse(matrix: object) -> TypeGuard[sp.sparray]:
    """sp.issparse, in the form that a type checker follows."""
    return sp.issparse(matrix)


def is_dask(matrix: object) -> TypeGuard["da.Array"]:
    return _is_instance(matrix, "dask.array", "Array")


def is_table(matrix: object) -> TypeGuard["pd.DataFrame"]:
    return _is_instance(matrix, "pandas", "DataFrame")


def is_lazy_table(matrix: object) -> bool:
    return _is_instance(matrix, "anndata.experimental.backed", "Dataset2D")


def is_stored_by_columns(matrix: object) -> bool:
    return isinstance(matrix, StoredMatrix) and matrix.form == "csc"


def _is_backed_sparse(matrix: object) -> bool:
    return _is_instance(matrix, "anndata.abc", "CSRDataset", "CSCDataset")


def _is_backed_dense(matrix: object) -> bool:
    return _is_instance(matrix, "h5py", "Dataset") or _is_instance(matrix, "zarr", "Array")


def is_lazy(matrix: object) -> bool:
    """Whether a matrix's values are still in a file, or still to be computed."""
    is_backed = _is_backed_sparse(matrix) or _is_backed_dense(matrix)
    return is_backed or isinstance(matrix, StoredMatrix) or is_dask(matrix)


def unwrap(matrix: Any) -> Matrix:
    """One of the five containers, with the same values. Nothing large is read or copied."""
    if isinstance(matrix, StoredMatrix) or sp.issparse(matrix) or is_table(matrix):
        return matrix
    if is_dask(matrix):
        return _unwrap_dask(matrix)
    if _is_backed_sparse(matrix):
        return _unwrap_element(matrix.group)
    if _is_backed_dense(matrix):
        return _unwrap_element(matrix)
    if is_lazy_table(matrix):
        return matrix.to_memory()
    if isinstance(matrix, np.ma.MaskedArray):
        return np.ma.filled(matrix.astype(np.float64), np.nan)
    try:
        return np.asarray(matrix)
    except (ValueError, TypeError):  # ragged, as awkward arrays are
        return np.empty((len(matrix), 1), object)


def _unwrap_dask(matrix: "da.Array") -> Matrix:
    stored = matrix.dask.get(f"{_SOURCE}{matrix.name}")
    if stored is not None:
        return stored
    if np.isnan(matrix.shape).any():
        return matrix.copy().compute_chunk_sizes()
    return matrix


def _unwrap_element(element: Element) -> Matrix:
    path = path_of(element)
    if path is not None:
        return StoredMatrix.describe(path, element)
    # It has no path to reopen: it is in an object store, a zip archive, or a file since replaced.
    from anndata.experimental import read_elem_lazy
    from anndata.io import read_elem

    check_chunks(element)
    return read_elem(element) if is_hdf5(element) else read_elem_lazy(element)


def numeric_matrix(matrix: object, name: str) -> Matrix:
    """unwrap(matrix), refused unless it is a table of real numbers."""
    matrix = unwrap(matrix)
    if len(matrix.shape) != 2:
        raise InputError(
            f"{name} has the shape {tuple(matrix.shape)}. Pass a matrix with a row for each cell."
        )
    if is_table(matrix):
        text = [str(column) for column, dtype in matrix.dtypes.items() if dtype.kind not in "biuf"]
        if text:
            raise InputError(
                f"{name} has columns that are not real numbers: {text[:5]}. Leave them out."
            )
    elif matrix.dtype.kind == "c":
        raise InputError(
            f"{name} holds complex numbers. "
            "Pass their real and imaginary parts as separate columns."
        )
    elif matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds text or other objects, not numbers. "
            "Convert it, or choose another matrix."
        )
    return matrix


def first_columns(matrix: Matrix, count: int) -> Matrix:
    if count == matrix.shape[1]:
        return matrix
    if isinstance(matrix, StoredMatrix):
        return matrix.take_columns(slice(count))
    if is_table(matrix):
        return matrix.iloc[:, :count]
    if is_sparse(matrix):
        return matrix.tocsr()[:, :count]
    return matrix[:, :count]


def take_rows(matrix: Matrix, rows: slice | np.ndarray) -> Matrix:
    """Rows of an unwrapped matrix. A lazy one stays lazy."""
    if isinstance(matrix, StoredMatrix):
        return matrix.take(rows)
    if is_table(matrix):
        return matrix.iloc[rows]
    if is_sparse(matrix):
        return matrix.tocsr()[rows]
    if (stack := stack_of(matrix)) and _are_rising_numbers(rows):
        return stack.take(np.asarray(rows)).as_dask()
    return matrix[rows]


def _are_rising_numbers(rows: slice | np.ndarray) -> bool:
    if isinstance(rows, slice) or not len(rows):
        return False
    return rows.dtype.kind == "i" and rows[0] >= 0 and bool((np.diff(rows) > 0).all())


def load(matrix: object) -> Block:
    """Any container as an array or a SciPy sparse matrix, with its dtype and its stored zeros."""
    matrix = unwrap(matrix)
    if isinstance(matrix, StoredMatrix):
        return matrix.read()
    if is_table(matrix):
        return matrix.to_numpy(np.float64, na_value=np.nan)
    return matrix.compute() if is_dask(matrix) else matrix


def as_dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def corner(matrix: Matrix, most: int = 200) -> Block:
    """A small piece of an unwrapped matrix, loaded.

    That is its first rows, `most` at most, or its first columns if it is stored by columns.
    """
    n_rows, n_columns = matrix.shape
    if isinstance(matrix, StoredMatrix) and matrix.form == "csc":
        stored_rows, stored_columns = matrix.stored_shape
        width = min(how_many_fit(_ELEMENTS_IN_CORNER, stored_rows), stored_columns)
        with matrix.opened() as element:
            return read_compressed(element, 0, width, stored_rows, matrix.dtype).T
    if is_dask(matrix) and matrix.numblocks[1] > 1:
        first_chunk_width = next((size for size in matrix.chunks[1] if size), 0)
        matrix = matrix[:, :first_chunk_width]
    height = min(how_many_fit(_ELEMENTS_IN_CORNER, n_columns), most, n_rows)
    if is_dask(matrix) and (stack := stack_of(matrix)):
        return stack.stretch(0, height).read()
    return load(take_rows(matrix, slice(height)))


def as_dask(matrix: StoredMatrix) -> "da.Array":
    """A Dask array, which an AnnData can hold. unwrap() finds the StoredMatrix in its graph."""
    import dask.array as da

    name = f"read-rows-{uuid.uuid4().hex}"
    shape = matrix.shape
    by_columns = matrix.form == "csc"  # it is cut the way that it is stored
    if by_columns:
        axis = 1
        bounds = _chunk_bounds(shape[axis], matrix.n_entries)
    else:
        axis = 0
        bounds = _chunk_bounds(shape[axis], int(np.prod(shape)))
    chunks: list[tuple[int, ...]] = [(size,) for size in shape]
    chunks[axis] = tuple(np.diff(bounds).tolist())

    graph: dict[object, object] = {f"{_SOURCE}{name}": matrix}
    for number, (first, last) in enumerate(pairwise(bounds)):
        span = slice(first, last)
        part = matrix.take_columns(span) if by_columns else matrix.take(span)
        index = [0] * len(shape)
        index[axis] = number
        graph[(name, *index)] = (partial(_read_chunk, part),)
    if matrix.sparse:
        meta = sp.csr_matrix((0, 0), dtype=matrix.dtype)
    else:
        meta = np.empty([0] * len(shape), matrix.dtype)
    return da.Array(graph, name, tuple(chunks), meta=meta)


def _read_chunk(part: StoredMatrix) -> Block:
    """Some releases of scanpy take a csr_array for a dense one, and run out of memory."""
    values = part.read()
    return sp.csr_matrix(values) if part.sparse else values


def _chunk_bounds(length: int, n_elements: int) -> list[int]:
    """Cuts an axis into one chunk or more, each of about one read, unless those are too many."""
    of_one_read = how_many_fit(length * ELEMENTS_PER_READ, n_elements)
    size = max(of_one_read, math.ceil(length / MAX_CHUNKS))
    return [*range(0, max(length, 1), size), length]


def sources_of(matrix: "da.Array") -> list[StoredMatrix]:
    """The stored matrices that a Dask array was made from, by us and by any later steps."""
    sources = []
    for key in matrix.dask:
        if isinstance(key, str) and key.startswith(_SOURCE):
            sources.append(matrix.dask[key])
        elif isinstance(key, str) and key.startswith(STACK):
            sources += matrix.dask[key].parts
    return sources


def stack_of(matrix: Matrix) -> Stack | None:
    """The rows of one file or of many that an unwrapped matrix is, unless a step has changed it."""
    if isinstance(matrix, StoredMatrix):
        return Stack.of([matrix]) if len(matrix.stored_shape) == 2 else None
    return matrix.dask.get(f"{STACK}{matrix.name}") if is_dask(matrix) else None


def chunk_edges(matrix: "da.Array") -> list[list[int]]:
    """For each axis, where each chunk starts, and where the last one ends."""
    return [np.cumsum([0, *sizes]).tolist() for sizes in matrix.chunks]


def has_sparse_chunks(matrix: "da.Array") -> bool:
    from dask.array.utils import meta_from_array

    return sp.issparse(meta_from_array(matrix))
