"""The rows that are searched.

They are read once, checked, made Euclidean where the metric allows, and rid of copies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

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
from .survey import Survey, look_at_spread, squares_safely, survey_block

NARROW = 1024  # columns; up to here sparse rows are made dense, and buckets search well
ANGULAR_METRICS = ("cosine", "correlation")  # dense rows are made unit vectors for these
# By these, one column or one cell of large values rules all distances.
_SCALE_SENSITIVE_METRICS = (
    "euclidean",
    "sqeuclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "braycurtis",
)
_RESCALED_EXPONENT = 10  # extreme values are scaled until the largest is about 2 to this


@dataclass(frozen=True)
class Points:
    blocks: list[Delayed]
    bounds: np.ndarray
    width: int
    sparse: bool
    scale: float = 1.0
    """The factor by which the values were multiplied."""

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def take(self, rows: np.ndarray) -> Delayed:
        """A task that stacks these rows, which ascend."""
        return task("stack-rows", stack_points, self.subset(rows).blocks)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Ascending row numbers, which do not depend on the blocks."""
        rng = np.random.default_rng(seed)
        return np.sort(rng.choice(len(self), min(count, len(self)), replace=False))

    def subset(self, rows: np.ndarray) -> Self:
        """These rows, which ascend."""
        cuts = np.searchsorted(rows, self.bounds)
        blocks = []
        for at, (first, last) in enumerate(pairwise(cuts)):
            if last > first:
                within = rows[first:last] - self.bounds[at]
                blocks.append(task("pick-rows", _pick, self.blocks[at], rows=within))
        return replace(self, blocks=blocks, bounds=np.unique(cuts))


class _Inspection(NamedTuple):
    """Of one block."""

    survey: Survey
    hashes: np.ndarray
    n_directionless: int


def read_points(
    rows: Rows,
    metric: str,
    executor: Executor,
    *,
    dense: bool,
    scale: float | None = None,
    first_look: bool = False,
) -> tuple[Points, np.ndarray]:
    """The points, held where they will be searched, and a hash of each row."""
    blocks = _read_blocks(rows, metric, dense, executor)
    angular = metric in ANGULAR_METRICS and dense
    tasks = [
        task("survey", _inspect, block, angular=angular, name=rows.name, first_row=first)
        for block, first in zip(blocks, rows.bounds[:-1], strict=True)
    ]
    inspections: list[_Inspection] = executor.compute(tasks, (70, 95))
    surveys = [each.survey for each in inspections]
    for survey in surveys:
        if survey.error:
            raise survey.error
    n_directionless = sum(each.n_directionless for each in inspections)
    if n_directionless:
        kind = "all zero" if metric == "cosine" else "constant"
        warn(
            f"{n_directionless} rows of {rows.name} are {kind}, so have no {metric} distance. "
            "They are placed together."
        )
    if (first_look or rows.on_squares) and metric in _SCALE_SENSITIVE_METRICS:
        look_at_spread(rows, surveys, of_cells=first_look)

    if scale is None:
        scale = _safe_scale(max(survey.largest for survey in surveys), metric)
    if scale != 1:
        tasks = [task("rescale", _rescale, block, scale=scale) for block in blocks]
        blocks = executor.keep(tasks, (95, 95))
    width = rows.shape[1] + 1 if angular else rows.shape[1]  # see `_unit_vectors`
    points = Points(blocks, np.array(rows.bounds), width, sparse=not dense, scale=scale)
    return points, np.concatenate([each.hashes for each in inspections])


def _read_blocks(rows: Rows, metric: str, dense: bool, executor: Executor) -> list[Delayed]:
    """The prepared blocks. If the rows' own hashes are wanted, they come from the same reading."""
    preparing = [
        task("prepare-rows", _prepare, block, metric=metric, dense=dense) for block in rows.blocks
    ]
    if not rows.on_hashes:
        return executor.keep(preparing, (0, 70), "reading")
    hashing = [task("hash-rows", hash_block, block) for block in rows.blocks]
    kept = executor.keep([*preparing, *hashing], (0, 70), "reading")
    fetching = [task("fetch", Hashes._make, hashes) for hashes in kept[len(preparing) :]]
    rows.on_hashes(executor.compute(fetching, (70, 70)))
    return kept[: len(preparing)]


def _safe_scale(largest: float, metric: str) -> float:
    """A power of two that keeps the values' squares in the range of float32."""
    if metric not in BUCKET_METRICS or largest == 0 or squares_safely(largest):
        return 1.0
    return 2.0 ** (_RESCALED_EXPONENT - int(np.log2(largest)))


def distinct_rows(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The first row of each set of identical rows, and each row's set; or None if all differ."""
    ordered = np.sort(hashes)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if not len(repeated):
        return None
    # Only the rows that have copies are sorted with their numbers, since that is slow.
    is_repeated = repeated.take(np.searchsorted(repeated, hashes), mode="clip") == hashes
    copies = np.flatnonzero(is_repeated)
    _, first, inverse = np.unique(hashes[copies], return_index=True, return_inverse=True)
    originals = copies[first[inverse]]
    is_first = ~is_repeated
    is_first[originals] = True
    sets = np.cumsum(is_first, dtype=np.int32) - 1
    sets[copies] = sets[originals]
    return np.flatnonzero(is_first).astype(np.int32), sets


def stack_points(blocks: Sequence[Block | Shelved[Block]]) -> Block:
    loaded = [fetched(block) for block in blocks]
    return sp.vstack(loaded, format="csr") if sp.issparse(loaded[0]) else np.concatenate(loaded)


def _pick(block: Block, rows: np.ndarray) -> Block:
    return block if len(rows) == block.shape[0] else block[rows]


def _rescale(block: Block, scale: float) -> Block:
    return (block.astype(np.float64) * scale).astype(np.float32)


def _prepare(block: Block, metric: str, dense: bool) -> Block:
    if dense:
        block = as_dense(block)
        return _unit_vectors(block, metric) if metric in ANGULAR_METRICS else block
    block = sp.csr_array(block)
    return _sparse_unit_vectors(block) if metric == "cosine" else block


def _unit_vectors(block: np.ndarray, metric: str) -> np.ndarray:
    """With one more column: rows with no direction point along it, at right angles to others."""
    if not np.isfinite(block).all():
        return np.pad(block, ((0, 0), (0, 1)))  # left as it is, for the survey to find
    exact = block.astype(np.float64)
    if metric == "correlation":
        exact -= exact.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(exact, axis=1, keepdims=True)
    return np.hstack([exact / np.where(norms, norms, 1), norms == 0], dtype=np.float32)


def _sparse_unit_vectors(block: sp.csr_array) -> sp.csr_array:
    norms = np.sqrt(block.astype(np.float64).power(2).sum(axis=1))[:, None]
    if not np.isfinite(norms).all():
        return block  # for the survey to find
    return sp.csr_array(block / np.where(norms, norms, 1), dtype=np.float32)


def _inspect(block: Block, angular: bool, name: str, first_row: int) -> _Inspection:
    survey = survey_block(block, name, first_row)
    n_directionless = int(block[:, -1].sum()) if angular else 0
    return _Inspection(survey, row_hashes(block), n_directionless)
