"""A quick picture of a sample of a map that is still moving. `raster` draws finished maps."""

import io

import numpy as np
from PIL import Image, ImageFilter

from .colors import on_ramp
from .palettes import ramp

# A 3-D map is seen from above one corner. The columns are right, up, and towards the viewer.
_VIEW = np.array([[0.866, -0.171, 0.470], [0.500, 0.296, -0.814], [0.0, 0.940, 0.342]])
_DENSITY_GRID = 128
_PNG_PALETTE_SIZE = 256
_CELLS_PER_OUTLIER = 500
_WHITE = 0xFFFFFF


def to_png(points: np.ndarray, rgb: np.ndarray | None = None, size: int = 600) -> bytes:
    """A square picture of a 2-D or 3-D map on white. Without `rgb`, cells are coloured by density.

    Later rows cover earlier ones in 2-D, and nearer cells cover farther ones in 3-D.
    """
    palette, pixels = _draw(points, rgb, size)
    if len(palette) <= _PNG_PALETTE_SIZE:
        # A byte a pixel compresses several times faster than three.
        image = Image.fromarray(pixels)
        image.putpalette(palette.tobytes())
    else:
        image = Image.fromarray(palette[pixels])
    file = io.BytesIO()
    image.save(file, "png", compress_level=1, bits=8)
    return file.getvalue()


def _draw(points: np.ndarray, rgb: np.ndarray | None, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A palette that begins with white, and each pixel's row in it."""
    axes = np.array(points.T, dtype=np.float64, order="C")
    np.nan_to_num(axes, copy=False, posinf=0, neginf=0)
    if len(axes) == 3:
        # Not @, which would wake BLAS's threads beside the descent's.
        axes = np.einsum("ij,in->jn", _VIEW, axes)
        far_to_near = np.argsort(axes[2])
        axes = axes[:2].take(far_to_near, axis=1)
        if rgb is not None:
            rgb = rgb.take(far_to_near, axis=0)
    right, up = _fit_unit_square(axes)
    if rgb is None:
        half_ramp = ramp()[::2]  # so that it fits a PNG's palette
        rgb = on_ramp(half_ramp, density(right, up))

    palette, palette_rows = _index_colors(rgb)
    pixels = np.zeros(size * size, np.min_scalar_type(len(palette) - 1))
    pixels[_dots(right, up, size)] = palette_rows[:, None]
    return palette, pixels.reshape(size, size)


def _index_colors(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """White and then the colours that occur, and each cell's row among them."""
    shifts = np.array([0, 8, 16], np.int32)
    packed, rows = np.unique(rgb @ (1 << shifts), return_inverse=True)
    packed = np.append(_WHITE, packed)
    palette = (packed[:, None] >> shifts) & 255
    return palette.astype(np.uint8), rows + 1


def _dots(right: np.ndarray, up: np.ndarray, size: int) -> np.ndarray:
    """For each cell, a row of the pixels that its dot covers."""
    radius = float(np.clip(0.3 * size / np.sqrt(len(right)), 0.5, size / 120))
    margin = int(radius) + size // 50
    inner_size = size - 2 * margin
    column = margin + _to_grid(right, inner_size)
    row = margin + _to_grid(1 - up, inner_size)
    centres = row * size + column
    return centres[:, None] + disc_offsets(radius, size)


def disc_offsets(radius: float, width: int) -> np.ndarray:
    """The pixels of a disc, counted from its centre in a flattened picture of this width."""
    reach = int(radius)
    rows, columns = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    is_inside = rows**2 + columns**2 <= radius**2
    return (rows * width + columns)[is_inside]


def _to_grid(shares: np.ndarray, size: int) -> np.ndarray:
    return (shares * (size - 1)).round().astype(np.intp)


def _fit_unit_square(axes: np.ndarray) -> np.ndarray:
    """Centre and scale, keeping the shape. Far outliers go on the edge, and shrink nothing."""
    ranked = np.sort(axes, axis=1)
    n_outliers = axes.shape[1] // _CELLS_PER_OUTLIER
    bulk_low = ranked[:, [n_outliers]]
    bulk_high = ranked[:, [-1 - n_outliers]]
    reach = (bulk_high - bulk_low).max() / 2
    low = np.maximum(ranked[:, :1], bulk_low - reach)
    high = np.minimum(ranked[:, -1:], bulk_high + reach)

    centre = (low + high) / 2
    side = (high - low).max() or 1.0
    return np.clip((axes - centre) / side + 0.5, 0, 1)


def density(right: np.ndarray, up: np.ndarray) -> np.ndarray:
    """For each cell, how crowded its surroundings in the unit square are, from 0 to 1."""
    square = _to_grid(up, _DENSITY_GRID) * _DENSITY_GRID + _to_grid(right, _DENSITY_GRID)
    counts = np.bincount(square, minlength=_DENSITY_GRID**2).reshape(_DENSITY_GRID, -1)
    roots = np.sqrt(counts)
    image = Image.fromarray((255 * roots / roots.max()).astype(np.uint8))
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(2)))
    crowding = blurred.ravel()[square]
    return crowding / max(crowding.max(), 1)
