"""From p(j|i) to the packed joint P, with no transposed copy: join mutual pairs, count, and fill."""

import math

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit.atomics import increment
from scale_tsne._engine.jit.compiling import inlined, kernel
from scale_tsne._engine.jit.lanes import WIDTH, aligned_empty, find, lowest_bit
from scale_tsne._engine.jit.sort_keys import bits_of, mix, pack
from scale_tsne._engine.runtime.threads import Threads

from .matrices import Conditional, Joint

_SORTING_WINDOW = 512  # rows; sorting them by length leaves little padding, and neighbours still near in memory
_SORTED_AT_ONCE, _MOST_READERS = 32 * _SORTING_WINDOW, 16
_NEGLIGIBLE, _LIGHT = 2.0**-20, 2.0**-3  # of the mean weight: the floor of a whole P, and of a thinned one


def symmetrise(conditional: Conditional, threads: Threads, *, thinned: bool) -> Joint:
    """The joint P. It overwrites the conditional's weights.

    A weight has few bits, so their range is kept narrow: a pair lighter than a floor stays with probability
    weight / floor, at the floor's weight.
    """
    order, starts, columns, weights, sample = conditional
    n, total = len(order), 2 * _join(conditional, threads)
    blocks = np.array_split(weights[: starts[-1]], -(-n // 16_384))
    floor = float32((_LIGHT if thinned else _NEGLIGIBLE) * total / 2 / starts[-1])
    heaviest = float(max(floor, *threads.map(lambda block: np.abs(block).max(initial=0), blocks)))

    own, lengths = np.zeros(n, np.int32), np.zeros(n, np.int32)
    threads.over_rows(_count, n, starts, columns, weights, floor, own, lengths)
    lengths += own
    position, new_order, widths = np.empty(n, uint32), np.empty_like(order), np.empty(-(-n // WIDTH), np.int32)

    def sort(first: int) -> None:
        some = lengths[first : first + _SORTED_AT_ONCE]
        by_length = np.argsort(np.arange(len(some)) // _SORTING_WINDOW << 32 | some, kind="stable") + first
        position[by_length], new_order[first:][: len(some)] = np.arange(first, first + len(some)), order[by_length]
        widths[first // WIDTH :][: -(-len(some) // WIDTH)] = np.maximum.reduceat(
            lengths[by_length], range(0, len(some), WIDTH)
        )

    threads.map(sort, range(0, n, _SORTED_AT_ONCE))
    order = new_order
    slices, coding = slice_starts(widths), weight_coding(n, float(floor), heaviest)
    entries = aligned_empty((slices[-1],), uint32)
    threads.over_rows(_pad, len(widths), slices, entries)
    arrays = starts, columns, weights, position, own, slices, coding, entries
    threads.over_rows(_fill, n, *arrays, 0, 0)
    # Each thread takes the one-way pairs that point at its own rows, so that their order is fixed.
    cuts = np.linspace(0, n, min(threads.count, _MOST_READERS, n) + 1, dtype=int).tolist()
    threads.map(lambda low, high: _fill(*arrays, low, high, 0, n), cuts[:-1], cuts[1:])
    pairs, sampled = _join_sample(sample)
    return Joint(
        order, slices, entries, coding, np.array(total), position[pairs], sampled / total, sampled / sampled.sum()
    )


def slice_starts(widths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(widths, dtype=np.int64) * WIDTH])


def weight_coding(n: int, lightest: float, heaviest: float) -> np.ndarray:
    """The finest logarithmic scale that fits beside a column of n cells."""
    column_bits = max(n + WIDTH, 256).bit_length()
    low, high = np.array([lightest, heaviest], float32).view(uint32).tolist()
    step = 0
    while ((high - low) >> step) + 1 >= 2 ** (32 - column_bits):
        step += 1
    return np.array([column_bits, step, low], uint32)


def _join(conditional: Conditional, threads: Threads) -> float:
    """Give both entries of a mutual pair the negated sum of their weights, and return the sum of all before that."""
    n, (_, starts, columns, weights, _) = len(conditional.order), conditional
    blocks = np.array_split(weights[: starts[-1]], -(-n // 16_384))
    total = math.fsum(threads.map(lambda block: float(block.sum()), blocks))
    threads.over_rows(_join_rows, n, starts, columns, weights)
    return total


def _join_sample(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sampled pairs, and the sum of each one's two weights."""
    ends = np.sort([sample["row"], sample["column"]], axis=0).astype(np.int64)
    keys, pair = np.unique(ends[0] << 32 | ends[1], return_inverse=True)
    return np.stack([keys >> 32, keys & 0xFFFFFFFF]), np.bincount(pair, sample["weight"])


@kernel
def _join_rows(starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, first: int, last: int) -> None:
    n = len(starts) - 1
    for i in range(first, last):
        # The lower row of a pair does the work of both, so no two threads touch one entry.
        for place in range(uint64(starts[i]), uint64(starts[i + 1])):
            j = columns[place]
            if not i < j < n:
                continue
            low, size = starts[j], starts[j + 1] - starts[j]
            while size > 2 * WIDTH:
                half = size >> 1
                low, size = low + half * (columns[uint64(low + half)] <= i), size - half
            found = (find(columns, low, i) | find(columns, low + WIDTH, i) << WIDTH) & ((1 << size) - 1)
            if found:
                reverse = uint64(low + lowest_bit(found))
                weights[place] = weights[reverse] = -(weights[place] + weights[reverse])


@inlined
def _pair_hash(i: int, j: int) -> int:
    return mix(pack(min(i, j), max(i, j)))


@kernel
def _count(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    floor: float,
    own: np.ndarray,
    incoming: np.ndarray,
    first: int,
    last: int,
) -> None:
    for i in range(first, last):
        kept = 0
        for place in range(uint64(starts[i]), uint64(starts[i + 1])):
            weight = weights[place]
            if abs(weight) < floor:
                draw = float32(np.int32(_pair_hash(i, np.int64(columns[place])) >> uint64(40))) * float32(2.0**-24)
                weights[place] = weight = math.copysign(floor, weight) if draw * floor < abs(weight) else float32(0)
            kept += weight != 0
        own[i] = kept
        for place in range(uint64(starts[i]), uint64(starts[i + 1])):
            if weights[place] > 0:
                increment(incoming, columns[place], 1)


@kernel
def _pad(slices: np.ndarray, entries: np.ndarray, first: int, last: int) -> None:
    for index in range(first, last):
        for place in range(uint64(slices[index]), uint64(slices[index + 1])):
            entries[place] = index * WIDTH + np.int64(place % uint64(WIDTH))


@kernel
def _fill(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    position: np.ndarray,
    filled: np.ndarray,
    slices: np.ndarray,
    coding: np.ndarray,
    entries: np.ndarray,
    low: int,
    high: int,
    first: int,
    last: int,
) -> None:
    """Write each row's own entries; or append its one-way entries to those of the rows from `low` to `high`."""
    transposed, reach = low < high, uint64(high - low) if low < high else uint64(2**32)
    column_bits, step, base = np.int64(coding[0]), np.int64(coding[1]), np.int64(coding[2])
    for i in range(first, last):
        rank = 0
        for place in range(uint64(starts[i]), uint64(starts[i + 1])):
            j = columns[place]
            if uint64(j - low) < reach and (weights[place] > 0 or (weights[place] < 0 and not transposed)):
                row, column = np.int64(position[i]), np.int64(position[j])
                # Rounding up or down by the pair's hash leaves no bias where a weight has few bits.
                dither = np.int64(_pair_hash(row, column) >> uint64(40)) & ((1 << step) - 1)
                code = (np.int64(bits_of(abs(weights[place]))) - base + dither) >> step
                if transposed:
                    row, column, rank = column, row, int(filled[j])
                    filled[j] += 1
                entries[uint64(slices[row >> 4] + rank * WIDTH + (row & 15))] = code << column_bits | column
                rank += 1
