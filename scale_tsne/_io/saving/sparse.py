"""A sparse matrix, written by rows. Threads or workers read its blocks and pack its chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from threading import Event as Flag
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.matrix.blocks import Entries
from scale_tsne._engine.matrix.by_columns import turned
from scale_tsne._engine.matrix.containers import (
    Matrix,
    has_sparse_chunks,
    is_dask,
    is_sparse,
    is_stored_by_columns,
    load,
    stack_of,
)
from scale_tsne._engine.matrix.elements import is_hdf5, path_of
from scale_tsne._engine.matrix.sizes import likely_entries_a_row
from scale_tsne._engine.matrix.stored import StoredMatrix, how_many_fit
from scale_tsne._engine.matrix.unpacking import read_compact, unpacked_bands
from scale_tsne._engine.runtime.executor import Executor, constant, inline, task
from scale_tsne._engine.runtime.run import Run

from .arrays import create_array, set_encoding
from .growing import GrowingArray, growing_array

ENTRIES_PER_BLOCK = 2**21
_BLOCKS_PER_THREAD = 4  # that are held at a time
_LARGEST_INT32 = 2**31 - 1
_STAGE = "saving"


class _Held(NamedTuple):
    """A block, and the numbers of its entries among all."""

    block: Delayed
    start: int
    stop: int


def index_type(largest: int) -> np.dtype:
    """Of both the indices and the offsets.

    anndata 0.12 loads them as they are stored, and SciPy fails on a matrix of two types.
    """
    return np.dtype(np.int32 if largest <= _LARGEST_INT32 else np.int64)


def with_one_index_type(value: Any) -> Any:
    """For what anndata is given to write."""
    is_by_columns = is_sparse(value) and value.format == "csc"
    if not is_by_columns or value.indices.dtype == value.indptr.dtype:
        return value
    return sp.csc_matrix((value.data, value.indices, value.indptr), value.shape)


def is_written_sparse(matrix: object) -> bool:
    """Whether `write_sparse` is for it. anndata writes a matrix in memory that is not by rows."""
    if isinstance(matrix, StoredMatrix):
        return matrix.sparse
    if is_dask(matrix):
        return has_sparse_chunks(matrix)
    return is_sparse(matrix) and matrix.format == "csr" and matrix.ndim == 2


def is_saved_packed(matrix: Matrix) -> bool:
    """All are, except what lies unpacked in a file of the user's, since that is quicker to read."""
    stack = stack_of(matrix)
    return stack is None or any(part.is_packed or part.keep_alive for part in stack.parts)


def write_sparse(group: Any, matrix: Matrix, run: Run) -> None:
    n_rows, n_columns = map(int, matrix.shape)
    set_encoding(group, "csr_matrix", "0.1.0", shape=[n_rows, n_columns])
    run = replace(run, stop=Flag())  # a request to stop is met by ending the save
    blocks = unpacked_bands(matrix, run)
    if blocks is None:
        if not _workers_can_copy(matrix, group, run):
            run = replace(run, client=None)
        blocks = _blocks_of(matrix, run)

    executor = Executor(run, _STAGE)
    n_expected = round(n_rows * likely_entries_a_row(matrix))
    dtype = index_type(max(n_columns, n_expected))
    offsets = _write_rows(group, matrix, blocks, dtype, executor)
    if not np.can_cast(index_type(offsets[-1]), dtype):  # there were more than expected
        del group["data"], group["indices"]
        dtype = index_type(offsets[-1])
        _write_rows(group, matrix, blocks, dtype, executor)
    create_array(group, "indptr", offsets.shape, dtype)[:] = offsets


def _write_rows(
    group: Any, matrix: Matrix, blocks: Sequence[Delayed], of_indices: np.dtype, executor: Executor
) -> np.ndarray:
    """The values and their columns. Gives the rows' offsets."""
    is_packed = is_saved_packed(matrix)
    arrays = [
        growing_array(group, "data", matrix.dtype, is_packed),
        growing_array(group, "indices", of_indices, is_packed),
    ]
    lengths = _write_entries(blocks, arrays, executor)
    return np.cumsum(np.concatenate([[0], *lengths]))


def _workers_can_copy(matrix: Matrix, group: Any, run: Run) -> bool:
    """Whether they see both the input and the zarr store that is being written."""
    stack = stack_of(matrix)
    if run.client is None or is_hdf5(group) or stack is None or is_stored_by_columns(matrix):
        return False
    paths = [path_of(group), *(part.path for part in stack.parts)]
    found = run.client.run(_all_exist, paths, on_error="ignore")
    return bool(found) and all(found.values())


def _all_exist(paths: Sequence[Path]) -> bool:
    return all(path.exists() for path in paths)


def _blocks_of(matrix: Matrix, run: Run) -> list[Delayed]:
    """Tasks for the Entries of all rows, from the top."""
    if is_stored_by_columns(matrix) or (is_dask(matrix) and matrix.numblocks[1] > 1):
        matrix = turned(matrix, replace(run, listener=None), _STAGE)
    if is_sparse(matrix):
        entries = Entries.of(matrix)
        spans = _spans(matrix.shape[0], matrix.nnz / max(matrix.shape[0], 1))
        return [constant("rows", entries.take(np.arange(*span))) for span in spans]
    if stack := stack_of(matrix):
        spans = _spans(stack.shape[0], max(part.entries_per_row for part in stack.parts))
        return [task("read-rows", read_compact, rows=stack.stretch(*span)) for span in spans]
    assert is_dask(matrix)
    return [task("read-rows", _computed, chunk=chunk) for chunk in matrix.blocks.ravel()]


def _spans(n_rows: int, entries_per_row: float) -> Iterator[tuple[int, int]]:
    height = how_many_fit(ENTRIES_PER_BLOCK, int(entries_per_row))
    return pairwise([*range(0, n_rows, height), n_rows])


def _computed(chunk: Matrix) -> Entries:
    return Entries.of(sp.csr_array(load(chunk)))


def _write_entries(
    blocks: Sequence[Delayed], arrays: list[GrowingArray], executor: Executor
) -> list[np.ndarray]:
    """Fill the arrays of the values and of the columns. Gives the lengths of each block's rows."""
    run = executor.run
    wave = _BLOCKS_PER_THREAD * run.threads_for_tasks()
    chunk = arrays[0].chunk
    lengths: list[np.ndarray] = []
    held: list[_Held] = []
    n_read = n_written = 0
    for first in range(0, len(blocks), wave):
        kept = executor.keep_in(None, blocks[first : first + wave])
        found = executor.compute([task("lengths", _row_lengths, block) for block in kept], None)
        for block, own in zip(kept, found, strict=True):
            held.append(_Held(block, n_read, n_read + int(own.sum())))
            n_read = held[-1].stop
        lengths += found

        # A task packs whole chunks, so it may reach into the block before its own.
        cuts = [each.stop - each.stop % chunk for each in held]
        if len(lengths) == len(blocks):
            cuts.append(n_read)
        cuts = sorted({n_written, *cuts})
        _write_stretches(held, cuts, arrays, executor)
        n_written = cuts[-1]
        held = [each for each in held if each.stop > n_written]
        if len(blocks) > wave:
            run.report(_STAGE, len(lengths), len(blocks))
    return lengths


def _row_lengths(entries: Entries) -> np.ndarray:
    return np.diff(entries.offsets)


def _write_stretches(
    held: list[_Held], cuts: list[int], arrays: list[GrowingArray], executor: Executor
) -> None:
    packers = [array.grow_to(cuts[-1]) for array in arrays]
    tasks = []
    for start, stop in pairwise(cuts):
        pieces = [
            task("cut", _cut, block, span=slice(max(start - first, 0), stop - first))
            for block, first, last in held
            if first < stop and start < last
        ]
        pieces[-1] = inline(pieces[-1])  # only the end of the block before may have to move
        tasks.append(task("pack", _pack, pieces, packers=packers, start=start))

    def store(index: int, packed: list[Any]) -> None:
        for array, own in zip(arrays, packed, strict=True):
            array.store(cuts[index], own)

    executor.stream(tasks, store, None)


def _cut(entries: Entries, span: slice) -> tuple[np.ndarray, np.ndarray]:
    return entries.values[span], entries.columns[span]


def _pack(pieces: list[tuple[np.ndarray, np.ndarray]], packers: list[Any], start: int) -> list[Any]:
    values, columns = zip(*pieces, strict=True)
    return [
        pack(start, np.concatenate(parts))
        for pack, parts in zip(packers, (values, columns), strict=True)
    ]
