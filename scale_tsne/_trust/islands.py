"""The pieces that the eye sees in a 2-D map. They are found in a picture of it, whose size does not grow with it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

GAP = 0.01  # of the map's width
_SPACINGS = 1.8  # among few cells, a gap is this many times the usual distance to the tenth nearest
_COARSEST_GRAIN, _WIDEST_CRACK = 1.7, 0.06  # the latter as a share of the width
_PIXELS_IN_A_GAP = 8
_HAZE = 0.03  # of the usual density: stray cells in a gap do not close it
_SAMPLE, _BLOCK = 2**20, 2**20


class Pieces(NamedTuple):
    of_cell: np.ndarray
    """Each cell's island. The largest is 0."""
    stray: np.ndarray
    """Whether a cell lies outside all islands, and so was given to the nearest."""
    sizes: np.ndarray


def blocks_of(n: int, size: int = _BLOCK) -> Iterator[slice]:
    return (slice(first, min(first + size, n)) for first in range(0, n, size))


def smallest_island(n: int) -> int:
    return max(10, round(math.sqrt(n) / 5))


def find_pieces(places: np.ndarray) -> Pieces:
    n = len(places)
    corner, pixel, shape = _frame(places)
    pixel_of, counts = np.empty(n, np.int32), np.zeros(shape, np.int64)
    for block in blocks_of(n):
        pixel_of[block] = np.ravel_multi_index(
            tuple(((places[block] - corner) / pixel).clip(0, shape).astype(np.int32).T), shape, mode="clip"
        )
        counts += np.bincount(pixel_of[block], minlength=counts.size).reshape(shape)
    picture = _label(counts, smallest_island(n))
    # Every pixel outside the islands takes the nearest island's label.
    filled = picture[tuple(ndimage.distance_transform_edt(picture == 0, return_distances=False, return_indices=True))]
    sizes = np.bincount(filled.ravel(), counts.ravel()).astype(np.int64)
    by_size = np.argsort(-sizes, kind="stable")
    number = np.argsort(by_size).astype(np.int16)[filled].ravel()
    return Pieces(number[pixel_of], (picture == 0).ravel()[pixel_of], sizes[by_size][: np.count_nonzero(sizes)])


def _frame(places: np.ndarray) -> tuple[np.ndarray, float, tuple[int, ...]]:
    """The picture's corner, the side of a pixel, and its shape. A few cells far from all others change no scale."""
    n = len(places)
    sample = places[np.random.default_rng(0).choice(n, min(n, _SAMPLE), replace=False)].astype(np.float64)
    low, high = np.quantile(sample, [0.001, 0.999], axis=0, method="nearest")
    width = float((high - low).max()) or 1.0
    pixel = _gap(sample, n, width) / _PIXELS_IN_A_GAP
    low, high = np.maximum(places.min(axis=0), low - width / 2), np.minimum(places.max(axis=0), high + width / 2)
    return low, pixel, tuple(((high - low) / pixel).astype(int) + 1)


def _gap(sample: np.ndarray, n: int, width: float) -> float:
    """The narrowest gap that stands out from the map's own texture."""
    reaches = KDTree(sample, balanced_tree=False).query(sample[:2000], [min(11, n), min(91, n)])[0]
    tenth, ninetieth = np.median(reaches, axis=0) * math.sqrt(len(sample) / n)
    # Evenly spread, nine times the cells lie within three times the distance. Data of few dimensions are drawn in small
    # clumps instead, with cracks between them all over; the cube was fitted to the cracks in maps of such noise.
    grain = min(ninetieth / (3 * tenth), _COARSEST_GRAIN) if tenth else 1.0
    return max(GAP * width, _SPACINGS * tenth, min(_SPACINGS * tenth * grain**3, _WIDEST_CRACK * width))


def _label(counts: np.ndarray, least: int) -> np.ndarray:
    """A number from 1 for the pixels of each island, and 0 for the sea and for specks."""
    crowding = ndimage.uniform_filter(counts.astype(np.float64), 2 * _PIXELS_IN_A_GAP + 1, mode="constant")
    land = (counts > 0) & (crowding >= _HAZE * np.median(crowding[counts > 0]))
    # Grown by just under half a gap, two shores meet only if they were less than a gap apart.
    picture, _ = ndimage.label(ndimage.distance_transform_edt(~land) <= _PIXELS_IN_A_GAP / 2 - 1)
    sizes = np.bincount(picture.ravel(), (counts * land).ravel())
    return np.where(sizes >= min(least, sizes.max()), np.arange(len(sizes)), 0)[picture]
