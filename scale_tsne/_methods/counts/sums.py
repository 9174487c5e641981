"""One pass over counts: each cell's totals, and for each group of cells the sums of each gene."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.jit.compiling import frozen
from scale_tsne._engine.jit.lanes import aligned_empty
from scale_tsne._engine.matrix.blocks import block_bounds
from scale_tsne._engine.matrix.containers import Block, Matrix
from scale_tsne._engine.matrix.facts import RowFacts
from scale_tsne._engine.matrix.finite import not_finite, place_of
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.matrix.sizes import entries_a_row, is_dense
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._errors import InputError

from . import kernels
from .gene_sums import GeneSums
from .pca import WAVE_BYTES, Span, results_in_order, tasks_a_wave

TOTAL, GENES, MITO = range(3)  # what is known of each cell
N_CELLS, SUM, SQUARES = range(3)  # and of each gene
REMEMBERED_LOGS = 32
_PARTS_JOINED = 4
_MOST_SUMS_JOINED = 2**20  # groups times genes; more would take much memory
# So that fewer sums travel. More of them, with deep cells, would pass the budget.
_BLOCKS_A_TASK = 2
_BYTES_AN_ENTRY = 18  # of a block, with its copies while it is read
_BYTES_A_SUM = 28  # in `_GroupSums`
_BYTES_A_CELL = 40  # for its totals, its group and the facts of its values
_BYTES_TO_JUDGE = 120  # for a cell, while the kind of the values is told from those facts


class Summing(NamedTuple):
    kinds: np.ndarray
    """For each feature: 0 if it is no gene, and else GENE or MITOCHONDRIAL."""
    target_sum: float | None = 1.0
    """What each cell's counts are scaled to. With None they are no counts, and stay as they are."""
    logged: bool = False
    passes: Callable[[np.ndarray], np.ndarray] | None = None
    """From the cells' totals, which of them are summed."""
    hashed: bool = False
    facts_of: np.ndarray | None = None
    """The columns whose facts are gathered. A negative value there is left to the caller."""


class Sums(NamedTuple):
    of_cells: np.ndarray
    of_genes: GeneSums
    digest: str
    """Of the values, if they were hashed."""
    facts: RowFacts | None


class _GroupSums(NamedTuple):
    group: int
    genes: np.ndarray
    """Those that its cells have."""
    sums: np.ndarray


class _Part(NamedTuple):
    """What one task adds to the `Sums`."""

    of_cells: np.ndarray
    of_groups: list[_GroupSums]
    digests: list[str]
    facts: RowFacts | None


def sum_counts(
    rows: Rows, groups: np.ndarray, count: int, how: Summing, executor: Executor, span: Span
) -> Sums:
    """Sum the rows in `count` groups. A cell whose group is negative adds to none."""
    tasks = _summing_tasks(rows, groups, count, how)
    of_cells = np.empty((rows.shape[0], 3), np.float32)
    of_genes = GeneSums(count, rows.shape[1], executor.run.spill)
    digests: list[str] = []
    facts = None if how.facts_of is None else RowFacts.of_zeros(rows.shape[0])
    part_bytes = _most_part_bytes(count, rows.shape[1])
    done = 0
    for part in results_in_order(executor, tasks, span, "reading counts", part_bytes):
        if isinstance(part, InputError):
            raise part
        cells = slice(done, done + len(part.of_cells))
        done = cells.stop
        of_cells[cells] = part.of_cells
        if facts is not None and part.facts is not None:
            facts.add(cells, part.facts)
        for group, genes, sums in part.of_groups:
            of_genes.add(group, genes, sums)
        digests += part.digests
    return Sums(of_cells, of_genes, digest(np.array(digests, "S")), facts)


def estimate_summing(matrix: Matrix, n_groups: int, threads: int, workers: int) -> Estimate:
    """Of `sum_counts`, without the `GeneSums` that it gives."""
    n_cells, width = matrix.shape
    bounds = block_bounds(n_cells, width)
    cells_a_task = bounds[min(_BLOCKS_A_TASK, len(bounds) - 1)]
    n_tasks = math.ceil(n_cells / max(cells_a_task, 1))
    n_entries = cells_a_task * entries_a_row(matrix)
    blocks = _BYTES_AN_ENTRY * n_entries + 4 * cells_a_task * width * is_dense(matrix)
    n_sums = n_groups * width
    part = _BYTES_A_SUM * min(n_entries, n_sums)
    joining = 0.0
    if _are_joined(n_tasks, n_sums):
        joining = _PARTS_JOINED * part + _BYTES_A_SUM * n_sums
        part = _BYTES_A_SUM * min(_PARTS_JOINED * n_entries, n_sums)
    wave = tasks_a_wave(threads * max(workers, 1), _most_part_bytes(n_groups, width))
    # A worker has its own parts until the driver has them.
    tasks = min(threads, n_tasks) * (blocks + joining + part * bool(workers))
    gathered = min(wave, n_tasks) * part + _BYTES_A_CELL * n_cells
    summing = Estimate.of_tasks(tasks, workers) + Estimate.of_data(gathered)
    return summing.then(Estimate.of(_BYTES_TO_JUDGE * n_cells))


def _most_part_bytes(n_groups: int, width: int) -> int:
    return min(_BYTES_A_SUM * n_groups * width + 1, WAVE_BYTES)


def arrays_of(block: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Offsets, columns and values, as the kernels take them."""
    offsets = block.indptr.astype(np.int64)
    columns = block.indices.astype(np.int32, copy=False)
    return frozen(offsets), frozen(columns), frozen(block.data)


def no_counts(block: sp.csr_array, name: str, first_row: int) -> InputError:
    """The error for a block in which a kernel has met something else."""
    if error := not_finite(block, name, first_row):
        return error
    entry = int(np.argmax(block.data < 0))
    row, column = place_of(block, entry)
    return InputError(
        f"{name} has {block.data[entry]:g} at row {first_row + row}, column {column}, "
        "and counts are never negative. Name the raw counts with `layer`; `layer='raw'` is .raw."
    )


def totals_of(block: sp.csr_array, kinds: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each cell's TOTAL, GENES and MITO; and whether all values can be counts."""
    special = np.flatnonzero(kinds != kernels.GENE)
    low, high = (int(special[0]), int(special[-1]) + 1) if len(special) else (0, 0)
    kinds = kinds.astype(np.uint8, copy=False)
    totals = np.empty((block.shape[0], 3))
    kernels.sum_cells(*arrays_of(block), frozen(kinds), low, high, totals)
    if np.isfinite(totals[:, TOTAL]).all():
        return totals, True
    totals[:, TOTAL] = block @ (kinds != 0).astype(float)
    are_counts = np.isfinite(block.data).all() and block.data.min() >= 0
    return totals, bool(are_counts)


def size_factors(of_cells: np.ndarray, target_sum: float) -> np.ndarray:
    """What each cell's counts are multiplied by to reach the target."""
    return target_sum / of_cells[:, TOTAL].clip(1e-30)


def mito_shares(of_cells: np.ndarray) -> np.ndarray:
    return of_cells[:, MITO] / of_cells[:, TOTAL].astype(np.float64).clip(1e-30)


def _summing_tasks(rows: Rows, groups: np.ndarray, count: int, how: Summing) -> list[Delayed]:
    shared = constant("summing", how)
    summing = partial(task, "sum-counts", _sum_blocks, shared, name=rows.name)
    tasks = []
    for at in range(0, len(rows.blocks), _BLOCKS_A_TASK):
        blocks = rows.blocks[at : at + _BLOCKS_A_TASK]
        first, last = rows.bounds[at], rows.bounds[at + len(blocks)]
        tasks.append(summing(*blocks, groups=groups[first:last], first_row=first))

    width = rows.shape[1]
    if not _are_joined(len(tasks), count * width):
        return tasks
    return [
        task("join-sums", _joined, tasks[at : at + _PARTS_JOINED], width=width)
        for at in range(0, len(tasks), _PARTS_JOINED)
    ]


def _are_joined(n_tasks: int, n_sums: int) -> bool:
    """A task's sums are nearly as large as its counts, so a few are added where they were made."""
    return n_tasks > _PARTS_JOINED and n_sums <= _MOST_SUMS_JOINED


def _joined(given: list[_Part | InputError], width: int) -> _Part | InputError:
    parts = []
    of_groups: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((width, 3)))
    for part in given:
        if isinstance(part, InputError):
            return part
        parts.append(part)
        for group, genes, sums in part.of_groups:
            kernels.add_sums(frozen(genes), frozen(sums), of_groups[group])
    facts = [part.facts for part in parts if part.facts is not None]
    of_cells = np.concatenate([part.of_cells for part in parts])
    digests = [each for part in parts for each in part.digests]
    added = [_without_zeros(group, sums) for group, sums in of_groups.items()]
    return _Part(of_cells, added, digests, RowFacts.stacked(facts) if facts else None)


def _without_zeros(group: int, sums: np.ndarray) -> _GroupSums:
    genes = np.flatnonzero(sums[:, N_CELLS]).astype(np.int32)
    return _GroupSums(group, genes, sums.take(genes, axis=0))


def _sum_blocks(
    how: Summing, *given: Block, groups: np.ndarray, name: str, first_row: int
) -> _Part | InputError:
    """An error is returned, not raised, so that the first bad row of all is the one named."""
    blocks = [sp.csr_array(block) for block in given]
    facts = None if how.facts_of is None else _facts_of_blocks(blocks, how.facts_of)
    are_signed = facts is not None and bool((facts.least < 0).any())
    find_fault = no_counts if how.target_sum and not are_signed else not_finite
    totals = []
    for block in blocks:
        own, are_counts = totals_of(block, how.kinds)
        error = None if are_counts else find_fault(block, name, first_row)
        if error:
            return error
        totals.append(own)
        first_row += len(own)
    of_cells = np.concatenate(totals)
    if how.target_sum and are_signed:
        return _Part(of_cells, [], [], facts)

    if how.passes is not None:
        passing = how.passes(of_cells.astype(np.float32))  # as the caller will see the totals
        groups = np.where(passing, groups, -1)
    factors = size_factors(of_cells, how.target_sum) if how.target_sum else np.ones(len(groups))
    digests = [_digest(block, how.kinds) for block in blocks] if how.hashed else []
    return _Part(of_cells, list(_by_group(blocks, groups, factors, how)), digests, facts)


def _facts_of_blocks(blocks: list[sp.csr_array], is_wanted: np.ndarray) -> RowFacts:
    facts = RowFacts.of_zeros(sum(block.shape[0] for block in blocks))
    top = 0
    for block in blocks:
        block.has_canonical_format = True  # as Rows promises; SciPy would look again
        facts.add_tile(top, 0, block, is_wanted)
        top += block.shape[0]
    return facts


def _by_group(
    blocks: list[sp.csr_array], groups: np.ndarray, factors: np.ndarray, how: Summing
) -> Iterator[_GroupSums]:
    """One group at a time, whose sums then stay in the cache."""
    sums = aligned_empty((len(how.kinds), 4), np.float64)  # the last column only fills a vector
    sums[:] = 0
    kinds = frozen(how.kinds.astype(np.uint8))
    genes, taken = np.empty(len(kinds), np.int32), np.empty((len(kinds), 3))
    logs = np.empty(REMEMBERED_LOGS if how.logged else 0)
    arrays = [arrays_of(block) for block in blocks]
    first_rows = np.cumsum([0, *(block.shape[0] for block in blocks[:-1])])
    for group in np.unique(groups[groups >= 0]).tolist():
        members = np.flatnonzero(groups == group)
        in_blocks = np.split(members, np.searchsorted(members, first_rows[1:]))
        for block, first, cells in zip(arrays, first_rows, in_blocks, strict=True):
            kernels.sum_genes(*block, cells - first, factors[first:], logs, sums)
        n_taken = kernels.take_sums(sums, kinds, genes, taken)
        yield _GroupSums(group, genes[:n_taken].copy(), taken[:n_taken].copy())


def _digest(block: sp.csr_array, kinds: np.ndarray) -> str:
    """Of the genes' counts alone."""
    if not kinds.all():
        block = block.copy()
        block.data[kinds[block.indices] == 0] = 0
        block.eliminate_zeros()
    return "".join(map(digest, arrays_of(block)))
