"""Chooses the cells to draw where not all can be: in the live picture, the explorer and the page."""

from collections.abc import Iterable

import numpy as np

from .blocks import blocks
from .colors import Categories, Colors

_KEPT_OF_EACH = 200


def own_stream(purpose: str) -> np.random.Generator:
    """The same numbers each time, but not those of any small seed, which may have made the very data."""
    return np.random.default_rng(list(f"scale_tsne: {purpose}".encode()))


def sample_rows(
    n_cells: int, limit: int, colorings: Iterable[Colors] = (), among: np.ndarray | None = None
) -> np.ndarray:
    """Up to `limit` row numbers, the same each time, with all cells of the smallest categories.

    They are shuffled, so that no category is drawn over another, except that rare ones come last.
    """
    rng, categorical = own_stream("cells to draw"), [each for each in colorings if isinstance(each, Categories)]
    if not categorical and among is None:
        return rng.choice(n_cells, min(n_cells, limit), replace=False)
    # Half of the sample at most is set aside for small categories.
    quotas = [min(_KEPT_OF_EACH, limit // (2 * len(categorical) * len(each.labels))) for each in categorical]
    counts = [np.maximum(each.count(among), 1) for each in categorical]
    chances = [np.where(count <= quota, np.inf, quota / count) for count, quota in zip(counts, quotas, strict=True)]
    usual = limit / max(n_cells if among is None else np.count_nonzero(among), 1)
    candidates, tickets = [], []
    for rows in blocks(n_cells):
        chance = np.full(rows.stop - rows.start, usual)
        for each, by_code in zip(categorical, chances, strict=True):
            np.maximum(chance, by_code[each.codes[rows]], out=chance)
        ticket = rng.random(len(chance)) / chance
        near = np.flatnonzero((ticket < 1.2) & (True if among is None else among[rows]))
        candidates.append(rows.start + near)
        tickets.append(ticket[near])
    chosen = rng.permutation(np.concatenate(candidates)[np.argsort(np.concatenate(tickets))[:limit]])
    return chosen[np.argsort(is_rare(chosen, categorical), kind="stable")]


def is_rare(rows: np.ndarray, colorings: Iterable[Colors]) -> np.ndarray:
    """Which of these cells belong to a rare category, in any of the colourings."""
    rare = np.zeros(len(rows), bool)
    for each in colorings:
        if isinstance(each, Categories):
            rare |= each.rare[each.codes[rows]]
    return rare
