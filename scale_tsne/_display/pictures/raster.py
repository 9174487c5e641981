"""Draws every cell of a map into a square of pixels. The order of the cells decides nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter

from .colors import Amounts, Categories, Colors, on_ramp
from .palettes import MISSING, ramp, to_rgb
from .places import Places, Subset
from .preview import disc_offsets
from .sampling import fixed_rng

SIZE = 1000  # pixels of a side; a smaller picture scales the lengths that are given in them
MARGIN = 25  # pixels around the cells, which is also the largest radius of a dot
_RARE_RADIUS = 4.0

# From the highest bit down, a cell's priority holds: 1 if its value is missing and else 2, then 32
# random bits, then its colour.
_PRESENCE_SHIFT = 56
_RANDOM_SHIFT = 24
_RGB_SHIFTS = [16, 8, 0]


@dataclass(frozen=True)
class Viewport:
    """The square of the plane that the pixels cover."""

    corner: np.ndarray
    side: float
    size: int
    """The pixels of a side."""

    @classmethod
    def around(cls, maps: Sequence[Places], size: int) -> Self:
        low = np.min([each.low for each in maps], axis=0)
        high = np.max([each.high for each in maps], axis=0)
        span = (high - low).max() or 1.0
        side = span * size / (size - 2 * MARGIN * size / SIZE - 2)
        return cls((low + high - side) / 2, float(side), size)

    @property
    def extent(self) -> tuple[float, float, float, float]:
        left, bottom = self.corner.tolist()
        return left, left + self.side, bottom, bottom + self.side

    def pixels_of(self, points: np.ndarray) -> np.ndarray:
        """Indices into the flattened picture, for points with a row for each axis."""
        pixels_per_unit = self.size / self.side
        across, up = ((points - self.corner[:, None]) * pixels_per_unit).astype(np.intp)
        return up * self.size + across


def dot_radius(n_cells: int) -> float:
    """In pixels. The more cells, the smaller their dots."""
    radius = 0.4 * SIZE / np.sqrt(max(n_cells, 1))
    return float(np.clip(radius, 1, SIZE / 120))


class Canvas:
    """Layers of dots, one over another. `pixels` is RGBA, with its first row at the bottom."""

    def __init__(self, viewport: Viewport) -> None:
        self.viewport = viewport
        self._size = viewport.size
        self._n_pixels = viewport.size**2
        self._rgba = np.zeros((self._n_pixels, 4), np.uint8)
        self.pixels = self._rgba.reshape(self._size, self._size, 4)

    def copy(self) -> Self:
        other = type(self)(self.viewport)
        other.pixels[:] = self.pixels
        return other

    def paint_plain(self, places: Places, color: str, radius: float) -> None:
        covered = self._covered(self._count(places, None), radius)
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
        covered = self._covered(counts, radius)
        square = counts.reshape(self._size, self._size).astype(np.float32)
        blurred = gaussian_filter(square, 3 * radius * self._size / SIZE)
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
        layer_start = np.where(colors.rare, self._n_pixels, 0)

        rng = fixed_rng("cells on top")
        layers = np.zeros(2 * self._n_pixels, np.int64)
        for rows, drawn, pixel in self._pixels(places, subset):
            codes = colors.codes[rows][drawn].astype(np.intp)
            priorities = rng.integers(2**32, size=len(codes)) << _RANDOM_SHIFT
            priorities |= fixed_bits[codes]
            np.maximum.at(layers, pixel + layer_start[codes], priorities)
        return layers.reshape(2, self._n_pixels)

    def _paint_priorities(self, layer: np.ndarray, radius: float) -> None:
        highest = self._spread(layer, radius, np.maximum)
        covered = highest > 0
        self._fill(covered, (highest[covered, None] >> _RGB_SHIFTS) & 255)

    def _paint_amounts(
        self, places: Places, colors: Amounts, radius: float, subset: Subset | None, highest: bool
    ) -> None:
        combine = np.maximum if highest else np.add
        combined, n_known, missing = np.zeros((3, self._n_pixels))
        for rows, drawn, pixel in self._pixels(places, subset):
            shares = colors.shares(colors.values[rows][drawn])
            if colors.has_missing:
                unknown = np.isnan(shares)
                missing[pixel[unknown]] = 1
                pixel = pixel[~unknown]
                shares = shares[~unknown]
            combine.at(combined, pixel, shares)
            np.add.at(n_known, pixel, 1.0)
        self._fill(self._covered(missing, radius), to_rgb([MISSING]))

        combined = self._spread(combined, radius, combine)
        n_known = self._spread(n_known, radius, np.add)
        covered = n_known > 0
        shown = combined[covered]
        if not highest:
            shown /= n_known[covered]
        self._fill(covered, on_ramp(colors.ramp, shown))

    def _count(self, places: Places, subset: Subset | None) -> np.ndarray:
        counts = np.zeros(self._n_pixels, np.int64)
        for _, _, pixel in self._pixels(places, subset):
            np.add.at(counts, pixel, 1)
        return counts

    def _pixels(
        self, places: Places, subset: Subset | None
    ) -> Iterator[tuple[slice | np.ndarray, np.ndarray, np.ndarray]]:
        """For each block: its rows, which of them are drawn, and the pixels of those."""
        for rows, drawn, points in places.placed(subset):
            yield rows, drawn, self.viewport.pixels_of(points)

    def _fill(self, where: np.ndarray, rgb: np.ndarray) -> None:
        self._rgba[where, :3] = rgb
        self._rgba[where, 3] = 255

    def _covered(self, counts: np.ndarray, radius: float) -> np.ndarray:
        """Which pixels lie in the dot of any cell."""
        return self._spread(counts, radius, np.add) > 0

    def _spread(self, layer: np.ndarray, radius: float, combine: np.ufunc) -> np.ndarray:
        """Widen each pixel that is not zero to a dot."""
        centres = np.flatnonzero(layer)
        values = layer[centres]
        spread = np.zeros_like(layer)
        for offset in disc_offsets(min(radius, MARGIN) * self._size / SIZE, self._size):
            combine.at(spread, centres + offset, values)
        return spread
