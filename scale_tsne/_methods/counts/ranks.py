"""Wilcoxon's test from row blocks.

The entries are sorted by gene and value, a strip of genes at a time.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from numpy import uint32, uint64

from scale_tsne._engine.jit.compiling import frozen, kernel
from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.storage.shelf import fetched

_ENTRIES_A_STRIP = 2**22
_MOST_TASKS = 256  # of those that sort, since each strip takes a piece from every one
_VALUE_BITS = 32
_ZERO = 2**31  # the bits that a value of 0 sorts by


def count_wins(
    blocks: list[Delayed],
    groups: list[np.ndarray],
    against: np.ndarray,
    n_entries: np.ndarray,
    executor: Executor,
) -> np.ndarray:
    """For each group and gene, the pairs of cells in which its own has the higher value.

    The other cell is of the groups `against`, and a tie counts half. `groups` has an array for each
    block, and `n_entries` is the number of each gene's values.
    """
    sizes = np.bincount(np.concatenate(groups), minlength=len(against))
    group_bits = max(len(against) - 1, 1).bit_length()
    runs = executor.keep(_sorted_runs(blocks, groups, group_bits), (40, 70), "sorting")

    strip_of_gene = np.cumsum(n_entries) // _ENTRIES_A_STRIP
    cuts = np.flatnonzero(np.diff(strip_of_gene)) + 1
    wins_in_strip = partial(_wins, group_bits=group_bits, sizes=sizes, against=against)
    tasks = []
    for first, last in pairwise([0, *cuts.tolist(), len(n_entries)]):
        limits = np.array([first, last], uint64) << uint64(_VALUE_BITS + group_bits)
        pieces = runs
        if executor.run.client:  # between workers only a strip's own piece should move
            pieces = [task("split-entries", _piece, run, limits=limits) for run in runs]
        tasks.append(task("rank", wins_in_strip, pieces, limits=limits))
    return np.vstack(executor.compute(tasks, (70, 99), "ranking")).T


def _sorted_runs(blocks: list[Delayed], groups: list[np.ndarray], group_bits: int) -> list[Delayed]:
    """The sorted keys of each block, or of a few blocks together if there are many."""
    runs = [
        task("sort-entries", _keys, block, groups=own, group_bits=group_bits)
        for block, own in zip(blocks, groups, strict=True)
    ]
    if len(runs) <= _MOST_TASKS:
        return runs
    step = math.ceil(len(runs) / _MOST_TASKS)
    return [
        task("merge-entries", _merged, runs[at : at + step]) for at in range(0, len(runs), step)
    ]


def _keys(block: Block, groups: np.ndarray, group_bits: int) -> np.ndarray:
    """An entry's gene, value and group in one number, which sorts by them in that order."""
    block = sp.csr_array(block)
    keys = block.indices.astype(uint64)
    keys <<= uint64(_VALUE_BITS)
    keys |= _sortable_bits(block.data)
    keys <<= uint64(group_bits)
    keys |= np.repeat(groups.astype(uint64), np.diff(block.indptr))
    keys.sort()
    return keys


def _sortable_bits(values: np.ndarray) -> np.ndarray:
    """Integers in the order of these float32: the sign is flipped, or all bits if it is set."""
    bits = values.view(np.int32)
    flips = bits >> 31 | np.int32(-_ZERO)
    return (bits ^ flips).view(uint32)


def _merged(pieces: list[np.ndarray]) -> np.ndarray:
    keys = np.concatenate(pieces)
    keys.sort()
    return keys


def _piece(keys: np.ndarray, limits: np.ndarray) -> np.ndarray:
    start, stop = np.searchsorted(keys, limits)
    return keys[start:stop].copy()


def _wins(
    pieces: list[np.ndarray],
    limits: np.ndarray,
    group_bits: int,
    sizes: np.ndarray,
    against: np.ndarray,
) -> np.ndarray:
    """A row for each gene of the strip whose keys lie between the limits."""
    gene_shift = uint64(_VALUE_BITS + group_bits)
    first, last = (limits >> gene_shift).tolist()
    keys = _merged([_piece(fetched(piece), limits) for piece in pieces])
    starts = np.searchsorted(keys, np.arange(first, last + 1, dtype=uint64) << gene_shift)
    zeros = np.empty_like(sizes)  # room for the number of each group's cells without the gene
    wins = np.zeros((last - first, len(sizes)))
    _count_wins(keys, starts, uint64(group_bits), frozen(sizes), frozen(against), zeros, wins)
    return wins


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
    mask = (uint64(1) << shift) - uint64(1)
    for gene in range(len(wins)):
        for group in range(len(sizes)):
            zeros[group] = sizes[group]
        for entry in range(starts[gene], starts[gene + 1]):
            zeros[keys[entry] & mask] -= 1
        their_zeros, below, negative, entry = 0, 0, 0, starts[gene]
        for group in range(len(sizes)):
            their_zeros += zeros[group] * against[group]
        while entry < starts[gene + 1]:
            value, end, tied = keys[entry] >> shift, entry, 0
            while end < starts[gene + 1] and keys[end] >> shift == value:
                tied, end = tied + against[keys[end] & mask], end + 1
            positive = uint32(value) > _ZERO
            for at in range(entry, end):
                wins[gene, keys[at] & mask] += below + tied / 2 + positive * their_zeros
            entry, below, negative = end, below + tied, negative + tied * (not positive)
        for group in range(len(sizes)):
            wins[gene, group] += zeros[group] * (negative + their_zeros / 2)
