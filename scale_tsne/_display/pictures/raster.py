"""Draws every cell of a map into a square of pixels. The order of the cells decides nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter

from .colors import Amounts, Categories, Colors, on_ramp
from .palettes import MISSING, ramp, to_rgb
from .places import Places
from .preview import disc_offsets
from .sampling import fixed_rng

SIZE = 1000
MARGIN = 25  # pixels around the cells, which is also the largest radius of a dot
_N_PIXELS = SIZE**2
_RARE_RADIUS = 4.0

# From the highest bit down, a cell's priority holds: 1 if its value is missing and else 2, then 32
# random bits, then its colour.
_PRESENCE_SHIFT = 56
_RANDOM_SHIFT = 24
_RGB_SHIFTS = [16, 8, 0]

Subset = Callable[[slice], np.ndarray]
"""Says which cells of a block are drawn."""


@dataclass(frozen=True)
class Viewport:
    """The square of the plane that the pixels cover."""

    corner: np.ndarray
    side: float

    @classmethod
    def around(cls, maps: Sequence[Places]) -> Self:
        low = np.min([each.low for each in maps], axis=0)
        high = np.max([each.high for each in maps], axis=0)
        span = (high - low).max() or 1.0
        side = span * SIZE / (SIZE - 2 * MARGIN - 2)
        return cls((low + high - side) / 2, float(side))

    @property
    def extent(self) -> tuple[float, float, float, float]:
        left, bottom = self.corner.tolist()
        return left, left + self.side, bottom, bottom + self.side

    def pixels_of(self, points: np.ndarray) -> np.ndarray:
        """Indices into the flattened picture, for points with a row for each axis."""
        pixels_per_unit = SIZE / self.side
        across, up = ((points - self.corner[:, None]) * pixels_per_unit).astype(np.intp)
        return up * SIZE + across


def dot_radius(n_cells: int) -> float:
    """In pixels. The more cells, the smaller their dots."""
    radius = 0.4 * SIZE / np.sqrt(max(n_cells, 1))
    return float(np.clip(radius, 1, SIZE / 120))


class Canvas:
    """Layers of dots, one over another. `pixels` is RGBA, with its first row at the bottom."""

    def __init__(self, viewport: Viewport) -> None:
        self._viewport = viewport
        self._rgba = np.zeros((_N_PIXELS, 4), np.uint8)
        self.pixels = self._rgba.reshape(SIZE, SIZE, 4)

    def paint_plain(self, places: Places, color: str, radius: float) -> None:
        covered = _covered(self._count(places, None), radius)
        self._fill(covered, to_rgb([color]))

    def paint(
        self,
        places: Places,
        colors: Colors | None,
        radius: float,
        subset: Subset | None,
        highest: bool = False,
    ) -> None:
        """Without colours, by density. `highest` shows a pixel's highest amount, not its mean."""
        if isinstance(colors, Categories):
            self._paint_categories(places, colors, radius, subset)
        elif isinstance(colors, Amounts):
            self._paint_amounts(places, colors, radius, subset, highest)
        else:
            self._paint_density(places, radius, subset)

    def _paint_density(self, places: Places, radius: float, subset: Subset | None) -> None:
        counts = self._count(places, subset)
        covered = _covered(counts, radius)
        blurred = gaussian_filter(counts.reshape(SIZE, SIZE).astype(np.float32), 3 * radius)
        density = blurred.ravel()[covered]
        shares = np.sqrt(density / density.max(initial=1e-30))
        self._fill(covered, on_ramp(ramp(), shares))

    def _paint_categories(
        self, places: Places, colors: Categories, radius: float, subset: Subset | None
    ) -> None:
        """Rare categories lie above the others, in larger dots if that leaves those in sight."""
        common, rare = self._highest_priorities(places, colors, subset)
        n_rare = int(colors.counts[colors.rare].sum())
        enlarged = min(dot_radius(20 * n_rare), _RARE_RADIUS)
        self._paint_priorities(common, radius)
        self._paint_priorities(rare, max(radius, enlarged))

    def _highest_priorities(
        self, places: Places, colors: Categories, subset: Subset | None
    ) -> np.ndarray:
        """The highest random priority in each pixel: a row for common categories, one for rare."""
        packed_rgb = (colors.palette.astype(np.int64) << _RGB_SHIFTS).sum(axis=1)
        presence = np.full(len(packed_rgb), 2, np.int64)
        presence[-1] = 1
        fixed_bits = (presence << _PRESENCE_SHIFT) | packed_rgb
        layer_start = np.where(colors.rare, _N_PIXELS, 0)

        rng = fixed_rng("cells on top")
        layers = np.zeros(2 * _N_PIXELS, np.int64)
        for rows, drawn, pixel in self._pixels(places, subset):
            codes = colors.codes[rows][drawn].astype(np.intp)
            priorities = rng.integers(2**32, size=len(codes)) << _RANDOM_SHIFT
            priorities |= fixed_bits[codes]
            np.maximum.at(layers, pixel + layer_start[codes], priorities)
        return layers.reshape(2, _N_PIXELS)

    def _paint_priorities(self, layer: np.ndarray, radius: float) -> None:
        highest = _spread(layer, radius, np.maximum)
        covered = highest > 0
        self._fill(covered, (highest[covered, None] >> _RGB_SHIFTS) & 255)

    def _paint_amounts(
        self, places: Places, colors: Amounts, radius: float, subset: Subset | None, highest: bool
    ) -> None:
        combine = np.maximum if highest else np.add
        combined, n_known, missing = np.zeros((3, _N_PIXELS))
        for rows, drawn, pixel in self._pixels(places, subset):
            shares = colors.shares(colors.values[rows][drawn])
            if colors.has_missing:
                unknown = np.isnan(shares)
                missing[pixel[unknown]] = 1
                pixel = pixel[~unknown]
                shares = shares[~unknown]
            combine.at(combined, pixel, shares)
            np.add.at(n_known, pixel, 1.0)
        self._fill(_covered(missing, radius), to_rgb([MISSING]))

        combined = _spread(combined, radius, combine)
        n_known = _spread(n_known, radius, np.add)
        covered = n_known > 0
        shown = combined[covered]
        if not highest:
            shown /= n_known[covered]
        self._fill(covered, on_ramp(colors.ramp, shown))

    def _count(self, places: Places, subset: Subset | None) -> np.ndarray:
        counts = np.zeros(_N_PIXELS, np.int64)
        for _, _, pixel in self._pixels(places, subset):
            np.add.at(counts, pixel, 1)
        return counts

    def _pixels(
        self, places: Places, subset: Subset | None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """For each block: its rows, which of them are drawn, and the pixels of those."""
        for rows, drawn, points in places.placed():
            if subset is not None:
                chosen = subset(rows)
                points = points.compress(chosen[drawn], axis=1)
                drawn = drawn & chosen
            yield rows, drawn, self._viewport.pixels_of(points)

    def _fill(self, where: np.ndarray, rgb: np.ndarray) -> None:
        self._rgba[where, :3] = rgb
        self._rgba[where, 3] = 255


def _covered(counts: np.ndarray, radius: float) -> np.ndarray:
    """Which pixels lie in the dot of any cell."""
    return _spread(counts, radius, np.add) > 0


def _spread(layer: np.ndarray, radius: float, combine: np.ufunc) -> np.ndarray:
    """Widen each pixel that is not zero to a dot."""
    centres = np.flatnonzero(layer)
    values = layer[centres]
    spread = np.zeros_like(layer)
    for offset in disc_offsets(min(radius, MARGIN), SIZE):
        combine.at(spread, centres + offset, values)
    return spread
