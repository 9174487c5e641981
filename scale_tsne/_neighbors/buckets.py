"""k-means buckets in two levels. A row's nearest buckets come from a scan of the centres in its nearest regions."""

from typing import NamedTuple, Self

import numpy as np

from .._jit.keys import NONE
from .scan import scan
from .tiles import Tiles, make_tiles

SAMPLE_PER_BUCKET = 24
_BUCKETS_PER_REGION = 64
_SAMPLE_PER_REGION = 128
_REGIONS_TO_ASSIGN, _REGIONS_TO_PROBE = 3, 16
_FAR, _MOST_FAR = 1.6, 0.02  # times the usual squared distance; and the share of the rows
_REGION_REACH = 2.0  # see `scan`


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
    return max(n // (256 if n < 200_000 else 512), min(n // 16, 16), 1)


def train_buckets(sample: np.ndarray, count: int, seed: int) -> Buckets:
    """About `count` centres, numbered so that consecutive ones are near each other."""
    sample = sample[np.random.default_rng(seed).permutation(len(sample))]
    n_regions = -(-count // _BUCKETS_PER_REGION)
    regions = _chain(k_means(sample[: n_regions * _SAMPLE_PER_REGION], n_regions))
    owner = nearest_in_one(sample, one_bucket(regions), 1)[0][:, 0]
    sizes = np.bincount(owner, minlength=len(regions))
    members = [rows for rows in np.split(np.argsort(owner, kind="stable"), np.cumsum(sizes)) if len(rows)]
    groups = [_chain(k_means(sample[rows], max(round(count * len(rows) / len(sample)), 1))) for rows in members]
    centres, regions = np.concatenate(groups), regions[sizes > 0]
    region_of = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    buckets = Buckets(centres, one_bucket(regions), make_tiles(centres, region_of, regions, 0), region_of, np.empty(0))
    squared = _squared(sample, centres[own := buckets.assign(sample)])
    usual = (np.bincount(own, squared, len(centres)) + np.median(squared)) / np.bincount(
        own, minlength=len(centres)
    ).clip(1)
    return buckets._replace(far=usual * max(_FAR, np.quantile(squared / usual[own].clip(1e-30), 1 - _MOST_FAR)))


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
