"""One pass over a matrix, in the order in which it is stored."""

from collections.abc import Generator
from itertools import pairwise

import numpy as np

from .containers import Block, Matrix, is_dask, is_sparse, load, take_rows
from .stored import StoredMatrix, read_compressed

_ENTRIES_PER_READ = 2**23

Tile = tuple[int, int, Block]
"""The first row and the first column of a piece, and the piece."""
Tiles = Generator[Tile, None, None]


def tiles(matrix: Matrix, only: np.ndarray | None = None) -> Tiles:
    """Loaded pieces in the matrix's own order. Some without `only` are skipped."""
    if isinstance(matrix, StoredMatrix) and matrix.form == "csc" and matrix.columns is None:
        yield from column_strips(matrix, only)
    elif is_dask(matrix):
        tops, lefts = (np.cumsum([0, *sizes]).tolist() for sizes in matrix.chunks)
        for down, across in np.ndindex(matrix.numblocks):
            if only is None or ((lefts[across] <= only) & (only < lefts[across + 1])).any():
                yield tops[down], lefts[across], load(matrix.blocks[down, across])
    elif is_sparse(matrix):
        yield 0, 0, matrix if matrix.format == "csc" else matrix.tocsr()
    else:
        # A stored sparse matrix is seldom more than a tenth full.
        entries = _ENTRIES_PER_READ * (8 if getattr(matrix, "sparse", False) is True else 1)
        height = max(entries // max(matrix.shape[1], 1), 1)
        for top in range(0, matrix.shape[0], height):
            yield top, 0, load(take_rows(matrix, slice(top, top + height)))


def column_strips(matrix: StoredMatrix, only: np.ndarray | None, entries: int = _ENTRIES_PER_READ) -> Tiles:
    """Of a CSC element, whatever its chosen columns: all, about so many entries at a time, or these one by one."""
    height, width = matrix.stored_shape
    with matrix.opened() as element:
        if only is None:
            offsets = np.asarray(element["indptr"][:], np.int64)
            cuts = np.searchsorted(offsets, np.arange(0, offsets[-1], entries))
            spans = list(pairwise(np.unique([0, *cuts, width]).tolist()))
        else:
            spans = [(column, column + 1) for column in only.tolist()]
        for first, last in spans:
            strip = read_compressed(element, first, last, height, matrix.dtype).T
            everything = isinstance(matrix.rows, range) and matrix.rows == range(height)
            yield 0, first, strip if everything else strip[np.asarray(matrix.rows)]
