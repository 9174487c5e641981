"""The first read of raw counts: checks, each cell's total, and the genes' moments, from which variable genes follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._errors import InputError
from .._matrix.rows import Rows
from .._matrix.values import not_finite, place_of
from .._runtime.checkpoint import digest
from .._runtime.executor import Executor, task
from .pca import Span, in_order

N_BINS = 20


@dataclass
class Survey:
    totals: np.ndarray
    """Each cell's counts."""
    sums: np.ndarray
    squares: np.ndarray
    """For each batch and gene, the sum over cells of the gene's share of the cell's counts, and of its square."""
    n_entries: np.ndarray
    """For each gene, the number of cells that have it."""
    whole_numbers: bool
    digest: str
    """Of the values, when a checkpoint needs it."""


def survey_counts(rows: Rows, batches: np.ndarray, executor: Executor, span: Span) -> Survey:
    n_batches, n_genes = int(batches.max()) + 1, rows.shape[1]
    common = {"label": rows.name, "n_batches": n_batches, "hashed": executor.run.checkpoint.folder is not None}
    tasks = [
        task("survey-counts", _survey_block, block, first_row=first, batches=batches[first:last], **common)
        for block, first, last in zip(rows.blocks, rows.bounds, rows.bounds[1:], strict=False)
    ]
    moments, n_entries = np.zeros((2, n_batches, n_genes)), np.zeros(n_genes, np.int64)
    totals, digests, whole_numbers = [], [], True
    for part in in_order(executor, tasks, span, "reading counts", min(32 * n_batches * n_genes, 2**26)):
        if isinstance(part, InputError):  # handed back rather than raised, so that the first bad row is the one named
            raise part
        for total, addend in zip(moments, (part.sums, part.squares), strict=True):
            total[addend.row, addend.col] += addend.data
        n_entries += part.n_entries
        totals.append(part.totals)
        digests.append(part.digest)
        whole_numbers &= part.whole_numbers
    return Survey(
        np.concatenate(totals), moments[0], moments[1], n_entries, whole_numbers, digest(np.array(digests, "S"))
    )


def check_block(block: sp.csr_array, label: str, first_row: int) -> InputError | None:
    if (error := not_finite(block, label, first_row)) or block.data.min(initial=0) >= 0:
        return error
    entry = int(np.argmax(block.data < 0))
    row, column = place_of(block, entry)
    return InputError(
        f"{label} has {block.data[entry]:g} at row {first_row + row}, column {column}, and counts are never negative. "
        "Name the layer of raw counts."
    )


def cell_totals(block: sp.csr_array) -> np.ndarray:
    return block @ np.ones(block.shape[1])


def _survey_block(block: Any, label: str, first_row: int, batches: np.ndarray, n_batches: int, hashed: bool) -> Any:
    block = sp.csr_array(block)
    if error := check_block(block, label, first_row):
        return error
    totals, n_cells = cell_totals(block), block.shape[0]
    cells = np.arange(n_cells, dtype=block.indices.dtype)
    inverse = np.divide(1, totals, out=np.zeros(n_cells), where=totals > 0)
    moments = []
    for power in (1, 2):
        weights = sp.csr_array((inverse**power, (batches.astype(cells.dtype), cells)), (n_batches, n_cells))
        values = sp.csr_array((block.data.astype(np.float64) ** power, block.indices, block.indptr), block.shape)
        moments.append((weights @ values).tocoo())
    arrays = (block.indptr.astype(np.int64), block.indices.astype(np.int32, copy=False), block.data)
    return Survey(
        totals,
        moments[0],
        moments[1],
        np.bincount(block.indices, minlength=block.shape[1]),
        bool(np.array_equal(block.data, np.rint(block.data))),
        "".join(map(digest, arrays)) if hashed else "-",
    )


def variable_genes(survey: Survey, batches: np.ndarray, target_sum: float, n_top: int, batched: bool) -> np.ndarray:
    """The columns that scanpy's highly_variable_genes(flavor="seurat") picks, found from the moments alone.

    With batches, genes rank by the number of batches that pick them, and then by their mean score.
    """
    n_genes = survey.sums.shape[1]
    if n_top >= np.count_nonzero(survey.n_entries):
        return np.flatnonzero(survey.n_entries)
    votes, total, n_scores = np.zeros((3, n_genes))
    for sums, squares, n_cells in zip(survey.sums, survey.squares, np.bincount(batches), strict=True):
        ranked = sums > 0 if batched else np.ones(n_genes, bool)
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
    return np.sort(order[survey.n_entries[order] > 0][:n_top])


def _dispersion_scores(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The z-score of each gene's log(variance / mean) among the genes of about its mean (Satija et al. 2015)."""
    varies = variances > 0
    dispersions = pd.Series(np.nan, range(len(means)))
    dispersions[varies] = np.log(variances[varies] / means[varies])
    peers = dispersions.groupby(pd.cut(np.log1p(np.maximum(means, 1e-12)), N_BINS, labels=False))
    centre, spread = peers.transform("mean"), peers.transform("std")
    return ((dispersions - centre) / spread).mask(spread.isna() & dispersions.notna(), 1.0).to_numpy()  # alone in a bin


def log_normalise(
    block: Any, genes: tuple[np.ndarray, np.ndarray, int], target_sum: float, label: str, first_row: int
) -> sp.csr_array:
    """log(1 + normalised counts). `genes` holds the block's columns to keep, their rising places, and the new width."""
    block = sp.csr_array(block)
    if error := check_block(block, label, first_row):
        raise error
    columns, places, width = genes
    kept = block[:, columns]
    kept.sort_indices()
    factors = target_sum / np.repeat(cell_totals(block), np.diff(kept.indptr))
    values = np.log1p(kept.data * factors).astype(np.float32)
    indices, offsets = places.astype(np.int32)[kept.indices], kept.indptr.astype(np.int32)
    return sp.csr_array((values, indices, offsets), (block.shape[0], width))
