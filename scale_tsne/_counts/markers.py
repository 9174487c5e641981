"""Welch's test of every gene, from each group's sums, which one pass over the counts gives."""

from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._errors import InputError
from .._matrix.rows import Rows
from .._matrix.values import not_finite
from .._runtime.executor import Executor, task
from .genes import cell_totals, check_block
from .pca import in_order

_ENTRIES_AT_ONCE = 2**20  # each has several float64 copies


class Sums(NamedTuple):
    """Of one group's cells, for each gene."""

    cells: int
    present: np.ndarray
    values: np.ndarray
    squares: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return self.values / self.cells

    @property
    def deviations(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.squares - self.values * self.means, 0) / (self.cells - 1))


class Reading(NamedTuple):
    target_sum: float | None
    """With a number, the values are counts, to be normalised to it and logged."""
    guessed: bool
    """Whether they were only taken for counts, because the first ones are whole numbers."""


def sum_groups(rows: Rows, codes: np.ndarray, count: int, reading: Reading, executor: Executor) -> np.ndarray:
    """Shape (3, groups, genes): the number of cells that have the gene, the sum of its values, and of their squares."""
    tasks = [
        task("sum-groups", _sum_block, block, codes=codes[a:b], count=count, reading=reading, origin=(rows.name, a))
        for block, a, b in zip(rows.blocks, rows.bounds, rows.bounds[1:], strict=False)
    ]
    sums = np.zeros((3, count, rows.shape[1]))
    for parts in in_order(executor, tasks, (0, 99), "reading", min(48 * count * rows.shape[1], 2**26)):
        if isinstance(parts, InputError):  # handed back rather than raised, so that the first bad row is the one named
            raise parts
        for total, part in zip(sums, parts, strict=True):
            total[part.row, part.col] += part.data
    return sums


def welch(group: Sums, other: Sums, log_base: float, correction: str) -> dict[str, np.ndarray]:
    """The columns of scanpy's table. A gene that varies in neither group, and does not differ, scores 0."""
    from scipy.stats import false_discovery_control, ttest_ind_from_stats

    sides = (number for side in (group, other) for number in (side.means, side.deviations, side.cells))
    with np.errstate(all="ignore"):
        scores, pvals = ttest_ind_from_stats(*sides, equal_var=False)
        above, below = (np.expm1(side.means * np.log(log_base)) + 1e-9 for side in (group, other))
        folds = np.log2(above / below)
    pvals = np.nan_to_num(pvals, nan=1)
    adjusted = np.minimum(pvals * len(pvals), 1) if correction == "bonferroni" else false_discovery_control(pvals)
    return {
        "scores": np.where(np.isnan(scores), 0, scores).astype(np.float32),
        "pvals": pvals,
        "pvals_adj": np.atleast_1d(adjusted),
        "logfoldchanges": folds.astype(np.float32),
    }


def _sum_block(block: Any, codes: np.ndarray, count: int, reading: Reading, origin: tuple[str, int]) -> Any:
    block = sp.csr_array(block)
    if error := (not_finite if reading.target_sum is None else check_block)(block, *origin):
        return error
    if reading.guessed and reading.target_sum is not None and (block.data % 1).any():
        return InputError(
            f"{origin[0]} begins with whole numbers and goes on with fractions. Pass `normalize=True` if it holds "
            "counts, or `normalize=False` if it is normalised already."
        )
    step = max(_ENTRIES_AT_ONCE * len(codes) // max(block.nnz, 1), 1)
    pieces = (_sum_rows(block[a : a + step], codes[a : a + step], count, reading) for a in range(0, len(codes), step))
    return [each.tocoo() for each in reduce(lambda left, right: list(map(add, left, right)), pieces)]


def _sum_rows(block: sp.csr_array, codes: np.ndarray, count: int, reading: Reading) -> list[sp.csr_array]:
    values = block.data.astype(np.float64)
    if reading.target_sum is not None:
        values = np.log1p(values * reading.target_sum / np.repeat(cell_totals(block), np.diff(block.indptr)))
    cells = np.arange(len(codes), dtype=block.indices.dtype)
    members = sp.csr_array((np.ones(len(codes)), (codes.astype(cells.dtype), cells)), (count, len(codes)))
    powers = (sp.csr_array((values**power, block.indices, block.indptr), block.shape) for power in range(3))
    return [members @ each for each in powers]
