"""The stored matrices of many files, one below the other."""

import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy.sparse as sp

from .blocks import block_bounds, canonical, with_dtype
from .stored import StoredMatrix

if TYPE_CHECKING:
    import dask.array as da

STACK = "stack-"  # starts the key under which a Dask graph holds its stack


@dataclass(frozen=True, eq=False)
class Placing:
    """How a part's columns become those of a stack. Parts with one list of columns share it."""

    width: int
    """Of the stack."""
    columns: np.ndarray | None = None
    """Those that the part gives, in the stack's order. None if it gives all, as they are."""
    places: np.ndarray | None = None
    """Where they lie in the stack, if the part lacks some of the stack's."""

    @classmethod
    def of(cls, columns: np.ndarray, own_width: int) -> Self:
        """`columns` has the part's column for each of the stack's, or -1 for zeros."""
        places = np.flatnonzero(columns >= 0)
        given = columns[places]
        return cls(
            len(columns),
            None if np.array_equal(given, np.arange(own_width)) else narrow_numbers(given),
            None if len(places) == len(columns) else narrow_numbers(places),
        )


def narrow_numbers(numbers: np.ndarray) -> np.ndarray:
    """The numbers of columns in as few bytes as hold them, since each file may have its own."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


@dataclass(frozen=True, eq=False)
class Stack:
    parts: Sequence[StoredMatrix]
    places: Sequence[np.ndarray | None]
    """For each part that lacks some columns, where its own lie among those of the stack."""
    width: int
    sparse: bool
    dtype: np.dtype

    @classmethod
    def of(cls, parts: Sequence[StoredMatrix], placings: Sequence[Placing] | None = None) -> Self:
        """Without `placings`, all parts have the same columns."""
        placings = placings or [Placing(parts[0].shape[1])] * len(parts)
        parts = _with_columns(parts, placings)
        places = [placing.places for placing in placings]
        width = placings[0].width
        sparse = any(part.sparse for part in parts) or any(own is not None for own in places)
        return cls(parts, places, width, sparse, np.result_type(*{part.dtype for part in parts}))

    @cached_property
    def tops(self) -> list[int]:
        """Where each part starts, and where the last one ends."""
        return [0, *accumulate(len(part.rows) for part in self.parts)]

    @property
    def shape(self) -> tuple[int, int]:
        return self.tops[-1], self.width

    def take(self, rows: np.ndarray) -> Self:
        """These rising rows. Every part stays, even if it then has none."""
        cuts = np.searchsorted(rows, self.tops)
        parts = [
            part.take(rows[first:last] - top)
            for part, top, (first, last) in zip(self.parts, self.tops, pairwise(cuts), strict=False)
        ]
        return replace(self, parts=parts)

    def stretch(self, first: int, last: int) -> Self:
        """These rows, with only the parts that they lie in."""
        tops = self.tops
        touched = range(bisect_right(tops, first) - 1, bisect_left(tops, last))
        parts = [
            self.parts[at].take(slice(max(first - tops[at], 0), last - tops[at])) for at in touched
        ]
        return replace(self, parts=parts, places=[self.places[at] for at in touched])

    def read(self) -> np.ndarray | sp.csr_matrix:
        """scanpy wants a csr_matrix, and no csr_array."""
        if self.sparse:
            return sp.csr_matrix(with_dtype(self.read_narrow(), self.dtype))
        return np.concatenate([part.read() for part in self.parts], dtype=self.dtype)

    def read_narrow(self) -> sp.csr_array:
        """In canonical form. Whole numbers may come in a smaller type than the stack's."""
        blocks = []
        for part, places in zip(self.parts, self.places, strict=True):
            block = canonical(sp.csr_array(part.read(narrow=True)), self.dtype)
            blocks.append(_widened(block, places, self.width))
        return blocks[0] if len(blocks) == 1 else sp.vstack(blocks, format="csr")

    def as_dask(self) -> "da.Array":
        """A chunk is a block of `as_rows`."""
        import dask.array as da

        name = f"read-samples-{uuid.uuid4().hex}"
        bounds = block_bounds(*self.shape)
        graph: dict[object, object] = {f"{STACK}{name}": self}
        for block, (first, last) in enumerate(pairwise(bounds)):
            graph[name, block, 0] = (self.stretch(first, last).read,)
        heights = tuple(np.diff(bounds).tolist())
        meta = np.empty((0, 0), self.dtype)
        if self.sparse:
            meta = sp.csr_matrix(meta)
        return da.Array(graph, name, (heights, (self.width,)), meta=meta)


def _with_columns(parts: Sequence[StoredMatrix], placings: Sequence[Placing]) -> list[StoredMatrix]:
    """Parts that share their columns, and their placing, still share them afterwards."""
    shared: dict[tuple[int, Placing], slice | np.ndarray | None] = {}
    chosen = []
    for part, placing in zip(parts, placings, strict=True):
        key = id(part.columns), placing
        if key not in shared:
            own = part if placing.columns is None else part.take_columns(placing.columns)
            shared[key] = own.columns
        chosen.append(replace(part, columns=shared[key]))
    return chosen


def _widened(block: sp.csr_array, places: np.ndarray | None, width: int) -> sp.csr_array:
    if places is None:
        return block
    return sp.csr_array((block.data, places[block.indices], block.indptr), (block.shape[0], width))
