"""All samples' doublets, as Dask tasks.

After the pass that sums each sample's genes, one more takes the counts of its chosen genes. Those
take 1 kB a cell, and are kept or spilled, so that no order of the rows costs a further read.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.matrix.containers import Block, Matrix
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.estimate import Estimate, estimate_counts
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._methods.counts.droplets import FEWEST_COUNTS, members_of
from scale_tsne._methods.counts.gene_sums import estimate_gene_sums
from scale_tsne._methods.counts.pca import results_in_order
from scale_tsne._methods.counts.sums import SUM, TOTAL, Sums, arrays_of, estimate_summing
from scale_tsne._methods.neighbors.points import Points, stack_points

from . import kernels
from .model import THRESHOLD, Model, fit
from .space import N_GENES, Cells

FEWEST_CELLS = 50  # of a sample
MOST_FITTED = 10_000  # cells of a sample; its model then scores the others
_BYTES_A_CELL = 2 * N_GENES
_CELLS_A_TASK = 4096  # of small samples together, or of the others of a large one
_TASK_BYTES = MOST_FITTED * _BYTES_A_CELL  # at most, of the counts that are picked for it
# Where samples are interleaved, each task picks from every part.
_LEAST_IN_A_PART = 8192
_MOST_PARTS = 256


class Doublets(NamedTuple):
    scores: np.ndarray
    n_scored: np.ndarray
    """For each sample, like the rates."""
    rates: np.ndarray

    @property
    def is_called(self) -> np.ndarray:
        return self.scores > THRESHOLD


class _Sample(NamedTuple):
    number: int
    fitted: np.ndarray
    """Rising rows, like the others."""
    others: np.ndarray

    @property
    def size(self) -> int:
        return len(self.fitted) + len(self.others)


def has_counts(of_cells: np.ndarray) -> np.ndarray:
    return of_cells[:, TOTAL] >= FEWEST_COUNTS


def estimate_doublets(counts: Matrix, n_samples: int, threads: int, workers: int) -> Estimate:
    n_cells, n_features = counts.shape
    summing = estimate_summing(counts, n_samples, threads, workers)
    # A task that fits a model takes less than one that reads a block.
    fitting = estimate_counts(n_cells, n_features, 0, threads, workers)
    fitting += Estimate.of_kept(_BYTES_A_CELL * n_cells, workers)
    chosen_genes = 8 * N_GENES * n_samples
    held = estimate_gene_sums(n_samples, n_features) + Estimate.of_data(40 * n_cells + chosen_genes)
    seconds = 3e-5 * n_cells / threads / max(workers, 1)
    return replace(summing.then(fitting) + held, seconds=seconds)


def find_doublets(
    rows: Rows, sample_of: np.ndarray, sums: Sums, given_rate: float | None, executor: Executor
) -> Doublets:
    """A cell whose sample is negative is not scored. `sums` are of the samples' raw counts."""
    n_samples = len(sums.of_genes)
    totals = sums.of_cells[:, TOTAL].astype(np.float64)
    genes = np.array([_most_counted(of_sample[:, SUM]) for of_sample in sums.of_genes])
    counts = _chosen_counts(rows, sample_of, genes, executor)

    lots = list(_lots(_samples(sample_of, n_samples)))
    tasks = [_fitting(counts, totals, lot, given_rate) for lot in lots]
    results = results_in_order(executor, tasks, (60, 99), "", _TASK_BYTES)
    found = Doublets(
        scores=np.zeros(len(totals), np.float32),
        n_scored=np.zeros(n_samples, np.int64),
        rates=np.full(n_samples, np.nan),
    )
    for done, (lot, of_lot) in enumerate(zip(lots, results, strict=True), 1):
        percent = 60 + 39 * done // len(lots)
        for sample, (model, scores) in zip(lot, of_lot, strict=True):
            found.scores[sample.fitted] = scores
            if len(sample.others):
                tasks = _scoring(counts, totals, sample.others, model)
                parts = results_in_order(executor, tasks, (percent, percent), "", _TASK_BYTES)
                found.scores[sample.others] = np.concatenate(list(parts))
            found.n_scored[sample.number] = sample.size
            found.rates[sample.number] = model.rate
    return found


def _most_counted(sums: np.ndarray) -> np.ndarray:
    """N_GENES columns. If too few have counts, the rest lie one past the last."""
    counted = np.flatnonzero(sums > 0)
    if len(counted) > N_GENES:  # a sort of all would be slow
        least = np.partition(sums[counted], -N_GENES)[-N_GENES]
        counted = np.flatnonzero(sums >= least)
    most = counted[np.argsort(-sums[counted], kind="stable")[:N_GENES]]
    return np.pad(most, (0, N_GENES - len(most)), constant_values=len(sums))


def _chosen_counts(
    rows: Rows, sample_of: np.ndarray, genes: np.ndarray, executor: Executor
) -> Points:
    """Each cell's counts of its own sample's genes."""
    shared = constant("genes", genes)
    blocks = [
        task("take-genes", _take_genes, block, shared, sample_of=sample_of[first:last])
        for block, (first, last) in zip(rows.blocks, pairwise(rows.bounds), strict=True)
    ]
    n_cells = rows.shape[0]
    step = math.ceil(max(_LEAST_IN_A_PART, n_cells / _MOST_PARTS) / rows.bounds[1])
    runs = [blocks[first : first + step] for first in range(0, len(blocks), step)]
    parts = [run[0] if len(run) == 1 else task("stack-rows", stack_points, run) for run in runs]
    bounds = np.array([*rows.bounds[:-1:step], n_cells])
    return Points(executor.keep(parts, (30, 60), "reading counts"), bounds, N_GENES, sparse=False)


def _take_genes(block: Block, genes: np.ndarray, sample_of: np.ndarray) -> np.ndarray:
    arrays = arrays_of(sp.csr_array(block))
    counts = np.zeros((len(sample_of), N_GENES), np.uint16)
    places = np.full(block.shape[1] + 1, N_GENES, np.uint16)
    row = np.empty(N_GENES + 1, np.float32)
    for sample in np.unique(sample_of[sample_of >= 0]):
        places[genes[sample]] = np.arange(N_GENES)
        kernels.take_counts(*arrays, np.flatnonzero(sample_of == sample), places, row, counts)
        places[genes[sample]] = N_GENES
    return counts


def _samples(sample_of: np.ndarray, n_samples: int) -> Iterator[_Sample]:
    """Those that have cells enough."""
    for number, members in enumerate(members_of(sample_of, sample_of >= 0, n_samples)):
        if len(members) >= FEWEST_CELLS:
            is_fitted = np.random.default_rng(0).permutation(len(members)) < MOST_FITTED
            yield _Sample(number, members[is_fitted], members[~is_fitted])


def _lots(samples: Iterator[_Sample]) -> Iterator[list[_Sample]]:
    """The samples of each task."""
    lot: list[_Sample] = []
    n_cells = 0
    for sample in samples:
        if lot and n_cells + len(sample.fitted) > _CELLS_A_TASK:
            yield lot
            lot, n_cells = [], 0
        lot.append(sample)
        n_cells += len(sample.fitted)
    if lot:
        yield lot


def _fitting(
    counts: Points, totals: np.ndarray, lot: list[_Sample], given_rate: float | None
) -> Delayed:
    wanted = np.sort(np.concatenate([sample.fitted for sample in lot]))
    return task(
        "find-doublets",
        _fit_lot,
        counts.take(wanted),
        totals=totals[wanted],
        places=[np.searchsorted(wanted, sample.fitted) for sample in lot],
        sizes=[sample.size for sample in lot],
        given_rate=given_rate,
    )


def _fit_lot(
    counts: np.ndarray,
    totals: np.ndarray,
    places: list[np.ndarray],
    sizes: list[int],
    given_rate: float | None,
) -> list[tuple[Model, np.ndarray]]:
    if len(sizes) == 1:  # it needs no copy
        return [fit(Cells(counts, totals), sizes[0], given_rate)]
    return [
        fit(Cells(counts[rows], totals[rows]), size, given_rate)
        for rows, size in zip(places, sizes, strict=True)
    ]


def _scoring(counts: Points, totals: np.ndarray, wanted: np.ndarray, model: Model) -> list[Delayed]:
    """For the cells that the model was not fitted on."""
    shared = constant("doublet-model", model)
    return [
        task("score-doublets", _score_some, counts.take(rows), shared, totals=totals[rows])
        for rows in np.array_split(wanted, math.ceil(len(wanted) / _CELLS_A_TASK))
    ]


def _score_some(counts: np.ndarray, model: Model, totals: np.ndarray) -> np.ndarray:
    return model.scores(Cells(counts, totals))
