"""One pass over a matrix, in the order in which it is stored."""

from collections.abc import Generator, Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from .containers import Block, Matrix, as_dense, chunk_edges, is_dask, is_sparse, load, take_rows
from .elements import Element, read_compressed
from .stored import StoredMatrix, how_many_fit

if TYPE_CHECKING:
    import dask.array as da

_ENTRIES_PER_READ = 2**23
_ENTRIES_IN_CACHE = 2**19
_ELEMENTS_PER_SPARSE_ENTRY = 8  # a stored sparse matrix is seldom more than a tenth full

Tile = tuple[int, int, Block]
"""The first row and the first column of a piece, and the piece."""
Tiles = Generator[Tile, None, None]


def tiles(matrix: Matrix, only: np.ndarray | None = None) -> Tiles:
    """Loaded pieces in the matrix's own order. Those without the columns `only` may be skipped."""
    if isinstance(matrix, StoredMatrix) and matrix.form == "csc" and matrix.columns is None:
        yield from column_strips(matrix, only)
    elif is_dask(matrix):
        yield from _dask_chunks(matrix, only)
    elif is_sparse(matrix):
        yield 0, 0, matrix if matrix.format == "csc" else matrix.tocsr()
    else:
        yield from _row_strips(matrix)


def _dask_chunks(matrix: "da.Array", only: np.ndarray | None) -> Tiles:
    tops, lefts = chunk_edges(matrix)
    for down, across in np.ndindex(matrix.numblocks):
        left, right = lefts[across], lefts[across + 1]
        if only is None or ((left <= only) & (only < right)).any():
            yield tops[down], left, load(matrix.blocks[down, across])


def _row_strips(matrix: Matrix) -> Tiles:
    elements = _ENTRIES_PER_READ
    if isinstance(matrix, StoredMatrix) and matrix.sparse:
        elements *= _ELEMENTS_PER_SPARSE_ENTRY
    height = how_many_fit(elements, matrix.shape[1])
    for top in range(0, matrix.shape[0], height):
        yield top, 0, load(take_rows(matrix, slice(top, top + height)))


def column_strips(
    matrix: StoredMatrix, only: np.ndarray | None, entries: int = _ENTRIES_PER_READ
) -> Tiles:
    """Of a CSC element, whatever its chosen columns.

    The columns `only` come one by one. Without it all come, about so many entries at a time.
    """
    height, width = matrix.stored_shape
    has_all_rows = isinstance(matrix.rows, range) and matrix.rows == range(height)
    with matrix.opened() as element:
        if only is None:
            spans = _even_spans(element, width, entries)
        else:
            spans = [(column, column + 1) for column in only.tolist()]
        for first, last in spans:
            strip = read_compressed(element, first, last, height, matrix.dtype).T
            yield 0, first, strip if has_all_rows else strip[np.asarray(matrix.rows)]


def _even_spans(element: Element, width: int, entries: int) -> list[tuple[int, int]]:
    offsets = np.asarray(element["indptr"][:], np.int64)
    cuts = np.searchsorted(offsets, np.arange(0, offsets[-1], entries))
    bounds = np.unique([0, *cuts, width]).tolist()
    return list(pairwise(bounds))


def read_columns(matrix: Matrix, wanted: np.ndarray, pieces: Tiles | None = None) -> np.ndarray:
    """A float32 row for each. `pieces` is a pass that serves others too."""
    values = np.zeros((len(wanted), matrix.shape[0]), np.float32)
    for top, left, tile in pieces or tiles(matrix, wanted):
        height, width = tile.shape
        here = np.flatnonzero((left <= wanted) & (wanted < left + width))
        values[here, top : top + height] = as_dense(tile[:, wanted[here] - left]).T
    return values


def small_tiles(large: Iterable[Tile]) -> Tiles:
    """Pieces that stay in the cache: dense, or sparse by rows and without repeated entries."""
    for top, left, tile in large:
        if not is_sparse(tile):
            height = how_many_fit(_ENTRIES_IN_CACHE, tile.shape[1])
            for down in range(0, len(tile), height):
                yield top + down, left, tile[down : down + height]
        elif tile.format == "csc":
            # Turning a strip costs a step for each row, however few entries it has.
            for across, strip in _strips(tile.T, max(_ENTRIES_IN_CACHE, 8 * tile.shape[0])):
                yield top, left + across, strip.T.tocsr()
        else:
            for down, strip in _strips(tile.tocsr(), _ENTRIES_IN_CACHE):
                yield top + down, left, strip


def _strips(matrix: sp.csr_array, n_entries: int) -> Iterator[tuple[int, sp.csr_array]]:
    """Rows with about so many entries, and the number of the first. SciPy's slices would copy."""
    cuts = np.searchsorted(matrix.indptr, np.arange(0, matrix.nnz, n_entries))
    is_canonical = matrix.has_canonical_format
    for first, last in pairwise(np.unique([*cuts, matrix.shape[0]]).tolist()):
        offsets = matrix.indptr[first : last + 1]
        entries = slice(offsets[0], offsets[-1])
        strip = sp.csr_array((last - first, matrix.shape[1]))
        strip.data, strip.indices = matrix.data[entries], matrix.indices[entries]
        strip.indptr = offsets - offsets[0]
        if not is_canonical:
            strip = strip.copy()
            strip.sum_duplicates()
        yield first, strip
