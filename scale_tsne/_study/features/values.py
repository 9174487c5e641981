"""What the values of a matrix of features tell of their kind. `Counts.values` asks the records first.

A matrix in obsm is a latent space, and is not looked at.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Matrix, corner, load, take_rows

Kind = Literal["counts", "normalised", "logged", "scaled", "intensities", "levels", "mixed", "other"]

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
_LARGEST_LOG = 30
_NARROW = 50  # columns. So few whole numbers may be any measurements


@dataclass(frozen=True)
class Values:
    kind: Kind
    is_clear: bool = True
    """False where they may be counts, but look no more like counts than like other measurements."""
    has_fractions: bool = True
    total: float | None = None
    """What all cells were normalised to, if that shows."""
    log_base: float = math.e
    largest: float = 0.0

    def __str__(self) -> str:
        return _IN_WORDS[self.kind] + " with fractions" * (self.kind == "counts" and self.has_fractions)


def sample_of(matrix: Matrix, most: int = 200) -> tuple[sp.csr_array, bool]:
    """Some rows from the top, the middle and the end; or, where only columns can be read, some of those."""
    top, n_rows = corner(matrix, most), matrix.shape[0]
    whole_rows, height = top.shape[1] == matrix.shape[1], top.shape[0]
    firsts = (n_rows // 2, n_rows - height // 4) if whole_rows and n_rows > 2 * height else ()
    parts = [top, *(load(take_rows(matrix, slice(first, first + height // 4))) for first in firsts)]
    sample = sp.vstack([sp.csr_array(part.astype(np.float64)) for part in parts], format="csr")
    sample.data[~np.isfinite(sample.data)] = 0
    sample.eliminate_zeros()
    return sample, whole_rows


def look_at(sample: sp.csr_array, whole_rows: bool = True, log_base: float | None = None) -> Values:
    return replace(_look_at(sample, whole_rows, log_base), largest=sample.data.max(initial=0))


def _look_at(sample: sp.csr_array, whole_rows: bool, log_base: float | None) -> Values:
    """`log_base` is given if the object records that a logarithm was taken, which whole or large numbers contradict."""
    values, (height, width) = sample.data, sample.shape
    if not values.size or (values.min() < 0 and not (np.mean(values < 0) < 0.01 and _is_whole(abs(values)).all())):
        return Values("scaled" if values.size else "other")
    top, is_whole, is_sparse = values.max(), _is_whole(abs(values)), values.size < 0.9 * height * width
    is_wide = width > _NARROW or not whole_rows
    if is_whole.all():
        # Counts thin out towards their largest value. Pixels crowd there, and many rows reach it.
        at_the_top = np.mean(sample.max(axis=1).toarray() == top) > 0.2 and np.mean(values > top / 2) > 0.15
        return Values("levels" if top == 1 or at_the_top else "counts", is_wide or is_sparse, False)
    if whole_rows and not log_base and (total := _shared_total(sample)):
        return Values("normalised", total=total)
    lengths = np.diff(sample.indptr)
    in_rows = np.diff(np.append(0, np.cumsum(is_whole))[sample.indptr])[lengths > 9] / lengths[lengths > 9]
    if np.count_nonzero(in_rows == 1) > 9 and np.count_nonzero(in_rows < 0.05) > 9:
        return Values("mixed")
    for base in (log_base,) if log_base else (np.e, 2) if top < _LARGEST_LOG else ():
        unlogged = np.expm1(values.clip(max=99) * np.log(base))
        plain = sp.csr_array((unlogged, sample.indices, sample.indptr), sample.shape)
        total = _shared_total(plain) if whole_rows else None
        if top < _LARGEST_LOG and (log_base or (total and total > 10) or (whole_rows and _are_multiples(plain))):
            return Values("logged", total=total, log_base=base)
    if is_whole.mean() > 0.3 or (whole_rows and is_sparse and _are_multiples(sample)):
        return Values("counts", is_wide)
    return Values("counts", is_wide) if is_sparse and top > _LARGEST_LOG else Values("other")


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.abs(values - np.rint(values)) < 1e-3 * np.minimum(values, 1)


def _shared_total(sample: sp.csr_array) -> float | None:
    totals = sample.sum(axis=1)
    low, high = np.quantile(totals[totals > 0], [0.1, 0.9])
    return float(high) if np.count_nonzero(totals) > 4 and low > 0.999 * high else None


def _are_multiples(sample: sp.csr_array) -> bool:
    """Whether each row is whole numbers times a factor of its own, as counts are after any normalising."""
    lengths = np.diff(sample.indptr)
    smallest = np.minimum.reduceat(sample.data, sample.indptr[:-1][lengths > 0])
    ratios = sample.data / np.repeat(smallest, lengths[lengths > 0])
    return bool(np.count_nonzero(larger := ratios > 1.01) > 10 and np.mean(_is_whole(ratios[larger])) > 0.8)
