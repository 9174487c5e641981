"""From p(j|i) to the packed joint P, with no transposed copy: join mutual pairs, count, fill."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit.atomics import increment
from scale_tsne._engine.jit.compiling import inlined, kernel
from scale_tsne._engine.jit.lanes import WIDTH, aligned_empty, below, find, load, lowest_bit
from scale_tsne._engine.jit.sort_keys import bits_of, mix, pack
from scale_tsne._engine.runtime.threads import Threads

from .matrices import SHORT_ROW, Conditional, Joint

# Sorting so many rows by length leaves little padding, and neighbours still near in memory.
_SORTING_WINDOW = 512
_SORTED_AT_ONCE = 32 * _SORTING_WINDOW
_ROWS_A_BLOCK = 16_384  # on average, in a block of weights that one thread adds up
_MOST_READERS = 16  # threads that each read all entries, to find those that point at their rows
# The floor of the weights, as a share of their mean.
_FLOOR_IF_WHOLE = 2.0**-20
_FLOOR_IF_THINNED = 2.0**-3


class _Layout(NamedTuple):
    """Where the rows go in the joint P."""

    position: np.ndarray
    """Of each row of the conditional."""
    order: np.ndarray
    """The cell at each position."""
    starts: np.ndarray
    """Of each slice's entries."""


def symmetrise(conditional: Conditional, threads: Threads, *, thinned: bool) -> Joint:
    """The joint P. It overwrites the conditional's weights.

    A weight has few bits, so their range is kept narrow: a pair lighter than a floor stays with
    probability weight / floor, at the floor's weight.
    """
    order, starts, columns, weights, sample = conditional
    n = len(order)
    blocks = np.array_split(weights[: starts[-1]], math.ceil(n / _ROWS_A_BLOCK))
    directed_total = math.fsum(threads.map(lambda block: float(block.sum()), blocks))
    joining_sample = threads.pool.submit(_join_sample, sample)
    threads.over_rows(_join_rows, n, starts, columns, weights)

    floor_share = _FLOOR_IF_THINNED if thinned else _FLOOR_IF_WHOLE
    floor = float32(floor_share * directed_total / starts[-1])
    heaviest = max(floor, *threads.map(lambda block: np.abs(block).max(initial=0), blocks))
    coding = weight_coding(n, float(floor), float(heaviest))

    n_own = np.zeros(n, np.int32)
    lengths = np.zeros(n, np.int32)
    threads.over_rows(_count, n, starts, columns, weights, floor, n_own, lengths)
    lengths += n_own  # it held only the one-way entries that point at each row
    layout = _lay_out(order, lengths, threads)
    entries = _packed_entries(conditional, layout, n_own, coding, threads)

    total = 2 * directed_total
    pairs, pair_weights = joining_sample.result()
    return Joint(
        order=layout.order,
        starts=layout.starts,
        entries=entries,
        coding=coding,
        total=np.array(total),
        pairs=layout.position[pairs],
        pair_p=pair_weights / total,
        pair_share=pair_weights / pair_weights.sum(),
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


def _lay_out(order: np.ndarray, lengths: np.ndarray, threads: Threads) -> _Layout:
    """Sort the rows by length within each window. A slice is as wide as its longest row."""
    n = len(order)
    position = np.empty(n, uint32)
    new_order = np.empty_like(order)
    widths = np.empty(math.ceil(n / WIDTH), np.int32)

    def sort(first: int) -> None:
        last = min(first + _SORTED_AT_ONCE, n)
        windows = np.arange(last - first) // _SORTING_WINDOW
        rows = first + np.argsort(windows << 32 | lengths[first:last], kind="stable")
        position[rows] = np.arange(first, last)
        new_order[first:last] = order[rows]
        longest = np.maximum.reduceat(lengths[rows], range(0, len(rows), WIDTH))
        first_slice = first // WIDTH
        widths[first_slice : first_slice + len(longest)] = longest

    threads.map(sort, range(0, n, _SORTED_AT_ONCE))
    return _Layout(position, new_order, slice_starts(widths))


def _packed_entries(
    conditional: Conditional,
    layout: _Layout,
    n_own: np.ndarray,
    coding: np.ndarray,
    threads: Threads,
) -> np.ndarray:
    """Each row's own entries, and then the one-way entries that point at it. `n_own` is used up."""
    order, starts, columns, weights, _ = conditional
    n = len(order)
    n_slices = len(layout.starts) - 1
    entries = aligned_empty((layout.starts[-1],), uint32)
    threads.over_rows(_pad, n_slices, layout.starts, entries)

    fill = partial(
        _fill, starts, columns, weights, layout.position, n_own, layout.starts, coding, entries
    )
    threads.over_rows(fill, n, 0, 0)  # with no rows to append to, it writes the own entries
    # Each thread takes the one-way pairs that point at its own rows, so that their order is fixed.
    n_readers = min(threads.count, _MOST_READERS, n)
    cuts = np.linspace(0, n, n_readers + 1, dtype=int).tolist()
    threads.map(lambda low, high: fill(low, high, 0, n), cuts[:-1], cuts[1:])
    return entries


def _join_sample(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sampled pairs, and the sum of each one's two weights."""
    lower = np.minimum(sample["row"], sample["column"]).astype(np.int64)
    higher = np.maximum(sample["row"], sample["column"])
    keys, pair_of_entry = np.unique(lower << 32 | higher, return_inverse=True)
    pairs = np.stack([keys >> 32, keys & 0xFFFFFFFF])
    return pairs, np.bincount(pair_of_entry, sample["weight"])


@inlined
def _pointing_at(columns: np.ndarray, first: int, last: int, low: int, high: int) -> int:
    """One bit for each of up to 32 entries whose column is from `low` to `high`.

    A loop over these bits has no branch to guess for each entry.
    """
    bits = find(columns, first, low, high - low)
    bits |= find(columns, first + WIDTH, low, high - low) << WIDTH
    return bits & ((1 << min(last - first, SHORT_ROW)) - 1)


@inlined
def _signed(weights: np.ndarray, first: int, sign: float) -> int:
    """One bit for each of 32 entries whose weight has this sign."""
    bits = below(load(weights, first) * -sign, 0)
    return bits | below(load(weights, first + WIDTH) * -sign, 0) << WIDTH


@kernel
def _join_rows(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, first: int, last: int
) -> None:
    """Give both entries of a mutual pair the negated sum of their weights."""
    n = len(starts) - 1
    for i in range(first, last):
        for at in range(starts[i], starts[i + 1], SHORT_ROW):
            # The lower row of a pair does the work of both, so no two threads touch one entry.
            left = _pointing_at(columns, at, starts[i + 1], i + 1, n)
            while left:
                place = uint64(at + lowest_bit(left))
                left &= left - 1
                low = starts[columns[place]]
                size = starts[columns[place] + uint64(1)] - low
                while size > SHORT_ROW:
                    half = size >> 1
                    low += half * (columns[uint64(low + half)] <= i)
                    size -= half
                found = _pointing_at(columns, low, low + size, i, i + 1)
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
    """Apply the floor. Count each row's own entries, and the one-way ones that point at it."""
    for i in range(first, last):
        kept = 0
        for place in range(uint64(starts[i]), uint64(starts[i + 1])):
            weight = weights[place]
            if abs(weight) < floor:
                draw = float32(
                    np.int32(_pair_hash(i, np.int64(columns[place])) >> uint64(40))
                ) * float32(2.0**-24)
                weights[place] = weight = (
                    math.copysign(floor, weight) if draw * floor < abs(weight) else float32(0)
                )
            kept += weight != 0
        own[i] = kept
        for at in range(starts[i], starts[i + 1], SHORT_ROW):
            left = _pointing_at(columns, at, starts[i + 1], np.int64(0), len(own))
            left &= _signed(weights, at, float32(1))
            while left:
                increment(incoming, columns[uint64(at + lowest_bit(left))], 1)
                left &= left - 1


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
    """Write each row's own entries, or append its one-way ones to the rows from `low` to `high`."""
    transposed = low < high
    column_bits, step, base = np.int64(coding[0]), np.int64(coding[1]), np.int64(coding[2])
    for i in range(first, last):
        rank = np.int64(0)
        for at in range(starts[i], starts[i + 1], SHORT_ROW):
            left = _signed(weights, at, float32(1))
            if not transposed:
                left |= _signed(weights, at, float32(-1))
            left &= _pointing_at(columns, at, starts[i + 1], low, high or len(filled))
            while left:
                place = uint64(at + lowest_bit(left))
                left &= left - 1
                j = columns[place]
                row, column = np.int64(position[i]), np.int64(position[j])
                # Rounding up or down by the pair's hash leaves no bias in a weight of few bits.
                dither = np.int64(_pair_hash(row, column) >> uint64(40)) & ((1 << step) - 1)
                code = (np.int64(bits_of(abs(weights[place]))) - base + dither) >> step
                if transposed:
                    row, column, rank = column, row, np.int64(filled[j])
                    filled[j] += 1
                target = uint64(slices[row >> 4] + rank * WIDTH + (row & 15))
                entries[target] = code << column_bits | column
                rank += 1
