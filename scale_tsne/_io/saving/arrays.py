"""Arrays of an h5ad file or a zarr store, written block by block in anndata's layout."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from scale_tsne._engine.matrix.by_columns import by_rows
from scale_tsne._engine.matrix.containers import MAX_CHUNKS, chunk_edges, has_sparse_chunks, load
from scale_tsne._engine.matrix.elements import is_hdf5
from scale_tsne._engine.matrix.stored import StoredMatrix, how_many_fit
from scale_tsne._engine.storage.scratch import scratch_parent

ELEMENTS_PER_STEP = 2**22
ELEMENTS_PER_CHUNK = 2**19
_LARGEST_INT32 = 2**31 - 1
_ELEMENTS_PER_TEXT = 16  # a Python string takes about as much memory
_HDF5_CHUNKS_SMALLER_BY = 32  # since HDF5 stores even the last chunk whole
_STEPS_PER_DASK_BAND = 8


def create_array(
    group: Any, key: str, shape: tuple[int, ...], dtype: DTypeLike, *, grows: bool = False
) -> Any:
    """An empty array. The dtype object stands for text."""
    is_text = np.dtype(dtype).kind == "O"
    height = _rows_in(ELEMENTS_PER_CHUNK, shape, dtype)
    if is_hdf5(group):
        stored_type = h5py.string_dtype() if is_text else dtype
        if not grows:
            return group.create_dataset(key, shape, stored_type)
        height = max(height // _HDF5_CHUNKS_SMALLER_BY, 1)
        return group.create_dataset(key, shape, stored_type, maxshape=(None,), chunks=(height,))
    if not grows:
        height = min(height, shape[0])
    chunks = tuple(max(size, 1) for size in (height, *shape[1:]))
    return group.create_array(key, shape=shape, dtype=str if is_text else dtype, chunks=chunks)


def rows_per_step(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return _rows_in(ELEMENTS_PER_STEP, shape, dtype)


def _rows_in(elements: int, shape: tuple[int, ...], dtype: DTypeLike) -> int:
    row_size = int(np.prod(shape[1:]))
    if np.dtype(dtype).kind == "O":
        row_size *= _ELEMENTS_PER_TEXT
    return how_many_fit(elements, row_size)


def steps(shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[slice]:
    """An array's rows, as many at a time as may be held."""
    height = rows_per_step(shape, dtype)
    return (slice(first, first + height) for first in range(0, shape[0], height))


def set_encoding(element: Any, encoding: str, version: str, **attributes: Any) -> None:
    attributes |= {"encoding-type": encoding, "encoding-version": version}
    if is_hdf5(element):
        element.attrs.update(attributes)
    else:
        element.update_attributes(attributes)  # at once, since zarr rewrites a file for each change


def write_text(group: Any, key: str, length: int, blocks: Iterable[Any]) -> None:
    array = create_array(group, key, (length,), object)
    set_encoding(array, "string-array", "0.2.0")
    done = 0
    for block in blocks:
        if len(block):
            array[done : done + len(block)] = _as_strings(block)
        done += len(block)
    if done != length:
        raise ValueError(f"there are {done:,} names for {length:,} rows")


def _as_strings(values: Any) -> np.ndarray:
    strings = [str(value) for value in np.asarray(values, object).tolist()]
    return np.array(strings, object)


def write_lazy(group: Any, key: str, matrix: Any) -> None:
    """A StoredMatrix or a Dask array. Sparse ones are stored by rows."""
    shape = tuple(map(int, matrix.shape))
    bounds = [*range(0, shape[0], _band_height(matrix, shape)), shape[0]]
    if is_written_sparse(matrix):
        _write_sparse(group.create_group(key), shape, matrix.dtype, _sparse_rows(matrix, bounds))
        return
    array = create_array(group, key, shape, matrix.dtype)
    set_encoding(array, "string-array" if matrix.dtype.kind == "O" else "array", "0.2.0")
    for place, block in _placed_blocks(matrix, bounds):
        if 0 not in block.shape:
            array[place] = block.toarray() if sp.issparse(block) else block


def is_written_sparse(matrix: Any) -> bool:
    """Of a StoredMatrix or a Dask array."""
    return matrix.sparse if isinstance(matrix, StoredMatrix) else has_sparse_chunks(matrix)


def index_type(largest: int) -> np.dtype:
    """Of the indices or the offsets of a sparse matrix that is written block by block."""
    return np.dtype(np.int32 if largest <= _LARGEST_INT32 else np.int64)


def _band_height(matrix: Any, shape: tuple[int, ...]) -> int:
    """The rows that are held at once, unless a Dask array's own chunks will do."""
    if not isinstance(matrix, StoredMatrix):
        height = _STEPS_PER_DASK_BAND * rows_per_step(shape, matrix.dtype)
        return max(height, shape[0] // MAX_CHUNKS)
    if not matrix.sparse:
        return rows_per_step(matrix.stored_shape, matrix.dtype)
    n_rows = matrix.stored_shape[0]
    entries_per_row = matrix.n_entries // max(n_rows, 1)
    return rows_per_step((n_rows, entries_per_row), matrix.dtype)


def _sparse_rows(matrix: Any, bounds: list[int]) -> Iterator[Any]:
    if isinstance(matrix, StoredMatrix):
        is_by_columns = matrix.form == "csc"
    else:
        is_by_columns = matrix.numblocks[1] > 1
    if is_by_columns:
        matrix = by_rows(matrix, bounds, scratch_parent(None))
    if sp.issparse(matrix):  # it was small enough to be loaded
        yield matrix
    else:
        yield from (block for _, block in _placed_blocks(matrix, bounds))


def _placed_blocks(matrix: Any, bounds: list[int]) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """Each block with its place, from the top. A Dask array comes in its own chunks."""
    if isinstance(matrix, StoredMatrix):
        for first, last in pairwise(bounds):
            rows = slice(first, last)
            yield (rows,), matrix.take(rows).read()
        return
    edges = chunk_edges(matrix)
    for index in np.ndindex(matrix.numblocks):
        place = tuple(slice(axis[at], axis[at + 1]) for axis, at in zip(edges, index, strict=True))
        yield place, load(matrix.blocks[index].compute())


def _write_sparse(
    group: Any, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Any]
) -> None:
    n_rows, n_columns = shape
    set_encoding(group, "csr_matrix", "0.1.0", shape=list(shape))
    data = create_array(group, "data", (0,), dtype, grows=True)
    indices = create_array(group, "indices", (0,), index_type(n_columns), grows=True)
    # anndata 0.12 loads both as they are stored, and SciPy cannot slice a matrix of two types.
    offsets = create_array(group, "indptr", (n_rows + 1,), indices.dtype)
    row = written = 0
    for block in map(sp.csr_array, blocks):
        height = block.shape[0]
        if block.nnz:
            for array, values in ((data, block.data), (indices, block.indices)):
                array.resize((written + block.nnz,))
                array[written:] = values[: block.nnz]
        if index_type(written + block.nnz).itemsize > offsets.dtype.itemsize:
            offsets = _widened(group, "indptr", row)
        offsets[row : row + height + 1] = block.indptr.astype(offsets.dtype) + written
        row += height
        written += block.nnz


def _widened(group: Any, key: str, n_written: int) -> Any:
    """An array of 64-bit integers in the place of a narrower one."""
    shape, so_far = group[key].shape, group[key][:n_written]
    del group[key]
    array = create_array(group, key, shape, np.int64)
    array[:n_written] = so_far
    return array
