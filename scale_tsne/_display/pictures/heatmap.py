"""The heatmap that clusters are named from: medians, a tree of like groups, and their sizes."""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, ListedColormap
from mpl_toolkits.axes_grid1 import make_axes_locatable
from scipy.cluster import hierarchy

from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError

from .fonts import set_fonts
from .grouped import Grouped
from .legends import wrapped
from .marker_medians import find_medians, scaled_by_columns, scaled_by_rows
from .palettes import MISSING, ramp

_UNITS = {
    "cells": "Median, scaled to the\nmarker's range in all cells",
    "var": "Median, scaled for each marker",
    "group": "Median, scaled for each group",
    None: "Median",
}
# In inches.
_SQUARE = 0.24
_LEAST_SIDE = 1.5
_SWATCHES = 0.12
_TREE = 0.6
_SIZES = 2.1
_KEY = 0.12
_TALLEST_KEY = 2.2
_GAP = 0.05
_BESIDE_THE_SQUARES = _SWATCHES + _TREE + _SIZES + _KEY + 4 * _GAP

_BARS_SHARE = 0.35  # of the width for the sizes; their numbers take the rest
_LEAF_DISTANCE = 10  # in SciPy's drawing of a tree


@dataclass(frozen=True)
class HeatmapStyle:
    """The first four are `pl.heatmap`'s arguments."""

    standard_scale: str | None
    dendrogram: bool
    cmap: str | Colormap | None
    title: str | None
    sorts_markers: bool
    """Whether like markers go next to each other, within their sets."""

    def __post_init__(self) -> None:
        if self.standard_scale not in list(_UNITS):
            raise InputError("`standard_scale` should be 'cells', 'var', 'group' or None.")
        ramp(self.cmap)  # it refuses what is no colour map


def draw_heatmap(chosen: Grouped, style: HeatmapStyle, run: Run, ax: Axes | None) -> Axes:
    medians, among_cells = find_medians(chosen, run)
    shown = _scaled(medians, among_cells, style.standard_scale)
    rows = np.arange(len(shown))
    branches: list[np.ndarray] = []
    if style.dendrogram:
        rows, branches = _tree(among_cells[_markers_of_the_tree(chosen)])
    sets = chosen.sets
    if style.sorts_markers:
        sets = {name: _like_ones_together(among_cells[some]) for name, some in sets.items()}
    shown = shown.iloc[rows][[title for some in sets.values() for title in some]]

    axes = _new_axes(*shown.shape) if ax is None else ax
    divider = make_axes_locatable(axes)

    def beside(inches: float) -> Axes:
        part = divider.append_axes("right", inches, pad=_GAP)
        part.set(ylim=(len(shown), 0), xticks=[], yticks=[], frame_on=False)
        return part

    _draw_squares(axes, shown, style)
    _name_sets(axes, {name: len(some) for name, some in sets.items()})
    axes.set(ylabel=wrapped(chosen.groups.title))
    if style.title:
        axes.set_title(style.title, pad=None if "" in sets else 20)
    codes = chosen.present[rows]
    swatches = chosen.groups.palette[codes] / 255
    beside(_SWATCHES).barh(np.arange(len(codes)) + 0.5, 1, height=1, color=swatches)
    if branches:
        _draw_tree(beside(_TREE), branches)
    sizes, key = beside(_SIZES), beside(_KEY)
    _draw_sizes(sizes, chosen.groups.counts[codes], len(chosen.groups.codes))
    _draw_key(key, axes, _UNITS[style.standard_scale])
    set_fonts(axes, sizes, key)
    if ax is None:
        _make_room_for_text(axes)
    return axes


def _scaled(medians: pd.DataFrame, among_cells: pd.DataFrame, scale: str | None) -> pd.DataFrame:
    if scale == "var":
        return scaled_by_columns(medians)
    if scale == "group":
        return scaled_by_rows(medians)
    return among_cells if scale == "cells" else medians


def _markers_of_the_tree(chosen: Grouped) -> list[str]:
    """Those that were left out of the map tell a cell's state, and not its type."""
    mapped = [title for part in chosen.parts if part.features for title in part.titles]
    return mapped or list(dict.fromkeys(chosen.titles))


def _tree(table: pd.DataFrame) -> tuple[np.ndarray, list[np.ndarray]]:
    """An order of its rows, and each branch's corners, as distances and places in that order."""
    if len(table) < 2:
        return np.arange(len(table)), []
    linkage = hierarchy.linkage(table.fillna(0), method="average", optimal_ordering=True)
    tree = hierarchy.dendrogram(linkage, no_plot=True)
    corners = np.stack([tree["dcoord"], np.divide(tree["icoord"], _LEAF_DISTANCE)], axis=2)
    return np.array(tree["leaves"]), list(corners)


def _like_ones_together(markers: pd.DataFrame) -> list[str]:
    order, _ = _tree(markers.T)
    return list(markers.columns[order])


def _new_axes(n_groups: int, n_markers: int) -> Axes:
    width = max(n_markers * _SQUARE, _LEAST_SIDE) + _BESIDE_THE_SQUARES
    height = max(n_groups * _SQUARE, _LEAST_SIDE)
    return plt.figure(figsize=(width, height), layout="none").add_axes((0, 0, 1, 1))


def _draw_squares(axes: Axes, shown: pd.DataFrame, style: HeatmapStyle) -> None:
    colors = ListedColormap(ramp(style.cmap) / 255).with_extremes(bad=MISSING)
    vmin, vmax = (0, 1) if style.standard_scale else (None, None)
    axes.pcolormesh(
        shown.to_numpy(), cmap=colors, vmin=vmin, vmax=vmax, edgecolors="white", linewidth=0.3
    )
    n_groups, n_markers = shown.shape
    axes.set(xlim=(0, n_markers), ylim=(n_groups, 0), frame_on=False)
    axes.set_xticks(np.arange(n_markers) + 0.5, map(_in_one_line, shown.columns), rotation=90)
    axes.set_yticks(np.arange(n_groups) + 0.5, map(_in_one_line, shown.index))
    axes.tick_params(length=0, labelsize="small")
    axes.grid(visible=False)


def _in_one_line(name: str) -> str:
    return wrapped(name, width=len(name) + 1)


def _name_sets(axes: Axes, lengths: dict[str, int]) -> None:
    """A gap parts the sets of markers. Their names stand upright unless all have room."""
    have_room = all(len(name) <= 3 * length for name, length in lengths.items())
    first = 0
    for name, length in lengths.items():
        if first:
            axes.axvline(first, color="white", linewidth=4)
        axes.annotate(
            _in_one_line(name),
            xy=(first + length / 2, 0),
            xytext=(0, 4),
            textcoords="offset points",
            ha="center",
            va="bottom",
            size="small",
            rotation=0 if have_room else 90,
        )
        first += length


def _draw_tree(axes: Axes, branches: list[np.ndarray]) -> None:
    axes.add_collection(LineCollection(branches, colors="dimgray", linewidths=0.8, clip_on=False))
    longest = max(corners[:, 0].max() for corners in branches)
    axes.set_xlim(0, 1.1 * longest or 1)


def _draw_sizes(axes: Axes, sizes: np.ndarray, n_cells: int) -> None:
    middles = np.arange(len(sizes)) + 0.5
    axes.barh(middles, sizes, height=0.7, color="darkgray")
    axes.set_xlim(0, sizes.max() / _BARS_SHARE)
    for middle, size in zip(middles, sizes, strict=True):
        share = size / n_cells
        percent = f"{share:.1%}" if share >= 0.001 else "<0.1%"
        axes.text(size, middle, f" {percent} ({size:,})", va="center", size="small")
    axes.set_title("Share of all cells", loc="left", size="small", pad=4)


def _draw_key(axes: Axes, squares: Axes, unit: str) -> None:
    height = min(_TALLEST_KEY * axes.figure.dpi / squares.bbox.height, 1)
    bar_axes = axes.inset_axes((0, 1 - height, 1, height))
    bar = axes.figure.colorbar(squares.collections[0], cax=bar_axes)
    bar.set_label(unit, size="small")
    bar.ax.tick_params(labelsize="small")


def _make_room_for_text(axes: Axes) -> None:
    """The figure grows around what fills it, so that the squares keep their size."""
    figure = axes.figure.figure
    width, height = figure.get_size_inches()
    whole = figure.get_tightbbox().padded(2 * _GAP)
    figure.set_size_inches(whole.size)
    left, bottom = -whole.p0 / whole.size
    axes.set_position((left, bottom, width / whole.width, height / whole.height), "original")
