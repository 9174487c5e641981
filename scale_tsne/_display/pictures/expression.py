"""Reads a few genes of every cell in one pass over a matrix, which may stay on disk."""

from collections.abc import Sequence

import numpy as np

from scale_tsne._engine.matrix.containers import as_dense
from scale_tsne._engine.matrix.scanning import tiles
from scale_tsne._study.features.count_matrix import Counts, find_counts
from scale_tsne._study.features.totals import kept_totals
from scale_tsne._study.study import Study

from .color_names import Column


def read_genes(genes: Sequence[Column], layer: str | None) -> tuple[np.ndarray, bool]:
    """A float32 row for each of some genes of one matrix, and whether they were raw counts.

    Raw counts come back as log(1 + x). Genes are first normalised to the study's own total.
    """
    owner, slot = genes[0].owner, genes[0].slot
    counts = find_counts(Study(owner), layer if slot == "layers" else slot)
    wanted = np.array([gene.position for gene in genes])
    if not (counts.values.kind == "counts" and counts.values.is_clear):
        return _read_columns(counts, wanted), False

    totals = kept_totals(counts)
    if totals is None:
        totals = np.zeros(owner.n_obs, np.float32)
        values = _read_columns(counts, wanted, add_totals_to=totals)
    else:
        values = _read_columns(counts, wanted)
    if totals.any():
        target_sum = counts.target_sum or np.median(totals[totals > 0])
        factors = np.divide(target_sum, totals, out=np.zeros_like(totals), where=totals > 0)
        for row in np.flatnonzero(counts.is_gene[wanted]):
            values[row] *= factors
    return np.log1p(values, out=values), True


def _read_columns(
    counts: Counts, wanted: np.ndarray, add_totals_to: np.ndarray | None = None
) -> np.ndarray:
    values = np.zeros((len(wanted), counts.matrix.shape[0]), np.float32)
    needed = wanted if add_totals_to is None else None  # the totals need all columns
    for top, left, tile in tiles(counts.matrix, needed):
        rows = slice(top, top + tile.shape[0])
        right = left + tile.shape[1]
        here = np.flatnonzero((left <= wanted) & (wanted < right))
        values[here, rows] = as_dense(tile[:, wanted[here] - left]).T
        if add_totals_to is not None:
            add_totals_to[rows] += tile @ counts.is_gene[left:right].astype(np.float32)
    return values
