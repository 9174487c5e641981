"""PCA of row blocks through their covariance. Sums run in the blocks' order, so that neither the
number of threads nor that of workers changes a bit."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.matrix.collecting import collect, pieces
from scale_tsne._engine.matrix.containers import Block, Matrix, as_dense, is_sparse
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.matrix.rows import as_rows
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
_LOGARITHM = 30  # larger values may vary by too little beside their mean for sums in float32

Span = tuple[int, int]


@dataclass(frozen=True)
class Axes:
    """PCs = (x - means) / scales @ loadings."""

    means: np.ndarray
    scales: np.ndarray
    loadings: np.ndarray


@dataclass(frozen=True)
class Saved:
    """The numbered pieces of a PCA in a checkpoint: the covariance so far, the axes, and then runs of PCs."""

    checkpoint: Checkpoint
    origin: Mapping[str, object]

    def has(self, piece: int) -> bool:
        return self.checkpoint.has(f"counts-{piece:08x}")

    def load(self, piece: int) -> dict[str, np.ndarray] | None:
        return self.checkpoint.load(f"counts-{piece:08x}", self.origin)

    def save(self, piece: int, **arrays: np.ndarray) -> None:
        self.checkpoint.save(f"counts-{piece:08x}", self.origin, arrays)


COVARIANCE, AXES, FIRST_PCS = range(3)
UNSAVED = Saved(Checkpoint(), {})


def in_order(executor: Executor, tasks: Sequence[Delayed], span: Span, note: str, size: int) -> Iterator[Any]:
    """The results, of about `size` bytes each, in the tasks' order and with only a few held at a time."""
    run = executor.run
    slots = run.tasks if run.client is None else max(sum(run.client.nthreads().values()), 2)
    wave = max(min(max(slots, 2**26 // size), 32 * slots, 2**31 // size), 1)
    for first in range(0, len(tasks), wave):
        last = min(first + wave, len(tasks))
        start, end = (span[0] + (span[1] - span[0]) * done // len(tasks) for done in (first, last))
        results = executor.compute(tasks[first:last], (start, end), note)[::-1]
        while results:
            yield results.pop()


def principal_axes(
    blocks: Sequence[Delayed],
    bounds: list[int],
    width: int,
    n_comps: int,
    scale: bool,
    executor: Executor,
    span: Span,
    saved: Saved = UNSAVED,
) -> tuple[Axes, np.ndarray]:
    """The axes, and each one's share of the variance."""
    if (found := saved.load(AXES)) is not None:
        return Axes(found["means"], found["scales"], found["loadings"]), found["shares"]
    group, n_rows = max(ELEMENTS_PER_TASK // (bounds[1] * width), 1), bounds[-1]
    tasks = [task("covariance", _moments, *blocks[first : first + group]) for first in range(0, len(blocks), group)]
    means, covariance = _add_moments(tasks, width, executor, span, saved)
    means /= n_rows
    squares = covariance.diagonal() / (n_rows - 1)
    covariance -= np.outer(n_rows * means, means)
    covariance /= n_rows - 1
    scales, variances = np.ones(width), covariance.diagonal().copy()
    if scale:
        varies = variances > 1e-5 * squares  # anything less is rounding
        scales[varies] = np.sqrt(variances[varies])
        covariance /= np.outer(scales, scales)
    total = covariance.trace()
    values, vectors = _leading(covariance, n_comps)
    vectors = vectors[:, ::-1]
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(n_comps)])
    shares = np.maximum(values[::-1], 0) / max(total, np.finfo(float).tiny)
    axes = Axes(means, scales, np.ascontiguousarray(vectors, np.float32))
    saved.save(AXES, shares=shares, **vars(axes))
    return axes, shares


def project(
    blocks: Sequence[Delayed], bounds: list[int], axes: Axes, executor: Executor, span: Span, saved: Saved = UNSAVED
) -> Matrix:
    """The PCs, as `collect` gives them."""
    weights = axes.loadings / axes.scales[:, None]
    shared = constant("loadings", (weights, (axes.means[:, None] * weights).sum(axis=0)))
    step = 1 if saved.checkpoint.folder is None else -(-len(blocks) // MAX_PIECES)
    runs = dict(enumerate((blocks[first : first + step] for first in range(0, len(blocks), step)), FIRST_PCS))
    missing = [piece for piece in runs if not saved.has(piece)]
    tasks = [task("project", _project, block, shared) for piece in missing for block in runs[piece]]
    results = in_order(executor, tasks, span, "projecting", 4 * bounds[1] * weights.shape[1])

    def parts() -> Iterator[np.ndarray]:
        for piece, run in runs.items():
            if (found := saved.load(piece)) is None:
                found = {"pcs": np.concatenate(list(islice(results, len(run))))}
                saved.save(piece, **found)
            yield found["pcs"]

    return collect(parts(), (bounds[-1], weights.shape[1]), executor.run)


def variances(pcs: Matrix) -> np.ndarray:
    """Of centred columns."""
    squares = [np.square(piece, dtype=np.float64).sum(axis=0) for _, piece in pieces(pcs)]
    return np.sum(squares, axis=0) / (pcs.shape[0] - 1)


def default_pca(matrix: Matrix, genes: np.ndarray, n_comps: int, run: Run) -> Matrix:
    """What scanpy.pp.pca gives for these columns of X: by scanpy itself, unless X is lazy and large."""
    rows, executor = as_rows(matrix, "X", run, "counts"), Executor(run, "counts")
    blocks = rows.each("take-genes", _finite_columns, genes=genes)
    if rows.lazy and rows.shape[0] * len(genes) > MAX_LOADED and len(genes) <= MAX_GENES:
        axes, _ = principal_axes(blocks, rows.bounds, len(genes), n_comps, False, executor, (0, 70))
        return project(blocks, rows.bounds, axes, executor, (70, 100))

    import scanpy

    parts, room = [], (budget(run) - int(PROCESS)) // 4
    for part in in_order(executor, blocks, (0, 30), "reading X", 2**26):
        parts.append(part)
        room -= 2 * part.data.nbytes if rows.sparse else part.nbytes
        if rows.lazy and room < 0:
            raise InputError(
                f"X has {len(genes)} variables and no PCs, and is too large to load for a PCA. "
                "Use `pp.pca_from_counts` for raw counts, or mark the genes to use in var['highly_variable']."
            )
    whole = sp.csr_matrix(sp.vstack(parts, format="csr")) if rows.sparse else np.concatenate(parts)
    parts.clear()
    lowest, highest = whole.min(axis=0), whole.max(axis=0)
    if not (highest - lowest).max():
        raise InputError("X is constant: all its rows are the same. Choose another matrix with `use_rep`.")
    run.report("counts", 30, 100, note="PCA")
    pcs = np.asarray(scanpy.pp.pca(whole, n_comps=n_comps), np.float32)
    run.report("counts", 100, 100, note="PCA")
    return pcs


def _add_moments(
    tasks: Sequence[Delayed], width: int, executor: Executor, span: Span, saved: Saved
) -> tuple[np.ndarray, np.ndarray]:
    state = saved.load(COVARIANCE) or {
        "done": np.array(0),
        "sums": np.zeros(width),
        "products": np.zeros((width, width)),
    }
    last_saved = time.monotonic()
    try:
        for sums, products in in_order(executor, tasks[int(state["done"]) :], span, "covariance", 8 * width**2):
            for key, addend in (("sums", sums), ("products", products), ("done", 1)):
                state[key] += addend
            if time.monotonic() - last_saved >= saved.checkpoint.interval:
                saved.save(COVARIANCE, **state)
                last_saved = time.monotonic()
    except Stopped:  # it is raised between two additions, unlike KeyboardInterrupt
        saved.save(COVARIANCE, **state)
        raise
    return state["sums"], state["products"]


def _finite_columns(block: Block, genes: np.ndarray, first_row: int) -> Block:
    block = block if len(genes) == block.shape[1] else block[:, genes]
    if error := not_finite(block, "X", first_row, genes):
        raise error
    return block


def _moments(*blocks: Block) -> tuple[np.ndarray, np.ndarray]:
    """The column sums, and X'X, of which only the upper triangle counts."""
    from .products import sparse_moments

    if is_sparse(blocks[0]) and max(np.abs(sp.csr_array(block).data).max(initial=0) for block in blocks) < _LOGARITHM:
        return sparse_moments([sp.csr_array(block) for block in blocks])
    sums, products = np.zeros(width := blocks[0].shape[1]), np.zeros((width, width))
    for exact in (as_dense(block).astype(np.float64) for block in blocks):
        sums += exact.sum(axis=0)
        products += exact.T @ exact
    return sums, products


def _leading(covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rising eigenvalues and their vectors, from the upper triangle."""
    from scipy.linalg import blas, eigh
    from scipy.sparse.linalg import LinearOperator, eigsh
    from threadpoolctl import threadpool_limits

    width, product = len(covariance), partial(blas.dsymv, 1.0, covariance.T, lower=True)
    with threadpool_limits(1):  # the last digits depend on the threads
        if width < 20 * count + 500 or not covariance.trace():
            return eigh(covariance.T, lower=True, subset_by_index=(width - count, width - 1), overwrite_a=True)
        start = np.random.default_rng(0).normal(size=width)
        return eigsh(LinearOperator(covariance.shape, product, dtype=float), count, which="LA", v0=start, tol=1e-10)


def _project(block: Block, shared: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    weights, centre = shared
    return (block @ (weights.astype(np.float32) if sp.issparse(block) else weights) - centre).astype(np.float32)
