"""Arrays of an h5ad file or a zarr store, written block by block in anndata's layout."""

from collections.abc import Iterable, Iterator
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from scale_tsne._engine.matrix.containers import chunk_edges, load
from scale_tsne._engine.matrix.elements import is_hdf5
from scale_tsne._engine.matrix.stored import StoredMatrix, how_many_fit

ELEMENTS_PER_STEP = 2**22
ELEMENTS_PER_CHUNK = 2**19
_ELEMENTS_PER_TEXT = 16  # a Python string takes about as much memory


def create_array(group: Any, key: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """An empty array. The dtype object stands for text."""
    is_text = np.dtype(dtype).kind == "O"
    if is_hdf5(group):
        return group.create_dataset(key, shape, h5py.string_dtype() if is_text else dtype)
    height = min(_rows_in(ELEMENTS_PER_CHUNK, shape, dtype), shape[0])
    chunks = tuple(max(size, 1) for size in (height, *shape[1:]))
    return group.create_array(key, shape=shape, dtype=str if is_text else dtype, chunks=chunks)


def _rows_in(elements: int, shape: tuple[int, ...], dtype: DTypeLike) -> int:
    row_size = int(np.prod(shape[1:]))
    if np.dtype(dtype).kind == "O":
        row_size *= _ELEMENTS_PER_TEXT
    return how_many_fit(elements, row_size)


def steps(shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[slice]:
    """An array's rows, as many at a time as may be held."""
    height = _rows_in(ELEMENTS_PER_STEP, shape, dtype)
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


def write_dense(group: Any, key: str, matrix: Any) -> None:
    """A StoredMatrix or a Dask array."""
    shape = tuple(map(int, matrix.shape))
    array = create_array(group, key, shape, matrix.dtype)
    set_encoding(array, "string-array" if matrix.dtype.kind == "O" else "array", "0.2.0")
    for place, block in _placed_blocks(matrix):
        if 0 not in block.shape:
            array[place] = block.toarray() if sp.issparse(block) else block


def _placed_blocks(matrix: Any) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """Each block with its place, from the top. A Dask array comes in its own chunks."""
    if isinstance(matrix, StoredMatrix):
        for rows in steps((len(matrix.rows), *matrix.stored_shape[1:]), matrix.dtype):
            yield (rows,), matrix.take(rows).read()
        return
    edges = chunk_edges(matrix)
    for index in np.ndindex(matrix.numblocks):
        place = tuple(slice(axis[at], axis[at + 1]) for axis, at in zip(edges, index, strict=True))
        yield place, load(matrix.blocks[index].compute())
