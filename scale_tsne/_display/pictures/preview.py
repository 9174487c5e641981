"""A quick picture of a sample of a map that is still moving. `raster` draws finished maps."""

import io

import numpy as np
from PIL import Image, ImageFilter

from .colors import on_ramp
from .palettes import ramp

# A 3-D map is seen from above one corner. The columns are right, up, and towards the viewer.
_VIEW = np.array([[0.866, -0.171, 0.470], [0.500, 0.296, -0.814], [0.0, 0.940, 0.342]])
_DENSITY_GRID = 128


def to_png(points: np.ndarray, rgb: np.ndarray | None = None, size: int = 600) -> bytes:
    """A square picture of a 2-D or 3-D map on white. Without `rgb`, cells are coloured by density.

    Later rows cover earlier ones in 2-D, and nearer cells cover farther ones in 3-D.
    """
    palette, pixels = _draw(points, rgb, size)
    if len(palette) <= 256:  # a byte a pixel compresses several times faster than three
        image = Image.fromarray(pixels)
        image.putpalette(palette.tobytes())
    else:
        image = Image.fromarray(palette[pixels])
    file = io.BytesIO()
    image.save(file, "png", compress_level=1, bits=8)
    return file.getvalue()


def _draw(points: np.ndarray, rgb: np.ndarray | None, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A palette that begins with white, and each pixel's row in it."""
    axes = np.nan_to_num(np.array(points.T, dtype=np.float64, order="C"), copy=False, posinf=0, neginf=0)
    if len(axes) == 3:
        axes = np.einsum("ij,in->jn", _VIEW, axes)  # not @, which would wake BLAS's threads beside the descent's
        far_to_near = np.argsort(axes[2])
        axes, rgb = axes[:2].take(far_to_near, axis=1), None if rgb is None else rgb.take(far_to_near, axis=0)
    right, up = _fit_unit_square(axes)
    if rgb is None:
        rgb = on_ramp(ramp()[::2], density(right, up))  # half the shades, so that they fit a PNG's palette

    radius = float(np.clip(0.3 * size / np.sqrt(len(points)), 0.5, size / 120))
    margin = int(radius) + size // 50
    column, row = (margin + (share * (size - 1 - 2 * margin)).round().astype(np.intp) for share in (right, 1 - up))
    down, across = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    dot = (down * size + across)[down**2 + across**2 <= radius**2]

    packed, shade = np.unique(rgb @ np.array([1, 1 << 8, 1 << 16], np.int32), return_inverse=True)
    palette = (np.append(0xFFFFFF, packed)[:, None] >> [0, 8, 16] & 255).astype(np.uint8)
    pixels = np.zeros(size * size, np.min_scalar_type(len(packed)))
    pixels[(row * size + column)[:, None] + dot] = shade[:, None] + 1
    return palette, pixels.reshape(size, size)


def _fit_unit_square(axes: np.ndarray) -> np.ndarray:
    """Centre and scale, keeping the shape. A few cells far from all others go on the edge, and shrink nothing."""
    few = axes.shape[1] // 500
    ranked = np.sort(axes, axis=1)
    low, high = ranked[:, [few]], ranked[:, [-1 - few]]
    reach = (high - low).max() / 2
    low, high = np.maximum(ranked[:, :1], low - reach), np.minimum(ranked[:, -1:], high + reach)
    return np.clip((axes - (low + high) / 2) / ((high - low).max() or 1.0) + 0.5, 0, 1)


def density(right: np.ndarray, up: np.ndarray) -> np.ndarray:
    """For each cell, how crowded its surroundings in the unit square are, from 0 to 1."""
    column, row = ((share * (_DENSITY_GRID - 1)).round().astype(np.intp) for share in (right, up))
    square = row * _DENSITY_GRID + column
    counts = np.sqrt(np.bincount(square, minlength=_DENSITY_GRID**2)).reshape(_DENSITY_GRID, -1)
    shades = Image.fromarray((255 * counts / counts.max()).astype(np.uint8))
    crowding = np.asarray(shades.filter(ImageFilter.GaussianBlur(2))).ravel()[square]
    return crowding / max(crowding.max(), 1)
