"""How well a correction mixed the batches, and what it kept within each."""

import numpy as np
import pandas as pd

from scale_tsne._engine.jit.sort_keys import NONE
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._methods.neighbors.scan import scan
from scale_tsne._methods.neighbors.tiles import make_tiles

SAMPLE = 20_000  # cells, among which neighbours are searched
_ASKED, _NEIGHBORS = 4000, 15
_OF_ONE_BATCH = 0.8  # of the way from a batch's share of all cells to the whole of a cluster


def judge_mixing(before: np.ndarray, after: np.ndarray, batches: np.ndarray, threads: Threads) -> dict[str, float]:
    """Mixing is the share of a cell's neighbours that are of other batches, over what chance would give."""
    asked, sizes = np.arange(0, len(batches), -(-len(batches) // _ASKED)), np.bincount(batches)
    by_chance = np.mean(len(batches) - sizes[batches[asked]]) / (len(batches) - 1)

    def nearest(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        centres = np.tile(values.mean(axis=0), (groups.max() + 1, 1))
        tiles, k = make_tiles(values, groups, centres, np.arange(len(values))), min(_NEIGHBORS, len(values) - 1)
        return scan(values[asked], groups[asked, None], tiles, k, asked)[0]

    searches = [(values, groups) for groups in (0 * batches, batches) for values in (before, after)]
    *among_all, then, now = threads.map(lambda search: nearest(*search), searches)
    mixed = [float(np.mean(batches[each] != batches[asked, None]) / by_chance) for each in among_all]
    kept = (then[:, :, None] == now[:, None]).any(axis=2)[then != NONE].mean()
    return {"batch_mixing_before": mixed[0], "batch_mixing": mixed[1], "neighbors_kept_in_batches": float(kept)}


def clusters_of_one_batch(clusters: pd.Series, batches: pd.Series) -> pd.DataFrame:
    table = (
        pd.DataFrame({0: clusters.array, 1: batches.array}).groupby([0, 1], observed=True).size().unstack(fill_value=0)
    )
    sizes, usual = table.sum(axis=1), table.sum() / table.sum().sum()
    beyond = (table.div(sizes, axis=0) - usual) / (1 - usual)
    found = beyond[(beyond.max(axis=1) >= _OF_ONE_BATCH) & (sizes >= 10)].idxmax(axis=1)
    rows = [(str(one), sizes[one], str(batch), table.loc[one, batch] / sizes[one]) for one, batch in found.items()]
    return pd.DataFrame(rows, columns=["cluster", "cells", "batch", "share"]).astype({"cells": int, "share": float})
