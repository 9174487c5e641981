"""The bucket search as Dask tasks: choose the probes, and scan shard by shard."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from scale_tsne._engine.jit.compiling import COMPILING
from scale_tsne._engine.jit.lanes import aligned_empty
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.storage.shelf import Shelved, fetched
from scale_tsne._errors import say
from scale_tsne._options.sizes import along

from .buckets import Buckets, train_buckets
from .found import MEAN_RECALL, SEED, Found
from .points import Points
from .regroup import Shards, regroup
from .scan import ShardedTiles, scan, scan_must_compile
from .tiles import TILE, Tiles, tile_starts

LOW_RECALL = 0.7  # the aim for the cells' 5th percentile
USUAL_PROBES = 100  # the most that are tried at first
_USUAL_REGIONS = 16  # in which those are sought
_WIDENING = 4  # the factor on both in each later try
FAR_PROBES = 6  # times the others'
SKIPPED_RECALL = 0.02  # the most that skipping far buckets may cost
_LEAST_PROBES = {100_000: 12, 200_000: 20}  # by the cells
# The least takes in all the probes of a noisy group that is too small to show in the sample.
_REACHES = np.geomspace(0.5, 8, 25)
_RECALL_SAMPLE = 384
_RANKED_AT_ONCE = 16  # rows of that sample, each of which takes a copy of its buckets' centres
# The limits of one task.
_PART_WORK = 1e10  # multiplications: under a second, so that an interrupt need not wait
_PART_ENTRIES = 2**21  # of its results, or of its probes
_PART_TILES = 256
_SIFTING_WORK = 16  # what a candidate costs beside its distance, in multiplications


def least_probes(n: int) -> int:
    """With fewer, noise is drawn as one island for each bucket, whatever the recall says."""
    return round(along(n, _LEAST_PROBES))


class _Probing(NamedTuple):
    n_probes: int
    reach: float  # see `scan`
    recall: float
    most: int  # the probes of a cell that lies far from its bucket's centre
    n_regions: int | None  # in which the probes are sought; None if all buckets are scanned


class _QueryPart(NamedTuple):
    """The queries of one task."""

    shard: int
    span: tuple[int, int]  # its tiles in that shard


class BucketIndex:
    """The points in shards of k-means buckets. An exact search scans them all."""

    def __init__(self, points: Points, executor: Executor, *, exact: bool, manhattan: bool) -> None:
        self.n = len(points)
        self.width = points.width
        self.manhattan = manhattan
        self.checked = points.sample(_RECALL_SAMPLE, SEED + 1)
        note = COMPILING if scan_must_compile() else "buckets"
        trained = train_buckets(points, SEED, executor, note)
        tasks = [trained, points.take(self.checked)]
        self.buckets, self.checked_rows = executor.keep(tasks, (1, 3), "buckets")
        self.shards = regroup(points, self.buckets, executor, (3, 10))
        self.n_buckets = len(self.shards.sizes)
        self.exact = exact or self.n_buckets <= least_probes(self.n)
        self.occupied: Delayed | None = None
        if not self.exact:
            dropping = task("drop-empty", Buckets.occupied, self.buckets, sizes=self.shards.sizes)
            (self.occupied,) = executor.keep([dropping], (10, 10))
        self._probing_for: dict[int, _Probing] = {}  # by the number of neighbours

    def search(self, queries: Points | None, k: int, executor: Executor) -> Found:
        if queries is None:
            asking = self.shards
        else:
            asking = regroup(queries, self.buckets, executor, (10, 10))
        if k not in self._probing_for:
            self._probing_for[k] = self._choose_probing(k, executor)
        probing = self._probing_for[k]
        parts, bounds = _cut_into_parts(asking, self._tiles_of_a_part(probing, k))

        # For each part the buckets to probe, and for each shard of queries the tiles to scan.
        probes: Sequence[np.ndarray | Delayed | None]
        sources: Sequence[Delayed | Sequence[Delayed | None]]
        sources = [executor.bundle(self.shards.tiles)] * len(asking.tiles)
        is_exact = probing.n_regions is None
        is_widened = probing.n_regions != _USUAL_REGIONS
        if is_exact:
            probes = [np.flatnonzero(self.shards.sizes)] * len(parts)
        elif executor.run.client is None or is_widened:
            # Each part chooses its own, so that they are never all held.
            probes = [self.occupied] * len(parts)
        else:
            probes = self._probes_ahead(asking, parts, probing, executor)
            sources = self._only_probed(parts, probes, executor)

        common = {
            "cuts": self.shards.cuts,
            "k": k,
            "probing": probing,
            "skip_own": queries is None,
            "manhattan": self.manhattan,
        }
        tasks = []
        for (shard, span), its_probes in zip(parts, probes, strict=True):
            tiles = asking.tiles[shard]
            tasks.append(
                task("search", _search, tiles, its_probes, sources[shard], span=span, **common)
            )
        method = "exact" if is_exact else "buckets"
        held = self, asking.tiles, probes
        return Found(tasks, bounds, asking.order, self.shards.order, method, probing.recall, held)

    def _tiles_of_a_part(self, probing: _Probing, k: int) -> int:
        rows_probed = probing.n_probes * self.n / self.n_buckets
        work_of_a_tile = rows_probed * (self.width + _SIFTING_WORK) * TILE
        by_time = _PART_WORK / work_of_a_tile
        by_memory = _PART_ENTRIES / TILE / max(k, probing.most)
        return max(int(min(by_time, by_memory, _PART_TILES)), 1)

    def _choose_probing(self, k: int, executor: Executor) -> _Probing:
        """Probe enough of the nearest buckets to find the true neighbours of a sample."""
        scanning_all = _Probing(self.n_buckets, np.inf, 1.0, self.n_buckets, None)
        if self.exact:
            return scanning_all
        buckets_of_many_neighbors = 16 * k * self.n_buckets // self.n
        most = min(max(USUAL_PROBES, buckets_of_many_neighbors), self.n_buckets)
        n_regions = _USUAL_REGIONS
        probing = self._least_probing(k, most, n_regions, executor)
        if probing is not None:
            return probing

        worth_probing = self.n_buckets // 2  # beyond these, a scan of all takes hardly longer
        while probing is None and most < worth_probing:
            most = min(_WIDENING * most, worth_probing)
            n_regions *= _WIDENING
            probing = self._least_probing(k, most, n_regions, executor)
        how = "exact" if probing is None else "wider"
        say(
            f"The neighbours are hard to find, as in noisy dimensions, so the search is {how}. "
            "With fewer PCs it would be quicker"
        )
        return probing or scanning_all

    def _least_probing(
        self, k: int, most: int, n_regions: int, executor: Executor
    ) -> _Probing | None:
        """The fewest probes that meet the aims, or None if the `most` do not."""
        ranks, needed_reach = self._locate_true_neighbors(k, most, n_regions, executor)

        def is_enough(count: int) -> bool:
            return _meets_aims(ranks < count, MEAN_RECALL)

        count = bisect_left(range(most + 1), True, lo=least_probes(self.n), key=is_enough)
        if count > most:
            return None
        probed = ranks < count
        reach = np.inf
        if not self.manhattan:
            reach = _least_reach(np.where(probed, needed_reach, np.inf))
        recall = float(np.mean(probed & (needed_reach <= reach)))
        return _Probing(count, reach, recall, min(FAR_PROBES * count, self.n_buckets), n_regions)

    def _locate_true_neighbors(
        self, k: int, most: int, n_regions: int, executor: Executor
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two matrices of the checked rows by their k true neighbours.

        The first has the rank of the neighbour's bucket among the row's nearest, up to `most`. The
        second has the reach at which that bucket is not skipped.
        """
        shards = self.shards
        places = np.flatnonzero(np.isin(shards.order, self.checked, kind="table"))
        own = places[np.argsort(shards.order[places])]
        common = {"k": k, "own": own, "manhattan": self.manhattan}
        scans = [
            task("check-recall", _scan_all, self.checked_rows, tiles, **common)
            for tiles in shards.tiles
        ]
        ranking = task(
            "rank-buckets", _rank, self.occupied, self.checked_rows, count=most, n_regions=n_regions
        )
        results = executor.compute([*scans, ranking], (10, 13), "measuring recall")
        ranked_buckets, beyond_nearest = results.pop()

        ids = np.hstack([shard_ids for shard_ids, _ in results])
        squared = np.hstack([shard_squared for _, shard_squared in results])
        true_ids = np.take_along_axis(ids, np.argsort(squared, axis=1, kind="stable")[:, :k], 1)
        true_buckets = np.searchsorted(np.cumsum(shards.sizes), true_ids, side="right")
        ranks = np.empty(true_ids.shape, np.int32)
        for row, its_buckets in enumerate(ranked_buckets):
            rank_of_bucket = np.full(self.n_buckets + 1, most, np.int32)
            rank_of_bucket[its_buckets] = np.arange(most)
            ranks[row] = rank_of_bucket[true_buckets[row]]

        kth_squared = np.partition(squared, k - 1, axis=1)[:, k - 1 : k].astype(float)
        beyond = np.take_along_axis(beyond_nearest, ranks.clip(max=most - 1), axis=1)
        return ranks, beyond / np.maximum(kth_squared, 1e-30)

    def _probes_ahead(
        self, asking: Shards, parts: list[_QueryPart], probing: _Probing, executor: Executor
    ) -> list[Delayed]:
        tasks = []
        for shard, span in parts:
            tiles = asking.tiles[shard]
            tasks.append(
                task("choose-probes", _probe, tiles, self.occupied, span=span, probing=probing)
            )
        return executor.keep(tasks, (13, 20), "probes")

    def _only_probed(
        self, parts: list[_QueryPart], probes: list[Delayed], executor: Executor
    ) -> list[list[Delayed | None]]:
        """For each shard of queries, only the buckets that it probes, since these have to move."""
        probes_of_shard: list[list[Delayed]] = [[] for _ in range(parts[-1].shard + 1)]
        for part, its_probes in zip(parts, probes, strict=True):
            probes_of_shard[part.shard].append(its_probes)
        tasks = [
            task("list-probed", _probed, some, n_buckets=self.n_buckets) for some in probes_of_shard
        ]
        return [self._cut_down_to(wanted) for wanted in executor.compute(tasks, (20, 20))]

    def _cut_down_to(self, wanted: np.ndarray) -> list[Delayed | None]:
        """Each shard with only the wanted buckets; None if it has none of them."""
        shards = zip(self.shards.tiles, pairwise(self.shards.cuts), strict=True)
        return [
            task("take-buckets", _take, tiles, wanted=wanted) if wanted[first:last].any() else None
            for tiles, (first, last) in shards
        ]


def _meets_aims(found: np.ndarray, mean_recall: float) -> bool:
    """`found` tells for each checked row which of its true neighbours are found."""
    recalls = found.mean(axis=1)
    return bool(recalls.mean() >= mean_recall and np.quantile(recalls, 0.05) >= LOW_RECALL)


def _least_reach(needed: np.ndarray) -> float:
    """From the reach that each true neighbour needs.

    In noise all buckets are about as near, and none is skipped.
    """
    aim = max(MEAN_RECALL, np.isfinite(needed).mean() - SKIPPED_RECALL)
    for reach in _REACHES:
        if _meets_aims(needed <= reach, aim):
            return float(reach)
    return np.inf


def _cut_into_parts(asking: Shards, n_tiles: int) -> tuple[list[_QueryPart], np.ndarray]:
    """Parts of up to `n_tiles` tiles, and the number of queries before each."""
    starts = tile_starts(asking.sizes)
    is_used = asking.sizes > 0
    last_tiles = starts[1:][is_used] - 1
    rows_in_tile = np.full(starts[-1], TILE)
    rows_in_tile[last_tiles] = (asking.sizes[is_used] - 1) % TILE + 1
    rows_before = np.concatenate([[0], np.cumsum(rows_in_tile)])

    parts = []
    bounds = []
    for shard, (first, last) in enumerate(pairwise(starts[asking.cuts].tolist())):
        for tile in range(first, last, n_tiles):
            end = min(tile + n_tiles, last)
            parts.append(_QueryPart(shard, (tile - first, end - first)))
            bounds.append(rows_before[tile])
    return parts, np.array([*bounds, rows_before[-1]])


# What the tasks run.


def _rank(
    buckets: Buckets, rows: np.ndarray, count: int, n_regions: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest buckets, and how much farther each is than the first."""
    ranked = buckets.probes(rows, count, n_regions)
    pieces = []
    for first in range(0, len(rows), _RANKED_AT_ONCE):
        some = slice(first, first + _RANKED_AT_ONCE)
        offsets = buckets.centres.take(ranked[some], axis=0, mode="clip") - rows[some, None]
        pieces.append(np.einsum("ijc,ijc->ij", offsets, offsets))
    squared = np.concatenate(pieces)
    return ranked, squared - squared[:, :1]


def _probe(shard: Tiles, buckets: Buckets, span: tuple[int, int], probing: _Probing) -> np.ndarray:
    queries, _ = shard.rows(*span)
    return _probes_of(queries, buckets, probing)


def _probes_of(queries: np.ndarray, buckets: Buckets, probing: _Probing) -> np.ndarray:
    assert probing.n_regions is not None
    return buckets.probes_by_need(queries, probing.n_probes, probing.most, probing.n_regions)


def _probed(probes: list[np.ndarray], n_buckets: int) -> np.ndarray:
    probed = np.zeros(n_buckets + 1, bool)  # the last is for empty places
    for some in probes:
        probed[some] = True
    return probed[:-1]


def _take(shard: Tiles, wanted: np.ndarray) -> Tiles:
    counts = np.diff(shard.starts)
    values = aligned_empty((int(counts[wanted].sum()), *shard.values.shape[1:]), np.float32)
    np.compress(np.repeat(wanted, counts), shard.values, axis=0, out=values)
    starts = np.concatenate([[0], np.cumsum(np.where(wanted, counts, 0))])
    return Tiles(values, starts, shard.centres)


def _scan_all(
    rows: np.ndarray, tiles: Tiles, k: int, own: np.ndarray, manhattan: bool
) -> tuple[np.ndarray, np.ndarray]:
    every = np.flatnonzero(np.diff(tiles.starts))
    probes = np.broadcast_to(every, (len(rows), len(every)))
    return scan(rows, probes, tiles, k, own, manhattan=manhattan)


def _search(
    shard: Tiles,
    probes: np.ndarray | Buckets,
    sources: list[Tiles | Shelved[Tiles]],
    span: tuple[int, int],
    cuts: np.ndarray,
    k: int,
    probing: _Probing,
    skip_own: bool,
    manhattan: bool,
) -> tuple[np.ndarray, np.ndarray]:
    queries, ids = shard.rows(*span)
    if isinstance(probes, Buckets):
        probes = _probes_of(queries, probes, probing)
    probes = np.broadcast_to(probes, (len(ids), probes.shape[-1]))
    tiles = ShardedTiles(lambda at: fetched(sources[at]), cuts)
    own = ids if skip_own else None
    return scan(
        queries, probes, tiles, k, own, as_found=True, manhattan=manhattan, reach=probing.reach
    )
