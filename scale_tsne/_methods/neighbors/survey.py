"""A first look at the values.

It finds what cannot be embedded, and how far the columns and the cells spread.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.finite import not_finite, place_of
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.matrix.spread import Spread, column_squares, spread_of
from scale_tsne._errors import InputError, warn

# Outside these, squares come near the ends of float32's range.
_TINY = 2.0**-20
_HUGE = 2.0**40
_WIDEST_RANGE = 1e18  # beside a value this many times larger, the others' squares vanish in float32
_USUAL_MARKS = (999, 9999, 99_999, 999_999)  # for a missing value
_LEAST_ROWS = 20


class Survey(NamedTuple):
    largest: float
    error: InputError | None = None
    spread: Spread | None = None
    farthest: tuple[float, int] = (0.0, 0)
    """Of a dense block: a row's squared distance from the block's means, and its number."""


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
    if not isinstance(block, np.ndarray):
        return Survey(largest, spread=spread_of(block))
    if not squares_safely(largest):
        block = block.astype(np.float64)
    spread = spread_of(block)
    offsets = block - spread.means.astype(block.dtype)
    row_squares = np.einsum("ij,ij->i", offsets, offsets)
    farthest = float(row_squares.max()), first_row + int(row_squares.argmax())
    return Survey(largest, None, spread, farthest)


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


def look_at_spread(rows: Rows, surveys: Sequence[Survey], *, of_cells: bool) -> None:
    """An identifier that the readers took for a feature, or one wild cell, shows here."""
    squares = column_squares(survey.spread for survey in surveys if survey.spread)
    if rows.on_squares:
        rows.on_squares(squares)
    total = squares.sum()
    row_squares, row = max(survey.farthest for survey in surveys)
    if of_cells and rows.shape[0] >= _LEAST_ROWS and row_squares > total / 2:
        share = min(row_squares / total, 1)
        warn(
            f"The cell in row {row} of {rows.name} (counting from 0) holds {share:.0%} of its "
            "variance. Check that cell, and if it is faulty, delete its row or subset the cells "
            "without it."
        )
