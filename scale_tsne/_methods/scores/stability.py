"""What becomes of a map's islands in maps from other seeds."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .islands import Pieces, blocks_of


def compare_islands(pieces: Pieces, others: Iterable[Pieces]) -> pd.DataFrame:
    """A row for each island. In another map, its home is the island with most of its cells."""
    count = len(pieces.sizes)
    shares_at_home, homes = [], []
    for other in others:
        shared = _shared_cells(pieces, other)
        shares_at_home.append(shared.max(axis=1) / pieces.sizes)
        homes.append(shared.argmax(axis=1))

    # For each other map and each two islands, whether they have one home there.
    same_home = np.array([home[:, None] == home for home in homes])
    merged = same_home & ~np.eye(count, dtype=bool)
    partners = [np.flatnonzero(row) for row in merged.any(axis=0)]
    merges_with = [", ".join(map(str, islands)) for islands in partners]
    return pd.DataFrame(
        {
            "island": np.arange(count).astype(str).astype(object),
            "cells": pieces.sizes,
            "stays_whole": np.mean(shares_at_home, axis=0),
            "stays_apart": 1 - merged.any(axis=2).mean(axis=0),
            "merges_with": merges_with,
        }
    )


def _shared_cells(one: Pieces, other: Pieces) -> np.ndarray:
    """For each island of one map, its cells on each island of the other."""
    shared = np.zeros((len(one.sizes), len(other.sizes)), np.int64)
    for block in blocks_of(len(one.of_cell)):
        np.add.at(shared, (one.of_cell[block], other.of_cell[block]), 1)
    return shared
