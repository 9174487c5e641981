"""From p(j|i) to the packed joint P, with no transposed copy: join mutual pairs, thin, count, and fill."""

import math

import numpy as np
from numpy import float32, uint32, uint64

from .._runtime.jit.atomics import increment
from .._runtime.jit.compiling import inlined, kernel
from .._runtime.jit.keys import bits_of, mix, pack
from .._runtime.jit.lanes import WIDTH, aligned_empty, find, lowest_bit
from .._runtime.threads import Threads
from .graph import Conditional, Joint

_SAMPLED_PAIRS = 2**17
_SORTING_WINDOW = 512  # rows; sorting them by length leaves little padding, and neighbours still near in memory
_NEGLIGIBLE = 2.0**-20  # of the mean weight: the floor of an unthinned P


def symmetrise(conditional: Conditional, kept_share: float, seed: int, threads: Threads) -> Joint:
    """The joint P, with about `kept_share` of its entries. It overwrites the conditional's weights.

    A pair lighter than a floor stays with probability weight / floor, at the floor's weight. Its expected force is then
    unchanged, where cutting the light pairs would tear rare cell types from their relatives.
    """
    order, starts, columns, weights = conditional
    n, total = len(order), 2 * _join(conditional, threads)
    rows, places = _sample(conditional)
    sampled, counted = np.abs(weights[places]).astype(np.float64), np.where(weights[places] < 0, 1.0, 2.0)
    floor = float32(_floor(sampled, counted, kept_share))
    heaviest = max(float(weights[: starts[-1]].max()), -float(weights[: starts[-1]].min()), float(floor))

    own, incoming = np.zeros(n, np.int32), np.zeros(n, np.int32)
    threads.over_rows(_thin, n, starts, columns, weights, floor, uint64(seed), own, incoming)
    lengths = own + incoming
    by_length = np.argsort(np.arange(n) // _SORTING_WINDOW * (int(lengths.max()) + 1) + lengths, kind="stable")
    position = np.empty(n, uint32)
    position[by_length] = np.arange(n, dtype=uint32)

    widths = np.pad(lengths[by_length], (0, -n % WIDTH)).reshape(-1, WIDTH).max(axis=1)
    slices, coding = slice_starts(widths), weight_coding(n, float(floor), heaviest)
    entries = aligned_empty((slices[-1],), uint32)
    threads.over_rows(_pad, len(widths), slices, entries)
    threads.over_rows(_fill, n, starts, columns, weights, position, own, slices, coding, entries, False)
    # Other rows' one-way pairs go in on one thread, so that their order is fixed.
    for first in range(0, n, 2**18):
        _fill(starts, columns, weights, position, own, slices, coding, entries, True, first, min(first + 2**18, n))
    pairs, share = position[np.stack([rows, columns[places]])], sampled * counted
    return Joint(
        order[by_length], slices, entries, coding, np.array(total), pairs, sampled / total, share / share.sum()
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
    n, (_, starts, columns, weights) = len(conditional.order), conditional
    blocks = np.array_split(weights[: starts[-1]], -(-n // 16_384))
    total = math.fsum(threads.map(lambda block: float(block.sum()), blocks))
    threads.over_rows(_join_rows, n, starts, columns, weights)
    return total


def _sample(conditional: Conditional) -> tuple[np.ndarray, np.ndarray]:
    size = conditional.starts[-1]
    if size <= 4 * _SAMPLED_PAIRS:
        places = np.arange(size)
    else:
        places = np.sort(np.random.default_rng(0).integers(size, size=_SAMPLED_PAIRS))
    places = places[conditional.weights[places] != 0]
    return np.searchsorted(conditional.starts, places, side="right") - 1, places


def _floor(weights: np.ndarray, counted: np.ndarray, kept_share: float) -> float:
    if kept_share >= 1:
        return _NEGLIGIBLE * weights.mean()
    weights, counted = (values[:: max(1, len(weights) // 8192)] for values in (weights, counted))
    low, high = 0.0, weights.max() / kept_share
    for _ in range(24):
        floor = (low + high) / 2
        kept = np.average(np.minimum(weights / floor, 1), weights=counted)
        low, high = (floor, high) if kept > kept_share else (low, floor)
    return floor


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
def _pair_hash(i: int, j: int, seed: int) -> int:
    return mix(pack(min(i, j), max(i, j)) + seed * uint64(0x9E3779B97F4A7C15))


@kernel
def _thin(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    floor: float,
    seed: int,
    own: np.ndarray,
    incoming: np.ndarray,
    first: int,
    last: int,
) -> None:
    for i in range(first, last):
        kept = 0
        for place in range(uint64(starts[i]), uint64(starts[i + 1])):
            weight = weights[place]
            draw = float32(np.int32(_pair_hash(i, np.int64(columns[place]), seed) >> uint64(40))) * float32(2.0**-24)
            stays = draw * floor < abs(weight)
            weights[place] = math.copysign(max(abs(weight), floor), weight) if stays else float32(0)
            kept += stays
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
    transposed: bool,
    first: int,
    last: int,
) -> None:
    """Write each row's own entries; or, transposed, append its one-way entries to the rows that they point at."""
    column_bits, step, base = np.int64(coding[0]), np.int64(coding[1]), np.int64(coding[2])
    for i in range(first, last):
        rank = 0
        for place in range(uint64(starts[i]), uint64(starts[i + 1])):
            if weights[place] > 0 or (weights[place] < 0 and not transposed):
                j = columns[place]
                row, column = np.int64(position[i]), np.int64(position[j])
                # Rounding up or down by the pair's hash leaves no bias where a weight has few bits.
                dither = np.int64(_pair_hash(row, column, uint64(0)) >> uint64(40)) & ((1 << step) - 1)
                code = (np.int64(bits_of(abs(weights[place]))) - base + dither) >> step
                if transposed:
                    row, column, rank = column, row, int(filled[j])
                    filled[j] += 1
                entries[uint64(slices[row >> 4] + rank * WIDTH + (row & 15))] = code << column_bits | column
                rank += 1
