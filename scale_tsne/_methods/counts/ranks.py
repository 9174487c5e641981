"""Wilcoxon's test from row blocks.

Each block is turned, so that a gene's entries lie together, and kept compactly. A task then takes a
strip of genes from all blocks, and sorts each gene's entries. Between workers that moves a count
and a cell's number for each entry, in a few large pieces.
"""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit.compiling import frozen, inlined, kernel
from scale_tsne._engine.matrix.blocks import Entries, block_bounds
from scale_tsne._engine.matrix.containers import Block, Matrix
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.matrix.sizes import bytes_a_value, entries_a_row, is_dense
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.storage.shelf import fetched

_ENTRIES_A_TASK = 2**24  # of a run of blocks, and of a strip of genes
_MOST_TASKS = 256  # of either, since each strip takes a piece from each run
_ENTRIES_A_SORT = 2**15  # of the genes that are sorted together, in the cache
_BYTES_TO_TURN = 26  # for an entry of a block, with its copies
_BYTES_A_GENE = 64  # for its place and its number of entries
_BYTES_A_PIECE = 6000  # for its task, in the graph and in Dask's scheduler
_TURNING, _RANKING = (40, 70), (70, 99)  # their parts of the progress bar
_VALUE_BITS = 32
_ZERO = 2**31  # the bits that a value of 0 sorts by

_CELL = np.dtype([("divisor", np.float32), ("group", np.uint32)])


class Ranks(NamedTuple):
    """Each has a row for each group, and a column for each gene."""

    wins: np.ndarray
    """Mann and Whitney's U."""
    ties: np.ndarray | None = None
    """The sum of t**3 - t over the sets of t equal values, in the group and those it is against."""


class _Groups(NamedTuple):
    sizes: np.ndarray
    against: np.ndarray

    @property
    def bits(self) -> int:
        """That a group's number takes."""
        return max(len(self.sizes) - 1, 1).bit_length()


def count_wins(
    rows: Rows,
    divisors: np.ndarray,
    groups: np.ndarray,
    against: np.ndarray,
    genes: np.ndarray,
    n_entries: np.ndarray,
    with_ties: bool,
    executor: Executor,
) -> Ranks:
    """For each group and each of these columns, the pairs of cells in which its own is higher.

    The other cell is of the groups `against`, and a tie counts half. A cell's values are divided by
    its divisor. `n_entries` is the number of each gene's values.
    """
    cells = np.empty(len(groups), _CELL)
    cells["divisor"], cells["group"] = divisors, groups
    [shared] = executor.keep([constant("cells", cells)], (_TURNING[0], _TURNING[0]))
    compared = _Groups(np.bincount(groups, minlength=len(against)), against)
    task_size = _entries_a_task(n_entries.sum())
    n_tables = 1 + with_ties
    # A gene's wins take as much memory as a few entries for each group.
    strips = _spans(n_entries + 2 * n_tables * len(against), task_size)
    n_runs = math.ceil(max(n_entries.sum(), 1) / task_size)
    runs = _turned_runs(rows, n_runs, [genes[strip] for strip in strips])
    tops = np.array(rows.bounds[:-1])
    tasks = [
        task("rank", _wins, entries, shared, tops=tops, groups=compared, with_ties=with_ties)
        for entries in _entries_of_strips(runs, strips, executor)
    ]
    tables = np.empty((n_tables, len(against), len(genes)))

    def receive(index: int, of_strip: np.ndarray) -> None:
        tables[:, :, strips[index]] = of_strip.transpose(0, 2, 1)

    executor.stream(tasks, receive, _RANKING, "ranking")
    return Ranks(*tables)


def bytes_of_ranks(n_groups: int, n_genes: int, with_ties: bool) -> int:
    return 8 * n_groups * n_genes * (1 + with_ties)


def estimate_ranking(
    matrix: Matrix, n_groups: int, with_ties: bool, threads: int, workers: int
) -> Estimate:
    """Of `count_wins`."""
    n_cells, width = matrix.shape
    bounds = block_bounds(n_cells, width)
    height = bounds[1]
    of_a_row = entries_a_row(matrix)
    n_entries = n_cells * of_a_row
    entry_size = np.min_scalar_type(height - 1).itemsize + min(bytes_a_value(matrix), 4)
    turned = entry_size * n_entries + 8 * width * (len(bounds) - 1)

    share_of_a_task = min((_entries_a_task(n_entries) + n_cells) / max(n_entries, 1), 1)
    # A strip's pieces and their join, and the blocks of a run, which a thread's heap keeps.
    copies = 3 * turned * share_of_a_task
    turning = height * (_BYTES_TO_TURN * of_a_row + 4 * width * is_dense(matrix))
    wins = bytes_of_ranks(n_groups, width, with_ties)
    keys = 2 * 8 * (n_cells + _ENTRIES_A_SORT)  # the next are made before the last go
    ranking = keys + min(wins, 4 * _entries_a_task(n_entries))
    tasks = threads * (copies + turning + ranking)
    of_cells = _CELL.itemsize * n_cells
    held = Estimate.of_data(wins + 5 * of_cells + _BYTES_A_GENE * width) + Estimate.of_kept(
        turned, workers
    )
    if workers:
        held += Estimate.of_data(_BYTES_A_PIECE * (n_entries / _entries_a_task(n_entries)) ** 2)
    return Estimate.of_tasks(tasks + of_cells, workers) + held


def _entries_a_task(n_entries: float) -> int:
    return max(_ENTRIES_A_TASK, math.ceil(n_entries / _MOST_TASKS))


def _spans(sizes: np.ndarray, together: int) -> list[slice]:
    """Of neighbours whose sizes add up to about so much."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // together)) + 1
    return [slice(first, last) for first, last in pairwise([0, *cuts.tolist(), len(sizes)])]


def _turned_runs(rows: Rows, n_runs: int, strips: list[np.ndarray]) -> list[Delayed]:
    """Each gives the Entries of a few blocks, with a row for each strip, block and gene."""
    turned = [task("turn-block", _turn, block) for block in rows.blocks]
    step = math.ceil(len(turned) / n_runs)
    shared = constant("strips", strips)
    return [
        task("join-blocks", _strip_by_strip, turned[first : first + step], shared)
        for first in range(0, len(turned), step)
    ]


def _turn(block: Block) -> Entries:
    return Entries.compact(sp.csr_array(block.T))


def _strip_by_strip(blocks: list[Entries], strips: list[np.ndarray]) -> Entries:
    return Entries.joined([block.take(genes) for genes in strips for block in blocks])


def _entries_of_strips(
    runs: list[Delayed], strips: list[slice], executor: Executor
) -> list[Delayed]:
    """Reads the runs now. Each task gives Entries with a row for each block and gene."""
    n_genes = strips[-1].stop
    if executor.run.client is None:
        runs = executor.keep(runs, _TURNING, "turning")
        return [
            task("join-pieces", _cut_and_join, runs, strip=strip, n_genes=n_genes)
            for strip in strips
        ]
    # Workers move and spill whole results, so there each piece is one.
    cutting = partial(task, "cut-piece", _piece, n_genes=n_genes)
    pieces = [cutting(run, strip=strip) for run in runs for strip in strips]
    pieces = executor.keep(pieces, _TURNING, "turning")
    step = len(strips)
    return [task("join-pieces", Entries.joined, pieces[at::step]) for at in range(step)]


def _piece(run: Entries, strip: slice, n_genes: int) -> Entries:
    """It is a copy, since a view would keep the whole run in memory, or its file open."""
    n_blocks = (len(run.offsets) - 1) // n_genes
    view = run.take(np.arange(n_blocks * strip.start, n_blocks * strip.stop))
    return Entries(*map(np.copy, view))


def _cut_and_join(runs: list[Entries], strip: slice, n_genes: int) -> Entries:
    return Entries.joined([_piece(fetched(run), strip, n_genes) for run in runs])


def _wins(
    strip: Entries, cells: np.ndarray, tops: np.ndarray, groups: _Groups, with_ties: bool
) -> np.ndarray:
    """The wins, and perhaps the ties, with a row for each gene of the strip.

    `tops` are the first cells of the blocks.
    """
    offsets = strip.offsets.astype(np.int64, copy=False)
    n_entries = np.diff(offsets).reshape(len(tops), -1).sum(axis=0)
    arrays = tuple(map(frozen, (strip.values, strip.columns, offsets, tops, cells)))
    sizes, against, shift = frozen(groups.sizes), frozen(groups.against), uint64(groups.bits)

    zeros = np.empty_like(groups.sizes)  # room for each group's cells without the gene
    tables = np.zeros((1 + with_ties, len(n_entries), len(sizes)))
    for some in _spans(n_entries, _ENTRIES_A_SORT):
        starts = np.concatenate([[0], np.cumsum(n_entries[some])])
        keys = np.empty(starts[-1], uint64)
        _make_keys(*arrays, some.start, some.stop, shift, keys)
        keys.sort()
        _count_wins(keys, starts, shift, sizes, against, zeros, tables[0, some])
        if with_ties:
            _count_ties(keys, starts, shift, sizes, against, zeros, tables[1, some])
    return tables


@kernel
def _make_keys(
    values: np.ndarray,
    places: np.ndarray,
    offsets: np.ndarray,
    tops: np.ndarray,
    cells: np.ndarray,
    first_gene: int,
    last_gene: int,
    shift: int,
    keys: np.ndarray,
) -> None:
    """An entry's gene, value and group in one number, which sorts by them in that order."""
    n_genes = (len(offsets) - 1) // len(tops)
    end = uint64(0)
    for block in range(len(tops)):
        top = uint64(tops[block])
        for gene in range(first_gene, last_gene):
            row = block * n_genes + gene
            of_gene = uint64(gene - first_gene) << uint64(_VALUE_BITS)
            for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
                cell = cells[top + uint64(places[entry])]
                value = _sortable_bits(float32(values[entry]) / cell.divisor)
                keys[end] = (of_gene | value) << shift | uint64(cell.group)
                end += uint64(1)


@inlined
def _sortable_bits(value: float) -> uint64:
    """An integer in the order of the float32: the sign is flipped, or all bits if it is set."""
    bits = float32(value).view(uint32)
    return uint64(uint32(~bits) if bits >= _ZERO else uint32(bits | _ZERO))


@kernel
def _count_wins(
    keys: np.ndarray,
    starts: np.ndarray,
    shift: int,
    sizes: np.ndarray,
    against: np.ndarray,
    zeros: np.ndarray,
    wins: np.ndarray,
) -> None:
    """A value's wins are the mean of the others below it, and of those that are not above it.

    A pass from each end finds one of the two, and no branch depends on where the ties end.
    """
    mask = (uint64(1) << shift) - uint64(1)
    for gene in range(len(wins)):
        own, entries = wins[gene], keys[starts[gene] : starts[gene + 1]]
        for group in range(len(sizes)):
            zeros[group] = sizes[group]

        passed, below, negative, last = 0, 0, 0, uint64(0)
        for key in entries:
            group, value = key & mask, key >> shift
            below = below if value == last else passed
            own[group] += below / 2
            zeros[group] -= 1
            passed, last = passed + against[group], value
            negative += against[group] & (uint32(value) < _ZERO)

        their_zeros = 0
        for group in range(len(sizes)):
            their_zeros += zeros[group] * against[group]
        not_above = passed
        for key in entries[::-1]:
            group, value = key & mask, key >> shift
            not_above = not_above if value == last else passed
            own[group] += not_above / 2 + their_zeros * (uint32(value) >= _ZERO)
            passed, last = passed - against[group], value

        for group in range(len(sizes)):
            own[group] += zeros[group] * (negative + their_zeros / 2)


@kernel
def _count_ties(
    keys: np.ndarray,
    starts: np.ndarray,
    shift: int,
    sizes: np.ndarray,
    against: np.ndarray,
    zeros: np.ndarray,
    ties: np.ndarray,
) -> None:
    """The ties among the groups `against` count for all. Any other group adds its own cells."""
    mask = (uint64(1) << shift) - uint64(1)
    for gene in range(len(ties)):
        own = ties[gene]
        for group in range(len(sizes)):
            zeros[group] = sizes[group]

        shared = 0.0
        first, end = starts[gene], starts[gene + 1]
        while first < end:
            last, theirs = first, 0
            while last < end and keys[last] >> shift == keys[first] >> shift:
                theirs += against[keys[last] & mask]
                last += 1
            shared += _tie_term(theirs)
            size = theirs
            for entry in range(first, last):
                group = keys[entry] & mask
                zeros[group] -= 1
                is_same_group = entry > first and keys[entry] == keys[entry - 1]
                size = size + 1 if is_same_group else theirs + 1
                if not against[group]:
                    own[group] += _tie_term(size) - _tie_term(size - 1)
            first = last

        their_zeros = 0
        for group in range(len(sizes)):
            their_zeros += zeros[group] * against[group]
        for group in range(len(sizes)):
            n_zeros = their_zeros if against[group] else their_zeros + zeros[group]
            own[group] += shared + _tie_term(n_zeros)


@inlined
def _tie_term(n_equal: int) -> float:
    size = np.float64(n_equal)
    return size * size * size - size
