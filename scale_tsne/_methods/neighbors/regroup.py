"""Rows regrouped from the input's blocks into shards of whole buckets."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.storage.shelf import Shelved, fetched

from .buckets import Buckets, Sorted, sort_rows
from .points import Points
from .tiles import Tiles, make_tiles


class Shards(NamedTuple):
    tiles: list[Delayed]
    cuts: np.ndarray  # each shard's first bucket
    sizes: np.ndarray  # of the buckets
    order: np.ndarray  # the row at each place


def regroup(points: Points, buckets: Delayed, executor: Executor, span: tuple[int, int]) -> Shards:
    begin, end = span
    middle = (begin + end) // 2
    tasks = [task("assign", Buckets.assign, buckets, block) for block in points.blocks]
    labels = executor.keep(tasks, (begin, middle), "buckets")
    sizes, order = _sizes_and_order(labels, buckets, executor, middle)

    # Shards are whole buckets, about as large as the blocks.
    rows_before = np.concatenate([[0], np.cumsum(sizes)])
    first_rows = np.unique(rows_before[np.searchsorted(rows_before, points.bounds)])
    cuts = np.searchsorted(rows_before, first_rows)

    tasks = [
        task("sort-block", sort_rows, block, its_labels)
        for block, its_labels in zip(points.blocks, labels, strict=True)
    ]
    blocks = executor.keep(tasks, (middle, middle), "buckets")
    whole_blocks = executor.bundle(blocks)
    shards = []
    for first, last in pairwise(cuts):
        pieces = whole_blocks
        if executor.run.client:  # between workers only a shard's own piece of a block should move
            pieces = [task("split-block", Sorted.between, block, first, last) for block in blocks]
        first_id = int(rows_before[first])
        shards.append(
            task("make-shard", _shard, pieces, buckets, first=first, last=last, first_id=first_id)
        )
    return Shards(executor.keep(shards, (middle, end), "buckets"), cuts, sizes, order)


def _sizes_and_order(
    labels: list[Delayed], buckets: Delayed, executor: Executor, percent: int
) -> tuple[np.ndarray, np.ndarray]:
    """The number of rows in each bucket, and the rows bucket by bucket."""
    counting = task("count-buckets", _count, buckets)
    *block_labels, n_buckets = executor.compute([*labels, counting], (percent, percent))
    bucket_of = np.concatenate(block_labels)
    sizes = np.bincount(bucket_of, minlength=n_buckets)
    return sizes, np.argsort(bucket_of, kind="stable").astype(np.int32)


def _count(buckets: Buckets) -> int:
    return len(buckets.centres)


def _shard(
    blocks: list[Sorted | Shelved[Sorted]], buckets: Buckets, first: int, last: int, first_id: int
) -> Tiles:
    pieces = [fetched(block).between(first, last) for block in blocks]
    rows = np.concatenate([piece.rows for piece in pieces])
    labels = np.concatenate([piece.labels for piece in pieces])
    del pieces
    return make_tiles(rows, labels, buckets.centres, first_id)
