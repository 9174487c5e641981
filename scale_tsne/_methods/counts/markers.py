"""The columns of scanpy's table of marker genes, from each group's sums."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .gene_sums import GeneSums
from .ranks import Ranks

_STATISTICS = {
    "names": object,
    "scores": np.float32,
    "pvals": np.float64,
    "pvals_adj": np.float64,
    "logfoldchanges": np.float32,
}


class Group(NamedTuple):
    """Its cells, and for each gene their sums."""

    cells: int
    present: np.ndarray
    values: np.ndarray
    squares: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return self.present / self.cells

    @property
    def means(self) -> np.ndarray:
        return self.values / self.cells

    @property
    def variances_of_means(self) -> np.ndarray:
        squared_deviations = np.maximum(self.squares - self.values * self.means, 0)
        return squared_deviations / (self.cells - 1) / self.cells


class Comparison(NamedTuple):
    group: Group
    other: Group
    scores: np.ndarray
    pvals: np.ndarray


def compare_groups(
    tested: Mapping[str, int],
    against: np.ndarray,
    sizes: np.ndarray,
    of_genes: GeneSums,
    genes: np.ndarray,
    ranks: Ranks | None,
) -> Iterator[tuple[str, Comparison]]:
    """Compare each tested group with the others of those `against`, in these columns.

    The test is Wilcoxon's if there are `ranks`, and otherwise Welch's.
    """
    pooled_cells = sizes[against].sum()
    pooled_sums = of_genes.pooled(np.flatnonzero(against))[genes]
    for name, at in tested.items():
        sums = of_genes[at][genes]
        group = Group(sizes[at], *sums.T)
        if against[at]:
            other = Group(pooled_cells - group.cells, *(pooled_sums - sums).T)
            wins_over_itself = float(group.cells) ** 2 / 2  # half of the pairs within it
        else:
            other = Group(pooled_cells, *pooled_sums.T)
            wins_over_itself = 0.0
        if ranks is None:
            scores, pvals = welch(group, other)
        else:
            ties = 0.0 if ranks.ties is None else ranks.ties[at]
            scores, pvals = wilcoxon(ranks.wins[at] - wins_over_itself, ties, group, other)
        yield name, Comparison(group, other, scores, pvals)


def welch(group: Group, other: Group) -> tuple[np.ndarray, np.ndarray]:
    """Scores and p-values. A gene that varies in neither group, and does not differ, scores 0."""
    from scipy.special import stdtr

    own, theirs = group.variances_of_means, other.variances_of_means
    with np.errstate(all="ignore"):
        scores = (group.means - other.means) / np.sqrt(own + theirs)
        freedom = (own + theirs) ** 2 / (own**2 / (group.cells - 1) + theirs**2 / (other.cells - 1))
    scores = np.nan_to_num(scores, posinf=np.inf, neginf=-np.inf)
    freedom = np.nan_to_num(freedom, nan=1)
    return scores, 2 * stdtr(freedom, -np.abs(scores))


def wilcoxon(
    wins: np.ndarray, ties: np.ndarray | float, group: Group, other: Group
) -> tuple[np.ndarray, np.ndarray]:
    """From Mann and Whitney's U. A gene with one value in all cells scores 0."""
    from scipy.special import ndtr

    pairs = float(group.cells) * other.cells
    n_cells = float(group.cells + other.cells)
    variances = pairs * (n_cells + 1) / 12 * (1 - ties / (n_cells**3 - n_cells))
    spreads = np.sqrt(np.maximum(variances, 0))
    scores = np.divide(wins - pairs / 2, spreads, out=np.zeros(len(wins)), where=spreads > 0)
    return scores, 2 * ndtr(-np.abs(scores))


def adjusted(pvals: np.ndarray, method: str) -> np.ndarray:
    if method == "bonferroni":
        return np.minimum(pvals * len(pvals), 1)
    # Benjamini and Hochberg's. SciPy's would import scipy.stats, which takes longer than the test.
    highest_first = np.argsort(-pvals)
    scaled = pvals[highest_first] * (len(pvals) / np.arange(len(pvals), 0, -1))
    corrected = np.empty(len(pvals))
    corrected[highest_first] = np.minimum.accumulate(scaled)
    return corrected


def fold_changes(group: Group, other: Group, log_base: float) -> np.ndarray:
    """scanpy's, for logarithms: log2 of the ratio of the means, once their logarithm is undone."""
    own, theirs = (np.expm1(side.means * np.log(log_base)) + 1e-9 for side in (group, other))
    return np.log2(own / theirs)


def log_ratios(group: Group, other: Group) -> np.ndarray:
    """The fold changes of values that are not logged."""
    return np.log2((group.means + 1e-9) / (other.means + 1e-9))


def differences(group: Group, other: Group) -> np.ndarray:
    return group.means - other.means


def statistics_of(
    test: Comparison,
    folds: Callable[[Group, Group], np.ndarray],
    genes: np.ndarray,
    correction: str,
) -> dict[str, np.ndarray]:
    """scanpy's columns, in the order of the genes."""
    return {
        "names": genes,
        "scores": test.scores.astype(np.float32),
        "pvals": test.pvals,
        "pvals_adj": adjusted(test.pvals, correction),
        "logfoldchanges": folds(test.group, test.other).astype(np.float32),
    }


def highest_score_first(test: Comparison, either_way: bool) -> np.ndarray:
    """The genes' numbers, in scanpy's order."""
    scores = test.scores.astype(np.float32)
    merits = np.abs(scores) if either_way else scores
    return np.argsort(-merits, kind="stable")


class ScanpysTables:
    """They are filled a group at a time, so that nothing else need be held for all groups."""

    def __init__(self, groups: Sequence[str], genes: pd.Index, n_kept: int) -> None:
        self._groups = {name: place for place, name in enumerate(groups)}
        self._genes = genes
        self._ranked = {
            key: np.recarray(n_kept, [(name, dtype) for name in groups])
            for key, dtype in _STATISTICS.items()
        }
        self._by_gene: dict[str, np.ndarray] = {}

    @staticmethod
    def size(n_groups: int, n_genes: int, n_kept: int, n_by_gene: int) -> int:
        """In bytes, with so many tables such as `pts`."""
        of_a_rank = sum(np.dtype(dtype).itemsize for dtype in _STATISTICS.values())
        return n_groups * (of_a_rank * n_kept + 8 * n_by_gene * n_genes)

    def put(self, group: str, columns: Mapping[str, np.ndarray], best: np.ndarray) -> None:
        """The statistics are kept for the `best` genes, in that order, and the others for all."""
        for key, column in columns.items():
            if key in self._ranked:
                self._ranked[key][group] = column[best]
                continue
            if key not in self._by_gene:
                self._by_gene[key] = np.empty((len(self._groups), len(self._genes)))
            self._by_gene[key][self._groups[group]] = column

    def fields(self) -> dict[str, Any]:
        """Record arrays with a field for each group, and tables of genes by groups."""
        by_gene = {
            key: pd.DataFrame(rows.T, self._genes, list(self._groups), copy=False)
            for key, rows in self._by_gene.items()
        }
        return {**self._ranked, **by_gene}
