"""Reads a few genes of every cell in one pass over a matrix, which may stay on disk."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._errors import InputError, suggest
from .._matrix.containers import is_dask, load, numeric_matrix, take_rows
from .._matrix.stored import StoredMatrix, read_compressed
from .._slots.parts import layer_keys, matrix_x
from .._slots.representation import looks_like_counts
from .blocks import blocks
from .columns import Column

_ENTRIES_PER_READ = 2**23


def read_genes(genes: Sequence[Column], layer: str | None) -> tuple[np.ndarray, bool]:
    """A float32 row for each of some genes of one matrix, and whether they were raw counts.

    Raw counts come back as log(1 + counts per 10,000 of the cell).
    """
    matrix = _matrix_of(genes[0], layer)
    counts, wanted = looks_like_counts(matrix), np.array([gene.position for gene in genes])
    values = np.zeros((len(genes), matrix.shape[0]), np.float32)
    totals = np.zeros(matrix.shape[0] if counts else 0, np.float32)
    for top, left, tile in _tiles(matrix, None if counts else wanted):
        rows = slice(top, top + tile.shape[0])
        here = np.flatnonzero((left <= wanted) & (wanted < left + tile.shape[1]))
        chosen = tile[:, wanted[here] - left]
        values[here, rows] = (chosen.toarray() if sp.issparse(chosen) else chosen).T
        if counts:
            totals[rows] += np.ravel(tile.sum(axis=1, dtype=np.float32))
    if counts:
        values *= 1e4
        values /= np.maximum(totals, 1, out=totals)
        np.log1p(values, out=values)
    return values, counts


def _matrix_of(gene: Column, layer: str | None) -> Any:
    owner = gene.owner
    matrix = owner.raw.X if gene.slot == "raw" else owner.layers[layer] if gene.slot == "layers" else matrix_x(owner)
    if matrix is None:
        raise InputError(f"There is no X to read {gene.name!r} from. Name a `layer`. {suggest('', layer_keys(owner))}")
    return numeric_matrix(matrix, "The matrix of genes")


def _tiles(matrix: Any, only: np.ndarray | None) -> Iterator[tuple[int, int, Any]]:
    """Loaded pieces in the matrix's own order, each with its first row and column. Some without `only` are skipped."""
    if isinstance(matrix, StoredMatrix) and matrix.form == "csc" and matrix.columns is None:
        yield from _column_strips(matrix, only)
    elif is_dask(matrix):
        tops, lefts = (np.cumsum([0, *sizes]).tolist() for sizes in matrix.chunks)
        for down, across in np.ndindex(matrix.numblocks):
            if only is None or ((lefts[across] <= only) & (only < lefts[across + 1])).any():
                yield tops[down], lefts[across], load(matrix.blocks[down, across])
    elif sp.issparse(matrix):
        yield 0, 0, matrix if matrix.format == "csc" else matrix.tocsr()
    else:
        # A stored sparse matrix is seldom more than a tenth full.
        entries = _ENTRIES_PER_READ * (8 if getattr(matrix, "sparse", False) is True else 1)
        for rows in blocks(matrix.shape[0], max(entries // matrix.shape[1], 1)):
            yield rows.start, 0, load(take_rows(matrix, rows))


def _column_strips(matrix: StoredMatrix, only: np.ndarray | None) -> Iterator[tuple[int, int, Any]]:
    height, width = matrix.stored_shape
    with matrix.opened() as element:
        if only is None:
            offsets = np.asarray(element["indptr"][:], np.int64)
            cuts = np.searchsorted(offsets, np.arange(0, offsets[-1], _ENTRIES_PER_READ))
            spans = list(pairwise(np.unique([0, *cuts, width]).tolist()))
        else:
            spans = [(column, column + 1) for column in only.tolist()]
        for first, last in spans:
            strip = read_compressed(element, first, last, height, matrix.dtype).T
            everything = isinstance(matrix.rows, range) and matrix.rows == range(height)
            yield 0, first, strip if everything else strip[np.asarray(matrix.rows)]
