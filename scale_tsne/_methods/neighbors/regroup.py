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
    middle = sum(span) // 2
    tasks = [task("assign", Buckets.assign, buckets, block) for block in points.blocks]
    labels = executor.keep(tasks, (span[0], middle), "buckets")
    *gathered, n_buckets = executor.compute([*labels, task("count-buckets", _count, buckets)], (middle, middle))
    label = np.concatenate(gathered)
    sizes, order = np.bincount(label, minlength=n_buckets), np.argsort(label, kind="stable").astype(np.int32)
    del gathered, label
    before = np.concatenate([[0], np.cumsum(sizes)])
    # Shards are whole buckets, about as large as the blocks.
    cuts = np.searchsorted(before, np.unique(before[np.searchsorted(before, points.bounds)]))
    tasks = [task("sort-block", sort_rows, *pair) for pair in zip(points.blocks, labels, strict=True)]
    blocks, shards = executor.keep(tasks, (middle, middle), "buckets"), []
    whole = executor.bundle(blocks)
    for first, last in pairwise(cuts):
        # Between workers only a shard's own piece of each block should move.
        pieces = [task("split-block", Sorted.between, b, first, last) for b in blocks] if executor.run.client else whole
        shards.append(task("make-shard", _shard, pieces, buckets, first=first, last=last, first_id=int(before[first])))
    return Shards(executor.keep(shards, (middle, span[1]), "buckets"), cuts, sizes, order)


def _count(buckets: Buckets) -> int:
    return len(buckets.centres)


def _shard(blocks: list[Sorted | Shelved[Sorted]], buckets: Buckets, first: int, last: int, first_id: int) -> Tiles:
    pieces = [fetched(block).between(first, last) for block in blocks]
    rows, labels = (np.concatenate(side) for side in zip(*pieces, strict=True))
    del pieces
    return make_tiles(rows, labels, buckets.centres, first_id)
