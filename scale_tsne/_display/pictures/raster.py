"""Draws every cell of a map into a square of pixels, block by block. The order of the cells decides nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from .colors import Amounts, Categories, Colors, on_ramp
from .palettes import MISSING, ramp, to_rgb
from .places import Places
from .sampling import own_stream

SIZE = 1000
MARGIN = 25  # pixels around the cells, which is also the largest radius of a dot
_RARE_RADIUS = 4.0

Subset = Callable[[slice], np.ndarray]
"""Says which cells of a block are drawn."""


@dataclass(frozen=True)
class Frame:
    """The square of the plane that the pixels cover."""

    corner: np.ndarray
    side: float

    @classmethod
    def around(cls, maps: Sequence[Places]) -> "Frame":
        low, high = np.min([each.low for each in maps], axis=0), np.max([each.high for each in maps], axis=0)
        side = ((high - low).max() or 1.0) * SIZE / (SIZE - 2 * MARGIN - 2)
        return cls((low + high - side) / 2, float(side))

    @property
    def extent(self) -> tuple[float, float, float, float]:
        left, bottom = self.corner.tolist()
        return left, left + self.side, bottom, bottom + self.side


def dot_radius(n_cells: int) -> float:
    return float(np.clip(0.4 * SIZE / np.sqrt(max(n_cells, 1)), 1, SIZE / 120))


class Canvas:
    """Layers of dots, painted one over another. `pixels` is RGBA, with its first row at the bottom."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._rgba = frame, np.zeros((SIZE * SIZE, 4), np.uint8)
        self.pixels = self._rgba.reshape(SIZE, SIZE, 4)

    def paint_plain(self, places: Places, shade: str, radius: float) -> None:
        self._fill(_spread(self._count(places, None), radius, np.add) > 0, to_rgb([shade]))

    def paint(
        self, places: Places, colors: Colors | None, radius: float, subset: Subset | None, highest: bool = False
    ) -> None:
        """Without colours, by density. `highest` shows the highest amount in a place, rather than the mean."""
        if isinstance(colors, Categories):
            self._paint_categories(places, colors, radius, subset)
        elif isinstance(colors, Amounts):
            self._paint_amounts(places, colors, radius, subset, highest)
        else:
            counts = self._count(places, subset)
            covered = _spread(counts, radius, np.add) > 0
            density = gaussian_filter(counts.reshape(SIZE, SIZE).astype(np.float32), 3 * radius).ravel()[covered]
            self._fill(covered, on_ramp(ramp(), np.sqrt(density / density.max(initial=1e-30))))

    def _paint_categories(self, places: Places, colors: Categories, radius: float, subset: Subset | None) -> None:
        """Each cell draws a lot, and a pixel shows its highest. Rare categories have a layer above the others."""
        # From the highest bit down, a lot holds: 1 if the value is missing and else 2, 32 random bits, and the colour.
        fixed_bits = (colors.palette.astype(np.int64) << [16, 8, 0]).sum(axis=1) + (2 << 56)
        fixed_bits[-1] -= 1 << 56
        layer_start = colors.rare * SIZE**2
        rng, layers = own_stream("cells on top"), np.zeros(2 * SIZE**2, np.int64)
        for rows, drawn, pixel in self._pixels(places, subset):
            codes = colors.codes[rows][drawn].astype(np.intp)
            lots = fixed_bits[codes] | rng.integers(2**32, size=len(codes)) << 24
            np.maximum.at(layers, pixel + layer_start[codes], lots)
        # Rare cells have larger dots, as far as that leaves the others in sight.
        larger = min(dot_radius(20 * int(colors.counts[colors.rare].sum())), _RARE_RADIUS)
        for layer, dot in zip(layers.reshape(2, -1), (radius, max(radius, larger)), strict=True):
            winners = _spread(layer, dot, np.maximum)
            self._fill(winners > 0, winners[winners > 0, None] >> [16, 8, 0] & 255)

    def _paint_amounts(
        self, places: Places, colors: Amounts, radius: float, subset: Subset | None, highest: bool
    ) -> None:
        combine = np.maximum if highest else np.add
        combined, known, missing = np.zeros((3, SIZE**2))
        for rows, drawn, pixel in self._pixels(places, subset):
            shares = colors.shares(colors.values[rows][drawn])
            if colors.has_missing:
                unknown = np.isnan(shares)
                missing[pixel[unknown]] = 1
                pixel, shares = pixel[~unknown], shares[~unknown]
            combine.at(combined, pixel, shares)
            np.add.at(known, pixel, 1.0)
        self._fill(_spread(missing, radius, np.add) > 0, to_rgb([MISSING]))
        combined, known = _spread(combined, radius, combine), _spread(known, radius, np.add)
        covered = known > 0
        self._fill(covered, on_ramp(colors.ramp, combined[covered] / (1 if highest else known[covered])))

    def _count(self, places: Places, subset: Subset | None) -> np.ndarray:
        counts = np.zeros(SIZE**2, np.int64)
        for _, _, pixel in self._pixels(places, subset):
            np.add.at(counts, pixel, 1)
        return counts

    def _pixels(self, places: Places, subset: Subset | None) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """For each block: its rows, which of them are drawn, and the pixels of those."""
        for rows, drawn, points in places.placed():
            if subset is not None:
                chosen = subset(rows)
                points, drawn = points.compress(chosen[drawn], axis=1), drawn & chosen
            across, up = ((points - self._frame.corner[:, None]) * (SIZE / self._frame.side)).astype(np.intp)
            yield rows, drawn, up * SIZE + across

    def _fill(self, where: np.ndarray, rgb: np.ndarray) -> None:
        self._rgba[where, :3], self._rgba[where, 3] = rgb, 255


def _spread(layer: np.ndarray, radius: float, combine: np.ufunc) -> np.ndarray:
    """Widen each pixel that is not zero to a dot."""
    reach = min(int(radius), MARGIN)
    up, across = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    centres, spread = np.flatnonzero(layer), np.zeros_like(layer)
    values = layer[centres]
    for offset in (up * SIZE + across)[up**2 + across**2 <= min(radius, MARGIN) ** 2]:
        combine.at(spread, centres + offset, values)
    return spread
