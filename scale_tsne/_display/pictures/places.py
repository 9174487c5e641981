"""Two axes of a stored map, read block by block from memory or from disk."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from scale_tsne._engine.matrix.containers import as_dense, load, numeric_matrix, take_rows
from scale_tsne._errors import InputError
from scale_tsne._study.maps import is_map, map_key

from .blocks import blocks

_FIRST_ROWS = slice(0, 10_000)

Subset = Callable[[slice], np.ndarray]
"""Says which cells of a block are drawn."""


class Places:
    """A cell whose coordinates are NaN has no place, as when the map is of a part of the cells."""

    def __init__(
        self, adata: AnnData, key: str | None = None, dimensions: Sequence[int] = (0, 1)
    ) -> None:
        self.key = map_key(adata, key)
        self._matrix = self._matrix_in(adata)
        self.n_cells, n_axes = map(int, self._matrix.shape)
        self.axes = self._checked_axes(dimensions, n_axes)
        self.method = "t-SNE" if is_map(adata, self.key) else self.key.removeprefix("X_")
        self.axis_names = [f"{self.method} {axis + 1}" for axis in self.axes]

        self.n_placed = 0
        self.low = np.full(2, np.inf)
        self.high = np.full(2, -np.inf)
        for _, _, points in self.placed():
            self.n_placed += points.shape[1]
            self.low = np.minimum(self.low, points.min(axis=1, initial=np.inf))
            self.high = np.maximum(self.high, points.max(axis=1, initial=-np.inf))
        if not self.n_placed:
            raise InputError(
                f"No cell has finite coordinates in obsm[{self.key!r}]. Make the map again."
            )
        self._first_places = self._read(_FIRST_ROWS, self._matrix)

    def have_moved(self, adata: AnnData) -> bool:
        """Whether the object has another map under this key by now."""
        # A new map moves every cell, so a few tell.
        first_places = self._read(_FIRST_ROWS, self._matrix_in(adata))
        return not np.array_equal(first_places, self._first_places, equal_nan=True)

    def placed(
        self, subset: Subset | None = None
    ) -> Iterator[tuple[slice | np.ndarray, np.ndarray, np.ndarray]]:
        """For each block: its rows, which of them have a place, and those places, a row an axis.

        Only the rows of a subset are looked at, so many small ones cost little more than all cells.
        """
        for rows in blocks(self.n_cells):
            chosen = None if subset is None else np.flatnonzero(subset(rows))
            if chosen is not None and not len(chosen):
                continue
            points = self._read(rows, self._matrix, chosen)
            finite = np.isfinite(points).all(axis=0)
            if not finite.all():
                points = points.compress(finite, axis=1)
            yield rows if chosen is None else rows.start + chosen, finite, points

    def has_place(self) -> np.ndarray:
        return np.concatenate([finite for _, finite, _ in self.placed()])

    def of(self, cells: np.ndarray) -> np.ndarray:
        """The places of the cells with these row numbers, with a row for each axis."""
        points = np.empty((2, len(cells)))
        for rows in blocks(self.n_cells):
            here = np.flatnonzero((rows.start <= cells) & (cells < rows.stop))
            points[:, here] = self._read(rows, self._matrix, cells[here] - rows.start)
        return points

    def inside(self, corners: np.ndarray) -> np.ndarray:
        """Which cells lie in a polygon, which has a row for each corner."""
        from matplotlib.path import Path

        outline = Path(corners)
        low, high = corners.min(axis=0), corners.max(axis=0)
        mask = np.zeros(self.n_cells, bool)
        for rows in blocks(self.n_cells):
            points = self._read(rows, self._matrix).T
            in_bounds = ((low <= points) & (points <= high)).all(axis=1)
            near = np.flatnonzero(in_bounds)
            mask[rows.start + near] = outline.contains_points(points[near])
        return mask

    def _matrix_in(self, adata: AnnData) -> Any:
        key = map_key(adata, self.key)  # it refuses a map that is gone
        return numeric_matrix(adata.obsm[key], f"obsm[{self.key!r}]")

    def _checked_axes(self, dimensions: Sequence[int], n_axes: int) -> list[int]:
        axes = list(dimensions) if isinstance(dimensions, Sequence) else []
        if len(axes) == 2 and len(set(axes).intersection(range(n_axes))) == 2:
            return axes
        raise InputError(
            f"obsm[{self.key!r}] has {n_axes} axes, counted from 0. "
            f"Choose two of them in place of `dimensions={dimensions!r}`."
        )

    def _read(self, rows: slice, matrix: Any, chosen: np.ndarray | None = None) -> np.ndarray:
        block = as_dense(load(take_rows(matrix, rows)))
        if chosen is not None:
            block = block[chosen]
        return np.array([block[:, axis] for axis in self.axes], np.float64)
