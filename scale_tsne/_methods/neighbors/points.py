"""The rows that are searched: read once, checked, made Euclidean where the metric allows, and without copies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.matrix.containers import Block, as_dense
from scale_tsne._engine.matrix.hashing import Hashes, hash_block
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.storage.shelf import Shelved, fetched
from scale_tsne._errors import warn
from scale_tsne._options.maps import BUCKET_METRICS

from .row_hashes import row_hashes
from .survey import Survey, survey_block, warn_of_dominance

NARROW = 1024  # columns; up to here sparse rows are made dense, and buckets search well


@dataclass(frozen=True)
class Points:
    blocks: list[Delayed]
    bounds: np.ndarray
    width: int
    sparse: bool
    scale: float = 1.0

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def take(self, rows: np.ndarray) -> Delayed:
        """A task that stacks these rows, which ascend."""
        return task("stack-rows", stack, self.subset(rows).blocks)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Ascending row numbers, which do not depend on the blocks."""
        return np.sort(np.random.default_rng(seed).choice(len(self), min(count, len(self)), replace=False))

    def subset(self, rows: np.ndarray) -> Self:
        cuts = np.searchsorted(rows, self.bounds)
        blocks = [
            task("pick-rows", _pick, block, rows=rows[first:last] - offset)
            for block, offset, (first, last) in zip(self.blocks, self.bounds, pairwise(cuts), strict=False)
            if last > first
        ]
        return replace(self, blocks=blocks, bounds=np.unique(cuts))


def read_points(
    rows: Rows, metric: str, executor: Executor, *, dense: bool, scale: float | None = None, first_look: bool = False
) -> tuple[Points, np.ndarray]:
    """The points, held where they will be searched, and a hash of each row."""
    blocks = [task("prepare-rows", _prepare, block, metric=metric, dense=dense) for block in rows.blocks]
    hashed = [task("hash-rows", hash_block, block) for block in rows.blocks if rows.on_hashes]
    kept = executor.keep([*blocks, *hashed], (0, 70), "reading")
    blocks = kept[: len(blocks)]
    if rows.on_hashes:
        rows.on_hashes(executor.compute([task("fetch", Hashes._make, each) for each in kept[len(blocks) :]], (70, 70)))
    angular = metric in ("cosine", "correlation") and dense
    tasks = [
        task("survey", _survey, block, angular=angular, name=rows.name, first_row=first)
        for block, first in zip(blocks, rows.bounds, strict=False)
    ]
    surveys, hashes, directionless = zip(*executor.compute(tasks, (70, 95)), strict=True)
    for survey in surveys:
        if survey.error:
            raise survey.error
    if count := sum(directionless):
        kind = "all zero" if metric == "cosine" else "constant"
        warn(f"{count} rows of {rows.name} are {kind}, so have no {metric} distance. They are placed together.")
    if first_look and metric in ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski"):
        warn_of_dominance(rows, surveys)
    if scale is None:  # squares of very large or very small numbers would leave the range of float32
        largest = max(survey.largest for survey in surveys)
        extreme = metric in BUCKET_METRICS and largest and not 2.0**-20 < largest < 2.0**40
        scale = 2.0 ** (10 - int(np.log2(largest))) if extreme else 1.0
    if scale != 1:
        blocks = executor.keep([task("rescale", _rescale, block, scale=scale) for block in blocks], (95, 95))
    points = Points(blocks, np.array(rows.bounds), rows.shape[1] + angular, not dense, scale)
    return points, np.concatenate(hashes)


def distinct_rows(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The first row of each set of identical rows, and each row's set; or None if all differ."""
    ordered = np.sort(hashes)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if not len(repeated):
        return None
    copies = np.flatnonzero(repeated.take(np.searchsorted(repeated, hashes), mode="clip") == hashes)
    _, first, inverse = np.unique(hashes[copies], return_index=True, return_inverse=True)
    originals, is_first = copies[first[inverse]], np.ones(len(hashes), bool)
    is_first[copies] = copies == originals
    sets = np.cumsum(is_first, dtype=np.int32) - 1
    sets[copies] = sets[originals]
    return np.flatnonzero(is_first).astype(np.int32), sets


def stack(blocks: Sequence[Block | Shelved[Block]]) -> Block:
    loaded = [fetched(block) for block in blocks]
    return sp.vstack(loaded, format="csr") if sp.issparse(loaded[0]) else np.concatenate(loaded)


def _pick(block: Block, rows: np.ndarray) -> Block:
    return block if len(rows) == block.shape[0] else block[rows]


def _rescale(block: Block, scale: float) -> Block:
    return (block.astype(np.float64) * scale).astype(np.float32)


def _prepare(block: Block, metric: str, dense: bool) -> Block:
    if not dense:
        block = sp.csr_array(block)
        norms = np.sqrt(block.astype(np.float64).power(2).sum(axis=1))[:, None] if metric == "cosine" else np.nan
        return sp.csr_array(block / np.where(norms, norms, 1), dtype=np.float32) if np.isfinite(norms).all() else block
    block = as_dense(block)
    if metric not in ("cosine", "correlation"):
        return block
    if not np.isfinite(block).all():
        return np.pad(block, ((0, 0), (0, 1)))  # left as it is, for the survey to find
    exact = block.astype(np.float64)
    if metric == "correlation":
        exact -= exact.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(exact, axis=1, keepdims=True)
    # Rows with no direction point along an axis of their own, at right angles to all others.
    return np.hstack([exact / np.where(norms, norms, 1), norms == 0], dtype=np.float32)


def _survey(block: Block, angular: bool, name: str, first_row: int) -> tuple[Survey, np.ndarray, int]:
    return survey_block(block, name, first_row), row_hashes(block), int(block[:, -1].sum() if angular else 0)
