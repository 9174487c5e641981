"""A first look at the values: what cannot be embedded, and what would make a map of one column or one cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.finite import not_finite, place_of
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._errors import InputError, warn

_WIDEST_RANGE = 1e18  # beside a value this many times larger, the others' squares vanish in float32
_LEAST_ROWS = 20


class Spread(NamedTuple):
    n_rows: int
    means: np.ndarray
    squares: np.ndarray  # for each column, about its mean
    farthest: tuple[float, int]  # a row's squared distance from the means, and its number


class Survey(NamedTuple):
    largest: float
    error: InputError | None
    spread: Spread | None


def survey_block(block: Block, name: str, first_row: int) -> Survey:
    values = block if isinstance(block, np.ndarray) else block.data
    largest = float(np.maximum(values.max(initial=0), -values.min(initial=0)))
    if not np.isfinite(largest):
        return Survey(largest, not_finite(block, name, first_row), None)
    if _is_a_mark(largest, values):
        row, column = place_of(block, int(np.abs(values).argmax()))
        message = (
            f"{name} has {block[row, column]:.3g} at row {first_row + row}, column {column} (counting from 0), which "
            "looks like a mark for a missing value and would drown all others. Remove or fill in such values first."
        )
        return Survey(largest, InputError(message), None)
    if sp.issparse(block):
        return Survey(largest, None, None)
    exact = block if 2.0**-20 < largest < 2.0**40 else block.astype(np.float64)
    means = exact.mean(axis=0, dtype=np.float64)
    offsets = exact - means.astype(exact.dtype)
    distances, squares = np.einsum("ij,ij->i", offsets, offsets), np.einsum("ij,ij->j", offsets, offsets)
    farthest = float(distances.max()), first_row + int(distances.argmax())
    return Survey(largest, None, Spread(len(block), means, squares.astype(np.float64), farthest))


def _is_a_mark(largest: float, values: np.ndarray) -> bool:
    if largest > 2.0**40:
        return bool(largest / _WIDEST_RANGE > np.quantile(np.abs(values[values != 0]), 0.25, method="lower"))
    if largest not in (999, 9999, 99_999, 999_999) or not (others := values[np.abs(values) < largest]).any():
        return False
    return bool(np.abs(others).max() < largest / 10 and (values.min() == -largest or (others % 1).any()))


def warn_of_dominance(rows: Rows, surveys: Sequence[Survey]) -> None:
    """The net under the readers' rules: an identifier taken for a feature, or one wild cell, shows here."""
    spreads = [survey.spread for survey in surveys if survey.spread]
    if not spreads or rows.shape[0] < _LEAST_ROWS:
        return
    mean = np.average([part.means for part in spreads], axis=0, weights=[part.n_rows for part in spreads])
    squares = np.sum([part.squares + part.n_rows * (part.means - mean) ** 2 for part in spreads], axis=0)
    (distance, row), total, column = max(part.farthest for part in spreads), squares.sum(), int(squares.argmax())
    if distance > total / 2:
        warn(
            f"The cell in row {row} of {rows.name} (counting from 0) holds {min(distance / total, 1):.0%} of its "
            "variance. Check that cell, and if it is faulty, delete its row or subset the cells without it."
        )
    # PCs and their like are sorted by variance, so the first may rightly hold the most.
    elif len(squares) > 2 and (column or rows.features is not None):
        others = np.delete(squares, column)
        if squares[column] > max(total / 2, 3 * others.max(), 10 * np.median(others)):
            label = column if rows.features is None else repr(str(rows.features[column]))
            warn(
                f"Column {label} of {rows.name} holds {squares[column] / total:.0%} of its variance, so the map will "
                "mostly show that column. If it is no measurement, leave it out: by `exclude_columns` when a table is "
                "read, or by subsetting the variables."
            )
