"""A matrix's fingerprint. It outlasts saving and a new order of the cells, and knows a choice of them."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict

from scale_tsne._engine.matrix.containers import Matrix
from scale_tsne._engine.matrix.hashing import Hashes, hash_block, mixed
from scale_tsne._engine.matrix.scanning import tiles

Array = Annotated[np.ndarray, BeforeValidator(lambda values: np.atleast_1d(values))]

_SKETCHED_SHARE, _SKETCHED_ROWS = 1 / 16, 4096  # whichever is more
_SUMMED_COLUMNS = 100


class Stored(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="allow", frozen=True)


class Fingerprint(Stored):
    n_rows: int = 0
    """Rows of NaN do not count: they are cells that a command was told to leave out."""
    width: int = 0
    checksum: str = ""
    columns: Array = np.zeros(0, np.int32)
    """A checksum for each of the first columns, by which they are known once the later ones are cut off."""
    sketch: Array = np.zeros(0, np.int32)
    """The lowest hashes of rows. A choice of the rows has no other hash that low."""

    def covers(self, now: "Fingerprint") -> bool:
        """Whether a matrix is this one, its first columns, or a choice of its rows."""
        if not 0 < now.n_rows <= self.n_rows or now.width > self.width:
            return False
        if now.width < self.width:
            return len(now.columns) > 0 and np.array_equal(now.columns, self.columns[: now.width])
        if now.n_rows == self.n_rows:
            return now.checksum == self.checksum
        return bool(np.isin(now.sketch[now.sketch < _sketch_limit(self.n_rows)], self.sketch).all())


GONE = Fingerprint()


def fingerprint(matrix: Matrix) -> Fingerprint:
    """Of the values, whatever holds them."""
    height, width = matrix.shape
    whole = Hashes(np.zeros(height, np.uint32), np.zeros(width, np.uint32), np.ones(height, bool))
    for top, left, tile in tiles(matrix):
        part, rows = hash_block(tile, left), slice(top, top + tile.shape[0])
        whole.rows[rows] += part.rows
        whole.present[rows] &= part.present
        whole.columns[left : left + tile.shape[1]] += part.columns
    return from_blocks([whole])


def from_blocks(blocks: Sequence[Hashes]) -> Fingerprint:
    rows = np.concatenate([mixed(each.rows[each.present]) >> np.uint32(1) for each in blocks]).view(np.int32)
    columns = np.add.reduce([each.columns for each in blocks], dtype=np.uint32).view(np.int32)  # R has no wider ones
    return Fingerprint(
        n_rows=len(rows),
        width=len(columns),
        checksum=f"{rows.sum(dtype=np.int64):x}",
        columns=columns[:_SUMMED_COLUMNS],
        sketch=np.sort(rows[rows < _sketch_limit(len(rows))]),
    )


def _sketch_limit(n_rows: int) -> float:
    return 2**31 * max(_SKETCHED_SHARE, _SKETCHED_ROWS / max(n_rows, 1))
