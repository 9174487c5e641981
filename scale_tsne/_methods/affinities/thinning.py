"""Thin each row of p(j|i) where it is made, so that the driver never holds the rows whole.

Entries above a row's threshold stay as they are. The lighter ones are sampled in proportion to
their weight, and take the threshold's weight. Each expected force is then unchanged, where cutting
the light entries would tear rare cell types from their relatives.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit.compiling import frozen, kernel
from scale_tsne._engine.jit.lanes import WIDTH, load, lowest_bit, splat, total, where_negative
from scale_tsne._engine.jit.sort_keys import NONE, mix

_SAMPLED_ENTRIES = 2**17
PAIR = np.dtype([("row", uint32), ("column", uint32), ("weight", float32)])


class Thinning(NamedTuple):
    most: int | None
    """The entries that a row keeps; None for all."""
    seed: int = 0


class ThinRows(NamedTuple):
    columns: np.ndarray
    weights: np.ndarray
    sample: np.ndarray
    """For the KL divergence: some entries from before the thinning.

    With (i, j) comes (j, i), if there is one.
    """


def kept_starts(starts: np.ndarray, thinning: Thinning) -> np.ndarray:
    if thinning.most is None:
        return starts
    lengths = np.minimum(np.diff(starts), thinning.most)
    return np.concatenate([[0], np.cumsum(lengths)])


def sampled_share(n_entries: int) -> float:
    return 1.0 if n_entries <= 4 * _SAMPLED_ENTRIES else _SAMPLED_ENTRIES / n_entries


def thin_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    first_row: int,
    thinning: Thinning,
    share: float,
) -> ThinRows:
    """CSR rows, cut to the lengths that `kept_starts` gives. `share` of the entries is sampled."""
    kept = kept_starts(starts, thinning)
    thin_columns = np.empty(kept[-1], uint32)
    thin_weights = np.empty(kept[-1], float32)
    is_sampled = np.empty(starts[-1], np.bool_)
    longest = int(np.diff(starts).max())
    _thin(
        starts=frozen(starts),
        columns=frozen(columns),
        weights=frozen(weights),
        kept=frozen(kept),
        first_row=first_row,
        seed=uint64(thinning.seed),
        sampled_under=uint32(share * (2**32 - 1)),
        thin_columns=thin_columns,
        thin_weights=thin_weights,
        sampled=is_sampled,
        row=np.empty(longest + WIDTH, float32),
    )

    places = np.flatnonzero(is_sampled)
    places = places[weights[places] > 0]
    sample = np.empty(len(places), PAIR)
    sample["row"] = first_row + np.searchsorted(starts, places, side="right") - 1
    sample["column"] = columns[places]
    sample["weight"] = weights[places]
    return ThinRows(thin_columns, thin_weights, sample)


@kernel
def _thin(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    kept: np.ndarray,
    first_row: int,
    seed: int,
    sampled_under: int,
    thin_columns: np.ndarray,
    thin_weights: np.ndarray,
    sampled: np.ndarray,
    row: np.ndarray,
) -> None:
    for i in range(len(starts) - 1):
        first, length, room = uint64(starts[i]), starts[i + 1] - starts[i], kept[i + 1] - kept[i]
        own = uint32(first_row + i)
        for a in range(uint64(length)):
            row[a], other = weights[first + a], columns[first + a]
            pair = uint32(
                uint32(uint32(own + other) * uint32(0x9E3779B1))
                ^ uint32((own ^ other) * uint32(0x85EBCA6B))
            )
            sampled[first + a] = uint32(pair * uint32(0xC2B2AE35)) <= sampled_under
        for a in range(length, length + WIDTH):
            row[a] = 0

        # Lower the threshold until the light entries' expected number fills the room that the
        # heavy ones leave.
        threshold, n_heavy = float32(np.inf if length > room else 1e-30), float32(-1)
        while threshold > 1e-29:
            light, heavy = splat((0,), 0), splat((0,), 0)
            for a in range(0, length, WIDTH):
                some = load(row, a)
                light += where_negative(some - threshold, some, 0)
                heavy += where_negative(some - threshold, 0, 1)
            if not n_heavy < total(heavy) < room:
                break
            n_heavy = total(heavy)
            threshold = max(total(light) / (float32(room) - n_heavy), float32(1e-30))

        # Systematic sampling: one draw for the row, and an entry stays each time that the running
        # sum passes 1.
        draw = mix(uint64(own) + (seed + uint64(1)) * uint64(0x9E3779B97F4A7C15)) >> uint64(40)
        running, at, end = np.int64(draw), kept[i], kept[i + 1]
        scale = float32(2**24) / threshold
        for run in range(0, length, 64):
            staying = np.int64(0)  # a bit for each entry
            for a in range(uint64(min(length - run, 64))):
                running += np.int64(min(row[uint64(run) + a] * scale, float32(2**24)))
                staying |= running >> 24 << np.int64(a)
                running &= 2**24 - 1
            while staying and at < end:
                place = uint64(run + lowest_bit(staying))
                staying &= staying - 1
                thin_columns[uint64(at)] = columns[first + place]
                thin_weights[uint64(at)] = max(row[place], threshold)
                at += 1
        for empty in range(at, end):
            thin_columns[empty], thin_weights[empty] = NONE, 0
