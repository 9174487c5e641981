"""Where a category's name goes on a map: among many of its cells, and few of any other."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from .colors import MISSING_CODE, Categories
from .places import Places
from .sampling import sample_rows

_SAMPLE = 100_000
_MOST_OF_A_CATEGORY = 2000
_MOST_CANDIDATES = 300
_NEAREST_OWN = 10  # cells that tell a stray from a member of an island
_NEAREST_OF_ALL = 40  # cells that tell whose ground a place is
_SHARES_IN_REACH = (0.05, 0.15, 0.45)  # of a category's cells; they tell its larger islands
_FINEST = 0.005  # of the map's width; a tighter knot of cells looks no fuller


def label_places(places: Places, colors: Categories) -> dict[int, np.ndarray]:
    """The place of one of its cells, for each code that the legend has."""
    rows = sample_rows(places.n_cells, _SAMPLE, [colors], places.has_place())
    points, codes = places.of(rows).T, colors.codes[rows]
    # The sample favours small categories, so each of its cells stands for so many.
    in_sample = np.bincount(
        codes.astype(np.intp) % len(colors.labels), minlength=len(colors.labels)
    )
    weights = (colors.counts / np.maximum(in_sample, 1))[codes]
    tree = KDTree(points)
    finest = _FINEST * ((places.high - places.low).max() or 1.0)

    found = {}
    entries, _ = colors.legend()
    for code in (entry.code for entry in entries):
        if code == MISSING_CODE or not in_sample[code]:
            continue
        is_own = codes == code
        own = points[is_own][:_MOST_OF_A_CATEGORY]  # the sample is shuffled
        candidates = own[:_MOST_CANDIDATES]
        purity = _purity(candidates, tree, is_own, weights)
        distances = np.sort(cdist(candidates, own), axis=1) + finest
        found[code] = candidates[_best(distances, purity)]
    return found


def _purity(
    candidates: np.ndarray, tree: KDTree, is_own: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The share of the cells around each that are of its category, itself included."""
    _, near = tree.query(candidates, k=range(1, min(_NEAREST_OF_ALL, tree.n) + 1))
    own_weight = weights[is_own][0]
    n_own = np.maximum(is_own[near].sum(axis=1), 1)  # where cells coincide, it may be missing
    return n_own * own_weight / weights[near].sum(axis=1)


def _best(distances: np.ndarray, purity: np.ndarray) -> int:
    """From each candidate's rising distances to its category's cells.

    A stray between islands is near much of the category, so the loneliest half is ruled out first.
    """
    n_cells = distances.shape[1]
    few = min(_NEAREST_OWN, n_cells // 3)
    loneliness = distances[:, few] / purity
    ranks = [max(int(share * n_cells), few) for share in _SHARES_IN_REACH]
    reach = np.exp(np.log(distances[:, ranks]).mean(axis=1)) / purity
    return int(np.where(loneliness <= np.median(loneliness), reach, np.inf).argmin())
