"""The columns of scanpy's table of marker genes, from each group's sums."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from scale_tsne._options.analysis import MarkerOptions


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
    def errors(self) -> np.ndarray:
        """The variances of the means."""
        return np.maximum(self.squares - self.values * self.means, 0) / (self.cells - 1) / self.cells


class Comparison(NamedTuple):
    group: Group
    other: Group
    scores: np.ndarray
    pvals: np.ndarray


def compare_groups(
    tested: Mapping[str, int], against: np.ndarray, sizes: np.ndarray, of_genes: np.ndarray, wins: np.ndarray | None
) -> dict[str, Comparison]:
    """Each tested group with the others of those `against`: by Wilcoxon's test if there are `wins`, or by Welch's."""
    total, found = of_genes[against].sum(axis=0), {}
    for name, at in tested.items():
        group, rest = Group(sizes[at], *of_genes[at].T), total - against[at] * of_genes[at]
        other = Group(sizes[against].sum() - against[at] * sizes[at], *rest.T)
        if wins is None:
            test = welch(group, other)
        else:  # against all cells, a group has also met itself, and won half of those pairs
            test = wilcoxon(wins[at] - against[at] * float(sizes[at]) ** 2 / 2, group, other)
        found[name] = Comparison(group, other, *test)
    return found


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


def ranked_tables(
    tests: Mapping[str, Comparison],
    folds: Callable[[Group, Group], np.ndarray],
    genes: pd.Index,
    options: MarkerOptions,
) -> dict:
    """For each statistic a record array, with a field for each group and its best genes first."""
    ranked, orders, names = dict[str, list[np.ndarray]](), [], genes.to_numpy(object)
    for test in tests.values():
        scores = test.scores.astype(np.float32)
        columns = {
            "names": names,
            "scores": scores,
            "pvals": test.pvals,
            "pvals_adj": adjusted(test.pvals, options.corr_method),
            "logfoldchanges": folds(test.group, test.other).astype(np.float32),
        }
        order = np.argsort(-(np.abs(scores) if options.rankby_abs else scores), kind="stable")[: options.n_genes]
        orders.append(order)
        for statistic, values in columns.items():
            ranked.setdefault(statistic, []).append(values[order])
    tables: dict[str, object] = {
        statistic: np.rec.fromarrays(columns, dtype=[(name, columns[0].dtype) for name in tests])
        for statistic, columns in ranked.items()
    }
    if options.pts:
        tables["pts"] = pd.DataFrame({name: test.group.shares for name, test in tests.items()}, genes)
        tables["pts_rest"] = pd.DataFrame({name: test.other.shares for name, test in tests.items()}, genes)
        tables["gene_rows"] = np.array(orders, np.int32)
    return tables
