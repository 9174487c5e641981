"""Cells are visited a block at a time, so that a picture's memory hardly grows with them."""

from collections.abc import Iterator

CELLS_PER_BLOCK = 2**19


def blocks(n_cells: int, size: int | None = None) -> Iterator[slice]:
    size = size or CELLS_PER_BLOCK
    for first in range(0, n_cells, size):
        yield slice(first, min(first + size, n_cells))
