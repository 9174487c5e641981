"""Chooses the cells to draw where not all can be: in the live picture, explorer and page."""

from collections.abc import Iterable

import numpy as np

from .blocks import blocks
from .colors import Categories, Colors

_KEPT_OF_EACH = 200
_CANDIDATE_RANK = 1.2  # about `limit` cells rank below 1, so those far above it are not needed


def fixed_rng(purpose: str) -> np.random.Generator:
    """The same numbers each time, but not those of a small seed, which may have made the data."""
    return np.random.default_rng(list(f"scale_tsne: {purpose}".encode()))


def sample_rows(
    n_cells: int, limit: int, colorings: Iterable[Colors] = (), among: np.ndarray | None = None
) -> np.ndarray:
    """Up to `limit` row numbers, the same each time, with all cells of the smallest categories.

    They are shuffled, so that no category is drawn over another, except that rare ones come last.
    """
    rng = fixed_rng("cells to draw")
    categorical = [each for each in colorings if isinstance(each, Categories)]
    if not categorical and among is None:
        return rng.choice(n_cells, min(n_cells, limit), replace=False)

    n_eligible = n_cells if among is None else np.count_nonzero(among)
    usual_chance = limit / max(n_eligible, 1)
    # Half of the sample at most is set aside for small categories.
    chances = [_chances(each, limit // (2 * len(categorical)), among) for each in categorical]
    candidates, ranks = [], []
    for rows in blocks(n_cells):
        chance = np.full(rows.stop - rows.start, usual_chance)
        for each, by_code in zip(categorical, chances, strict=True):
            np.maximum(chance, by_code[each.codes[rows]], out=chance)
        rank = rng.random(len(chance)) / chance
        is_candidate = rank < _CANDIDATE_RANK
        if among is not None:
            is_candidate &= among[rows]
        candidates.append(rows.start + np.flatnonzero(is_candidate))
        ranks.append(rank[is_candidate])

    lowest = np.argsort(np.concatenate(ranks))[:limit]
    chosen = rng.permutation(np.concatenate(candidates)[lowest])
    rare_last = np.argsort(is_rare(chosen, categorical), kind="stable")
    return chosen[rare_last]


def _chances(categories: Categories, set_aside: int, among: np.ndarray | None) -> np.ndarray:
    """For each category, the chance that its cells need to fill its part of the cells set aside."""
    quota = min(_KEPT_OF_EACH, set_aside // len(categories.labels))
    counts = np.maximum(categories.count(among), 1)
    return np.where(counts <= quota, np.inf, quota / counts)


def is_rare(rows: np.ndarray, colorings: Iterable[Colors]) -> np.ndarray:
    """Which of these cells belong to a rare category, in any of the colourings."""
    rare = np.zeros(len(rows), bool)
    for each in colorings:
        if isinstance(each, Categories):
            rare |= each.rare[each.codes[rows]]
    return rare
