"""The bucket search as Dask tasks: choose the probes, and scan shard by shard."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from scale_tsne._engine.jit.compiling import COMPILING
from scale_tsne._engine.jit.lanes import aligned_empty
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.storage.shelf import Shelved, fetched
from scale_tsne._errors import warn
from scale_tsne._options.sizes import along

from .buckets import Buckets, train_buckets
from .found import SEED, Found
from .points import Points
from .regroup import Shards, regroup
from .scan import Spread, scan, scan_must_compile
from .tiles import TILE, Tiles, tile_starts

MEAN_RECALL, LOW_RECALL = 0.95, 0.7  # the aims for the mean over cells, and for their 5th percentile
MAX_PROBES = 100
FAR_PROBES = 6  # times the others'
SKIPPED_RECALL = 0.02  # the most that skipping far buckets may cost
_LEAST_REACH = 0.5  # takes in all the probes of a noisy group that is too small to show in the sample
_RECALL_SAMPLE = 384
_PART_WORK = 1e10  # multiplications in one task: under a second, so that an interrupt need not wait


def least_probes(n: int) -> int:
    """With fewer, noise is drawn as one island for each bucket, whatever the recall says."""
    return round(along(n, {100_000: 12, 200_000: 20}))


class _Probing(NamedTuple):
    n_probes: int
    reach: float  # see `scan`
    recall: float
    most: int  # the probes of a cell that lies far from its bucket's centre


class BucketIndex:
    """The points in shards of k-means buckets. An exact search scans them all."""

    def __init__(self, points: Points, executor: Executor, *, exact: bool, manhattan: bool) -> None:
        self.n, self.width, self.manhattan = len(points), points.width, manhattan
        trained = train_buckets(points, SEED, executor, COMPILING if scan_must_compile() else "buckets")
        self.checked = points.sample(_RECALL_SAMPLE, SEED + 1)
        self.buckets, self.checked_rows = executor.keep([trained, points.take(self.checked)], (1, 3), "buckets")
        self.shards = regroup(points, self.buckets, executor, (3, 10))
        self.exact = exact or len(self.shards.sizes) <= least_probes(self.n)
        occupied = task("drop-empty", Buckets.occupied, self.buckets, sizes=self.shards.sizes)
        self.occupied = None if self.exact else executor.keep([occupied], (10, 10))[0]
        self._probes_for: dict[int, _Probing] = {}

    def search(self, queries: Points | None, k: int, executor: Executor) -> Found:
        asking = self.shards if queries is None else regroup(queries, self.buckets, executor, (10, 10))
        n_buckets = len(self.shards.sizes)
        if k not in self._probes_for:
            self._probes_for[k] = (
                _Probing(n_buckets, np.inf, 1.0, n_buckets) if self.exact else self._choose_probes(k, executor)
            )
        n_probes, _, recall, most = probing = self._probes_for[k]
        work = n_probes * self.n / n_buckets * (self.width + 16) * TILE
        spans, bounds = _cut_into_parts(
            asking, int(np.clip(min(_PART_WORK / work, 2**21 / TILE / max(k, most)), 1, 256))
        )

        probes: Sequence[np.ndarray | Delayed | None] = [np.flatnonzero(self.shards.sizes)] * len(spans)
        sources: Sequence[Delayed | Sequence[Delayed | None]]
        sources = [executor.bundle(self.shards.tiles)] * len(asking.tiles)
        if not self.exact and executor.run.client is None:
            probes = [self.occupied] * len(spans)  # each part chooses its own, so that they are never all held
        elif not self.exact:
            tasks = [
                task("choose-probes", _probe, asking.tiles[shard], self.occupied, span=span, probing=probing)
                for shard, span in spans
            ]
            probes = executor.keep(tasks, (13, 20), "probes")
            sources = self._only_probed(probes, [shard for shard, _ in spans], executor)
        common = {
            "cuts": self.shards.cuts,
            "k": k,
            "probing": probing,
            "skip_own": queries is None,
            "manhattan": self.manhattan,
        }
        parts = [
            task("search", _search, asking.tiles[shard], its_probes, sources[shard], span=span, **common)
            for (shard, span), its_probes in zip(spans, probes, strict=True)
        ]
        method, held = "exact" if self.exact else "buckets", (self, asking.tiles, probes)
        return Found(parts, bounds, asking.order, self.shards.order, method, recall, held)

    def _choose_probes(self, k: int, executor: Executor) -> _Probing:
        """See in which of their nearest buckets a sample's true neighbours lie, and probe enough of them."""
        shards, n_buckets = self.shards, len(self.shards.sizes)
        most = min(max(MAX_PROBES, 16 * k * n_buckets // self.n), n_buckets)
        place = np.flatnonzero(np.isin(shards.order, self.checked, kind="table"))
        common = {"k": k, "own": place[np.argsort(shards.order[place])], "manhattan": self.manhattan}
        tasks = [task("check-recall", _scan_all, self.checked_rows, tiles, **common) for tiles in shards.tiles]
        tasks.append(task("rank-buckets", _rank, self.occupied, self.checked_rows, count=most))
        *found, (ranked, beyond) = executor.compute(tasks, (10, 13), "measuring recall")
        ids, distances = (np.hstack(side) for side in zip(*found, strict=True))
        true = np.take_along_axis(ids, np.argsort(distances, axis=1, kind="stable")[:, :k], axis=1)
        farthest = np.partition(distances, k - 1, axis=1)[:, k - 1 : k].astype(float)

        matches = np.searchsorted(np.cumsum(shards.sizes), true, side="right")
        ranks = np.empty(true.shape, np.int32)
        for row, (its_buckets, its_matches) in enumerate(zip(ranked, matches, strict=True)):
            rank = np.full(n_buckets + 1, most, np.int32)
            rank[its_buckets] = np.arange(most)
            ranks[row] = rank[its_matches]
        for count in range(least_probes(self.n), most + 1):
            recall = (ranks < count).mean(axis=1)
            if recall.mean() >= MEAN_RECALL and np.quantile(recall, 0.05) >= LOW_RECALL:
                needed = np.take_along_axis(beyond, ranks.clip(max=most - 1), axis=1) / np.maximum(farthest, 1e-30)
                reach = np.inf if self.manhattan else _least_reach(np.where(ranks < count, needed, np.inf))
                return _Probing(
                    count,
                    reach,
                    float(np.mean((ranks < count) & (needed <= reach))),
                    min(FAR_PROBES * count, n_buckets),
                )
        warn(
            f"The search finds {recall.mean():.0%} of the true neighbours, and under {np.quantile(recall, 0.05):.0%} "
            "for a twentieth of the cells, as happens in noisy dimensions. Use fewer PCs, or `neighbors='exact'`."
        )
        return _Probing(most, np.inf, float(recall.mean()), most)

    def _only_probed(
        self, probes: list[Delayed], shard_of: list[int], executor: Executor
    ) -> list[list[Delayed | None]]:
        """For each shard of queries, the shards cut down to the buckets that it probes: only these need to move."""
        groups = [
            [p for p, its in zip(probes, shard_of, strict=True) if its == shard] for shard in range(max(shard_of) + 1)
        ]
        tasks = [task("list-probed", _probed, group, n_buckets=len(self.shards.sizes)) for group in groups]
        return [
            [
                task("take-buckets", _take, tiles, wanted=wanted) if wanted[first:last].any() else None
                for tiles, (first, last) in zip(self.shards.tiles, pairwise(self.shards.cuts), strict=True)
            ]
            for wanted in executor.compute(tasks, (20, 20))
        ]


def _least_reach(needed: np.ndarray) -> float:
    """From the reach that each true neighbour needs. In noise all buckets are about as near, and none is skipped."""
    aim = max(MEAN_RECALL, np.isfinite(needed).mean() - SKIPPED_RECALL)
    for reach in np.geomspace(_LEAST_REACH, 8, 25):
        recall = (needed <= reach).mean(axis=1)
        if recall.mean() >= aim and np.quantile(recall, 0.05) >= LOW_RECALL:
            return float(reach)
    return np.inf


def _cut_into_parts(asking: Shards, step: int) -> tuple[list[tuple[int, tuple[int, int]]], np.ndarray]:
    """Each part's shard and its range of `step` tiles there; and the number of queries before each part."""
    starts, used = tile_starts(asking.sizes), asking.sizes > 0
    filled = np.full(starts[-1], TILE)
    filled[starts[1:][used] - 1] = (asking.sizes[used] - 1) % TILE + 1
    before, spans, bounds = np.concatenate([[0], np.cumsum(filled)]), [], []
    for shard, (first, last) in enumerate(pairwise(starts[asking.cuts].tolist())):
        for tile in range(first, last, step):
            spans.append((shard, (tile - first, min(tile + step, last) - first)))
            bounds.append(before[tile])
    return spans, np.array([*bounds, before[-1]])


# What the tasks run.


def _rank(buckets: Buckets, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest buckets, and how much farther each is than the first."""
    ranked = buckets.probes(rows, count)
    offsets = buckets.centres.take(ranked, axis=0, mode="clip") - rows[:, None]
    squared = np.einsum("ijc,ijc->ij", offsets, offsets)
    return ranked, squared - squared[:, :1]


def _probe(shard: Tiles, buckets: Buckets, span: tuple[int, int], probing: _Probing) -> np.ndarray:
    return buckets.probes_by_need(shard.rows(*span)[0], probing.n_probes, probing.most)


def _probed(probes: list[np.ndarray], n_buckets: int) -> np.ndarray:
    probed = np.zeros(n_buckets + 1, bool)
    for some in probes:
        probed[some] = True
    return probed[:-1]


def _take(shard: Tiles, wanted: np.ndarray) -> Tiles:
    counts = np.diff(shard.starts)
    values = aligned_empty((int(counts[wanted].sum()), *shard.values.shape[1:]), np.float32)
    np.compress(np.repeat(wanted, counts), shard.values, axis=0, out=values)
    return Tiles(values, np.concatenate([[0], np.cumsum(counts * wanted)]), shard.centres)


def _scan_all(
    rows: np.ndarray, tiles: Tiles, k: int, own: np.ndarray, manhattan: bool
) -> tuple[np.ndarray, np.ndarray]:
    every = np.flatnonzero(np.diff(tiles.starts))
    return scan(rows, np.broadcast_to(every, (len(rows), len(every))), tiles, k, own, manhattan=manhattan)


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
        probes = probes.probes_by_need(queries, probing.n_probes, probing.most)
    probes, tiles = np.broadcast_to(probes, (len(ids), probes.shape[-1])), Spread(lambda at: fetched(sources[at]), cuts)
    return scan(
        queries, probes, tiles, k, ids if skip_own else None, by_id=True, manhattan=manhattan, reach=probing.reach
    )
