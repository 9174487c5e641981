"""The batches that columns of obs name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError
from scale_tsne._methods.batches.harmony import Batches

from .study import Study

MAX_BATCHES = 5000  # of a correction, whose shifts then take 1.3 GB
_CONFOUNDED = 0.75  # the share of a column's variation that lies between the batches


def batch_codes(study: Study, columns: Sequence[str], among: np.ndarray | None = None) -> np.ndarray:
    """Each cell's combination of these columns, numbered in order of appearance. Only cells `among` need one."""
    batches = np.zeros(study.n_obs, np.int32)
    for key in columns:
        codes, levels = study.column("obs", key).factorize()
        if missing := np.count_nonzero(codes < 0 if among is None else codes[among] < 0):
            raise InputError(f"{missing} cells have no batch in obs[{key!r}]. Fill it in, or drop those cells.")
        if 2 * len(levels) > max(len(codes), 2):
            raise InputError(f"obs[{key!r}] has {len(levels)} values, too many for batches. Name a coarser column.")
        batches = pd.factorize(batches.astype(np.int64) * len(levels) + codes.clip(0))[0].astype(np.int32)
    return batches


def batches_of(study: Study, columns: Sequence[str]) -> Batches:
    codes = batch_codes(study, columns)
    if (count := int(codes.max()) + 1) > MAX_BATCHES:
        raise InputError(
            f"{count:,} batches are more than the limit of {MAX_BATCHES:,}. Give `correct` coarser columns."
        )
    levels = np.empty((len(columns), count), np.int32)
    for level, column in zip(levels, columns, strict=True):
        level[codes] = batch_codes(study, [column])
    return Batches(codes, levels)


def confounded_columns(study: Study, corrected: Sequence[str], batches: np.ndarray, rows: np.ndarray) -> list[str]:
    """The other columns whose values these cells' batches largely foretell (Goodman and Kruskal's tau)."""
    found = []
    for name in (name for name in study.quick_columns() if name not in corrected):
        column = study.column("obs", name).iloc[rows]
        codes = (column.astype(str) if column.dtype == object else column).factorize()[0]
        if 0 < codes.max() <= batches.max():
            table = np.zeros((batches.max() + 1, codes.max() + 1))
            np.add.at(table, (batches[codes >= 0], codes[codes >= 0]), 1 / np.sum(codes >= 0))
            by_chance = np.sum(table.sum(axis=0) ** 2)
            by_batch = np.sum(table**2 / table.sum(axis=1, keepdims=True).clip(1e-30))
            if by_batch - by_chance >= _CONFOUNDED * (1 - by_chance):
                found.append(str(name))
    return found
