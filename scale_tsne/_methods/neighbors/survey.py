"""A first look at the values.

It finds what cannot be embedded, and what would make a map of one column or one cell.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.finite import not_finite, place_of
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._errors import InputError, warn

# Outside these, squares come near the ends of float32's range.
_TINY = 2.0**-20
_HUGE = 2.0**40
_WIDEST_RANGE = 1e18  # beside a value this many times larger, the others' squares vanish in float32
_USUAL_MARKS = (999, 9999, 99_999, 999_999)  # for a missing value
_LEAST_ROWS = 20


class Dispersion(NamedTuple):
    """Of a block's rows about their means."""

    n_rows: int
    means: np.ndarray
    squares: np.ndarray  # their sum, for each column
    farthest: tuple[float, int]  # a row's squared distance from the means, and its number


class Survey(NamedTuple):
    largest: float
    error: InputError | None = None
    dispersion: Dispersion | None = None


def squares_safely(largest: float) -> bool:
    """Whether values up to this one can be squared in float32."""
    return _TINY < largest < _HUGE


def survey_block(block: Block, name: str, first_row: int) -> Survey:
    values = block if isinstance(block, np.ndarray) else block.data
    largest = float(np.maximum(values.max(initial=0), -values.min(initial=0)))
    if not np.isfinite(largest):
        return Survey(largest, not_finite(block, name, first_row))
    if _is_a_mark(largest, values):
        row, column = place_of(block, int(np.abs(values).argmax()))
        message = (
            f"{name} has {block[row, column]:.3g} at row {first_row + row}, column {column} "
            "(counting from 0), which looks like a mark for a missing value and would drown all "
            "others. Remove or fill in such values first."
        )
        return Survey(largest, InputError(message))
    if sp.issparse(block):
        return Survey(largest)
    if not squares_safely(largest):
        block = block.astype(np.float64)
    return Survey(largest, dispersion=_dispersion(block, first_row))


def _dispersion(block: np.ndarray, first_row: int) -> Dispersion:
    means = block.mean(axis=0, dtype=np.float64)
    offsets = block - means.astype(block.dtype)
    row_squares = np.einsum("ij,ij->i", offsets, offsets)
    column_squares = np.einsum("ij,ij->j", offsets, offsets)
    farthest = float(row_squares.max()), first_row + int(row_squares.argmax())
    return Dispersion(len(block), means, column_squares.astype(np.float64), farthest)


def _is_a_mark(largest: float, values: np.ndarray) -> bool:
    """Whether the largest value looks as if it stood for a missing one."""
    if largest > _HUGE:
        small = np.quantile(np.abs(values[values != 0]), 0.25, method="lower")
        return bool(largest / _WIDEST_RANGE > small)
    if largest not in _USUAL_MARKS:
        return False
    others = values[np.abs(values) < largest]
    stands_apart = others.any() and np.abs(others).max() < largest / 10
    if not stands_apart:
        return False
    # Among counts it may be one, unless it is negative.
    return bool(values.min() == -largest or (others % 1).any())


def warn_of_dominance(rows: Rows, surveys: Sequence[Survey]) -> None:
    """An identifier that the readers took for a feature, or one wild cell, shows here."""
    blocks = [survey.dispersion for survey in surveys if survey.dispersion]
    if not blocks or rows.shape[0] < _LEAST_ROWS:
        return
    squares = _column_squares(blocks)
    total = squares.sum()
    row_squares, row = max(block.farthest for block in blocks)
    if row_squares > total / 2:
        share = min(row_squares / total, 1)
        warn(
            f"The cell in row {row} of {rows.name} (counting from 0) holds {share:.0%} of its "
            "variance. Check that cell, and if it is faulty, delete its row or subset the cells "
            "without it."
        )
        return
    column = int(squares.argmax())
    # PCs and their like are sorted by variance, so the first may rightly hold the most.
    may_be_first_pc = column == 0 and rows.features is None
    if not may_be_first_pc and _dominates(column, squares):
        label = column if rows.features is None else repr(str(rows.features[column]))
        warn(
            f"Column {label} of {rows.name} holds {squares[column] / total:.0%} of its variance, "
            "so the map will mostly show that column. If it is no measurement, leave it out: by "
            "`exclude_columns` when a table is read, or by subsetting the variables."
        )


def _column_squares(blocks: Sequence[Dispersion]) -> np.ndarray:
    """Each column's sum of squares about its mean over all blocks."""
    sizes = [block.n_rows for block in blocks]
    mean = np.average([block.means for block in blocks], axis=0, weights=sizes)
    about_mean = [block.squares + block.n_rows * (block.means - mean) ** 2 for block in blocks]
    return np.sum(about_mean, axis=0)


def _dominates(column: int, squares: np.ndarray) -> bool:
    """Whether a column holds most of the variance, and far more than each other one."""
    others = np.delete(squares, column)
    if len(others) < 2:
        return False
    return bool(squares[column] > max(squares.sum() / 2, 3 * others.max(), 10 * np.median(others)))
