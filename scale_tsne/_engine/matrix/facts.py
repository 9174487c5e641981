"""Exact facts about each row's values. They are the same in any layout, and tiles add up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .containers import Block, Matrix, is_sparse
from .scanning import small_tiles, tiles

ROUNDING = 4e-6
"""Relative. It is what float32 may lose on the way to a logarithm and back."""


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

    def __len__(self) -> int:
        return len(self.totals)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def add(self, rows: slice | np.ndarray, other: Self) -> None:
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
            values, offsets = _entries_by_row(piece, wanted)
            filled = np.flatnonzero(np.diff(offsets))
            if len(filled):
                self.add(first_row + filled, _of_stretches(values, offsets[filled]))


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
        return np.abs(values - np.rint(values)) > ROUNDING * np.abs(values)


def _entries_by_row(piece: Block, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values as float32, with zeros for those not wanted, and where each row starts."""
    if is_sparse(piece):
        values, offsets = piece.data, piece.indptr
        if not is_wanted.all():
            values = np.where(is_wanted.take(piece.indices), values, 0)
    else:
        values = np.ravel(piece if is_wanted.all() else np.where(is_wanted, piece, 0))
        offsets = piece.shape[1] * np.arange(len(piece) + 1)
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False), offsets


def _of_stretches(values: np.ndarray, starts: np.ndarray) -> RowFacts:
    """Each stretch reaches to the next start, and none is empty."""
    n_values = np.diff(starts, append=len(values))
    without_zeros = values
    is_zero = values == 0
    if is_zero.any():
        n_values -= np.add.reduceat(is_zero, starts, dtype=np.int32)
        without_zeros = np.where(is_zero, np.float32("nan"), values)
    n_fractions = np.zeros(len(starts), np.int32)
    if not np.array_equal(values, np.rint(values)):  # the quick test, which counts pass
        n_fractions = np.add.reduceat(is_fraction(values), starts, dtype=np.int32)
    with np.errstate(invalid="ignore"):
        totals = np.add.reduceat(values, starts, dtype=np.float64)
    least = np.fmin.reduceat(without_zeros, starts)
    largest = np.fmax.reduceat(without_zeros, starts)
    return RowFacts(n_values, n_fractions, totals, least, largest)
