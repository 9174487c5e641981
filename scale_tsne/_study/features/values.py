"""What the values of a matrix of features tell of their kind.

`Counts.values` asks the records first. A matrix in obsm is a latent space, and is not looked
at.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Matrix, corner, load, take_rows

Kind = Literal[
    "counts", "normalised", "logged", "scaled", "intensities", "levels", "mixed", "other"
]

_IN_WORDS = {
    "counts": "raw counts",
    "normalised": "values that were normalised to one total",
    "logged": "logarithms of normalised counts",
    "scaled": "scaled or other negative values",
    "intensities": "a cytometer's intensities",
    "levels": "levels up to a ceiling, as pixels are",
    "mixed": "raw counts for some cells and normalised values for others",
    "other": "values of no known kind",
}
LARGEST_LOG = 30
_NARROW = 50  # columns. So few whole numbers may be any measurements
_LEAST_TOTAL = 10  # undone logarithms must share a total above this


@dataclass(frozen=True)
class Values:
    kind: Kind
    is_clear: bool = True
    """False where they may be counts, but look as much like other measurements."""
    has_fractions: bool = True
    total: float | None = None
    """What all cells were normalised to, if that shows."""
    log_base: float = math.e
    largest: float = 0.0

    def __str__(self) -> str:
        if self.kind == "counts" and self.has_fractions:
            return f"{_IN_WORDS[self.kind]} with fractions"
        return _IN_WORDS[self.kind]


def sample_of(matrix: Matrix, most: int = 200) -> tuple[sp.csr_array, bool]:
    """Some rows from the top, the middle and the end, and whether they are whole rows.

    Where only columns can be read, it has some of those.
    """
    n_rows, n_columns = matrix.shape
    top = corner(matrix, most)
    height, width = top.shape
    whole_rows = width == n_columns
    parts = [top]
    if whole_rows and n_rows > 2 * height:
        count = height // 4
        for first in (n_rows // 2, n_rows - count):
            parts.append(load(take_rows(matrix, slice(first, first + count))))
    sample = sp.vstack([sp.csr_array(part.astype(np.float64)) for part in parts], format="csr")
    sample.data[~np.isfinite(sample.data)] = 0
    sample.eliminate_zeros()
    return sample, whole_rows


def classify_values(
    sample: sp.csr_array, whole_rows: bool = True, log_base: float | None = None
) -> Values:
    """`log_base` is given if the object records that a logarithm was taken.

    Whole or large numbers contradict that record.
    """
    return replace(_look_at(sample, whole_rows, log_base), largest=sample.data.max(initial=0))


def _look_at(sample: sp.csr_array, whole_rows: bool, log_base: float | None) -> Values:
    values = sample.data
    if not values.size:
        return Values("other")
    is_whole = _is_whole(abs(values))
    if values.min() < 0:
        may_be_counts = np.mean(values < 0) < 0.01 and is_whole.all()
        if not may_be_counts:
            return Values("scaled")

    height, width = sample.shape
    is_sparse = values.size < 0.9 * height * width
    is_wide = width > _NARROW or not whole_rows
    if is_whole.all():
        kind: Kind = "levels" if _have_a_ceiling(sample) else "counts"
        return Values(kind, is_clear=is_wide or is_sparse, has_fractions=False)

    if whole_rows and not log_base:
        total = _shared_total(sample)
        if total:
            return Values("normalised", total=total)
    if _only_some_rows_are_whole(sample, is_whole):
        return Values("mixed")
    largest = values.max()
    if largest < LARGEST_LOG:
        logged = _as_logarithms(sample, whole_rows, log_base)
        if logged is not None:
            return logged

    are_counts_with_fractions = (
        is_whole.mean() > 0.3
        or (whole_rows and is_sparse and _are_multiples(sample))
        or (is_sparse and largest > LARGEST_LOG)
    )
    return Values("counts", is_clear=is_wide) if are_counts_with_fractions else Values("other")


def _have_a_ceiling(sample: sp.csr_array) -> bool:
    """Counts thin out towards their largest value. Pixels crowd there, and many rows reach it."""
    largest = sample.data.max()
    if largest == 1:
        return True
    rows_that_reach_it = np.mean(sample.max(axis=1).toarray() == largest)
    values_in_upper_half = np.mean(sample.data > largest / 2)
    return bool(rows_that_reach_it > 0.2 and values_in_upper_half > 0.15)


def _only_some_rows_are_whole(sample: sp.csr_array, is_whole: np.ndarray) -> bool:
    """Whether ten rows are all whole numbers and ten have almost none. Short rows tell nothing."""
    lengths = np.diff(sample.indptr)
    whole_so_far = np.append(0, np.cumsum(is_whole))
    whole_in_row = np.diff(whole_so_far[sample.indptr])
    is_long = lengths >= 10
    shares = whole_in_row[is_long] / lengths[is_long]
    raw_rows = np.count_nonzero(shares == 1)
    normalised_rows = np.count_nonzero(shares < 0.05)
    return bool(raw_rows >= 10 and normalised_rows >= 10)


def _as_logarithms(
    sample: sp.csr_array, whole_rows: bool, recorded_base: float | None
) -> Values | None:
    """They are logarithms if a record says so, or if undoing one gives normalised counts."""
    if recorded_base:
        total = _shared_total(_unlogged(sample, recorded_base)) if whole_rows else None
        return Values("logged", total=total, log_base=recorded_base)
    if not whole_rows:
        return None
    for base in (np.e, 2):
        unlogged = _unlogged(sample, base)
        total = _shared_total(unlogged)
        has_a_total = total is not None and total > _LEAST_TOTAL
        if has_a_total or _are_multiples(unlogged):
            return Values("logged", total=total, log_base=base)
    return None


def _unlogged(sample: sp.csr_array, base: float) -> sp.csr_array:
    values = np.expm1(sample.data * np.log(base))
    return sp.csr_array((values, sample.indices, sample.indptr), sample.shape)


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.abs(values - np.rint(values)) < 1e-3 * np.minimum(values, 1)


def _shared_total(sample: sp.csr_array) -> float | None:
    """The total that nearly all rows have, if there are enough rows to tell."""
    totals = sample.sum(axis=1)
    low, high = np.quantile(totals[totals > 0], [0.1, 0.9])
    if np.count_nonzero(totals) > 4 and low > 0.999 * high:
        return float(high)
    return None


def _are_multiples(sample: sp.csr_array) -> bool:
    """Whether each row is whole numbers times a factor of its own, as normalised counts are."""
    lengths = np.diff(sample.indptr)
    is_filled = lengths > 0
    smallest = np.minimum.reduceat(sample.data, sample.indptr[:-1][is_filled])
    ratios = sample.data / np.repeat(smallest, lengths[is_filled])
    larger = ratios[ratios > 1.01]  # a row's smallest values are multiples in any case
    return bool(len(larger) > 10 and np.mean(_is_whole(larger)) > 0.8)
