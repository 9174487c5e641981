"""Wilcoxon's test from row blocks: the entries are sorted by gene and value, a strip of genes at a time."""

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
_ZERO = 2**31  # the bits that a value of 0 sorts by


def count_wins(
    blocks: list[Delayed], groups: list[np.ndarray], against: np.ndarray, n_entries: np.ndarray, executor: Executor
) -> np.ndarray:
    """For each group and gene, the pairs of one of its cells and one of the groups `against` in which its own has the
    higher value. A tie counts half. `groups` has an array for each block, and `n_entries` each gene's values.
    """
    shift, sizes = max(len(against) - 1, 1).bit_length(), np.bincount(np.concatenate(groups), minlength=len(against))
    keys = [
        task("sort-entries", _keys, block, groups=own, shift=shift) for block, own in zip(blocks, groups, strict=True)
    ]
    step = -(-len(keys) // _MOST_TASKS)
    if step > 1:
        keys = [task("merge-entries", _merged, keys[at : at + step]) for at in range(0, len(keys), step)]
    keys, tasks = executor.keep(keys, (40, 70), "sorting"), []
    cuts = np.flatnonzero(np.diff(np.cumsum(n_entries) // _ENTRIES_A_STRIP)) + 1
    for first, last in pairwise([0, *cuts.tolist(), len(n_entries)]):
        limits = np.array([first, last], uint64) << uint64(32 + shift)
        # Between workers only a strip's own piece should move.
        pieces = [task("split-entries", _piece, each, limits=limits) for each in keys] if executor.run.client else keys
        tasks.append(task("rank", _wins, pieces, limits=limits, shift=shift, sizes=sizes, against=against))
    return np.vstack(executor.compute(tasks, (70, 99), "ranking")).T


def _keys(block: Block, groups: np.ndarray, shift: int) -> np.ndarray:
    """An entry's gene, value and group in one number, which sorts by them in that order."""
    block = sp.csr_array(block)
    bits = block.data.view(np.int32)
    keys = block.indices.astype(uint64) << uint64(32) | (bits ^ (bits >> 31 | np.int32(-_ZERO))).view(uint32)
    keys <<= uint64(shift)
    keys |= np.repeat(groups.astype(uint64), np.diff(block.indptr))
    keys.sort()
    return keys


def _merged(pieces: list[np.ndarray]) -> np.ndarray:
    keys = np.concatenate(pieces)
    keys.sort()
    return keys


def _piece(keys: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return keys[slice(*np.searchsorted(keys, limits))].copy()


def _wins(
    pieces: list[np.ndarray], limits: np.ndarray, shift: int, sizes: np.ndarray, against: np.ndarray
) -> np.ndarray:
    first, last = (limits >> uint64(32 + shift)).tolist()
    keys, wins = _merged([_piece(fetched(each), limits) for each in pieces]), np.zeros((last - first, len(sizes)))
    starts = np.searchsorted(keys, np.arange(first, last + 1, dtype=uint64) << uint64(32 + shift))
    _count_wins(keys, starts, uint64(shift), frozen(sizes), frozen(against), np.empty_like(sizes), wins)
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
