"""The columns of scanpy's table of marker genes, from each group's sums."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd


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
    of_genes: np.ndarray,
    wins: np.ndarray | None,
) -> dict[str, Comparison]:
    """Compare each tested group with the others of those `against`.

    The test is Wilcoxon's if there are `wins`, and otherwise Welch's.
    """
    pooled_cells = sizes[against].sum()
    pooled_sums = of_genes[against].sum(axis=0)
    comparisons = {}
    for name, at in tested.items():
        group = Group(sizes[at], *of_genes[at].T)
        if against[at]:
            other = Group(pooled_cells - group.cells, *(pooled_sums - of_genes[at]).T)
            wins_over_itself = float(group.cells) ** 2 / 2  # half of the pairs within it
        else:
            other = Group(pooled_cells, *pooled_sums.T)
            wins_over_itself = 0.0
        if wins is None:
            scores, pvals = welch(group, other)
        else:
            scores, pvals = wilcoxon(wins[at] - wins_over_itself, group, other)
        comparisons[name] = Comparison(group, other, scores, pvals)
    return comparisons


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


def wilcoxon(wins: np.ndarray, group: Group, other: Group) -> tuple[np.ndarray, np.ndarray]:
    """From Mann and Whitney's U. As by default in scanpy, the variance ignores ties."""
    from scipy.special import ndtr

    pairs = float(group.cells) * other.cells
    scores = (wins - pairs / 2) / np.sqrt(pairs * (group.cells + other.cells + 1) / 12)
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


def record_arrays(of_groups: Mapping[str, Mapping[str, np.ndarray]]) -> dict:
    """For each statistic a record array, with a field for each group."""
    tables = {}
    for statistic, first in next(iter(of_groups.values())).items():
        fields = [(name, first.dtype) for name in of_groups]
        columns = [statistics[statistic] for statistics in of_groups.values()]
        tables[statistic] = np.rec.fromarrays(columns, dtype=fields)
    return tables


def side_tables(
    tests: Mapping[str, Comparison],
    genes: pd.Index,
    key: str,
    statistic: Callable[[Group], np.ndarray],
) -> dict[str, pd.DataFrame]:
    """Genes by groups, as scanpy's `pts` and `pts_rest`: inside each group, and outside it."""
    inside = {name: statistic(test.group) for name, test in tests.items()}
    outside = {name: statistic(test.other) for name, test in tests.items()}
    return {key: pd.DataFrame(inside, genes), f"{key}_rest": pd.DataFrame(outside, genes)}
