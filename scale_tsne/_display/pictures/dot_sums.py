"""What a dot plot shows of some genes, summed in one pass by the tasks that read the blocks."""

from functools import partial
from itertools import pairwise
from operator import itemgetter

import numpy as np
from dask.delayed import Delayed

from scale_tsne._engine.matrix.facts import RowFacts
from scale_tsne._engine.matrix.sizes import bytes_a_value, entries_a_row
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.counts.dots import N_SUMS, genes_and_facts, logged, sum_block, unpacked
from scale_tsne._methods.counts.pca import results_in_order, tasks_a_wave
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.features.values import CERTAIN_COUNTS

from .expression import factors_of_cells
from .grouped import STAGE, Part

_BYTES_A_COLUMN_NUMBER = 2


def sum_dots(part: Part, cutoff: float, run: Run) -> tuple[np.ndarray, bool]:
    """The four sums, each by group and gene, and whether they are of normalised counts."""
    executor = Executor(run, STAGE)
    with part.within_budget(run, _estimate):
        if counts := _expected_counts(part):
            values, bounds, are_counts = _read_counts(part, counts, executor)
        else:
            rows = part.rows(run)
            values, bounds, are_counts = rows.blocks, rows.bounds, False
        summing = partial(task, "sum-dots", sum_block, n_groups=part.n_groups, cutoff=cutoff)
        tasks = [
            summing(block, codes=part.codes[first:last])
            for block, (first, last) in zip(values, pairwise(bounds), strict=True)
        ]
        total = np.zeros((N_SUMS, part.n_groups, len(part.columns)))
        for sums in results_in_order(executor, tasks, (50, 100), "summing", total.nbytes):
            total += sums
    return total, are_counts


def _expected_counts(part: Part) -> FeatureMatrix | None:
    features = part.features
    return features if features and features.expected_kind in CERTAIN_COUNTS else None


def _estimate(part: Part, threads: int, workers: int) -> Estimate:
    n_cells, n_genes = part.stand_in.shape
    sums = 8 * N_SUMS * part.n_groups * n_genes
    gathered = Estimate.of_data(sums * tasks_a_wave(threads * max(workers, 1), sums))
    total = part.estimate_reading(threads, workers) + gathered
    if counts := _expected_counts(part):
        n_entries = n_cells * min(n_genes, entries_a_row(counts.matrix))
        entry_size = bytes_a_value(counts.matrix) + _BYTES_A_COLUMN_NUMBER
        total += Estimate.of_kept(n_entries * entry_size, workers)
    return total


def _read_counts(
    part: Part, counts: FeatureMatrix, executor: Executor
) -> tuple[list[Delayed], list[int], bool]:
    """Blocks of the part's genes, their bounds, and whether they were counts after all.

    Only all cells tell that, and the median total, so the genes are kept until all are read.
    """
    rows = counts.rows(executor.run, STAGE)
    is_gene = constant("genes", counts.is_gene)
    halves = []
    for block in rows.blocks:
        both = task("pick-genes", genes_and_facts, block, is_gene, positions=part.positions)
        halves += [task("genes", itemgetter(0), both), task("facts", itemgetter(1), both)]
    kept = executor.keep(halves, (0, 50), "reading counts")
    facts = RowFacts.stacked(executor.compute(kept[1::2], span=None))
    counts.learn(facts)

    values = [task("unpack-genes", unpacked, genes, width=len(part.columns)) for genes in kept[::2]]
    if counts.kind not in CERTAIN_COUNTS:
        return values, rows.bounds, False
    factors = factors_of_cells(counts, facts)
    logging = partial(task, "normalise", logged, is_gene=counts.is_gene[part.positions])
    values = [
        logging(block, factors=factors[first:last])
        for block, (first, last) in zip(values, pairwise(rows.bounds), strict=True)
    ]
    return values, rows.bounds, True
