"""Exact facts about each row's values. They are the same in any layout, and tiles add up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import scipy.sparse as sp

from .containers import Block, Matrix, is_sparse
from .scanning import small_tiles, tiles

ROUNDING = 4e-6
"""Relative. It is what float32 may lose on the way to a logarithm and back."""
_SHORT_ROW = 64  # NumPy is slow along such rows, and quick across them


@dataclass(frozen=True)
class RowFacts:
    """Of the values that are not zero."""

    n_values: np.ndarray
    n_fractions: np.ndarray
    totals: np.ndarray
    least: np.ndarray
    largest: np.ndarray
    """These two are NaN for a row of zeros."""

    @classmethod
    def of_zeros(cls, n_rows: int) -> Self:
        return cls(
            n_values=np.zeros(n_rows, np.int32),
            n_fractions=np.zeros(n_rows, np.int32),
            totals=np.zeros(n_rows),
            least=np.full(n_rows, np.nan, np.float32),
            largest=np.full(n_rows, np.nan, np.float32),
        )

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.totals)

    def __getitem__(self, rows: np.ndarray) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        return type(self)(*(values[rows] for values in vars(self).values()))

    def add(self, rows: slice | np.ndarray, other: "RowFacts") -> None:
        """Take in more columns of these rows."""
        self.n_values[rows] += other.n_values
        self.n_fractions[rows] += other.n_fractions
        self.totals[rows] += other.totals
        self.least[rows] = np.fmin(self.least[rows], other.least)
        self.largest[rows] = np.fmax(self.largest[rows], other.largest)

    def add_tile(self, top: int, left: int, tile: Block, is_wanted: np.ndarray) -> None:
        """`is_wanted` marks the columns of the whole matrix that count."""
        for first_row, first_column, piece in small_tiles([(top, left, tile)]):
            wanted = is_wanted[first_column : first_column + piece.shape[1]]
            if is_sparse(piece):
                filled, facts = _of_sparse(piece, wanted)
                self.add(first_row + filled, facts)
            else:
                self.add(slice(first_row, first_row + len(piece)), _of_dense(piece, wanted))


def facts_of(matrix: Matrix, is_wanted: np.ndarray | None = None) -> RowFacts:
    """In one pass, over all columns or over those marked."""
    if is_wanted is None:
        is_wanted = np.ones(matrix.shape[1], bool)
    facts = RowFacts.of_zeros(matrix.shape[0])
    for top, left, tile in tiles(matrix):
        facts.add_tile(top, left, tile, is_wanted)
    return facts


def is_fraction(values: np.ndarray) -> np.ndarray:
    """False for NaN and infinity, which are reported where they matter."""
    with np.errstate(invalid="ignore"):
        excess = np.rint(values) - values
    return np.abs(excess, out=excess) > ROUNDING * np.abs(values)


def _of_sparse(piece: sp.csr_array, is_wanted: np.ndarray) -> tuple[np.ndarray, RowFacts]:
    """The rows that have entries, and their facts."""
    values = piece.data
    if not is_wanted.all():
        values = np.where(is_wanted.take(piece.indices), values, 0)
    lengths = np.diff(piece.indptr)
    filled = np.flatnonzero(lengths)
    starts = piece.indptr[filled]
    return filled, _reduced(
        values, lengths[filled], lambda how: partial(how.reduceat, indices=starts)
    )


def _of_dense(piece: np.ndarray, is_wanted: np.ndarray) -> RowFacts:
    values = piece if is_wanted.all() else np.where(is_wanted, piece, 0)
    if values.shape[1] <= _SHORT_ROW:
        values = np.asfortranarray(values)
    lengths = np.full(len(values), values.shape[1])
    return _reduced(values, lengths, lambda how: partial(how.reduce, axis=1))


def _reduced(
    values: np.ndarray, lengths: np.ndarray, by_row: Callable[[np.ufunc], Callable[..., np.ndarray]]
) -> RowFacts:
    """`by_row` turns an operation on two values into one on each row of an array like `values`."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = values.astype(np.float32, copy=False)
        totals = by_row(np.add)(values, dtype=np.float64)
    n_values, without_zeros = lengths, values
    is_zero = values == 0
    if is_zero.any():
        n_values = lengths - by_row(np.add)(is_zero, dtype=np.int32)
        with np.errstate(invalid="ignore"):
            without_zeros = values / ~is_zero  # 0 / 0 is NaN, which fmin and fmax pass over
    n_fractions = np.zeros(len(lengths), np.int32)
    if not np.array_equal(values, np.rint(values)):  # the quick test, which counts pass
        n_fractions = by_row(np.add)(is_fraction(values), dtype=np.int32)
    least, largest = by_row(np.fmin)(without_zeros), by_row(np.fmax)(without_zeros)
    return RowFacts(n_values, n_fractions, totals, least, largest)
