"""The pieces that the eye sees in a 2-D map. They are found in a picture of it, whose size does not grow with it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

GAP = 0.01  # of the map's width
_SPACINGS = 1.8  # among few cells, a gap is this many spacings: the usual distance to the tenth nearest
_PIXELS_IN_A_GAP = 8
_HAZE = 0.03  # of the usual density: stray cells in a gap do not close it
_LEAST_CRACK = 0.36  # spacings; more along a thread, where cells lie in a row
# A gap is this many usual cracks wide. In maps of noise the widest are about 6, or 3 with many cells on both sides.
_CRACKS, _CRACKS_IF_LARGE, _LARGE = 7, 4, 1000
_DENSE = 2.7  # times the usual density: a rare type, which needs no wide gap. Clumps of noise reach about 2
_SAMPLE, _BLOCK = 2**20, 2**20


class Pieces(NamedTuple):
    of_cell: np.ndarray
    """Each cell's island. The largest is 0."""
    stray: np.ndarray
    """Whether a cell lies outside all islands, and so was given to the nearest."""
    sizes: np.ndarray


def blocks_of(n: int, size: int = _BLOCK) -> Iterator[slice]:
    return (slice(first, min(first + size, n)) for first in range(0, n, size))


def find_pieces(places: np.ndarray) -> Pieces:
    n = len(places)
    sample = np.random.default_rng(0).choice(n, min(n, _SAMPLE), replace=False)
    spacing, pairs, texture = _texture(places[sample].astype(np.float64))
    spacing *= math.sqrt(len(sample) / n)
    pixel, pixel_of, counts = _draw(places, places[sample], spacing)
    least = max(10, round(math.sqrt(n) / 5))  # cells; a smaller piece is a speck
    picture = _label(counts, least, spacing / pixel, pixel_of[sample[pairs]], texture)
    filled = _filled(picture)
    sizes = np.bincount(filled.ravel(), counts.ravel()).astype(np.int64)
    by_size = np.argsort(-sizes, kind="stable")
    number = np.argsort(by_size).astype(np.int16)[filled].ravel()
    return Pieces(number[pixel_of], (picture == 0).ravel()[pixel_of], sizes[by_size][: np.count_nonzero(sizes)])


def _texture(sample: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The spacing; pairs of nearby cells; and for each pair its hole and its stretch.

    A hole is the spacings from its midpoint to the nearest cell; a stretch, its length over that in an even spread.
    """
    tree, ranks = KDTree(sample, balanced_tree=False), np.arange(30, 91, 6)
    reach, near = tree.query(sample[:2000], np.minimum([11, *ranks + 1], len(sample)))
    spacing, pairs = np.median(reach[:, 0]), np.c_[np.arange(len(near)).repeat(len(ranks)), near[:, 1:].ravel()]
    lengths = np.c_[tree.query(sample[pairs].mean(axis=1))[0], (reach[:, 1:] / np.sqrt(ranks / 10)).ravel()]
    return spacing, pairs, lengths / (spacing or np.inf)


def _draw(places: np.ndarray, sample: np.ndarray, spacing: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The side of a pixel, each cell's pixel, and the cells in each. A few far-off cells change no scale."""
    low, high = np.quantile(sample.astype(np.float64), [0.001, 0.999], axis=0, method="nearest")
    width = float((high - low).max()) or 1.0
    pixel = max(GAP * width, _SPACINGS * spacing) / _PIXELS_IN_A_GAP
    low, high = np.maximum(places.min(axis=0), low - width / 2), np.minimum(places.max(axis=0), high + width / 2)
    shape = tuple(((high - low) / pixel).astype(int) + 1)
    pixel_of, counts = np.empty(len(places), np.int32), np.zeros(shape, np.int64)
    for block in blocks_of(len(places)):
        steps = ((places[block] - low) / pixel).clip(0, shape).astype(np.int32)
        pixel_of[block] = np.ravel_multi_index(tuple(steps.T), shape, mode="clip")
        counts += np.bincount(pixel_of[block], minlength=counts.size).reshape(shape)
    return pixel, pixel_of, counts


def _label(counts: np.ndarray, least: int, spacing: float, pairs: np.ndarray, texture: np.ndarray) -> np.ndarray:
    """A number from 1 for the pixels of each island, and 0 for the sea and for specks. Lengths are in pixels."""
    crowding = ndimage.uniform_filter(counts.astype(np.float64), 2 * _PIXELS_IN_A_GAP + 1, mode="constant")
    land = counts * (crowding >= _HAZE * np.median(crowding[counts > 0]))
    offshore = ndimage.distance_transform_edt(land == 0)
    crack = _crack(offshore, counts.sum(), spacing, pairs, texture)
    picture, narrow, narrowest = (_parted(offshore, cracks * crack) for cracks in (_CRACKS, _CRACKS_IF_LARGE, 0))
    # Each large piece is an island, and the smaller pieces round it go to the nearest such.
    large, owner = narrow * (_sums(narrow, land) >= _LARGE), np.zeros(narrow.max() + 1, np.int64)
    for number, box in enumerate(ndimage.find_objects(picture), 1):
        inside = (picture[box] == number) & (narrow[box] > 0)
        if (cores := large[box] * inside).any():
            owner[narrow[box][inside]] = _filled(cores)[inside]
    picture = np.where(owner[narrow], owner[narrow] + picture.max(), picture)
    # So is each dense one.
    company, cells = ndimage.correlate(counts, np.ones((3, 3)), mode="constant") - 1, _sums(narrowest, land)
    dense = _sums(narrowest, land * company) > _DENSE * cells * np.average(company, weights=land)
    picture = np.where(dense & (cells >= least), narrowest + picture.max(), picture)
    cells = _sums(picture, land)
    return picture * (cells >= min(least, cells.max()))


def _crack(offshore: np.ndarray, n: int, spacing: float, pairs: np.ndarray, texture: np.ndarray) -> float:
    """The usual crack within the map's pieces, in pixels. In maps of noise it grows with the square of the holes.

    The sea between two pieces is no hole, and a wider crack makes larger pieces, so the two are found in turns.
    """
    crack, widest = 0.0, max(_LEAST_CRACK, math.sqrt(n) / 40)  # few cells have no room for wide cracks
    for _ in range(4):
        one, other = _parted(offshore, _CRACKS * crack).ravel()[pairs.T]
        within = (one == other) & (one > 0)
        holes, stretches = texture[within].T if within.any() else np.zeros((2, 1))
        # A few wide holes among narrow ones are the angles between the branches of a tree.
        hole = min(np.quantile(holes, 0.9), 3 * np.median(holes))
        crack = spacing * min(max(hole**2, _LEAST_CRACK * max(np.median(stretches), 1)), widest)
    return crack


def _parted(offshore: np.ndarray, gap: float) -> np.ndarray:
    """Grown by just under half a gap, two shores meet only if they were less than a gap apart."""
    return ndimage.label(offshore <= (max(gap, _PIXELS_IN_A_GAP - 1) - 1) / 2)[0]


def _sums(pieces: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each pixel, the sum over its piece."""
    return np.bincount(pieces.ravel(), values.ravel())[pieces]


def _filled(picture: np.ndarray) -> np.ndarray:
    """Every pixel without a label takes the nearest."""
    return picture[tuple(ndimage.distance_transform_edt(picture == 0, return_distances=False, return_indices=True))]
