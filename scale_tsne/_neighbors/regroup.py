"""Rows regrouped from the input's blocks into shards of whole buckets."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from .._runtime.executor import Executor, task
from .._storage.shelf import Shelved, fetched
from .buckets import Buckets
from .points import Points
from .tiles import Tiles, make_tiles


class Shards(NamedTuple):
    tiles: list[Delayed]
    cuts: np.ndarray  # each shard's first bucket
    sizes: np.ndarray  # of the buckets
    order: np.ndarray  # the row at each place


class _Sorted(NamedTuple):
    """A block's rows, bucket by bucket."""

    rows: np.ndarray
    labels: np.ndarray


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
    tasks = [task("sort-block", _sort, *pair) for pair in zip(points.blocks, labels, strict=True)]
    blocks, shards = executor.keep(tasks, (middle, middle), "buckets"), []
    for first, last in pairwise(cuts):
        # Between workers only a shard's own piece of each block should move.
        pieces = [task("split-block", _piece, b, first, last) for b in blocks] if executor.run.client else blocks
        shards.append(task("make-shard", _shard, pieces, buckets, first=first, last=last, first_id=int(before[first])))
    return Shards(executor.keep(shards, (middle, span[1]), "buckets"), cuts, sizes, order)


def _count(buckets: Buckets) -> int:
    return len(buckets.centres)


def _sort(block: np.ndarray, labels: np.ndarray) -> _Sorted:
    order = np.argsort(labels, kind="stable")
    return _Sorted(block.take(order, axis=0), labels[order])


def _piece(block: _Sorted, first: int, last: int) -> _Sorted:
    inside = slice(*np.searchsorted(block.labels, np.array([first, last], block.labels.dtype)))
    return _Sorted(block.rows[inside], block.labels[inside])


def _shard(blocks: list[_Sorted | Shelved[_Sorted]], buckets: Buckets, first: int, last: int, first_id: int) -> Tiles:
    pieces = [_piece(fetched(block), first, last) for block in blocks]
    rows, labels = (np.concatenate(side) for side in zip(*pieces, strict=True))
    del pieces
    return make_tiles(rows, labels, buckets.centres, first_id)
