"""Arrays of an h5ad file or a zarr store, written block by block in anndata's layout."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from scale_tsne._engine.matrix.by_columns import by_rows
from scale_tsne._engine.matrix.containers import MAX_CHUNKS, has_sparse_chunks, load
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.storage.scratch import scratch_parent

ELEMENTS_PER_STEP = 2**22
ELEMENTS_PER_CHUNK = 2**19
_ELEMENTS_PER_TEXT = 16  # a Python string takes about as much memory


def create_array(group: Any, key: str, shape: tuple[int, ...], dtype: DTypeLike, *, grows: bool = False) -> Any:
    """An empty array. The dtype object stands for text."""
    text = np.dtype(dtype).kind == "O"
    rows = _rows_in(ELEMENTS_PER_CHUNK, shape, dtype)
    chunks = tuple(max(size, 1) for size in (rows if grows else min(rows, shape[0]), *shape[1:]))
    if not isinstance(group, h5py.Group):
        return group.create_array(key, shape=shape, dtype=str if text else dtype, chunks=chunks)
    layout = {"maxshape": (None,), "chunks": (max(rows // 32, 1),)} if grows else {}  # HDF5 stores whole chunks
    return group.create_dataset(key, shape, h5py.string_dtype() if text else dtype, **layout)


def rows_per_step(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return _rows_in(ELEMENTS_PER_STEP, shape, dtype)


def _rows_in(elements: int, shape: tuple[int, ...], dtype: DTypeLike) -> int:
    row_size = int(np.prod(shape[1:])) * (_ELEMENTS_PER_TEXT if np.dtype(dtype).kind == "O" else 1)
    return max(elements // max(row_size, 1), 1)


def mark(element: Any, encoding: str, version: str, **attributes: Any) -> None:
    attributes |= {"encoding-type": encoding, "encoding-version": version}
    if isinstance(element, h5py.HLObject):
        element.attrs.update(attributes)
    else:
        element.update_attributes(attributes)  # at once, since zarr rewrites a file for each change


def write_text(group: Any, key: str, length: int, blocks: Iterable[Any]) -> None:
    array, done = create_array(group, key, (length,), object), 0
    mark(array, "string-array", "0.2.0")
    for block in blocks:
        if len(block):
            array[done : done + len(block)] = np.array(list(map(str, np.asarray(block, object).tolist())), object)
        done += len(block)
    if done != length:
        raise ValueError(f"there are {done:,} names for {length:,} rows")


def write_lazy(group: Any, key: str, matrix: Any) -> None:
    """A StoredMatrix or a Dask array. Sparse ones are stored by rows."""
    if isinstance(matrix, StoredMatrix):
        sparse, shape = matrix.sparse, matrix.shape
        filled = matrix.n_entries // max(matrix.stored_shape[0], 1)
        step = rows_per_step((0, filled) if sparse else matrix.stored_shape, matrix.dtype)
    else:
        sparse, shape = has_sparse_chunks(matrix), tuple(map(int, matrix.shape))
        step = max(8 * rows_per_step(shape, matrix.dtype), shape[0] // MAX_CHUNKS)
    bounds = [*range(0, shape[0], step), shape[0]]
    if sparse:
        _write_sparse(group.create_group(key), shape, matrix.dtype, _sparse_rows(matrix, bounds))
        return
    array = create_array(group, key, shape, matrix.dtype)
    mark(array, "string-array" if matrix.dtype.kind == "O" else "array", "0.2.0")
    for place, block in _tiles(matrix, bounds):
        if 0 not in block.shape:
            array[place] = block.toarray() if sp.issparse(block) else block


def _sparse_rows(matrix: Any, bounds: list[int]) -> Iterator[Any]:
    by_columns = matrix.form == "csc" if isinstance(matrix, StoredMatrix) else matrix.numblocks[1] > 1
    if by_columns:
        matrix = by_rows(matrix, bounds, scratch_parent(None))
    yield from [matrix] if sp.issparse(matrix) else (block for _, block in _tiles(matrix, bounds))


def _tiles(matrix: Any, bounds: list[int]) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """Each block with its place, from the top. A Dask array comes in its own chunks."""
    if isinstance(matrix, StoredMatrix):
        for first, last in pairwise(bounds):
            yield (slice(first, last),), matrix.take(slice(first, last)).read()
        return
    edges = [np.cumsum([0, *sizes]).tolist() for sizes in matrix.chunks]
    for index in np.ndindex(matrix.numblocks):
        place = tuple(slice(edge[at], edge[at + 1]) for edge, at in zip(edges, index, strict=True))
        yield place, load(matrix.blocks[index].compute())


def _write_sparse(group: Any, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Any]) -> None:
    mark(group, "csr_matrix", "0.1.0", shape=list(shape))
    data = create_array(group, "data", (0,), dtype, grows=True)
    indices = create_array(group, "indices", (0,), np.int32 if shape[1] < 2**31 else np.int64, grows=True)
    offsets = create_array(group, "indptr", (shape[0] + 1,), np.int64)
    row = written = 0
    for block in map(sp.csr_array, blocks):
        if block.nnz:
            for array, values in ((data, block.data), (indices, block.indices)):
                array.resize((written + block.nnz,))
                array[written:] = values[: block.nnz]
        offsets[row : row + block.shape[0] + 1] = block.indptr.astype(np.int64) + written
        row, written = row + block.shape[0], written + block.nnz
