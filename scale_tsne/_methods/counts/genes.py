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

from .kernels import take_logged
from .sums import GENES, MITO, REMEMBERED_LOGS, TOTAL, arrays_of, no_counts, totals_of

N_BINS = 20


class Filters(NamedTuple):
    min_genes: int | None
    min_counts: float | None
    max_mito: float | None

    def failing(self, of_cells: np.ndarray) -> dict[str, np.ndarray]:
        """The cells that each filter drops, under its rule in words."""
        rules = {}
        if self.min_genes:
            rules[f"fewer than {self.min_genes:,} genes"] = of_cells[:, GENES] < self.min_genes
        if self.min_counts:
            rules[f"fewer than {self.min_counts:,} counts"] = of_cells[:, TOTAL] < self.min_counts
        if self.max_mito is not None:
            shares = of_cells[:, MITO] / of_cells[:, TOTAL].astype(np.float64).clip(1e-30)
            rules[f"over {100 * self.max_mito:g}% mitochondrial counts"] = shares > self.max_mito
        return rules

    def passes(self, of_cells: np.ndarray) -> np.ndarray:
        return ~np.any([np.zeros(len(of_cells), bool), *self.failing(of_cells).values()], axis=0)


def median_total(of_cells: np.ndarray) -> float:
    totals = of_cells[:, TOTAL]
    return float(np.median(totals[totals > 0])) if totals.any() else 1.0


def variable_genes(
    of_genes: np.ndarray, batch_sizes: np.ndarray, is_gene: np.ndarray, target_sum: float, n_top: int, batched: bool
) -> np.ndarray:
    """The columns that scanpy's highly_variable_genes(flavor="seurat") picks, found from the moments alone.

    With batches, genes rank by the number of batches that pick them, and then by their mean score.
    """
    n_genes, n_entries = of_genes.shape[1], of_genes[:, :, 0].sum(axis=0)
    if n_top >= np.count_nonzero(n_entries):
        return np.flatnonzero(n_entries)
    votes, total, n_scores = np.zeros((3, n_genes))
    for (_, sums, squares), n_cells in zip(of_genes.transpose(0, 2, 1), batch_sizes, strict=True):
        ranked = sums > 0 if batched else is_gene
        if n_cells < 2 or not ranked.any():
            continue
        means = sums[ranked] / n_cells
        variances = (squares[ranked] / n_cells - means**2) * n_cells / (n_cells - 1)
        scores = np.zeros(n_genes)
        scores[ranked] = _dispersion_scores(target_sum * means, target_sum**2 * variances)
        known = ~np.isnan(scores)
        if (best := np.sort(scores[ranked & known])[-n_top:]).size:
            votes += ranked & (scores >= best[0])
        total[known] += scores[known]
        n_scores += known
    scores = np.divide(total, n_scores, out=np.full(n_genes, -np.inf), where=n_scores > 0)
    order = np.lexsort((-scores, -votes))
    return np.sort(order[n_entries[order] > 0][:n_top])


def _dispersion_scores(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The z-score of each gene's log(variance / mean) among the genes of about its mean (Satija et al. 2015)."""
    varies = variances > 0
    dispersions = pd.Series(np.nan, range(len(means)))
    dispersions[varies] = np.log(variances[varies] / means[varies])
    peers = dispersions.groupby(pd.cut(np.log1p(np.maximum(means, 1e-12)), N_BINS, labels=False))
    centre, spread = peers.transform("mean"), peers.transform("std")
    return ((dispersions - centre) / spread).mask(spread.isna() & dispersions.notna(), 1.0).to_numpy()  # alone in a bin


def normalised_blocks(
    rows: Rows, is_gene: np.ndarray, columns: np.ndarray, places: np.ndarray, width: int, target_sum: float
) -> list[Delayed]:
    """log(1 + normalised counts), of a new width, in which these columns take these places."""
    place_of = np.full(rows.shape[1], -1, np.int32)
    place_of[columns] = places
    genes = constant("genes", (is_gene, place_of))
    return rows.each("normalise", _log_normalise, genes, width=width, target_sum=target_sum, name=rows.name)


def _log_normalise(
    block: Block, genes: tuple[np.ndarray, np.ndarray], width: int, target_sum: float, name: str, first_row: int
) -> sp.csr_array:
    block = sp.csr_array(block)
    out = np.empty(block.nnz + 1, np.float32), np.empty(block.nnz + 1, np.int32), np.zeros(len(block.indptr), np.int32)
    totals, are_counts = totals_of(block, genes[0])
    if not are_counts:
        raise no_counts(block, name, first_row)
    factors = target_sum / totals[:, TOTAL].clip(1e-30)
    take_logged(*arrays_of(block), frozen(genes[1]), factors, np.empty(REMEMBERED_LOGS), out)
    kept = sp.csr_array((out[0][: out[2][-1]].copy(), out[1][: out[2][-1]].copy(), out[2]), (block.shape[0], width))
    kept.sort_indices()
    return kept
