"""k-means buckets in two levels. A row's nearest buckets come from a scan of the centres in its nearest regions."""

from typing import NamedTuple, Self

import numpy as np
from dask.delayed import Delayed

from scale_tsne._engine.jit.sort_keys import NONE
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.storage.shelf import fetched
from scale_tsne._options.sizes import along

from .points import Points
from .scan import scan
from .tiles import Tiles, make_tiles

_BUCKET_SIZES = {100_000: 256, 10_000_000: 512}  # cells
_SAMPLE_PER_BUCKET = 24
_BUCKETS_PER_REGION = 64
_SAMPLE_PER_REGION = 128
_REGIONS_TO_ASSIGN, _REGIONS_TO_PROBE = 3, 16
_FAR, _MOST_FAR = 1.6, 0.01  # times the usual squared distance; and the share of the rows
_REGION_REACH = 2.0  # see `scan`


class Sorted(NamedTuple):
    """A block's rows, by rising labels."""

    rows: np.ndarray
    labels: np.ndarray

    def between(self, first: int, last: int) -> "Sorted":
        inside = slice(*np.searchsorted(self.labels, np.array([first, last], self.labels.dtype)))
        return Sorted(self.rows[inside], self.labels[inside])


def sort_rows(block: np.ndarray, labels: np.ndarray) -> Sorted:
    order = np.argsort(labels, kind="stable")
    return Sorted(block.take(order, axis=0), labels[order])


class Buckets(NamedTuple):
    centres: np.ndarray
    regions: Tiles  # the regions' centres, in one bucket
    by_region: Tiles  # the buckets' centres, region by region
    region_of: np.ndarray
    far: np.ndarray  # the squared distance from each centre beyond which a row is unlike the bucket's others

    def assign(self, rows: np.ndarray) -> np.ndarray:
        """The bucket in which each row is stored."""
        return self._nearest(rows, 1, _REGIONS_TO_ASSIGN)[:, 0]

    def probes(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Each row's nearest buckets, nearest first. One past the last bucket marks an empty place."""
        return self._nearest(rows, count, _REGIONS_TO_PROBE)

    def probes_by_need(self, rows: np.ndarray, count: int, most: int) -> np.ndarray:
        """A far row probes the `most`. It may be of a small type, which is split among the buckets of a large one."""
        probes = np.full((len(rows), most), len(self.centres), np.min_scalar_type(len(self.centres)))
        probes[:, :count] = self.probes(rows, count)
        if len(far := np.flatnonzero(_squared(rows, self.centres[probes[:, 0]]) > self.far[probes[:, 0]])):
            probes[far] = self.probes(rows[far], most)
        return probes

    def occupied(self, sizes: np.ndarray) -> Self:
        """Without the empty buckets. A heap of near copies leaves so many that a row beside it may probe no other."""
        ids = np.flatnonzero(sizes)
        used, region_of = np.unique(self.region_of[ids], return_inverse=True)
        regions = self.by_region.centres[used]
        by_region = make_tiles(self.centres[ids], region_of, regions, ids)
        return self._replace(regions=one_bucket(regions), by_region=by_region)

    def _nearest(self, rows: np.ndarray, count: int, n_regions: int) -> np.ndarray:
        regions = nearest_in_one(rows, self.regions, min(n_regions, len(self.by_region.centres)))[0]
        found = scan(rows, regions, self.by_region, count, reach=_REGION_REACH)[0]
        found[found == NONE] = len(self.centres)
        return found.astype(np.min_scalar_type(len(self.centres)))


def bucket_count(n: int) -> int:
    # Even a small input gets several, so that its rows lie near a centre and their distances keep their digits.
    return max(n // round(along(n, _BUCKET_SIZES)), min(n // 16, 16), 1)


def train_buckets(points: Points, seed: int, executor: Executor, note: str) -> Delayed:
    """About `bucket_count` centres, numbered so that consecutive ones are near each other."""
    count = bucket_count(len(points))
    n_regions, sample = -(-count // _BUCKETS_PER_REGION), points.subset(points.sample(_SAMPLE_PER_BUCKET * count, seed))
    few = sample.take(sample.sample(n_regions * _SAMPLE_PER_REGION, seed))
    regions = task("train-regions", _centres, few, count=n_regions, seed=seed)
    blocks = [task("sort-sample", _by_region, block, regions) for block in sample.blocks]
    regions, *blocks = executor.keep([regions, *blocks], (0, 1), note)
    shared, share = executor.bundle(blocks), count / len(sample)
    groups = [
        task("train-buckets", _train_region, shared, region=at, share=share, seed=seed) for at in range(n_regions)
    ]
    return task("join-regions", _joined, regions, groups)


def _centres(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    return _chain(k_means(rows[np.random.default_rng(seed).permutation(len(rows))], count))


def _by_region(rows: np.ndarray, regions: np.ndarray) -> Sorted:
    return sort_rows(rows, nearest_in_one(rows, one_bucket(regions), 1)[0][:, 0])


def _train_region(blocks: list[Sorted], region: int, share: float, seed: int) -> tuple[np.ndarray, ...] | None:
    """Its centres, each one's usual squared distance from its rows, and each row's multiple of that."""
    if not len(rows := np.concatenate([fetched(block).between(region, region + 1).rows for block in blocks])):
        return None
    centres = _centres(rows, max(round(share * len(rows)), 1), seed)
    own, squared = (side[:, 0] for side in nearest_in_one(rows, one_bucket(centres), 1))
    usual = np.bincount(own, squared, len(centres)) + np.median(squared) + 1e-30
    usual /= np.bincount(own, minlength=len(centres)).clip(1)
    return centres, usual, squared / usual[own]


def _joined(regions: np.ndarray, groups: list[tuple[np.ndarray, ...] | None]) -> Buckets:
    regions, used = regions[[group is not None for group in groups]], [group for group in groups if group is not None]
    centres, usual, multiples = (np.concatenate(part) for part in zip(*used, strict=True))
    region_of = np.repeat(np.arange(len(used)), [len(group[0]) for group in used])
    far = usual * max(_FAR, np.quantile(multiples, 1 - _MOST_FAR))
    return Buckets(centres, one_bucket(regions), make_tiles(centres, region_of, regions, 0), region_of, far)


def _squared(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", offsets := rows - others, offsets)


def one_bucket(rows: np.ndarray) -> Tiles:
    middle = np.sort(rows, axis=0)[len(rows) // 2 : len(rows) // 2 + 1]
    return make_tiles(rows, np.zeros(len(rows), np.uint8), middle, 0)


def nearest_in_one(rows: np.ndarray, tiles: Tiles, count: int) -> tuple[np.ndarray, np.ndarray]:
    return scan(rows, np.zeros((len(rows), 1), np.uint8), tiles, count)


def k_means(shuffled: np.ndarray, count: int) -> np.ndarray:
    centres = shuffled[:count].copy()
    for _ in range(5 if count > 1 else 1):
        owner = nearest_in_one(shuffled, one_bucket(centres), 1)[0][:, 0]
        sizes = np.bincount(owner, minlength=len(centres))
        used = np.flatnonzero(sizes)
        sums = np.add.reduceat(shuffled[np.argsort(owner, kind="stable")], (np.cumsum(sizes) - sizes)[used])
        centres[used] = sums / sizes[used, None]
    return centres


def _chain(centres: np.ndarray) -> np.ndarray:
    """The centres in the order of a walk that always goes on to the nearest one left."""
    ids, distances = scan(centres, np.zeros((len(centres), 1), np.uint8), one_bucket(centres), len(centres), by_id=True)
    path = [int(ids[0, distances[0].argmax()])]
    for _ in range(len(centres) - 1):
        distances[:, path[-1]] = np.inf
        path.append(int(distances[path[-1]].argmin()))
    return centres[path]
