"""The one scan for values that cannot be embedded."""

import numpy as np

from scale_tsne._errors import InputError

from .containers import Block


def not_finite(block: Block, name: str, first_row: int = 0, columns: np.ndarray | None = None) -> InputError | None:
    """The error for a block's first NaN or infinity. It is returned, so that the first of all blocks can be raised."""
    values = block if isinstance(block, np.ndarray) else block.data
    if (finite := np.isfinite(values)).all():
        return None
    entry = int(finite.argmin())
    row, column = place_of(block, entry)
    return InputError(
        f"{name} has {'NaN' if np.isnan(values.flat[entry]) else 'infinity'} at row {first_row + row}, column "
        f"{column if columns is None else columns[column]} (counting from 0). Remove or fill in such values first."
    )


def place_of(block: Block, entry: int) -> tuple[int, int]:
    """The row and column of an entry, counted through a dense block or through a CSR block's data."""
    if not isinstance(block, np.ndarray):
        return int(np.searchsorted(block.indptr, entry, side="right")) - 1, int(block.indices[entry])
    return divmod(int(entry), block.shape[1])
