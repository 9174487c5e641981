"""The first read of raw counts: checks, each cell's total, and the genes' moments, from which variable genes follow."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from dask.delayed import Delayed

from .._errors import InputError
from .._matrix.rows import Rows
from .._matrix.values import not_finite, place_of
from .._runtime.executor import Executor, constant, task
from .._storage.checkpoint import digest
from .pca import Span, in_order

N_BINS = 20


class Filters(NamedTuple):
    allowed: np.ndarray
    """For each cell, whether it may stay at all."""
    min_genes: int
    max_mito: float
    is_mito: np.ndarray


@dataclass
class Survey:
    kept: np.ndarray
    """For each cell, whether it passed the filters. All else, but for the digest, is of the cells that did."""
    totals: np.ndarray
    n_genes: np.ndarray
    mito: np.ndarray
    """Each cell's counts, its genes with counts, and its mitochondrial counts."""
    sums: np.ndarray
    squares: np.ndarray
    """For each batch and gene, the sum over cells of the gene's share of the cell's counts, and of its square."""
    n_entries: np.ndarray
    """For each gene, the number of cells that have it."""
    whole_numbers: bool
    digest: str
    """Of the values, when a checkpoint needs it."""


def survey_counts(rows: Rows, batches: np.ndarray, filters: Filters, executor: Executor, span: Span) -> Survey:
    n_batches, (n_cells, n_genes) = int(batches.max()) + 1, rows.shape
    common = {"label": rows.name, "n_batches": n_batches, "hashed": executor.run.checkpoint.folder is not None}
    tasks = []
    for block, first, last in zip(rows.blocks, rows.bounds, rows.bounds[1:], strict=False):
        own = {"batches": batches[first:last], "filters": filters._replace(allowed=filters.allowed[first:last])}
        tasks.append(task("survey-counts", _survey_block, block, first_row=first, **own, **common))
    per_cell = [np.empty(n_cells, dtype) for dtype in (np.float64, np.int32, np.float32)]
    moments, n_entries = np.zeros((2, n_batches, n_genes)), np.zeros(n_genes, np.int64)
    kept, n_kept, digests, whole_numbers = [], 0, [], True
    for part in in_order(executor, tasks, span, "reading counts", min(32 * n_batches * n_genes, 2**26)):
        if isinstance(part, InputError):  # handed back rather than raised, so that the first bad row is the one named
            raise part
        for total, addend in zip(moments, (part.sums, part.squares), strict=True):
            total[addend.row, addend.col] += addend.data
        for column, values in zip(per_cell, (part.totals, part.n_genes, part.mito), strict=True):
            column[n_kept : n_kept + len(values)] = values
        n_kept += len(part.totals)
        n_entries += part.n_entries
        kept.append(part.kept)
        digests.append(part.digest)
        whole_numbers &= part.whole_numbers
    totals, expressed, mito = (column[:n_kept] for column in per_cell)
    hashed = digest(np.array(digests, "S"))
    return Survey(
        np.concatenate(kept), totals, expressed, mito, moments[0], moments[1], n_entries, whole_numbers, hashed
    )


def check_block(block: sp.csr_array, label: str, first_row: int) -> InputError | None:
    if (error := not_finite(block, label, first_row)) or block.data.min(initial=0) >= 0:
        return error
    entry = int(np.argmax(block.data < 0))
    row, column = place_of(block, entry)
    return InputError(
        f"{label} has {block.data[entry]:g} at row {first_row + row}, column {column}, and counts are never negative. "
        "Name the raw counts with `layer`; `layer='raw'` is .raw."
    )


def cell_totals(block: sp.csr_array) -> np.ndarray:
    return block @ np.ones(block.shape[1])


def _survey_block(
    block: Any, label: str, first_row: int, batches: np.ndarray, filters: Filters, n_batches: int, hashed: bool
) -> Survey | InputError:
    block = sp.csr_array(block)
    if error := check_block(block, label, first_row):
        return error
    arrays = (block.indptr.astype(np.int64), block.indices.astype(np.int32, copy=False), block.data)
    totals = cell_totals(block)
    mito = block @ filters.is_mito.astype(np.float64) if filters.is_mito.any() else np.zeros_like(totals)
    share = np.divide(mito, totals, out=np.zeros_like(totals), where=totals > 0)
    kept = filters.allowed & (np.diff(block.indptr) >= filters.min_genes) & (share <= filters.max_mito)
    if not kept.all():
        block, batches, totals, mito = block[kept], batches[kept], totals[kept], mito[kept]
    n_cells = block.shape[0]
    cells = np.arange(n_cells, dtype=block.indices.dtype)
    inverse = np.divide(1, totals, out=np.zeros(n_cells), where=totals > 0)
    moments = []
    for power in (1, 2):
        weights = sp.csr_array((inverse**power, (batches.astype(cells.dtype), cells)), (n_batches, n_cells))
        values = sp.csr_array((block.data.astype(np.float64) ** power, block.indices, block.indptr), block.shape)
        moments.append((weights @ values).tocoo())
    return Survey(
        kept,
        totals,
        np.diff(block.indptr),
        mito,
        moments[0],
        moments[1],
        np.bincount(block.indices, minlength=block.shape[1]),
        bool(np.array_equal(block.data, np.rint(block.data))),
        "".join(map(digest, arrays)) if hashed else "-",
    )


def variable_genes(
    survey: Survey, batch_sizes: np.ndarray, is_gene: np.ndarray, target_sum: float, n_top: int, batched: bool
) -> np.ndarray:
    """The columns that scanpy's highly_variable_genes(flavor="seurat") picks, found from the moments alone.

    With batches, genes rank by the number of batches that pick them, and then by their mean score.
    """
    n_genes = survey.sums.shape[1]
    if n_top >= np.count_nonzero(survey.n_entries):
        return np.flatnonzero(survey.n_entries)
    votes, total, n_scores = np.zeros((3, n_genes))
    for sums, squares, n_cells in zip(survey.sums, survey.squares, batch_sizes, strict=True):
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
    return np.sort(order[survey.n_entries[order] > 0][:n_top])


def _dispersion_scores(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The z-score of each gene's log(variance / mean) among the genes of about its mean (Satija et al. 2015)."""
    varies = variances > 0
    dispersions = pd.Series(np.nan, range(len(means)))
    dispersions[varies] = np.log(variances[varies] / means[varies])
    peers = dispersions.groupby(pd.cut(np.log1p(np.maximum(means, 1e-12)), N_BINS, labels=False))
    centre, spread = peers.transform("mean"), peers.transform("std")
    return ((dispersions - centre) / spread).mask(spread.isna() & dispersions.notna(), 1.0).to_numpy()  # alone in a bin


def normalised_blocks(
    rows: Rows, columns: np.ndarray, places: np.ndarray, width: int, target_sum: float
) -> list[Delayed]:
    genes = constant("genes", (columns, places, width))
    return [
        task("normalise", log_normalise, block, genes, target_sum=target_sum, label=rows.name, first_row=first)
        for block, first in zip(rows.blocks, rows.bounds, strict=False)
    ]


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
