"""From counts to log-normalised variable genes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.jit.compiling import frozen
from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import constant

from .gene_sums import GeneSums
from .kernels import take_logged
from .sums import (
    GENES,
    N_CELLS,
    REMEMBERED_LOGS,
    TOTAL,
    arrays_of,
    mito_shares,
    no_counts,
    size_factors,
    totals_of,
)

N_BINS = 20  # of the genes' means


class Filters(NamedTuple):
    min_genes: int | None
    min_counts: float | None
    max_mito: float | None

    def failing(self, of_cells: np.ndarray) -> dict[str, np.ndarray]:
        """The cells that each filter drops, under its rule in words."""
        totals = of_cells[:, TOTAL]
        rules = {}
        if self.min_genes:
            rules[f"fewer than {self.min_genes:,} genes"] = of_cells[:, GENES] < self.min_genes
        if self.min_counts:
            rules[f"fewer than {self.min_counts:,} counts"] = totals < self.min_counts
        if self.max_mito is not None:
            shares = mito_shares(of_cells)
            rules[f"over {100 * self.max_mito:g}% mitochondrial counts"] = shares > self.max_mito
        return rules

    def passes(self, of_cells: np.ndarray) -> np.ndarray:
        passing = np.ones(len(of_cells), bool)
        for dropped in self.failing(of_cells).values():
            passing &= ~dropped
        return passing


def median_total(of_cells: np.ndarray) -> float:
    """Of the cells that have any counts."""
    totals = of_cells[:, TOTAL]
    return float(np.median(totals[totals > 0])) if totals.any() else 1.0


def variable_genes(
    of_genes: GeneSums,
    batch_sizes: np.ndarray,
    is_gene: np.ndarray,
    target_sum: float,
    n_top: int,
    batched: bool,
) -> np.ndarray:
    """The columns that scanpy's highly_variable_genes(flavor="seurat") picks, from the sums alone.

    With batches, genes rank by the number of batches that pick them, and then by their mean score.
    """
    n_genes = of_genes.width
    n_entries = of_genes.pooled()[:, N_CELLS]
    if n_top >= np.count_nonzero(n_entries):
        return np.flatnonzero(n_entries)

    votes = np.zeros(n_genes)
    score_sums = np.zeros(n_genes)
    n_scores = np.zeros(n_genes)
    for of_batch, n_cells in zip(of_genes, batch_sizes, strict=True):
        _, sums, squares = of_batch.T
        ranked = sums > 0 if batched else is_gene
        if n_cells < 2 or not ranked.any():
            continue
        means = sums[ranked] / n_cells
        variances = (squares[ranked] / n_cells - means**2) * n_cells / (n_cells - 1)
        scores = np.zeros(n_genes)
        scores[ranked] = _dispersion_scores(target_sum * means, target_sum**2 * variances)
        known = ~np.isnan(scores)
        top_scores = np.sort(scores[ranked & known])[-n_top:]
        if top_scores.size:
            votes += ranked & (scores >= top_scores[0])
        score_sums[known] += scores[known]
        n_scores += known

    mean_scores = np.full(n_genes, -np.inf)
    np.divide(score_sums, n_scores, out=mean_scores, where=n_scores > 0)
    best_first = np.lexsort((-mean_scores, -votes))
    expressed = best_first[n_entries[best_first] > 0]
    return np.sort(expressed[:n_top])


def _dispersion_scores(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The z-score of log(variance / mean) among genes of about one mean (Satija et al. 2015)."""
    varies = variances > 0
    dispersions = pd.Series(np.nan, range(len(means)))
    dispersions[varies] = np.log(variances[varies] / means[varies])
    log_means = np.log1p(np.maximum(means, 1e-12))
    peers = dispersions.groupby(pd.cut(log_means, N_BINS, labels=False))
    spread = peers.transform("std")
    scores = (dispersions - peers.transform("mean")) / spread
    alone_in_bin = spread.isna() & dispersions.notna()
    return scores.mask(alone_in_bin, 1.0).to_numpy()


def normalised_blocks(
    rows: Rows,
    is_gene: np.ndarray,
    columns: np.ndarray,
    places: np.ndarray,
    width: int,
    target_sum: float,
) -> list[Delayed]:
    """log(1 + normalised counts), of a new width, in which these columns take these places."""
    place_of = np.full(rows.shape[1], -1, np.int32)
    place_of[columns] = places
    genes = constant("genes", (is_gene, place_of))
    return rows.each(
        "normalise", _log_normalise, genes, width=width, target_sum=target_sum, name=rows.name
    )


def _log_normalise(
    block: Block,
    genes: tuple[np.ndarray, np.ndarray],
    width: int,
    target_sum: float,
    name: str,
    first_row: int,
) -> sp.csr_array:
    is_gene, place_of = genes
    block = sp.csr_array(block)
    totals, are_counts = totals_of(block, is_gene)
    if not are_counts:
        raise no_counts(block, name, first_row)
    factors = size_factors(totals, target_sum)

    room = block.nnz + 1  # the kernel writes each entry before it knows whether to keep it
    values = np.empty(room, np.float32)
    columns = np.empty(room, np.int32)
    offsets = np.zeros(len(block.indptr), np.int32)
    logs = np.empty(REMEMBERED_LOGS)
    take_logged(*arrays_of(block), frozen(place_of), factors, logs, (values, columns, offsets))

    used = slice(offsets[-1])
    shape = block.shape[0], width
    kept = sp.csr_array((values[used].copy(), columns[used].copy(), offsets), shape)
    kept.sort_indices()
    return kept
