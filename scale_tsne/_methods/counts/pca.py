"""PCA of row blocks through their covariance.

Sums run in the blocks' order, so that neither the number of threads nor that of workers changes a
bit.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.matrix.collecting import collect, pieces
from scale_tsne._engine.matrix.containers import Block, Matrix, as_dense, is_sparse
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.matrix.rows import Rows, as_rows
from scale_tsne._engine.matrix.spread import OnSquares, column_squares, spread_of
from scale_tsne._engine.runtime.estimate import PROCESS
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._errors import InputError, Stopped
from scale_tsne._options.counts import MAX_GENES

MAX_LOADED = 2**27  # rows times columns of a lazy X that is simply loaded for scanpy's PCA
ELEMENTS_PER_TASK = 2**25
MAX_PIECES = 64  # of the PCs, in a checkpoint
WAVE_BYTES = 2**26  # of the results that `in_order` computes together, as a rule
_MOST_WAVE_BYTES = 2**31
_MOST_WAVE_TASKS_A_THREAD = 32
# Larger values may vary by too little beside their mean for sums in float32.
_LARGEST_LOGARITHM = 30

Span = tuple[int, int]
"""A part of a progress bar, in percent."""


@dataclass(frozen=True)
class Axes:
    """PCs = (x - means) / scales @ loadings."""

    means: np.ndarray
    scales: np.ndarray
    loadings: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """Of the PCs: the lengths of the loadings, which are perpendicular."""
        lengths = np.linalg.norm(self.loadings, axis=0)
        return np.where(lengths, lengths, 1)


class Moments(NamedTuple):
    n_rows: int
    means: np.ndarray
    covariance: np.ndarray
    """Only its upper triangle counts."""


FindAxes = Callable[[Moments, int], tuple[Axes, np.ndarray]]
"""That many axes, and each one's share of the variance. It may overwrite the covariance."""


@dataclass(frozen=True)
class Saved:
    """A PCA's numbered pieces in a checkpoint: the covariance so far, the axes, and runs of PCs."""

    checkpoint: Checkpoint
    origin: Mapping[str, object]

    def has(self, piece: int) -> bool:
        return self.checkpoint.has(self._name(piece))

    def load(self, piece: int) -> dict[str, np.ndarray] | None:
        return self.checkpoint.load(self._name(piece), self.origin)

    def save(self, piece: int, **arrays: np.ndarray) -> None:
        self.checkpoint.save(self._name(piece), self.origin, arrays)

    @staticmethod
    def _name(piece: int) -> str:
        return f"counts-{piece:08x}"


COVARIANCE, AXES, FIRST_PCS = range(3)
UNSAVED = Saved(Checkpoint(), {})


def results_in_order(
    executor: Executor, tasks: Sequence[Delayed], span: Span, note: str, result_bytes: int
) -> Iterator[Any]:
    """The results in the tasks' order. They are computed in waves, so that only a few are held."""

    def percent(done: int) -> int:
        start, end = span
        return start + (end - start) * done // len(tasks)

    wave = tasks_a_wave(executor.run.threads_for_tasks(), result_bytes)
    if executor.run.client is not None:
        yield from executor.from_workers(tasks, span, note, wave, result_bytes)
        return
    for first in range(0, len(tasks), wave):
        last = min(first + wave, len(tasks))
        results = executor.compute(tasks[first:last], (percent(first), percent(last)), note)
        results.reverse()
        while results:  # each is let go as it is handed on
            yield results.pop()


def tasks_a_wave(threads: int, result_bytes: int) -> int:
    """Enough to keep all threads busy, if their results fit."""
    wanted = max(threads, WAVE_BYTES // result_bytes)
    allowed = min(_MOST_WAVE_TASKS_A_THREAD * threads, _MOST_WAVE_BYTES // result_bytes)
    return max(min(wanted, allowed), 1)


def principal_axes(
    blocks: Sequence[Delayed],
    bounds: list[int],
    width: int,
    n_comps: int,
    find_axes: FindAxes,
    executor: Executor,
    span: Span,
    saved: Saved = UNSAVED,
    on_squares: OnSquares | None = None,
) -> tuple[Axes, np.ndarray]:
    """The axes, and each one's share of the variance."""
    if (found := saved.load(AXES)) is not None:
        return Axes(found["means"], found["scales"], found["loadings"]), found["shares"]

    rows_a_block, n_rows = bounds[1], bounds[-1]
    blocks_a_task = max(ELEMENTS_PER_TASK // (rows_a_block * width), 1)
    tasks = [
        task("covariance", _moments, *blocks[first : first + blocks_a_task])
        for first in range(0, len(blocks), blocks_a_task)
    ]
    sums, products = _add_moments(tasks, width, executor, span, saved)
    means = sums / n_rows
    covariance = products  # in place, since it is large
    covariance -= np.outer(n_rows * means, means)
    if on_squares:
        on_squares(covariance.diagonal())
    covariance /= n_rows - 1

    axes, shares = find_axes(Moments(n_rows, means, covariance), n_comps)
    saved.save(AXES, shares=shares, **vars(axes))
    return axes, shares


def plain_axes(moments: Moments, n_comps: int, scale: bool = False) -> tuple[Axes, np.ndarray]:
    """scanpy's. With `scale`, each column first gets a variance of 1."""
    _, means, covariance = moments
    scales = np.ones(len(means))
    if scale:
        variances = covariance.diagonal()
        varies = variances > 1e-5 * np.square(means)  # anything less is rounding
        scales[varies] = np.sqrt(variances[varies])
        covariance /= np.outer(scales, scales)
    loadings, _, shares = leading_axes(covariance, n_comps)
    return Axes(means, scales, loadings), shares


def _add_moments(
    tasks: Sequence[Delayed], width: int, executor: Executor, span: Span, saved: Saved
) -> tuple[np.ndarray, np.ndarray]:
    """The sums of the tasks' `_moments`, going on from those in the checkpoint."""
    state = saved.load(COVARIANCE)
    if state is None:
        state = {"done": np.array(0), "sums": np.zeros(width), "products": np.zeros((width, width))}
    remaining = tasks[int(state["done"]) :]
    last_saved = time.monotonic()
    try:
        for sums, products in results_in_order(
            executor, remaining, span, "covariance", 8 * width**2
        ):
            state["sums"] += sums
            state["products"] += products
            state["done"] += 1
            if time.monotonic() - last_saved >= saved.checkpoint.interval:
                saved.save(COVARIANCE, **state)
                last_saved = time.monotonic()
    except Stopped:  # it is raised between two additions, unlike KeyboardInterrupt
        saved.save(COVARIANCE, **state)
        raise
    return state["sums"], state["products"]


def _moments(*blocks: Block) -> tuple[np.ndarray, np.ndarray]:
    """The column sums, and X'X, of which only the upper triangle counts."""
    from .products import sparse_moments

    if is_sparse(blocks[0]):
        sparse = [sp.csr_array(block) for block in blocks]
        largest = max(np.abs(block.data).max(initial=0) for block in sparse)
        if largest < _LARGEST_LOGARITHM:
            return sparse_moments(sparse)
    width = blocks[0].shape[1]
    sums = np.zeros(width)
    products = np.zeros((width, width))
    for block in blocks:
        exact = as_dense(block).astype(np.float64)
        sums += exact.sum(axis=0)
        products += exact.T @ exact
    return sums, products


def leading_axes(covariance: np.ndarray, n_comps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The loadings, of which a PC's largest is positive; each PC's variance; and its share."""
    total_variance = max(covariance.trace(), np.finfo(float).tiny)
    values, vectors = _leading_eigenpairs(covariance, n_comps)
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(n_comps)]
    loadings = np.ascontiguousarray(vectors * np.sign(largest), np.float32)
    return loadings, values, values / total_variance


def _leading_eigenpairs(covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rising eigenvalues and their vectors, from the upper triangle. It may be overwritten."""
    from scipy.linalg import blas, eigh
    from scipy.sparse.linalg import LinearOperator, eigsh
    from threadpoolctl import threadpool_limits

    width = len(covariance)
    is_small = width < 20 * count + 500  # Lanczos pays only for a few vectors of many
    with threadpool_limits(1):  # the last digits depend on the threads
        if is_small or not covariance.trace():
            wanted = width - count, width - 1
            return eigh(covariance.T, lower=True, subset_by_index=wanted, overwrite_a=True)
        multiply = partial(blas.dsymv, 1.0, covariance.T, lower=True)
        operator = LinearOperator(covariance.shape, multiply, dtype=float)
        start = np.random.default_rng(0).normal(size=width)
        return eigsh(operator, count, which="LA", v0=start, tol=1e-10)


def to_pcs(
    blocks: Sequence[Delayed],
    bounds: list[int],
    axes: Axes,
    executor: Executor,
    span: Span,
    saved: Saved = UNSAVED,
) -> Matrix:
    """The PCs, as `collect` gives them."""
    rows_a_block, n_rows = bounds[1], bounds[-1]
    n_comps = axes.loadings.shape[1]
    weights = axes.loadings / axes.scales[:, None]
    centre = (axes.means[:, None] * weights).sum(axis=0)
    shared = constant("loadings", (weights, centre))

    step = 1 if saved.checkpoint.folder is None else math.ceil(len(blocks) / MAX_PIECES)
    runs = [blocks[first : first + step] for first in range(0, len(blocks), step)]
    tasks = []
    for piece, run in enumerate(runs, FIRST_PCS):
        if not saved.has(piece):
            tasks += [task("project", _project, block, shared) for block in run]
    results = results_in_order(executor, tasks, span, "projecting", 4 * rows_a_block * n_comps)

    def parts() -> Iterator[np.ndarray]:
        for piece, run in enumerate(runs, FIRST_PCS):
            found = saved.load(piece)
            if found is None:
                found = {"pcs": np.concatenate(list(islice(results, len(run))))}
                saved.save(piece, **found)
            yield found["pcs"]

    return collect(parts(), (n_rows, n_comps), executor.run)


def _project(block: Block, shared: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    weights, centre = shared
    if sp.issparse(block):
        weights = weights.astype(np.float32)
    return (block @ weights - centre).astype(np.float32)


def variances(pcs: Matrix) -> np.ndarray:
    """Of centred columns."""
    squares = [np.square(piece, dtype=np.float64).sum(axis=0) for _, piece in pieces(pcs)]
    return np.sum(squares, axis=0) / (pcs.shape[0] - 1)


def default_pca(
    matrix: Matrix, genes: np.ndarray, n_comps: int, run: Run, on_squares: OnSquares | None = None
) -> Matrix:
    """What scanpy.pp.pca gives for these columns of X: by scanpy, unless X is lazy and large."""
    rows = as_rows(matrix, "X", run, "counts")
    executor = Executor(run, "counts")
    blocks = rows.each("take-genes", _finite_columns, genes=genes)
    width = len(genes)
    is_large = rows.shape[0] * width > MAX_LOADED
    if rows.lazy and is_large and width <= MAX_GENES:
        axes, _ = principal_axes(
            blocks,
            rows.bounds,
            width,
            n_comps,
            plain_axes,
            executor,
            span=(0, 70),
            on_squares=on_squares,
        )
        return to_pcs(blocks, rows.bounds, axes, executor, (70, 100))

    import scanpy

    whole = _load_whole(rows, blocks, width, executor)
    ranges = whole.max(axis=0) - whole.min(axis=0)
    if not ranges.max():
        raise InputError(
            "X is constant: all its rows are the same. Choose another matrix with `use_rep`."
        )
    if on_squares:
        spreads = [spread_of(whole[first:last]) for first, last in pairwise(rows.bounds)]
        on_squares(column_squares(spreads))
    run.report("counts", 30, 100, note="PCA")
    pcs = np.asarray(scanpy.pp.pca(whole, n_comps=n_comps), np.float32)
    run.report("counts", 100, 100, note="PCA")
    return pcs


def _finite_columns(block: Block, genes: np.ndarray, first_row: int) -> Block:
    if len(genes) != block.shape[1]:
        block = block[:, genes]
    if error := not_finite(block, "X", first_row, genes):
        raise error
    return block


def _load_whole(
    rows: Rows, blocks: Sequence[Delayed], width: int, executor: Executor
) -> np.ndarray | sp.csr_matrix:
    """These blocks of the rows as one matrix. Lazy ones may take a quarter of the free budget."""
    room = (budget(executor.run) - int(PROCESS)) // 4
    parts = []
    for part in results_in_order(executor, blocks, (0, 30), "reading X", WAVE_BYTES):
        parts.append(part)
        room -= 2 * part.data.nbytes if rows.sparse else part.nbytes
        if rows.lazy and room < 0:
            raise InputError(
                f"X has {width} variables and no PCs, and is too large to load for a PCA. "
                "Use `pp.pca_from_counts` for raw counts, "
                "or mark the genes to use in var['highly_variable']."
            )
    if rows.sparse:
        return sp.csr_matrix(sp.vstack(parts, format="csr"))
    return np.concatenate(parts)
