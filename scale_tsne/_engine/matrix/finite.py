"""The one scan for values that cannot be embedded."""

import numpy as np

from scale_tsne._errors import InputError

from .containers import Block


def not_finite(
    block: Block, name: str, first_row: int = 0, columns: np.ndarray | None = None
) -> InputError | None:
    """The error for a block's first NaN or infinity.

    It is returned, so that the first of all blocks can be raised.
    """
    values = block if isinstance(block, np.ndarray) else block.data
    finite = np.isfinite(values)
    if finite.all():
        return None
    entry = int(finite.argmin())
    what = "NaN" if np.isnan(values.flat[entry]) else "infinity"
    row, column = place_of(block, entry)
    if columns is not None:
        column = columns[column]
    return InputError(
        f"{name} has {what} at row {first_row + row}, column {column} (counting from 0). "
        "Remove or fill in such values first."
    )


def place_of(block: Block, entry: int) -> tuple[int, int]:
    """The row and column of an entry, counted through a dense block or a CSR block's data."""
    if isinstance(block, np.ndarray):
        return divmod(int(entry), block.shape[1])
    row = int(np.searchsorted(block.indptr, entry, side="right")) - 1
    return row, int(block.indices[entry])
