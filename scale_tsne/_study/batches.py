"""The batches that columns of obs name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError
from scale_tsne._methods.batches.harmony import Batches

from .measurements import refuse_if_measured
from .study import Study

MAX_BATCHES = 5000  # of a correction
_CONFOUNDED = 0.75  # the share of a column's variation that lies between the batches


def batch_codes(
    study: Study, columns: Sequence[str], among: np.ndarray | None = None
) -> np.ndarray:
    """Each cell's combination of these columns, numbered in order of appearance.

    Only the cells `among` need one.
    """
    for key in columns:
        is_missing = study.column("obs", key).isna().to_numpy()
        if missing := np.count_nonzero(is_missing if among is None else is_missing[among]):
            raise InputError(
                f"{missing} cells have no batch in obs[{key!r}]. Fill it in, or drop those cells."
            )
        refuse_if_measured(study, key)
    return _codes(study, columns)


def _codes(study: Study, columns: Sequence[str]) -> np.ndarray:
    batches = np.zeros(study.n_obs, np.int32)
    for key in columns:
        codes, levels = study.column("obs", key).factorize()
        most_levels = max(len(codes) // 2, 1)  # two cells to a batch
        if len(levels) > most_levels:
            raise InputError(
                f"obs[{key!r}] has {len(levels)} values, too many for batches. "
                "Name a coarser column."
            )
        batches = _combinations(batches, codes, len(levels))
    return batches


def _combinations(batches: np.ndarray, codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Number the pairs of a batch and a code. A missing code counts as the first."""
    numbers, _ = pd.factorize(batches.astype(np.int64) * n_levels + codes.clip(0))
    return numbers.astype(np.int32)


def batches_of(study: Study, columns: Sequence[str]) -> Batches:
    """For columns that `batch_codes` has accepted, be it in an earlier release."""
    codes = _codes(study, columns)
    # Each batch's value in each column.
    levels = np.empty((len(columns), int(codes.max()) + 1), np.int32)
    for level, column in zip(levels, columns, strict=True):
        level[codes] = codes if len(columns) == 1 else _codes(study, [column])
    return Batches(codes, levels)


def refuse_if_too_many(batches: Batches) -> None:
    if batches.size > MAX_BATCHES:
        raise InputError(
            f"{batches.size:,} batches are more than the limit of {MAX_BATCHES:,}. "
            "Give `correct` coarser columns."
        )


def confounded_columns(
    study: Study, corrected: Sequence[str], batches: np.ndarray, rows: np.ndarray
) -> list[str]:
    """The other columns whose values these cells' batches largely foretell."""
    found = []
    for name in study.quick_columns():
        if name in corrected:
            continue
        column = study.column("obs", name).iloc[rows]
        if column.dtype == object:
            column = column.astype(str)
        codes, _ = column.factorize()
        # A column with one value, or with more values than there are batches, is passed over.
        if 0 < codes.max() <= batches.max() and _foretell(batches, codes):
            found.append(str(name))
    return found


def _foretell(batches: np.ndarray, codes: np.ndarray) -> bool:
    """By Goodman and Kruskal's tau: how much better a guess is once the batch is known."""
    has_value = codes >= 0
    batches, codes = batches[has_value], codes[has_value]
    # Only the pairs that occur: a table of thousands of batches by as many values would be large.
    pairs = _combinations(batches, codes, int(codes.max()) + 1)
    by_chance = np.mean(np.bincount(codes)[codes]) / len(codes)
    by_batch = np.mean(np.bincount(pairs)[pairs] / np.bincount(batches)[batches])
    return bool(by_batch - by_chance >= _CONFOUNDED * (1 - by_chance))
