"""Colour tables, as uint8 rows of red, green and blue. They are scanpy's and matplotlib's."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import cycle, islice

import matplotlib
import numpy as np
from cycler import Cycler
from matplotlib.colors import Colormap, is_color_like, to_rgba_array
from matplotlib.typing import ColorType
from scipy.spatial import KDTree

from scale_tsne._errors import InputError, suggest

from .contrast import distinct_colors, is_visible

Palette = str | Sequence[ColorType] | Mapping[Hashable, ColorType] | Cycler
MISSING = "lightgray"
_SCANPYS_GREYS = ("grey", "#808080")  # what it gives all categories, if there are more than 102
# Its `default_20`, since scanpy takes a second to import.
_SCANPYS_TWENTY = (
    *("#1f77b4", "#ff7f0e", "#279e68", "#d62728", "#aa40fc", "#8c564b", "#e377c2"),
    *("#b5bd61", "#17becf", "#aec7e8", "#ffbb78", "#98df8a", "#ff9896", "#c5b0d5"),
    *("#c49c94", "#f7b6d2", "#dbdb8d", "#9edae5", "#ad494a", "#8c6d31"),
)


def to_rgb(colors: Sequence[ColorType] | np.ndarray) -> np.ndarray:
    shares = to_rgba_array(colors)[:, :3]
    return (255 * shares).round().astype(np.uint8)


def to_hex(rgb: np.ndarray) -> str:
    return "#" + rgb.tobytes().hex()


def ramp(cmap: str | Colormap | None = None) -> np.ndarray:
    """256 colours from low to high. The default is matplotlib's: viridis, unless it was changed."""
    if isinstance(cmap, str) and cmap not in matplotlib.colormaps:
        hint = suggest(cmap, matplotlib.colormaps)
        raise InputError(f"`cmap={cmap!r}` is no colour map of matplotlib. {hint}")
    colormap = matplotlib.colormaps.get_cmap(cmap or matplotlib.rcParams["image.cmap"])
    return to_rgb(colormap(np.linspace(0, 1, 256)))


def category_palette(
    labels: Sequence[str], known: Mapping[str, str], stored: Sequence[str], chosen: Palette | None
) -> np.ndarray:
    """A colour for each label: the caller's choice, else scanpy's list in uns, else its default."""
    if chosen is not None:
        rgb = _checked_rgb(_chosen_colors(labels, chosen))
        return rgb if isinstance(chosen, Mapping) else _with_known_colors(rgb, labels, known)

    stored = list(stored[: len(labels)])
    if len(stored) == len(labels) and _are_usable(stored):
        return to_rgb(stored)

    if list(labels) == ["True"]:  # it gets the colour that it has beside "False"
        return _with_known_colors(_default_colors(2)[1:], labels, known)
    return _with_known_colors(_default_colors(len(labels)), labels, known)


def _are_usable(stored: Sequence[str]) -> bool:
    all_grey = len(stored) > 1 and all(color in _SCANPYS_GREYS for color in stored)
    return not all_grey and all(map(is_color_like, stored))


def _with_known_colors(
    rgb: np.ndarray, labels: Sequence[str], known: Mapping[str, str]
) -> np.ndarray:
    """Labels keep their known colours, but no two the same. The rest get those least like them."""
    row_of_color = {known[label]: row for row, label in enumerate(labels) if label in known}
    if not row_of_color:
        return rgb
    known_rgb = to_rgb(list(row_of_color))
    known_rows = list(row_of_color.values())
    other_rows = np.delete(np.arange(len(labels)), known_rows)

    distances, _ = KDTree(known_rgb).query(rgb)
    nearest_first = np.argsort(distances, kind="stable")
    least_alike = np.sort(nearest_first[len(known_rows) :])
    rgb[other_rows] = rgb[least_alike]
    rgb[known_rows] = known_rgb
    return rgb


def _chosen_colors(labels: Sequence[str], palette: Palette) -> list[ColorType]:
    if isinstance(palette, str):
        if palette not in matplotlib.colormaps:
            hint = suggest(palette, matplotlib.colormaps)
            raise InputError(f"`palette={palette!r}` is no colour map. {hint}")
        return list(matplotlib.colormaps[palette](np.linspace(0, 1, len(labels))))
    if isinstance(palette, Mapping):
        by_label = {str(label): color for label, color in palette.items()}
        return [by_label.get(label, MISSING) for label in labels]
    colors = palette.by_key()["color"] if isinstance(palette, Cycler) else list(palette)
    if not colors:
        colors = [""]  # which is then refused as no colour
    return list(islice(cycle(colors), len(labels)))


def _checked_rgb(colors: list[ColorType]) -> np.ndarray:
    for color in colors:
        if not is_color_like(color):
            raise InputError(
                f"{color!r} in `palette` is no colour. Give names such as 'red', or '#rrggbb'."
            )
    return to_rgb(colors)


def _default_colors(count: int) -> np.ndarray:
    """scanpy's first 20, but for the pale ones. Its longer tables have many that are faint."""
    usual = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if count <= len(usual):
        return to_rgb(usual[:count])
    scanpys = to_rgb(_SCANPYS_TWENTY[:count])
    kept = np.flatnonzero(is_visible(scanpys))
    others = np.delete(np.arange(count), kept)
    taken = np.vstack([scanpys[kept], to_rgb([MISSING])])
    rgb = np.empty((count, 3), np.uint8)
    rgb[kept] = scanpys[kept]
    rgb[others] = distinct_colors(len(others), taken)
    return rgb
