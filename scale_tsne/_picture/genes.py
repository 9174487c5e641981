"""Reads a few genes of every cell in one pass over a matrix, which may stay on disk."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._errors import InputError, suggest
from .._matrix.containers import numeric_matrix
from .._matrix.tiles import tiles
from .._slots.parts import layer_keys, matrix_x
from .._slots.representation import looks_like_counts
from .columns import Column


def read_genes(genes: Sequence[Column], layer: str | None) -> tuple[np.ndarray, bool]:
    """A float32 row for each of some genes of one matrix, and whether they were raw counts.

    Raw counts come back as log(1 + counts per 10,000 of the cell).
    """
    matrix = _matrix_of(genes[0], layer)
    counts, wanted = looks_like_counts(matrix), np.array([gene.position for gene in genes])
    values = np.zeros((len(genes), matrix.shape[0]), np.float32)
    totals = np.zeros(matrix.shape[0] if counts else 0, np.float32)
    for top, left, tile in tiles(matrix, None if counts else wanted):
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
