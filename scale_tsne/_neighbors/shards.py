"""The bucket search as Dask tasks: regroup the rows into shards, choose the probes, and scan shard by shard."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from .._errors import warn
from .._runtime.executor import Executor, task
from .._runtime.jit.compiling import COMPILING
from .._runtime.jit.lanes import aligned_empty
from .buckets import SAMPLE_PER_BUCKET, Buckets, bucket_count, train_buckets
from .found import Found
from .points import Points
from .scan import NONE, TILE, Tiles, make_tiles, scan, scan_must_compile, tile_starts

MEAN_RECALL, LOW_RECALL = 0.95, 0.7  # the aims for the mean over cells, and for their 5th percentile
MAX_PROBES = 100
_RECALL_SAMPLE = 384
_PART_WORK = 1e10  # multiplications in one task: under a second, so that an interrupt need not wait


class _Shards(NamedTuple):
    tiles: list[Delayed]
    cuts: np.ndarray  # each shard's first bucket
    sizes: np.ndarray  # of the buckets
    order: np.ndarray  # the row at each place


def least_probes(n: int) -> int:
    """With fewer, noise is drawn as one island for each bucket, whatever the recall says."""
    return 12 if n < 200_000 else 20


def search_buckets(points: Points, queries: Points | None, k: int, seed: int, executor: Executor, exact: bool) -> Found:
    """The k nearest points of each query, or of each point itself. It releases the blocks of both."""
    n, count = len(points), bucket_count(len(points))
    training = points.take(points.sample(SAMPLE_PER_BUCKET * count, seed))
    note = COMPILING if scan_must_compile() else "buckets"
    (buckets,) = executor.keep([task("train-buckets", train_buckets, training, count=count, seed=seed)], (0, 3), note)
    checked = points.sample(_RECALL_SAMPLE, seed + 1)
    (checked_rows,) = executor.keep([points.take(checked)], (3, 3), "buckets")
    shards = _regroup(points, buckets, executor, (3, 10))
    asking = shards if queries is None else _regroup(queries, buckets, executor, (10, 10))

    n_buckets, recall = len(shards.sizes), 1.0
    probes: list[Delayed | None] = [None] * len(asking.tiles)
    wanted, n_probes = [shards.sizes > 0] * len(asking.tiles), n_buckets
    if not exact and n_buckets > least_probes(n):
        (buckets,) = executor.keep([task("drop-empty", Buckets.occupied, buckets, sizes=shards.sizes)], (10, 10))
        n_probes, recall = _choose_probes(shards, buckets, checked, checked_rows, k, executor)
        tasks = [task("choose-probes", _probe, tiles, buckets, count=n_probes) for tiles in asking.tiles]
        probes = list(executor.keep(tasks, (13, 20), "probes"))
        wanted = executor.compute([task("list-probed", _probed, p, n_buckets=n_buckets) for p in probes], (20, 20))

    # A shard's queries share one pool of the buckets that they probe, and are searched in parts of bounded work.
    work = n_probes * n / n_buckets * (points.width + 16) * TILE
    step = int(np.clip(min(_PART_WORK / work, 2**21 / TILE / max(k, n_probes)), 1, 256))
    filled = np.full(tile_starts(asking.sizes)[-1], TILE)
    filled[tile_starts(asking.sizes)[1:][asking.sizes > 0] - 1] = (asking.sizes[asking.sizes > 0] - 1) % TILE + 1
    before = np.concatenate([[0], np.cumsum(filled)])  # the queries before each tile
    parts, bounds, pool = [], [], None
    for index, (first, last) in enumerate(pairwise(tile_starts(asking.sizes)[asking.cuts])):
        if pool is None or probes[index] is not None:
            pool = _pool(shards, buckets, wanted[index])
        for tile in range(first, last, step):
            end = min(tile + step, last)
            spans = {"tiles": (tile - first, end - first), "rows": tuple(before[[tile, end]] - before[first])}
            inputs = asking.tiles[index], probes[index], pool
            parts.append(task("search", _search, *inputs, k=k, skip_own=queries is None, **spans))
            bounds.append(before[tile])
    method = "exact" if probes[0] is None else "buckets"
    held = shards.tiles, asking.tiles, probes, buckets
    return Found(parts, np.array([*bounds, before[-1]]), asking.order, shards.order, method, recall, held)


def _regroup(points: Points, buckets: Delayed, executor: Executor, span: tuple[int, int]) -> _Shards:
    middle = sum(span) // 2
    labels = executor.keep(
        [task("assign", Buckets.assign, buckets, b) for b in points.blocks], (span[0], middle), "buckets"
    )
    *gathered, n_buckets = executor.compute([*labels, task("count-buckets", _count, buckets)], (middle, middle))
    label = np.concatenate(gathered)
    sizes = np.bincount(label, minlength=n_buckets)
    before = np.concatenate([[0], np.cumsum(sizes)])
    # Shards are whole buckets, about as large as the blocks.
    cuts = np.searchsorted(before, np.unique(before[np.searchsorted(before, points.bounds)]))
    shards = []
    for first, last in pairwise(cuts):
        pieces = [
            task("split-block", _piece, block, its_labels, first=first, last=last)
            for block, its_labels in zip(points.blocks, labels, strict=True)
        ]
        shards.append(task("make-shard", _shard, pieces, buckets, first_id=int(before[first])))
    kept = executor.keep(shards, (middle, span[1]), "buckets")
    points.blocks.clear()
    return _Shards(kept, cuts, sizes, np.argsort(label, kind="stable"))


def _choose_probes(
    shards: _Shards, buckets: Delayed, checked: np.ndarray, rows: Delayed, k: int, executor: Executor
) -> tuple[int, float]:
    """See in which of their nearest buckets a sample's true neighbours lie, and probe enough of them."""
    n, n_buckets = len(shards.order), len(shards.sizes)
    most = min(max(MAX_PROBES, 16 * k * n_buckets // n), n_buckets)
    place = np.flatnonzero(np.isin(shards.order, checked, kind="table"))
    own = place[np.argsort(shards.order[place])]
    tasks = [task("check-recall", _scan_all, rows, tiles, k=k, own=own) for tiles in shards.tiles]
    tasks.append(task("rank-buckets", Buckets.probes, buckets, rows, count=most))
    *found, ranked = executor.compute(tasks, (10, 13), "measuring recall")
    ids, distances = (np.hstack(side) for side in zip(*found, strict=True))
    true = np.take_along_axis(ids, np.argsort(distances, axis=1, kind="stable")[:, :k], axis=1)

    rank = np.full((len(checked), n_buckets + 1), most, np.int32)
    np.put_along_axis(rank, ranked.astype(np.int64), np.arange(most), axis=1)
    ranks = np.take_along_axis(rank, np.searchsorted(np.cumsum(shards.sizes), true, side="right"), axis=1)
    for count in range(least_probes(n), most + 1):
        recall = (ranks < count).mean(axis=1)
        if recall.mean() >= MEAN_RECALL and np.quantile(recall, 0.05) >= LOW_RECALL:
            return count, float(recall.mean())
    warn(
        f"The search finds {recall.mean():.0%} of the true neighbours, and under {np.quantile(recall, 0.05):.0%} for a "
        "twentieth of the cells, as happens in noisy dimensions. Use fewer PCs, or neighbors='exact'."
    )
    return most, float(recall.mean())


def _pool(shards: _Shards, buckets: Delayed, wanted: np.ndarray) -> Delayed:
    pieces = [
        task("take-buckets", _take, tiles, buckets=first + np.flatnonzero(wanted[first:last]))
        for tiles, (first, last) in zip(shards.tiles, pairwise(shards.cuts), strict=True)
        if wanted[first:last].any()
    ]
    return task("pool-buckets", _join, pieces, buckets, sizes=np.append(shards.sizes * wanted, 0))


# What the tasks run.


def _count(buckets: Buckets) -> int:
    return len(buckets.centres)


def _piece(block: np.ndarray, labels: np.ndarray, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    inside = np.flatnonzero((labels >= first) & (labels < last))
    return block.take(inside, axis=0), labels[inside]


def _shard(pieces: list[tuple[np.ndarray, np.ndarray]], buckets: Buckets, first_id: int) -> Tiles:
    rows, labels = (np.concatenate(side) for side in zip(*pieces, strict=True))
    return make_tiles(rows, labels, buckets.centres, first_id)


def _probe(shard: Tiles, buckets: Buckets, count: int) -> np.ndarray:
    return np.concatenate([buckets.probes(shard.rows(t, t + 256)[0], count) for t in range(0, len(shard.values), 256)])


def _probed(probes: np.ndarray, n_buckets: int) -> np.ndarray:
    probed = np.zeros(n_buckets + 1, bool)
    probed[probes] = True
    return probed[:-1]


def _take(shard: Tiles, buckets: np.ndarray) -> list[np.ndarray]:
    """Views of runs of buckets: on threads nothing is copied, and between workers only these move."""
    runs = np.split(buckets, np.flatnonzero(np.diff(buckets) > 1) + 1)
    return [shard.values[shard.starts[run[0]] : shard.starts[run[-1] + 1]] for run in runs]


def _join(pieces: list[list[np.ndarray]], buckets: Buckets, sizes: np.ndarray) -> Tiles:
    runs, starts = [run for piece in pieces for run in piece], tile_starts(sizes)
    values = np.concatenate(runs, out=aligned_empty((starts[-1], *runs[0].shape[1:]), np.float32))
    return Tiles(values, starts, np.pad(buckets.centres, ((0, 1), (0, 0))))


def _scan_all(
    rows: np.ndarray, tiles: Tiles, k: int, own: np.ndarray | None, by_id: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    every = np.flatnonzero(np.diff(tiles.starts))
    return scan(rows, np.broadcast_to(every, (len(rows), len(every))), tiles, k, own, by_id=by_id)


def _search(
    shard: Tiles,
    probes: np.ndarray | None,
    pool: Tiles,
    k: int,
    skip_own: bool,
    tiles: tuple[int, int],
    rows: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    queries, ids = shard.rows(*tiles)
    own = ids if skip_own else np.full(len(ids), NONE)
    if probes is None:
        return _scan_all(queries, pool, k, own, by_id=True)
    return scan(queries, probes[slice(*rows)], pool, k, own, by_id=True)
