"""The one seam between any matrix and the pipeline: float32 row blocks."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from dask.optimization import cull

from scale_tsne._engine.runtime.executor import task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import scratch_parent
from scale_tsne._errors import InputError

from .by_columns import by_rows
from .containers import (
    Block,
    Matrix,
    has_sparse_chunks,
    is_dask,
    is_sparse,
    is_table,
    load,
    numeric_matrix,
)
from .finite import place_of
from .hashing import Hashes
from .stored import StoredMatrix

if TYPE_CHECKING:
    import dask.array as da

MAX_CHUNK_BAND = 2**27  # rows times columns of the sparse Dask chunks that may be held at once to make one block


@dataclass(frozen=True)
class Rows:
    name: str
    """How messages call the matrix, such as obsm['X_pca']."""
    shape: tuple[int, int]
    blocks: list[Delayed]
    """Each gives a C-ordered float32 array or a canonical float32 csr_array, which must not be written to."""
    bounds: list[int]
    """Block b holds rows bounds[b] to bounds[b + 1]."""
    lazy: bool
    """Whether the blocks are read or computed on demand, rather than cut from the driver's memory."""
    sparse: bool
    features: Sequence[str] | None = None
    """The columns' names, where they are measurements and not the axes of some embedding."""
    on_hashes: Callable[[list[Hashes]], None] | None = None
    """A search gives it the blocks' hashes, so that they need not be read again for those."""

    def each(self, label: str, function: Callable[..., object], *shared: object, **options: object) -> list[Delayed]:
        """A task for each block, which also gets the number of its `first_row`, for messages."""
        places = zip(self.blocks, self.bounds, strict=False)
        return [task(label, function, block, *shared, first_row=first, **options) for block, first in places]


def block_bounds(n_rows: int, n_columns: int, least: int = 8) -> list[int]:
    """`least` to 64 blocks where size allows: regrouping them takes a task for each pair of blocks."""
    wanted = max(min(max(-(-n_rows // min(least, 64)), 4096), 65_536), -(-n_rows // 64))
    size = max(min(wanted, 2**25 // max(n_columns, 1)), 64)
    return [*range(0, n_rows, size), n_rows]


def as_rows(matrix: object, name: str, run: Run | None = None, stage: str = "check") -> Rows:
    """Blocks of any container. Only a large matrix stored by columns is read now, to be rewritten by rows."""
    matrix = numeric_matrix(matrix, name)
    shape = (int(matrix.shape[0]), int(matrix.shape[1]))
    # A search's result is the same in any blocks. Sums over counts are not.
    bounds = block_bounds(*shape, max(2 * run.tasks, 8) if run and run.client is None and stage == "check" else 8)

    parent = scratch_parent(None) if run is None else run.scratch_parent

    def tick() -> None:
        if run is not None:
            run.raise_if_stopped()
            run.report(stage, 0, 100, note="converting columns to rows")

    if _is_by_columns(matrix):
        matrix = by_rows(matrix, bounds, parent, tick)

    spans = list(pairwise(bounds))
    if isinstance(matrix, StoredMatrix):
        blocks = [task("read-rows", _read, part=matrix.take(slice(a, b)), origin=(name, a)) for a, b in spans]
        return Rows(name, shape, blocks, bounds, lazy=True, sparse=matrix.sparse)
    if is_dask(matrix):
        return Rows(name, shape, _dask_blocks(matrix, spans, name), bounds, lazy=True, sparse=has_sparse_chunks(matrix))
    if is_sparse(matrix):
        return Rows(name, shape, _sparse_blocks(matrix.tocsr(), spans, name), bounds, lazy=False, sparse=True)
    by_position = matrix.iloc if is_table(matrix) else matrix
    blocks = [task("read-rows", _read, part=by_position[a:b], origin=(name, a)) for a, b in spans]
    return Rows(name, shape, blocks, bounds, lazy=False, sparse=False)


def as_float32(block: Block, name: str = "The matrix", first_row: int = 0) -> Block:
    """A block in the form that Rows promises. It is never changed, and is copied only if it must be."""
    if is_sparse(block):
        block = sp.csr_array(block)
        if not block.has_canonical_format:
            block = block.copy()
            block.sum_duplicates()
    exact = block.data if is_sparse(block) else np.asarray(block)
    with np.errstate(over="ignore", under="ignore"):
        values = np.ascontiguousarray(exact, np.float32)
    if exact.dtype.kind == "f" and exact.itemsize > 4 and exact.size:
        _check_range(block, exact, values, name, first_row)
    if not is_sparse(block):
        return values
    block = sp.csr_array((values, block.indices, block.indptr), block.shape)
    if not (values.min(initial=1) > 0 or values.all()):
        block = block.copy()
        block.eliminate_zeros()
    return block


def _check_range(block: Block, exact: np.ndarray, values: np.ndarray, name: str, first_row: int) -> None:
    """Without this, finite values would later be reported as infinite, and tiny ones as constant."""
    if np.isinf(values).any() and (overflown := np.flatnonzero(np.isinf(values) & np.isfinite(exact))).size:
        row, column = place_of(block, overflown[0])
        raise InputError(
            f"{name} has {exact.flat[overflown[0]]:.3g} at row {first_row + row}, column {column}, "
            "which is too large for float32. Scale the matrix down."
        )
    if first_row == 0 and 0 < (largest := max(exact.max(), -exact.min())) < np.finfo(np.float32).tiny:
        raise InputError(f"{name} has values of only {largest:.3g}, which is too small for float32. Scale it up.")


def _read(part: Matrix, origin: tuple[str, int]) -> Block:
    return as_float32(load(part), *origin)


def _sparse_blocks(matrix: sp.csr_array, spans: list[tuple[int, int]], name: str) -> list[Delayed]:
    """SciPy's slices are copies, so each task gets views of the three arrays."""
    blocks = []
    for first, last in spans:
        entries = slice(int(matrix.indptr[first]), int(matrix.indptr[last]))
        arrays = (matrix.data[entries], matrix.indices[entries], matrix.indptr[first : last + 1])
        blocks.append(task("read-rows", _from_views, arrays=arrays, width=matrix.shape[1], origin=(name, first)))
    return blocks


def _from_views(arrays: tuple[np.ndarray, ...], width: int, origin: tuple[str, int]) -> sp.csr_array:
    data, indices, offsets = arrays
    return as_float32(sp.csr_array((data, indices, offsets - offsets[0]), (len(offsets) - 1, width)), *origin)


def _is_by_columns(matrix: Matrix) -> bool:
    if not is_dask(matrix):
        return isinstance(matrix, StoredMatrix) and matrix.form == "csc"
    by_columns = has_sparse_chunks(matrix) and matrix.numblocks[1] > 1
    return by_columns and max(matrix.chunks[0]) * matrix.shape[1] > MAX_CHUNK_BAND


def _dask_blocks(matrix: "da.Array", spans: list[tuple[int, int]], name: str) -> list[Delayed]:
    """Each block is put together from the chunks that overlap it, whatever their sizes and sparse formats."""
    chunks, tops = matrix.to_delayed(), np.cumsum([0, *matrix.chunks[0]]).tolist()
    graph, blocks = dict(chunks.flat[0].dask), []
    for first, last in spans:
        bands = range(bisect_right(tops, first) - 1, bisect_left(tops, last))
        cuts = [slice(max(first - tops[band], 0), last - tops[band]) for band in bands]
        how = {"cuts": cuts, "sparse": has_sparse_chunks(matrix), "origin": (name, first)}
        needed = [Delayed(each.key, cull(graph, [each.key])[0]) for each in chunks[bands.start : bands.stop].flat]
        blocks.append(task("read-rows", _assemble, *needed, **how))
    return blocks


def _assemble(*chunks: Block, cuts: list[slice], sparse: bool, origin: tuple[str, int]) -> Block:
    across = len(chunks) // len(cuts)
    grid = [
        [_cut(chunk, cut, sparse) for chunk in chunks[band * across : (band + 1) * across]]
        for band, cut in enumerate(cuts)
    ]
    if len(chunks) == 1:
        return as_float32(grid[0][0], *origin)
    return as_float32(sp.block_array(grid, format="csr") if sparse else np.block(grid), *origin)


def _cut(chunk: Block, rows: slice, sparse: bool) -> Block:
    """A Dask array's declared kind of chunk is often wrong; all blocks follow the declared one."""
    if not is_sparse(chunk):
        return sp.csr_array(load(chunk[rows])) if sparse else load(chunk[rows])
    chunk = sp.csr_array((chunk if chunk.format == "csc" else chunk.tocsr())[rows])
    return chunk if sparse else chunk.toarray()
