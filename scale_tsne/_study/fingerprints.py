"""The content of a matrix, a graph or a partition of the cells, in a few numbers.

Each outlasts saving and a new order of the cells. All are 32 bits wide, since R has no wider ones.

- A matrix is known by the sum of its rows' hashes, and by the lowest hashes. Those tell a subset of
  the cells from another matrix; for 100 cells of a large study, that fails once in 600 times.
- Counts are known by each cell's total and number of genes, which also outlast dropping genes.
- A graph is known by its number of edges, and the sum of its weights' bits.
- A group of cells is known by a sum over its cells' rows, and one over their names. So the groups
  may be renamed, and the cells either renamed or reordered.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from scale_tsne._engine.matrix.containers import Matrix
from scale_tsne._engine.matrix.hashing import Hashes, hash_block, mixed
from scale_tsne._engine.matrix.scanning import Tiles, tiles

# A list of one comes back from a file as its only value.
Array = Annotated[np.ndarray, BeforeValidator(lambda values: np.atleast_1d(values))]
Texts = Annotated[list[str], BeforeValidator(lambda texts: [str(text) for text in np.ravel(texts)])]

_SKETCHED_SHARE = 1 / 16
_FEWEST_SKETCHED = 4096
_SUMMED_COLUMNS = 100


class Stored(BaseModel):
    """What goes to uns as a dictionary."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="allow", frozen=True)

    def replacing(self, **fields: object) -> Self:
        return self.model_copy(update=fields)


class Fingerprint(Stored):
    """Of a matrix. It also knows a choice of the rows."""

    n_rows: int = 0
    """Rows of NaN do not count: they are cells that a command was told to leave out."""
    width: int = 0
    checksum: str = ""
    columns: Array = np.zeros(0, np.int32)
    """A checksum for each of the first columns, which tells them once the others are cut off."""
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
        lowest = now.sketch[now.sketch < _sketch_limit(self.n_rows)]
        return bool(np.isin(lowest, self.sketch).all())


GONE = Fingerprint()
"""It covers nothing."""


def fingerprint(matrix: Matrix, pieces: Tiles | None = None) -> Fingerprint:
    """Of the values, whatever holds them."""
    height, width = matrix.shape
    whole = Hashes(np.zeros(height, np.uint32), np.zeros(width, np.uint32), np.ones(height, bool))
    for top, left, tile in pieces or tiles(matrix):
        part = hash_block(tile, left)
        rows = slice(top, top + tile.shape[0])
        whole.rows[rows] += part.rows
        whole.present[rows] &= part.present
        whole.columns[left : left + tile.shape[1]] += part.columns
    return from_blocks([whole])


def from_blocks(blocks: Sequence[Hashes]) -> Fingerprint:
    positive = [mixed(block.rows[block.present]) >> np.uint32(1) for block in blocks]
    rows = np.concatenate(positive).view(np.int32)
    columns = np.add.reduce([block.columns for block in blocks], dtype=np.uint32).view(np.int32)
    return Fingerprint(
        n_rows=len(rows),
        width=len(columns),
        checksum=f"{rows.sum(dtype=np.int64):x}",
        columns=columns[:_SUMMED_COLUMNS],
        sketch=np.sort(rows[rows < _sketch_limit(len(rows))]),
    )


def fingerprint_of_counts(totals: np.ndarray, n_genes: np.ndarray) -> Fingerprint:
    """From each cell's total and number of genes, which a pass over counts gives for nothing."""
    return fingerprint(np.column_stack([totals, n_genes]).astype(np.float32))


def _sketch_limit(n_rows: int) -> float:
    share = max(_SKETCHED_SHARE, _FEWEST_SKETCHED / max(n_rows, 1))
    return 2**31 * share


class Edges(NamedTuple):
    number: int
    checksum: str
    """Of their weights."""


def edges_of(graph: Matrix) -> Edges:
    """A graph that lies on disk is read piece by piece."""
    is_loaded = isinstance(graph, sp.csr_matrix | sp.csr_array)
    pieces = [graph] if is_loaded else (tile for _, _, tile in tiles(graph))
    number = total = 0
    for piece in pieces:
        weights = sp.csr_array(piece).data.astype(np.float32, copy=False)
        number += int(np.count_nonzero(weights))
        total += int(weights.view(np.uint32).sum(dtype=np.uint64))
    return Edges(number, f"{total:x}")


class Partition(Stored):
    """Which cells each group holds, whatever the groups are called.

    Cells are known both by their rows and by their names, so they may be renamed or reordered.
    """

    column: str
    labels: Texts = Field(default_factory=list)
    by_row: Array = np.zeros(0, np.int32)
    by_name: Array = np.zeros(0, np.int32)
    """These two have a checksum for each label."""


def groups_of(values: pd.Series) -> pd.Categorical:
    return pd.Categorical(values).remove_unused_categories()


def partition_of(column: str, groups: pd.Categorical, names: Iterable[pd.Index]) -> Partition:
    return Partition(
        column=column,
        labels=list(map(str, groups.categories)),
        by_row=checksums_by_row(groups),
        by_name=checksums_by_name(groups, names),
    )


def checksums_by_row(groups: pd.Categorical) -> np.ndarray:
    return _sum_by_group(groups, mixed(np.arange(1, len(groups) + 1, dtype=np.uint32)))


def checksums_by_name(groups: pd.Categorical, names: Iterable[pd.Index]) -> np.ndarray:
    hashes = [pd.util.hash_array(block.to_numpy(object), categorize=False) for block in names]
    return _sum_by_group(groups, np.concatenate(hashes).astype(np.uint32))


def _sum_by_group(groups: pd.Categorical, hashes: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(groups.categories) + 1, np.uint32)
    np.add.at(sums, groups.codes, hashes)  # cells in no group have the code -1, the last place
    return (sums[:-1] >> np.uint32(1)).view(np.int32)
