"""The one loop of the PCA that no library has: half of X'X for sparse X, in a fixed order."""

import numpy as np

from .._jit.compiling import kernel


@kernel
def add_upper_products(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    by_column: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the upper triangle of X'X for CSR X. Taking the entries column by column keeps one row of `out` in cache."""
    for place in range(len(by_column)):
        entry = by_column[place]
        value, target = np.float64(values[entry]), out[columns[entry]]
        for other in range(entry, offsets[rows[place] + 1]):
            target[np.uint32(columns[other])] += value * values[other]
