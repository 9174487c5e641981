"""Each group's exact median of each column, from one pass over row blocks.

The blocks are turned, so that a column's values lie together, and kept. A task then takes a strip
of columns from all of them, and sorts each column by group and value.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.matrix.containers import Block, Matrix, as_dense
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.matrix.sizes import entries_a_row, is_dense
from scale_tsne._engine.runtime.estimate import Estimate, usual_entries_a_row
from scale_tsne._engine.runtime.executor import Executor, constant, inline, task
from scale_tsne._engine.storage.shelf import fetched

_ENTRIES_A_TASK = 2**22
_MOST_TASKS = 256  # of either kind, since each strip takes a piece from each run of blocks
_TURNING, _SORTING = (0, 50), (50, 100)  # their parts of the progress bar
_COPIES_TO_TURN = 4  # of a run of blocks, from reading it to keeping it
_BYTES_TO_SORT = 24  # for a value of one column
_BYTES_A_PIECE = 6000  # for its task, in the graph and in Dask's scheduler
_VALUE_BITS = 32
_LOWEST_VALUE = -(2**31)
_ALL_BUT_THE_SIGN = 2**31 - 1

_Summary = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a column's values and the codes of their cells. A sparse column comes without its zeros."""


def group_medians(rows: Rows, codes: np.ndarray, n_groups: int, executor: Executor) -> np.ndarray:
    """NumPy's medians of the float32 values, with a row for each group.

    A cell whose code is -1 is in no group. An empty group gets NaN.
    """
    sizes = np.bincount(codes[codes >= 0], minlength=n_groups)
    if not sizes.any() or not rows.shape[1]:
        return np.full((n_groups, rows.shape[1]), np.nan, np.float32)
    return _summarize_columns(rows, codes, partial(_medians, sizes=sizes), n_groups, executor)


def medians_and_quantiles(
    rows: Rows, codes: np.ndarray, n_groups: int, shares: Sequence[float], executor: Executor
) -> np.ndarray:
    """Of the finite values: each group's medians, then quantiles of all cells. For few columns."""
    dense = [task("densify", as_dense, block) for block in rows.blocks]
    rows = replace(rows, blocks=dense, sparse=False)
    summary = partial(_medians_and_quantiles, n_groups=n_groups, shares=shares)
    return _summarize_columns(rows, codes, summary, n_groups + len(shares), executor)


def _summarize_columns(
    rows: Rows, codes: np.ndarray, summary: _Summary, length: int, executor: Executor
) -> np.ndarray:
    """Each whole column's summary, which has this length, side by side."""
    n_cells, width = rows.shape
    summaries = np.empty((length, width), np.float32)
    n_tasks = _count_tasks(n_cells, width, rows.sparse)
    strips = _even_slices(width, n_tasks)
    runs = [
        task("turn-blocks", _turned, *rows.blocks[some])
        for some in _even_slices(len(rows.blocks), n_tasks)
    ]
    [shared] = executor.keep([constant("groups", codes.astype(np.int32))], (0, 0))
    tasks = [
        task("medians", _summarize_strip, inline(strip), shared, summary=summary)
        for strip in _strips_of(runs, strips, executor)
    ]

    def receive(index: int, of_strip: np.ndarray) -> None:
        summaries[:, strips[index]] = of_strip.T

    executor.stream(tasks, receive, _SORTING, "finding medians")
    return summaries


def estimate_medians(matrix: Matrix, n_groups: int, threads: int, workers: int) -> Estimate:
    """Of `group_medians`, with its result."""
    n_cells, width = matrix.shape
    dense = is_dense(matrix)
    turned = n_cells * (4 * width if dense else 8 * entries_a_row(matrix))
    n_tasks = _count_tasks(n_cells, width, not dense)
    n_strips = max(min(n_tasks, width), 1)

    turning = _COPIES_TO_TURN * turned / n_tasks
    sorting = 2 * turned / n_strips + _BYTES_TO_SORT * n_cells  # a strip's pieces, and their join
    codes = 4 * n_cells
    tasks = min(threads, n_tasks) * max(turning, sorting) + codes
    held = 4 * n_groups * width + 4 * codes
    if workers:
        held += _BYTES_A_PIECE * n_tasks * n_strips
    kept = Estimate.of_kept(turned, workers)
    return Estimate.of_tasks(tasks, workers) + Estimate.of_data(held) + kept


def _count_tasks(n_cells: int, width: int, sparse: bool) -> int:
    n_entries = n_cells * (usual_entries_a_row(width) if sparse else width)
    return int(np.clip(math.ceil(n_entries / _ENTRIES_A_TASK), 1, _MOST_TASKS))


def _even_slices(length: int, most: int) -> list[slice]:
    cuts = np.linspace(0, length, min(most, length) + 1).round().astype(int)
    return [slice(first, last) for first, last in pairwise(cuts.tolist())]


def _turned(*blocks: Block) -> Block:
    """With a row for each column."""
    if sp.issparse(blocks[0]):
        return sp.csr_array(sp.vstack(blocks).T)
    return np.ascontiguousarray(np.vstack(blocks).T)


def _strips_of(runs: list[Delayed], strips: list[slice], executor: Executor) -> list[Delayed]:
    """Reads the runs now. Each task gives a few columns of all cells, as rows."""
    if executor.run.client is None:
        runs = executor.keep(runs, _TURNING, "reading values")
        return [task("join-pieces", _cut_and_join, runs, strip=strip) for strip in strips]
    # Workers move and spill whole results, so there each piece is one.
    pieces = [task("cut-piece", _piece, run, strip=strip) for run in runs for strip in strips]
    pieces = executor.keep(pieces, _TURNING, "reading values")
    step = len(strips)
    return [task("join-pieces", _joined, pieces[at::step]) for at in range(step)]


def _piece(run: Block, strip: slice) -> Block:
    """It is a copy, since a view would keep the whole run in memory, or its file open."""
    return run[strip].copy()


def _cut_and_join(runs: list[Block], strip: slice) -> Block:
    return _joined([_piece(fetched(run), strip) for run in runs])


def _joined(pieces: list[Block]) -> Block:
    return sp.hstack(pieces, format="csr") if sp.issparse(pieces[0]) else np.hstack(pieces)


def _summarize_strip(strip: Block, codes: np.ndarray, summary: _Summary) -> np.ndarray:
    if isinstance(strip, np.ndarray):
        return np.array([summary(values, codes) for values in strip])
    summaries = []
    for first, last in pairwise(strip.indptr):
        cells = strip.indices[first:last]
        summaries.append(summary(strip.data[first:last], codes[cells]))
    return np.array(summaries)


def _medians_and_quantiles(
    values: np.ndarray, codes: np.ndarray, n_groups: int, shares: Sequence[float]
) -> np.ndarray:
    is_known = np.isfinite(values)
    if not is_known.all():
        values, codes = values[is_known], codes[is_known]
    sizes = np.bincount(codes + 1, minlength=n_groups + 1)[1:]
    quantiles = np.quantile(values, shares) if len(values) else np.full(len(shares), np.nan)
    return np.append(_medians(values, codes, sizes), quantiles)


def _medians(values: np.ndarray, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The cells that a group has beyond its given values are zeros."""
    keys = codes.astype(np.int64)
    keys <<= _VALUE_BITS
    keys += _flip_negatives(values.view(np.int32))
    keys.sort()

    lower = _values_at((sizes - 1) // 2, keys, sizes)
    upper = _values_at(sizes // 2, keys, sizes)
    with np.errstate(over="ignore", invalid="ignore"):
        medians = np.where(sizes % 2, lower, (lower + upper) / 2)
    with_nan = codes[np.isnan(values)]
    medians[with_nan[with_nan >= 0]] = np.nan
    medians[sizes == 0] = np.nan
    return medians


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """From the bits of floats to integers in the same order, and back."""
    return bits ^ ((bits >> 31) & _ALL_BUT_THE_SIGN)


def _values_at(ranks: np.ndarray, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each group's value of that rank. Its zeros that have no key follow its negative values."""
    keys_of_zero = np.arange(len(sizes) + 1, dtype=np.int64) << _VALUE_BITS
    starts = keys.searchsorted(keys_of_zero + _LOWEST_VALUE)
    n_zeros = sizes - np.diff(starts)
    n_negative = keys.searchsorted(keys_of_zero[:-1]) - starts[:-1]

    is_past_zeros = ranks >= n_negative + n_zeros
    has_key = (sizes > 0) & (is_past_zeros | (ranks < n_negative))
    places = starts[:-1] + ranks - n_zeros * is_past_zeros
    bits = np.zeros(len(sizes), np.int32)
    bits[has_key] = (keys[places[has_key]] - keys_of_zero[:-1][has_key]).astype(np.int32)
    return _flip_negatives(bits).view(np.float32)
