"""Reads a few genes of every cell in one pass over a matrix, which may stay on disk."""

from collections.abc import Sequence

import numpy as np

from scale_tsne._engine.matrix.containers import as_dense
from scale_tsne._engine.matrix.scanning import tiles
from scale_tsne._study.features.count_matrix import find_counts
from scale_tsne._study.study import Study

from .color_names import Column


def read_genes(genes: Sequence[Column], layer: str | None) -> tuple[np.ndarray, bool]:
    """A float32 row for each of some genes of one matrix, and whether they were raw counts.

    Raw counts come back as log(1 + x). Genes are first normalised, by genes only, to the study's own total.
    """
    owner, slot = genes[0].owner, genes[0].slot
    counts = find_counts(Study(owner), layer if slot == "layers" else slot)
    are_counts, wanted = (
        counts.values.kind == "counts" and counts.values.is_clear,
        np.array([gene.position for gene in genes]),
    )
    values, totals = np.zeros((len(genes), owner.n_obs), np.float32), np.zeros(owner.n_obs * are_counts, np.float32)
    for top, left, tile in tiles(counts.matrix, None if are_counts else wanted):
        rows = slice(top, top + tile.shape[0])
        here = np.flatnonzero((left <= wanted) & (wanted < left + tile.shape[1]))
        chosen = tile[:, wanted[here] - left]
        values[here, rows] = as_dense(chosen).T
        if are_counts:
            totals[rows] += tile @ counts.is_gene[left : left + tile.shape[1]].astype(np.float32)
    if are_counts and totals.any():
        target_sum = counts.target_sum or np.median(totals[totals > 0])
        factors = np.divide(target_sum, totals, out=totals, where=totals > 0)
        for row in np.flatnonzero(counts.is_gene[wanted]):
            values[row] *= factors
    return np.log1p(values, out=values) if are_counts else values, are_counts
