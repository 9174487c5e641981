"""The pieces that the eye sees in a 2-D map.

They are found in a picture of it, whose size does not grow with it. Two lengths recur. The spacing
is the usual distance to the tenth nearest cell. A crack is an empty stretch within a piece, such as
t-SNE leaves even in a map of noise; a gap between islands must be much wider than the usual one.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

GAP = 0.01  # of the map's width
_SPACINGS = 1.8  # among few cells, a gap is this many spacings
_PIXELS_IN_A_GAP = 8
_HAZE = 0.03  # of the usual density: stray cells in a gap do not close it
_LEAST_CRACK = 0.36  # spacings; more along a thread, where cells lie in a row
_CRACK_TURNS = 4
# A gap is this many usual cracks wide. In maps of noise the widest are about 6, or 3 with many
# cells on both sides.
_CRACKS = 7
_CRACKS_IF_LARGE = 4
_LARGE = 1000  # cells
# Times the usual density: a rare type, which needs no wide gap. Clumps of noise reach about 2.
_DENSE = 2.7
_SAMPLE = 2**20
_BLOCK = 2**20
_SPACING_RANK = 10
_TEXTURE_CELLS = 2000  # each is paired with its neighbours of these ranks:
_PAIR_RANKS = np.arange(30, 91, 6)


class Pieces(NamedTuple):
    of_cell: np.ndarray
    """Each cell's island. The largest is 0."""
    stray: np.ndarray
    """Whether a cell lies outside all islands, and so was given to the nearest."""
    sizes: np.ndarray


class _Texture(NamedTuple):
    """Pairs of nearby cells, which tell how evenly a map is filled."""

    pairs: np.ndarray
    holes: np.ndarray
    """The spacings from a pair's midpoint to the nearest cell."""
    stretches: np.ndarray
    """A pair's length over that in an even spread."""


def blocks_of(n: int, size: int = _BLOCK) -> Iterator[slice]:
    return (slice(first, min(first + size, n)) for first in range(0, n, size))


def find_pieces(places: np.ndarray) -> Pieces:
    n = len(places)
    sample = np.random.default_rng(0).choice(n, min(n, _SAMPLE), replace=False)
    spacing, texture = _texture(places[sample].astype(np.float64))
    spacing *= math.sqrt(len(sample) / n)  # all cells lie closer together than the sample's
    pixel, pixel_of, counts = _draw(places, places[sample], spacing)
    texture = texture._replace(pairs=pixel_of[sample[texture.pairs]])  # as pixels from here on
    least_cells = max(10, round(math.sqrt(n) / 5))  # a smaller piece is a speck
    picture = _label(counts, least_cells, spacing / pixel, texture)

    filled = _filled(picture).ravel()
    sizes = np.bincount(filled, counts.ravel()).astype(np.int64)
    largest_first = np.argsort(-sizes, kind="stable")
    island_of_pixel = np.argsort(largest_first).astype(np.int16)[filled]
    is_sea = (picture == 0).ravel()
    n_islands = np.count_nonzero(sizes)
    return Pieces(island_of_pixel[pixel_of], is_sea[pixel_of], sizes[largest_first[:n_islands]])


def _texture(sample: np.ndarray) -> tuple[float, _Texture]:
    """The sample's spacing, and its texture."""
    tree = KDTree(sample, balanced_tree=False)
    ranks = np.array([_SPACING_RANK, *_PAIR_RANKS]) + 1  # the nearest is the cell itself
    distances, neighbors = tree.query(sample[:_TEXTURE_CELLS], np.minimum(ranks, len(sample)))
    spacing = np.median(distances[:, 0])

    cells = np.arange(len(neighbors)).repeat(len(_PAIR_RANKS))
    pairs = np.column_stack([cells, neighbors[:, 1:].ravel()])
    holes, _ = tree.query(sample[pairs].mean(axis=1))
    if_even = np.sqrt(_PAIR_RANKS / _SPACING_RANK)  # a pair's length in spacings
    stretches = (distances[:, 1:] / if_even).ravel()
    unit = spacing or np.inf
    return spacing, _Texture(pairs, holes / unit, stretches / unit)


def _draw(
    places: np.ndarray, sample: np.ndarray, spacing: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The side of a pixel, each cell's pixel, and the cells in each.

    A few far-off cells change no scale.
    """
    low, high = np.quantile(sample.astype(np.float64), [0.001, 0.999], axis=0, method="nearest")
    width = float((high - low).max()) or 1.0
    gap = max(GAP * width, _SPACINGS * spacing)
    pixel = gap / _PIXELS_IN_A_GAP
    low = np.maximum(places.min(axis=0), low - width / 2)
    high = np.minimum(places.max(axis=0), high + width / 2)
    shape = tuple(((high - low) / pixel).astype(int) + 1)

    pixel_of = np.empty(len(places), np.int32)
    counts = np.zeros(shape, np.int64)
    for block in blocks_of(len(places)):
        steps = ((places[block] - low) / pixel).clip(0, shape).astype(np.int32)
        pixel_of[block] = np.ravel_multi_index(tuple(steps.T), shape, mode="clip")
        counts += np.bincount(pixel_of[block], minlength=counts.size).reshape(shape)
    return pixel, pixel_of, counts


def _label(counts: np.ndarray, least_cells: int, spacing: float, texture: _Texture) -> np.ndarray:
    """A number from 1 for the pixels of each island, and 0 for the sea and for specks.

    Lengths are in pixels.
    """
    window = 2 * _PIXELS_IN_A_GAP + 1
    density = ndimage.uniform_filter(counts.astype(np.float64), window, mode="constant")
    usual_density = np.median(density[counts > 0])
    land = counts * (density >= _HAZE * usual_density)
    offshore = ndimage.distance_transform_edt(land == 0)
    crack = _usual_crack(offshore, counts.sum(), spacing, texture)

    picture = _parted(offshore, _CRACKS * crack)
    picture = _with_large_pieces(picture, _parted(offshore, _CRACKS_IF_LARGE * crack), land)
    picture = _with_dense_pieces(picture, _parted(offshore, 0), land, counts, least_cells)
    cells = _sums(picture, land)
    is_island = cells >= min(least_cells, cells.max())  # the largest piece is never a speck
    return picture * is_island


def _with_large_pieces(picture: np.ndarray, finer: np.ndarray, land: np.ndarray) -> np.ndarray:
    """Each large piece of `finer` is an island, and the smaller ones round it go to the nearest."""
    large = finer * (_sums(finer, land) >= _LARGE)
    owner_of_piece = np.zeros(finer.max() + 1, np.int64)
    for number, box in enumerate(ndimage.find_objects(picture), 1):
        inside = (picture[box] == number) & (finer[box] > 0)
        cores = large[box] * inside
        if cores.any():
            owner_of_piece[finer[box][inside]] = _filled(cores)[inside]
    owners = owner_of_piece[finer]
    return np.where(owners, owners + picture.max(), picture)


def _with_dense_pieces(
    picture: np.ndarray, finer: np.ndarray, land: np.ndarray, counts: np.ndarray, least_cells: int
) -> np.ndarray:
    """Each dense piece of `finer` is an island."""
    others_nearby = ndimage.correlate(counts, np.ones((3, 3)), mode="constant") - 1
    usual = np.average(others_nearby, weights=land)
    cells = _sums(finer, land)
    is_dense = _sums(finer, land * others_nearby) > _DENSE * cells * usual
    return np.where(is_dense & (cells >= least_cells), finer + picture.max(), picture)


def _usual_crack(offshore: np.ndarray, n_cells: int, spacing: float, texture: _Texture) -> float:
    """Within the map's pieces, in pixels. In maps of noise it grows with the square of the holes.

    The sea between two pieces is no hole, and a wider crack makes larger pieces, so the two are
    found in turns.
    """
    widest = max(_LEAST_CRACK, math.sqrt(n_cells) / 40)  # few cells have no room for wide cracks
    crack = 0.0
    for _ in range(_CRACK_TURNS):
        one, other = _parted(offshore, _CRACKS * crack).ravel()[texture.pairs.T]
        within = (one == other) & (one > 0)
        hole = stretch = 0.0
        if within.any():
            holes = texture.holes[within]
            # A few wide holes among narrow ones are the angles between the branches of a tree.
            hole = min(np.quantile(holes, 0.9), 3 * np.median(holes))
            stretch = np.median(texture.stretches[within])
        narrowest = _LEAST_CRACK * max(stretch, 1)
        crack = spacing * min(max(hole**2, narrowest), widest)
    return crack


def _parted(offshore: np.ndarray, gap: float) -> np.ndarray:
    """The pieces that lie at least a gap apart, numbered from 1.

    Grown by just under half a gap, two shores meet only if they were less than a gap apart.
    """
    gap = max(gap, _PIXELS_IN_A_GAP - 1)
    pieces, _ = ndimage.label(offshore <= (gap - 1) / 2)
    return pieces


def _sums(pieces: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each pixel, the sum over its piece."""
    return np.bincount(pieces.ravel(), values.ravel())[pieces]


def _filled(picture: np.ndarray) -> np.ndarray:
    """Every pixel without a label takes the nearest."""
    rows, columns = ndimage.distance_transform_edt(
        picture == 0, return_distances=False, return_indices=True
    )
    return picture[rows, columns]
