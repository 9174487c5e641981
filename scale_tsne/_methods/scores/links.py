"""Which islands are joined in the data: those whose cells are each other's nearest neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .islands import Pieces, blocks_of

NEIGHBORS = 14  # as in scanpy's graph, whose 15 count the cell itself
SEARCHED = 200_000  # cells; a continuum is one in a sample too
_SEARCHED_OF_AN_ISLAND = 300  # at least, so that a rare type's cells find each other
# With a plain 0, the sample would follow the values of data simulated from that seed.
_SEED = (0, 1, 2)
# A cell with fewer neighbours on its own island is misplaced, and joins nothing.
_LEAST_AT_HOME = 3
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
    n = len(pieces.of_cell)
    rng = np.random.default_rng(_SEED)
    rates = np.maximum(SEARCHED / n, _SEARCHED_OF_AN_ISLAND / pieces.sizes)
    rows = []
    for block in blocks_of(n):
        islands = pieces.of_cell[block]
        is_drawn = rng.random(len(islands)) < rates[islands]
        rows.append(block.start + np.flatnonzero(is_drawn))
    return np.concatenate(rows)


def find_links(
    neighbors: np.ndarray, island: np.ndarray, stray: np.ndarray, places: np.ndarray
) -> Links:
    """All four have a row for each searched cell."""
    joining = _joining_cells(neighbors, island, stray)
    pairs, cells, ends = [], [], []
    for (one, other), here in joining.items():
        there = joining[other, one]
        if one < other and min(len(here), len(there)) >= _LEAST_ON_A_SIDE:
            pairs.append((one, other))
            cells.append(len(here) + len(there))
            ends.append((_most_central(places[here]), _most_central(places[there])))
    links = as_links(pairs, cells, ends)
    strongest_first = np.argsort(-links.cells, kind="stable")
    return Links(*(field[strongest_first] for field in links))


def as_links(pairs: ArrayLike = (), cells: ArrayLike = (), ends: ArrayLike = ()) -> Links:
    return Links(
        np.array(pairs, np.int32).reshape(-1, 2),
        np.array(cells, np.int64).ravel(),
        np.array(ends, np.float32).reshape(-1, 2, 2),
    )


def _joining_cells(
    neighbors: np.ndarray, island: np.ndarray, stray: np.ndarray
) -> dict[tuple[int, int], np.ndarray]:
    """For two islands, the cells of the first that have a mutual neighbour on the second."""
    at_home = island[neighbors] == island[:, None]
    settled = ~stray & (at_home.sum(axis=1) >= _LEAST_AT_HOME)
    cell, rank = np.nonzero(~at_home & settled[:, None] & settled[neighbors])
    other = neighbors[cell, rank]
    mutual = (neighbors[other] == cell[:, None]).any(axis=1)

    joins = np.unique(np.column_stack([island[cell], island[other], cell])[mutual], axis=0)
    pairs, firsts = np.unique(joins[:, :2], axis=0, return_index=True)
    cells = np.split(joins[:, 2], firsts[1:])  # without any pair, this still gives one part
    return dict(zip(map(tuple, pairs.tolist()), cells, strict=False))


def _most_central(places: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(places - np.median(places, axis=0), axis=1)
    return places[distances.argmin()]
