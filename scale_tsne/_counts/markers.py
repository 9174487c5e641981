"""The columns of scanpy's table of marker genes, from each group's sums."""

from typing import NamedTuple

import numpy as np


class Group(NamedTuple):
    """Its cells, and for each gene their sums."""

    cells: int
    present: np.ndarray
    values: np.ndarray
    squares: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return self.values / self.cells

    @property
    def errors(self) -> np.ndarray:
        """The variances of the means."""
        return np.maximum(self.squares - self.values * self.means, 0) / (self.cells - 1) / self.cells


def welch(group: Group, other: Group) -> tuple[np.ndarray, np.ndarray]:
    """Scores and p-values. A gene that varies in neither group, and does not differ, scores 0."""
    from scipy.special import stdtr

    one, two = group.errors, other.errors
    with np.errstate(all="ignore"):
        scores = np.nan_to_num((group.means - other.means) / np.sqrt(one + two), posinf=np.inf, neginf=-np.inf)
        freedom = (one + two) ** 2 / (one**2 / (group.cells - 1) + two**2 / (other.cells - 1))
    return scores, 2 * stdtr(np.nan_to_num(freedom, nan=1), -np.abs(scores))


def wilcoxon(wins: np.ndarray, group: Group, other: Group) -> tuple[np.ndarray, np.ndarray]:
    """From Mann and Whitney's U. As by default in scanpy, the variance is not corrected for ties."""
    from scipy.special import ndtr

    pairs = float(group.cells) * other.cells
    scores = (wins - pairs / 2) / np.sqrt(pairs * (group.cells + other.cells + 1) / 12)
    return scores, 2 * ndtr(-np.abs(scores))


def adjusted(pvals: np.ndarray, method: str) -> np.ndarray:
    if method == "bonferroni":
        return np.minimum(pvals * len(pvals), 1)
    from scipy.stats import false_discovery_control

    return np.atleast_1d(false_discovery_control(pvals))


def fold_changes(group: Group, other: Group, log_base: float) -> np.ndarray:
    """scanpy's, for logarithms: the ratio of the means once the logarithm is undone, in powers of two."""
    above, below = (np.expm1(side.means * np.log(log_base)) + 1e-9 for side in (group, other))
    return np.log2(above / below)
