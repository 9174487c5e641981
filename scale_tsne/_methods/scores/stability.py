"""What becomes of a map's islands in maps from other seeds."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .islands import Pieces, blocks_of


def compare_islands(pieces: Pieces, others: Iterable[Pieces]) -> pd.DataFrame:
    """A row for each island. In another map, its home is the island that holds most of its cells."""
    count, whole, homes = len(pieces.sizes), [], []
    for other in others:
        shared = np.zeros((count, len(other.sizes)), np.int64)
        for block in blocks_of(len(pieces.of_cell)):
            np.add.at(shared, (pieces.of_cell[block], other.of_cell[block]), 1)
        whole.append(shared.max(axis=1) / pieces.sizes)
        homes.append(shared.argmax(axis=1))
    together = np.array([home[:, None] == home for home in homes]) & ~np.eye(count, dtype=bool)
    return pd.DataFrame(
        {
            "island": np.arange(count).astype(str).astype(object),
            "cells": pieces.sizes,
            "stays_whole": np.mean(whole, axis=0),
            "stays_apart": 1 - together.any(axis=2).mean(axis=0),
            "merges_with": [", ".join(map(str, np.flatnonzero(row))) for row in together.any(axis=0)],
        }
    )
