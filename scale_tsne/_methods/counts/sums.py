"""One pass over counts: each cell's totals, and for each group of cells the sums of each gene."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.jit.compiling import frozen
from scale_tsne._engine.jit.lanes import aligned_empty
from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.finite import not_finite, place_of
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._errors import InputError

from . import kernels
from .pca import Span, in_order

TOTAL, GENES, MITO = range(3)  # what is known of each cell
REMEMBERED_LOGS = 32
_BLOCKS_A_TASK = 2  # so that fewer sums travel; more of them, with deep cells, would pass the budget


class Summing(NamedTuple):
    kinds: np.ndarray
    """For each feature: 0 if it is no gene, and else GENE or MITOCHONDRIAL."""
    target_sum: float | None = 1.0
    """What each cell's counts are scaled to. With None the values are no counts, and are summed as they are."""
    logged: bool = False
    passes: Callable[[np.ndarray], np.ndarray] | None = None
    """From the cells' totals, which of them are summed."""
    hashed: bool = False


class Sums(NamedTuple):
    of_cells: np.ndarray
    of_genes: np.ndarray
    """For each group and feature: the cells that have it, the sum of its values, and that of their squares."""
    digest: str
    """Of the values, if they were hashed."""


def sum_counts(rows: Rows, groups: np.ndarray, count: int, how: Summing, executor: Executor, span: Span) -> Sums:
    """A cell whose group is negative adds to none."""
    shared, tasks = constant("summing", how), []
    for at in range(0, len(rows.blocks), _BLOCKS_A_TASK):
        blocks, first = rows.blocks[at : at + _BLOCKS_A_TASK], rows.bounds[at]
        own = groups[first : rows.bounds[at + len(blocks)]]
        tasks.append(task("sum-counts", _sum_blocks, shared, *blocks, groups=own, name=rows.name, first_row=first))
    of_cells, of_genes = np.empty((rows.shape[0], 3), np.float32), np.zeros((count, rows.shape[1], 3))
    done, digests = 0, list[str]()
    for part in in_order(executor, tasks, span, "reading counts", min(16 * of_genes.size + 1, 2**26)):
        if isinstance(part, InputError):  # handed back rather than raised, so that the first bad row is the one named
            raise part
        of_cells[done : (done := done + len(part[0]))] = part[0]
        for group, genes, sums in part[1]:
            of_genes[group, genes] += sums
        digests += part[2]
    return Sums(of_cells, of_genes, digest(np.array(digests, "S")))


def arrays_of(block: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As the kernels take them."""
    return frozen(block.indptr.astype(np.int64)), frozen(block.indices.astype(np.int32, copy=False)), frozen(block.data)


def no_counts(block: sp.csr_array, name: str, first_row: int) -> InputError:
    """For a block in which a kernel has met something else."""
    row, column = place_of(block, entry := int(np.argmax(block.data < 0)))
    return not_finite(block, name, first_row) or InputError(
        f"{name} has {block.data[entry]:g} at row {first_row + row}, column {column}, and counts are never negative. "
        "Name the raw counts with `layer`; `layer='raw'` is .raw."
    )


def totals_of(block: sp.csr_array, kinds: np.ndarray) -> tuple[np.ndarray, bool]:
    """And whether all values can be counts."""
    totals, odd = np.empty((block.shape[0], 3)), np.flatnonzero(kinds != kernels.GENE)
    span = (int(odd[0]), int(odd[-1]) + 1) if len(odd) else (0, 0)
    kernels.sum_cells(*arrays_of(block), frozen(kinds.astype(np.uint8, copy=False)), *span, totals)
    if np.isfinite(totals[:, TOTAL]).all():
        return totals, True
    totals[:, TOTAL] = block @ (kinds != 0).astype(float)
    return totals, bool(np.isfinite(block.data).all() and block.data.min() >= 0)


def _sum_blocks(
    how: Summing, *given: Block, groups: np.ndarray, name: str, first_row: int
) -> tuple[np.ndarray, list[tuple[int, np.ndarray | slice, np.ndarray]], list[str]] | InputError:
    blocks, totals = [sp.csr_array(block) for block in given], []
    for block in blocks:
        own, are_counts = totals_of(block, how.kinds)
        if not are_counts and (error := (no_counts if how.target_sum else not_finite)(block, name, first_row)):
            return error
        totals.append(own)
        first_row += len(own)
    of_cells = np.concatenate(totals)
    groups = groups if how.passes is None else np.where(how.passes(of_cells.astype(np.float32)), groups, -1)
    factors = how.target_sum / of_cells[:, TOTAL].clip(1e-30) if how.target_sum else np.ones(len(groups))
    digests = [_digest(block, how.kinds) for block in blocks if how.hashed]
    return of_cells, list(_by_group(blocks, groups, factors, how)), digests


def _by_group(
    blocks: list[sp.csr_array], groups: np.ndarray, factors: np.ndarray, how: Summing
) -> Iterator[tuple[int, np.ndarray | slice, np.ndarray]]:
    """One group at a time, whose sums then stay in the cache. Of a few cells, only their genes are handed on."""
    sums, known = aligned_empty((len(how.kinds), 4), np.float64), np.empty(REMEMBERED_LOGS * how.logged)
    arrays, tops = list(map(arrays_of, blocks)), np.cumsum([0, *(block.shape[0] for block in blocks)])
    ignored = np.flatnonzero(how.kinds == 0)
    for group in np.unique(groups[groups >= 0]).tolist():
        members, sums[:] = np.flatnonzero(groups == group), 0
        in_blocks = np.split(members, np.searchsorted(members, tops[1:-1]))
        for block, top, cells in zip(arrays, tops, in_blocks, strict=False):
            kernels.sum_genes(*block, cells - top, factors[top:], known, sums)
        sums[ignored] = 0
        genes = slice(None) if len(members) > 100 else np.flatnonzero(sums[:, 0])
        yield group, genes, sums[genes, :3].copy()


def _digest(block: sp.csr_array, kinds: np.ndarray) -> str:
    if not kinds.all():
        block = block.copy()
        block.data[kinds[block.indices] == 0] = 0
        block.eliminate_zeros()
    return "".join(map(digest, arrays_of(block)))
