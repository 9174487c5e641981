"""Which islands are joined in the data: those whose cells are each other's nearest neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .islands import Pieces, blocks_of

NEIGHBORS = 15
SEARCHED = 200_000  # cells; a continuum is one in a sample too
_SEARCHED_OF_AN_ISLAND = 300  # at least, so that a rare type's cells find each other
_SEED = (0, 1, 2)  # with a plain 0, the sample would follow the values of data simulated from that seed
_LEAST_AT_HOME = 3  # neighbours; a cell with fewer on its own island is misplaced, and joins nothing
_LEAST_ON_A_SIDE = 3  # cells


class Links(NamedTuple):
    """A row for each pair of islands, the strongest first."""

    pairs: np.ndarray
    cells: np.ndarray
    """The number of cells, on both islands, that have a mutual neighbour on the other."""
    ends: np.ndarray
    """For each island of the pair, a place in the map amid those cells."""


def cells_to_search(pieces: Pieces) -> np.ndarray:
    """Rising row numbers: all cells, or a sample that is denser on small islands."""
    n, rng = len(pieces.of_cell), np.random.default_rng(_SEED)
    rates = np.maximum(SEARCHED / n, _SEARCHED_OF_AN_ISLAND / pieces.sizes)
    return np.concatenate(
        [b.start + np.flatnonzero(rng.random(b.stop - b.start) < rates[pieces.of_cell[b]]) for b in blocks_of(n)]
    )


def find_links(neighbors: np.ndarray, island: np.ndarray, stray: np.ndarray, places: np.ndarray) -> Links:
    """All four have a row for each searched cell."""
    abroad = island[neighbors] != island[:, None]
    settled = ~stray & ((~abroad).sum(axis=1) >= _LEAST_AT_HOME)
    cell, rank = np.nonzero(abroad & settled[:, None] & settled[neighbors])
    other = neighbors[cell, rank]
    mutual = (neighbors[other] == cell[:, None]).any(axis=1)
    joining = np.unique(np.c_[island[cell], island[other], cell][mutual], axis=0)
    sides, firsts = np.unique(joining[:, :2], axis=0, return_index=True)
    shores = dict(zip(map(tuple, sides.tolist()), np.split(joining[:, 2], firsts[1:]), strict=False))
    found = [
        ((a, b), len(here) + len(there), (_amid(places[here]), _amid(places[there])))
        for (a, b), here in shores.items()
        if a < b and min(len(here), len(there := shores[b, a])) >= _LEAST_ON_A_SIDE
    ]
    found.sort(key=lambda link: -link[1])
    return as_links(*zip(*found, strict=True))


def as_links(pairs: ArrayLike = (), cells: ArrayLike = (), ends: ArrayLike = ()) -> Links:
    return Links(
        np.array(pairs, np.int32).reshape(-1, 2),
        np.array(cells, np.int64).ravel(),
        np.array(ends, np.float32).reshape(-1, 2, 2),
    )


def _amid(places: np.ndarray) -> np.ndarray:
    return places[np.linalg.norm(places - np.median(places, axis=0), axis=1).argmin()]
