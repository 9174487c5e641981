"""Each column's sum of squares about its mean, put together from blocks of rows."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .containers import Block

OnSquares = Callable[[np.ndarray], None]
"""Takes the columns' sums of squares from a pass that is made for another purpose."""


class Spread(NamedTuple):
    """Of one block's columns."""

    n_rows: int
    means: np.ndarray
    squares: np.ndarray


def spread_of(block: Block) -> Spread:
    """Of an array, or of a CSR block without duplicate entries."""
    n_rows, width = block.shape
    if isinstance(block, np.ndarray):
        means = block.mean(axis=0, dtype=np.float64)
        offsets = block - means.astype(block.dtype)
        return Spread(n_rows, means, np.einsum("ij,ij->j", offsets, offsets, dtype=np.float64))
    columns = block.indices
    means = np.bincount(columns, block.data, width) / n_rows
    of_entries = np.bincount(columns, np.square(block.data - means[columns]), width)
    n_zeros = n_rows - np.bincount(columns, minlength=width)
    return Spread(n_rows, means, of_entries + n_zeros * means**2)


def column_squares(spreads: Iterable[Spread]) -> np.ndarray:
    blocks = list(spreads)
    sizes = [block.n_rows for block in blocks]
    mean = np.average([block.means for block in blocks], axis=0, weights=sizes)
    about_mean = [block.squares + block.n_rows * (block.means - mean) ** 2 for block in blocks]
    return np.sum(about_mean, axis=0)
