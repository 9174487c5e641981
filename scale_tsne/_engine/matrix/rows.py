"""The one seam between any matrix and the pipeline: float32 row blocks."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from dask.optimization import cull

from scale_tsne._engine.runtime.executor import inline, task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError

from .blocks import FEWEST_BLOCKS, Entries, block_bounds, canonical
from .by_columns import turned
from .containers import (
    Block,
    Matrix,
    chunk_edges,
    has_sparse_chunks,
    is_dask,
    is_sparse,
    is_stored_by_columns,
    load,
    numeric_matrix,
    take_rows,
)
from .finite import place_of
from .hashing import Hashes
from .spread import OnSquares
from .stored import StoredMatrix
from .unpacking import unpacked_blocks

if TYPE_CHECKING:
    import dask.array as da

# Rows times columns of the sparse Dask chunks that may be held at once to make one block.
MAX_CHUNK_BAND = 2**27


@dataclass(frozen=True)
class Rows:
    name: str
    """How messages call the matrix, such as obsm['X_pca']."""
    shape: tuple[int, int]
    blocks: list[Delayed]
    """Each gives a C-ordered float32 array or a canonical float32 csr_array, only to be read."""
    bounds: list[int]
    """Block b holds rows bounds[b] to bounds[b + 1]."""
    lazy: bool
    """Whether the blocks are read or computed on demand, not cut from the driver's memory."""
    sparse: bool
    on_squares: OnSquares | None = None
    """A search gives it the columns' sums of squares, if its distances follow their scale."""
    on_hashes: Callable[[list[Hashes]], None] | None = None
    """A search gives it the blocks' hashes, so that they need not be read again for those."""

    def each(
        self, label: str, function: Callable[..., object], *shared: object, **options: object
    ) -> list[Delayed]:
        """A task for each block, which also gets the number of its `first_row`, for messages."""
        return [
            task(label, function, block, *shared, first_row=first, **options)
            for block, first in zip(self.blocks, self.bounds, strict=False)
        ]


def as_rows(matrix: object, name: str, run: Run | None = None, stage: str = "check") -> Rows:
    """Blocks of any container. Only a large matrix stored by columns is read now, to turn it."""
    matrix = numeric_matrix(matrix, name)
    n_rows, n_columns = map(int, matrix.shape)
    bounds = block_bounds(n_rows, n_columns, _blocks_wanted(run, stage))
    if run and (unpacked := unpacked_blocks(matrix, bounds, run)):
        blocks = [
            inline(task("read-rows", _widen, entries, width=n_columns, name=name, first_row=first))
            for entries, first in zip(unpacked, bounds, strict=False)
        ]
        return Rows(name, (n_rows, n_columns), blocks, bounds, lazy=True, sparse=True)
    if _is_by_columns(matrix):
        matrix = turned(matrix, run or Run(), stage)

    if is_dask(matrix):
        blocks = _dask_blocks(matrix, bounds, name)
        sparse = has_sparse_chunks(matrix)
    elif is_sparse(matrix):
        blocks = _sparse_blocks(matrix.tocsr(), bounds, name)
        sparse = True
    else:
        blocks = _sliced_blocks(matrix, bounds, name)
        sparse = isinstance(matrix, StoredMatrix) and matrix.sparse
    lazy = isinstance(matrix, StoredMatrix) or is_dask(matrix)
    return Rows(name, (n_rows, n_columns), blocks, bounds, lazy=lazy, sparse=sparse)


def _blocks_wanted(run: Run | None, stage: str) -> int:
    """A search's result is the same in any blocks, so they may suit the threads. A sum's is not."""
    if run is not None and run.client is None and stage == "check":
        return max(2 * run.tasks, FEWEST_BLOCKS)
    return FEWEST_BLOCKS


def _is_by_columns(matrix: Matrix) -> bool:
    if not is_dask(matrix):
        return is_stored_by_columns(matrix)
    if not has_sparse_chunks(matrix) or matrix.numblocks[1] == 1:
        return False
    tallest_chunk = max(matrix.chunks[0])
    return tallest_chunk * matrix.shape[1] > MAX_CHUNK_BAND


def _widen(entries: Entries, width: int, name: str, first_row: int) -> sp.csr_array:
    return _sparse_float32(entries.to_scipy(width), name, first_row)


def _sliced_blocks(matrix: Matrix, bounds: list[int], name: str) -> list[Delayed]:
    """Of an array, a table or a StoredMatrix, whose slices cost nothing."""
    blocks = []
    for first, last in pairwise(bounds):
        part = take_rows(matrix, slice(first, last))
        blocks.append(task("read-rows", _read, part=part, name=name, first_row=first))
    return blocks


def _read(part: Matrix, name: str, first_row: int) -> Block:
    return as_float32(load(part), name, first_row)


def _sparse_blocks(matrix: sp.csr_array, bounds: list[int], name: str) -> list[Delayed]:
    """SciPy's slices are copies, so each task gets views of the three arrays."""
    width = matrix.shape[1]
    blocks = []
    for first, last in pairwise(bounds):
        offsets = matrix.indptr[first : last + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        views = (matrix.data[entries], matrix.indices[entries], offsets)
        blocks.append(
            task("read-rows", _from_views, views=views, width=width, name=name, first_row=first)
        )
    return blocks


def _from_views(
    views: tuple[np.ndarray, ...], width: int, name: str, first_row: int
) -> sp.csr_array:
    data, indices, offsets = views
    height = len(offsets) - 1
    block = sp.csr_array((data, indices, offsets - offsets[0]), (height, width))
    return as_float32(block, name, first_row)


def _dask_blocks(matrix: "da.Array", bounds: list[int], name: str) -> list[Delayed]:
    """Each block is put together from the chunks that overlap it, of any sizes and formats."""
    chunks = matrix.to_delayed()
    graph = dict(chunks.flat[0].dask)
    tops, _ = chunk_edges(matrix)
    sparse = has_sparse_chunks(matrix)

    def with_own_graph(chunk: Delayed) -> Delayed:
        needed, _ = cull(graph, [chunk.key])
        return Delayed(chunk.key, needed)

    blocks = []
    for first, last in pairwise(bounds):
        bands = slice(bisect_right(tops, first) - 1, bisect_left(tops, last))  # rows of chunks
        cuts = [slice(max(first - top, 0), last - top) for top in tops[bands]]
        inputs = map(with_own_graph, chunks[bands].flat)
        block = task(
            "read-rows", _assemble, *inputs, cuts=cuts, sparse=sparse, name=name, first_row=first
        )
        blocks.append(block)
    return blocks


def _assemble(*chunks: Block, cuts: list[slice], sparse: bool, name: str, first_row: int) -> Block:
    """The chunks come band by band, and `cuts` has the wanted rows of each band."""
    across = len(chunks) // len(cuts)
    grid = []
    for band, rows in enumerate(cuts):
        side_by_side = chunks[band * across : (band + 1) * across]
        grid.append([_cut(chunk, rows, sparse) for chunk in side_by_side])
    if len(chunks) == 1:
        block = grid[0][0]
    elif sparse:
        block = sp.block_array(grid, format="csr")
    else:
        block = np.block(grid)
    return as_float32(block, name, first_row)


def _cut(chunk: Block, rows: slice, sparse: bool) -> Block:
    """A Dask array's declared kind of chunk is often wrong; all blocks follow the declared one."""
    if not is_sparse(chunk):
        part = load(chunk[rows])
        return sp.csr_array(part) if sparse else part
    if chunk.format != "csc":
        chunk = chunk.tocsr()
    chunk = sp.csr_array(chunk[rows])
    return chunk if sparse else chunk.toarray()


def as_float32(block: Block, name: str = "The matrix", first_row: int = 0) -> Block:
    """A block in the form that Rows promises. It is never changed, and copied only if need be."""
    if not is_sparse(block):
        return _float32_values(block, np.asarray(block), name, first_row)
    return _sparse_float32(canonical(sp.csr_array(block), block.dtype), name, first_row)


def _sparse_float32(block: sp.csr_array, name: str, first_row: int) -> sp.csr_array:
    values = _float32_values(block, block.data, name, first_row)
    narrower = block.data if block.data.itemsize < values.itemsize else values
    all_positive = narrower.min(initial=1) > 0  # as counts are; this test is the quicker one
    block = sp.csr_array((values, block.indices, block.indptr), block.shape)
    if not (all_positive or values.all()):
        block = block.copy()
        block.eliminate_zeros()
    return block


def _float32_values(block: Block, exact: np.ndarray, name: str, first_row: int) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        values = np.ascontiguousarray(exact, np.float32)
    is_wider_float = exact.dtype.kind == "f" and exact.itemsize > values.itemsize
    if is_wider_float and exact.size:
        _check_range(block, exact, values, name, first_row)
    return values


def _check_range(
    block: Block, exact: np.ndarray, values: np.ndarray, name: str, first_row: int
) -> None:
    """Else finite values would later be reported as infinite, and tiny ones as constant."""
    if np.isinf(values).any():
        overflown = np.flatnonzero(np.isinf(values) & np.isfinite(exact))
        if overflown.size:
            entry = overflown[0]
            row, column = place_of(block, entry)
            raise InputError(
                f"{name} has {exact.flat[entry]:.3g} at row {first_row + row}, column {column}, "
                "which is too large for float32. Scale the matrix down."
            )
    if first_row == 0:
        largest = max(exact.max(), -exact.min())
        if 0 < largest < np.finfo(np.float32).tiny:
            raise InputError(
                f"{name} has values of only {largest:.3g}, which is too small for float32. "
                "Scale it up."
            )
