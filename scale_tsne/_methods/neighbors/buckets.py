"""k-means buckets in two levels.

A row's nearest buckets come from a scan of the centres in its nearest regions.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from dask.delayed import Delayed

from scale_tsne._engine.jit.sort_keys import NONE
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.storage.shelf import fetched
from scale_tsne._options.sizes import along

from .centres import nearest_centres
from .points import Points
from .scan import scan
from .tiles import Tiles, make_tiles

_BUCKET_SIZES = {100_000: 256, 10_000_000: 512}  # cells
_SMALL_INPUT_BUCKETS = 16
_SMALL_INPUT_BUCKET_SIZE = 16
_SAMPLE_PER_BUCKET = 24
_BUCKETS_PER_REGION = 64
_SAMPLE_PER_REGION = 128
_K_MEANS_ROUNDS = 5
_REGIONS_TO_ASSIGN = 3
_FAR = 1.6  # times the usual squared distance from a bucket's centre
_MOST_FAR = 0.01  # the share of the rows that may count as far
_REGION_REACH = 2.0  # see `scan`


class Sorted(NamedTuple):
    """A block's rows, by rising labels."""

    rows: np.ndarray
    labels: np.ndarray

    def between(self, first: int, last: int) -> "Sorted":
        start, stop = np.searchsorted(self.labels, np.array([first, last], self.labels.dtype))
        return Sorted(self.rows[start:stop], self.labels[start:stop])


def sort_rows(block: np.ndarray, labels: np.ndarray) -> Sorted:
    order = np.argsort(labels, kind="stable")
    return Sorted(block.take(order, axis=0), labels[order])


class Buckets(NamedTuple):
    centres: np.ndarray
    regions: Tiles  # the regions' centres, in one bucket
    by_region: Tiles  # the buckets' centres, region by region
    region_of: np.ndarray
    far: np.ndarray  # the squared distance from each centre beyond which a row is unlike the others

    def assign(self, rows: np.ndarray) -> np.ndarray:
        """The bucket in which each row is stored."""
        return self._nearest(rows, 1, _REGIONS_TO_ASSIGN)[:, 0]

    def probes(self, rows: np.ndarray, count: int, n_regions: int) -> np.ndarray:
        """Each row's nearest buckets, nearest first. One past the last marks an empty place."""
        return self._nearest(rows, count, n_regions)

    def probes_by_need(self, rows: np.ndarray, count: int, most: int, n_regions: int) -> np.ndarray:
        """`count` probes for each row, and the `most` for one that is far from its centre.

        That may be of a small type, which is split among the buckets of a large one.
        """
        empty = len(self.centres)
        probes = np.full((len(rows), most), empty, np.min_scalar_type(empty))
        probes[:, :count] = self.probes(rows, count, n_regions)
        nearest = probes[:, 0]
        far = np.flatnonzero(_squared(rows, self.centres[nearest]) > self.far[nearest])
        if len(far):
            probes[far] = self.probes(rows[far], most, n_regions)
        return probes

    def occupied(self, sizes: np.ndarray) -> Self:
        """Without the empty buckets.

        A heap of near copies leaves so many of them that a row beside it may probe no other.
        """
        ids = np.flatnonzero(sizes)
        used, region_of = np.unique(self.region_of[ids], return_inverse=True)
        regions = self.by_region.centres[used]
        by_region = make_tiles(self.centres[ids], region_of, regions, ids)
        return self._replace(regions=one_bucket(regions), by_region=by_region)

    def _nearest(self, rows: np.ndarray, count: int, n_regions: int) -> np.ndarray:
        n_regions = min(n_regions, len(self.by_region.centres))
        regions, _ = nearest_in_one(rows, self.regions, n_regions)
        found, _ = nearest_centres(rows, regions, self.by_region, count, _REGION_REACH)
        empty = len(self.centres)
        found[found == NONE] = empty
        return found.astype(np.min_scalar_type(empty))


class _Region(NamedTuple):
    """The buckets that were trained in one region."""

    centres: np.ndarray
    usual: np.ndarray  # each one's usual squared distance from its rows
    multiples: np.ndarray  # each row's multiple of that


def bucket_count(n: int) -> int:
    # Even a small input gets several, so that its rows lie near a centre, and their distances keep
    # their digits.
    fewest = min(n // _SMALL_INPUT_BUCKET_SIZE, _SMALL_INPUT_BUCKETS)
    usual = n // round(along(n, _BUCKET_SIZES))
    return max(usual, fewest, 1)


def train_buckets(points: Points, seed: int, executor: Executor, note: str) -> Delayed:
    """About `bucket_count` centres, numbered so that consecutive ones are near each other."""
    n_buckets = bucket_count(len(points))
    n_regions = math.ceil(n_buckets / _BUCKETS_PER_REGION)
    sample = points.subset(points.sample(_SAMPLE_PER_BUCKET * n_buckets, seed))
    region_sample = sample.take(sample.sample(_SAMPLE_PER_REGION * n_regions, seed))
    regions = task("train-regions", _centres, region_sample, count=n_regions, seed=seed)
    blocks = [task("sort-sample", _by_region, block, regions) for block in sample.blocks]
    regions, *blocks = executor.keep([regions, *blocks], (0, 1), note)

    all_blocks = executor.bundle(blocks)
    share = n_buckets / len(sample)
    trained = [
        task("train-buckets", _train_region, all_blocks, region=region, share=share, seed=seed)
        for region in range(n_regions)
    ]
    return task("join-regions", _joined, regions, trained)


def _centres(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    shuffled = rows[np.random.default_rng(seed).permutation(len(rows))]
    return _chain(k_means(shuffled, count))


def _by_region(rows: np.ndarray, regions: np.ndarray) -> Sorted:
    region_of, _ = _nearest_centre(rows, regions)
    return sort_rows(rows, region_of)


def _train_region(blocks: list[Sorted], region: int, share: float, seed: int) -> _Region | None:
    """With a `share` of its rows' number in buckets. None if it has no rows."""
    rows = np.concatenate([fetched(block).between(region, region + 1).rows for block in blocks])
    if not len(rows):
        return None
    centres = _centres(rows, max(round(share * len(rows)), 1), seed)
    own, squared = _nearest_centre(rows, centres)
    # The median keeps this above zero for a bucket of one row.
    usual = np.bincount(own, squared, len(centres)) + np.median(squared) + 1e-30
    usual /= np.bincount(own, minlength=len(centres)).clip(1)
    return _Region(centres, usual, squared / usual[own])


def _joined(region_centres: np.ndarray, trained: list[_Region | None]) -> Buckets:
    region_centres = region_centres[[region is not None for region in trained]]
    regions = [region for region in trained if region is not None]
    centres = np.concatenate([region.centres for region in regions])
    usual = np.concatenate([region.usual for region in regions])
    multiples = np.concatenate([region.multiples for region in regions])
    region_of = np.repeat(np.arange(len(regions)), [len(region.centres) for region in regions])
    far = usual * max(_FAR, np.quantile(multiples, 1 - _MOST_FAR))
    by_region = make_tiles(centres, region_of, region_centres, 0)
    return Buckets(centres, one_bucket(region_centres), by_region, region_of, far)


def _squared(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    offsets = rows - others
    return np.einsum("ij,ij->i", offsets, offsets)


def one_bucket(rows: np.ndarray) -> Tiles:
    """All the rows, around the median of each column."""
    middle = len(rows) // 2
    centre = np.sort(rows, axis=0)[middle : middle + 1]
    return make_tiles(rows, np.zeros(len(rows), np.uint8), centre, 0)


def nearest_in_one(rows: np.ndarray, tiles: Tiles, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids and squared distances of each row's nearest in `one_bucket`."""
    return nearest_centres(rows, np.zeros((len(rows), 1), np.uint8), tiles, count)


def _nearest_centre(rows: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ids, squared = nearest_in_one(rows, one_bucket(centres), 1)
    return ids[:, 0], squared[:, 0]


def k_means(shuffled: np.ndarray, count: int) -> np.ndarray:
    centres = shuffled[:count].copy()
    n_rounds = _K_MEANS_ROUNDS if count > 1 else 1
    for _ in range(n_rounds):
        owner, _ = _nearest_centre(shuffled, centres)
        sizes = np.bincount(owner, minlength=len(centres))
        used = np.flatnonzero(sizes)
        starts = np.cumsum(sizes) - sizes
        sums = np.add.reduceat(shuffled[np.argsort(owner, kind="stable")], starts[used])
        centres[used] = sums / sizes[used, None]
    return centres


def _chain(centres: np.ndarray) -> np.ndarray:
    """The centres in the order of a walk that always goes on to the nearest one left."""
    n = len(centres)
    probes = np.zeros((n, 1), np.uint8)
    ids, distances = scan(centres, probes, one_bucket(centres), n, as_found=True)
    farthest_from_first = int(ids[0, distances[0].argmax()])
    path = [farthest_from_first]
    for _ in range(n - 1):
        distances[:, path[-1]] = np.inf
        path.append(int(distances[path[-1]].argmin()))
    return centres[path]
