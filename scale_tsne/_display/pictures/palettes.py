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

from .contrast import distinct_shades, is_visible

Palette = str | Sequence[ColorType] | Mapping[Hashable, ColorType] | Cycler
MISSING = "lightgray"


def to_rgb(shades: Sequence[ColorType] | np.ndarray) -> np.ndarray:
    return (255 * to_rgba_array(shades)[:, :3]).round().astype(np.uint8)


def to_hex(rgb: np.ndarray) -> str:
    return "#" + rgb.tobytes().hex()


def ramp(cmap: str | Colormap | None = None) -> np.ndarray:
    """256 colours from low to high. The default is matplotlib's, which is viridis unless the user has changed it."""
    if isinstance(cmap, str) and cmap not in matplotlib.colormaps:
        raise InputError(f"`cmap={cmap!r}` is no colour map of matplotlib. {suggest(cmap, matplotlib.colormaps)}")
    return to_rgb(matplotlib.colormaps.get_cmap(cmap or matplotlib.rcParams["image.cmap"])(np.linspace(0, 1, 256)))


def category_palette(
    labels: Sequence[str], known: Mapping[str, str], stored: Sequence[str], chosen: Palette | None
) -> np.ndarray:
    """A colour for each label: the caller's choice, else scanpy's list in uns, else its default."""
    if chosen is not None:
        shades = _chosen(labels, chosen)
        if wrong := [shade for shade in shades if not is_color_like(shade)]:
            raise InputError(f"{wrong[0]!r} in `palette` is no colour. Give names such as 'red', or '#rrggbb'.")
        return to_rgb(shades) if isinstance(chosen, Mapping) else _keeping(known, labels, to_rgb(shades))
    shades = list(stored[: len(labels)])
    given_up = len(shades) > 1 and all(shade in ("grey", "#808080") for shade in shades)  # by scanpy, above 102
    if len(shades) == len(labels) and all(map(is_color_like, shades)) and not given_up:
        return to_rgb(shades)
    return _keeping(known, labels, _default(2)[1:] if list(labels) == ["True"] else _default(len(labels)))


def _keeping(known: Mapping[str, str], labels: Sequence[str], shades: np.ndarray) -> np.ndarray:
    """Labels keep their known colours, but no two the same. The others get the shades that are least like those."""
    if kept := {known[label]: at for at, label in enumerate(labels) if label in known}:
        fixed, at = to_rgb(list(kept)), list(kept.values())
        unlike = np.sort(np.argsort(KDTree(fixed).query(shades)[0], kind="stable")[len(kept) :])
        shades[np.delete(np.arange(len(labels)), at)], shades[at] = shades[unlike], fixed
    return shades


def _chosen(labels: Sequence[str], palette: Palette) -> list[ColorType]:
    if isinstance(palette, str):
        if palette not in matplotlib.colormaps:
            raise InputError(f"`palette={palette!r}` is no colour map. {suggest(palette, matplotlib.colormaps)}")
        return list(matplotlib.colormaps[palette](np.linspace(0, 1, len(labels))))
    if isinstance(palette, Mapping):
        by_label = {str(label): shade for label, shade in palette.items()}
        return [by_label.get(label, MISSING) for label in labels]
    shades = palette.by_key()["color"] if isinstance(palette, Cycler) else list(palette)
    return list(islice(cycle(shades or [""]), len(labels)))


def _default(count: int) -> np.ndarray:
    """scanpy's first 20 colours, but for the pale ones. Its longer tables have many that are hard to see."""
    usual = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if count <= len(usual):
        return to_rgb(usual[:count])
    from scanpy.plotting import palettes  # only now, because scanpy is slow to import

    scanpys = to_rgb(palettes.default_20[:count])
    kept = np.flatnonzero(is_visible(scanpys))
    others = np.delete(np.arange(count), kept)
    shades = np.empty((count, 3), np.uint8)
    shades[kept] = scanpys[kept]
    shades[others] = distinct_shades(len(others), taken=np.vstack([shades[kept], to_rgb([MISSING])]))
    return shades
