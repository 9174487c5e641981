"""What explains a panel's colours in matplotlib: a legend, labels on the map, or a colour bar."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from .colors import Amounts, Categories
from .palettes import MISSING, ramp

LEGEND_PLACES = ("right margin", "on data", "none", *Legend.codes)
_LINES_PER_INCH = 5
_LEAST_LINES_PER_COLUMN = 10
_MANY_LINES = 60  # more than these are set in a smaller font
_SMALLER_FONT_GAIN = 1.4  # so many times as many of its lines fit a column
_HALO = 2  # points
_EXTEND_BY_CLIPPED_ENDS = {
    (False, False): "neither",
    (True, False): "min",
    (False, True): "max",
    (True, True): "both",
}


def wrapped(label: str, width: int = 40) -> str:
    """Long names are broken into lines and never cut, because they often differ only at the end."""
    printable = "".join(letter if letter.isprintable() else " " for letter in label)
    return textwrap.fill(printable, width)


def add_legend(panel: Axes, colors: Categories, loc: str, fontsize: float | str | None) -> None:
    entries, n_left_out = colors.legend()
    labels = [wrapped(entry.label) for entry in entries]
    markers = [_marker(entry.color) for entry in entries]
    if n_left_out:
        labels.append(f"and {n_left_out:,} smaller ones")
        markers.append(_marker("none"))

    n_lines = sum(label.count("\n") + 1 for label in labels)
    fitting_lines = _LINES_PER_INCH * panel.bbox.height / panel.figure.dpi
    lines_per_column = max(fitting_lines, _LEAST_LINES_PER_COLUMN)
    usual_fontsize = "small"
    if n_lines > _MANY_LINES:
        usual_fontsize = "x-small"
        lines_per_column *= _SMALLER_FONT_GAIN
    n_columns = min(math.ceil(n_lines / lines_per_column), len(labels))

    position: dict[str, Any] = {"loc": loc}
    if loc == "right margin":
        position = {"loc": "center left", "bbox_to_anchor": (1.0, 0.5)}
    legend = panel.legend(
        markers,
        [""] * len(labels),
        ncols=n_columns,
        fontsize=fontsize or usual_fontsize,
        frameon=False,
        labelspacing=0.35,
        handletextpad=0.1,
        columnspacing=0.6,
        **position,
    )
    # Set afterwards, because older matplotlib hides labels that begin with "_".
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _marker(color: str) -> Line2D:
    return Line2D([], [], marker="o", linestyle="", color=color)


def add_labels(
    panel: Axes,
    places: Mapping[int, np.ndarray],
    colors: Categories,
    fontsize: float | str | None,
    fontweight: int | str,
    outline: float | None,
) -> list[Text]:
    """Write each category's name at its place, the largest category first."""
    halo = withStroke(linewidth=_HALO if outline is None else outline, foreground="white")
    labels = []
    for code in sorted(places, key=lambda code: -colors.counts[code]):
        x, y = places[code]
        label = panel.text(
            x,
            y,
            wrapped(colors.labels[code], width=24),
            ha="center",
            va="bottom" if colors.rare[code] else "center",  # it would cover a rare type
            color="black",
            weight=fontweight,
            size=fontsize or "small",
            path_effects=[halo],
        )
        labels.append(label)
    return labels


def separate_labels(panel: Axes, labels: list[Text]) -> None:
    """Each label gives way to those before it, and then gets a line to its cells."""
    panel.get_tightbbox()  # it settles where the panel and the name of its axis are
    padding = panel.figure.dpi / 60
    taken = np.array([panel.yaxis.label.get_window_extent().extents])
    for label in labels:
        box = label.get_window_extent().padded(padding)
        shift = _shortest_clear_shift(box, taken, panel.bbox)
        if shift.any():
            _move_label(panel, label, shift)
        taken = np.vstack([taken, box.translated(*shift).extents])


def _move_label(panel: Axes, label: Text, shift: np.ndarray) -> None:
    x, y = label.get_position()
    new_pixel = panel.transData.transform((x, y)) + shift
    new_x, new_y = panel.transData.inverted().transform(new_pixel)
    label.set_position((new_x, new_y))
    line = Line2D([x, new_x], [y, new_y], color="dimgray", lw=0.5, marker=".", ms=3, markevery=[0])
    panel.add_artist(line).set_clip_on(False)


def _shortest_clear_shift(box: Bbox, taken: np.ndarray, panel: Bbox) -> np.ndarray:
    """In pixels, to clear the boxes taken. If the panel is full, it leads out at a side."""
    step = panel.height / 100
    sides_taken = taken[:, ::2]
    past_all_boxes = np.abs(sides_taken - box.x0).max() + 2 * box.width
    across = _steps_both_ways(past_all_boxes, step)
    up = _steps_both_ways(panel.height, step)

    # The length of each shift, which is infinite if it is ruled out.
    lengths = np.hypot(across[:, None], up)
    leaves_panel = (box.y0 + up < panel.y0) | (box.y1 + up > panel.y1)
    lengths[:, leaves_panel & (up != 0)] = np.inf
    for left, bottom, right, top in taken:
        first_column, end_column = across.searchsorted([left - box.x1, right - box.x0])
        first_row, end_row = up.searchsorted([bottom - box.y1, top - box.y0])
        lengths[first_column:end_column, first_row:end_row] = np.inf
    column, row = np.unravel_index(lengths.argmin(), lengths.shape)
    return np.array([across[column], up[row]])


def _steps_both_ways(reach: float, step: float) -> np.ndarray:
    n_steps = int(reach / step)
    return step * np.arange(-n_steps, n_steps + 1)


def add_color_bar(panel: Axes, colors: Amounts | None) -> None:
    """Without colours it explains density."""
    if colors is None:
        bar = _bar(panel, ramp(), (0, 1), "neither", "density")
        bar.set_ticks([0, 1], labels=["low", "high"])
        return
    label = colors.unit.replace(", clipped", ",\nclipped")
    _bar(panel, colors.ramp, colors.limits, _EXTEND_BY_CLIPPED_ENDS[colors.clipped], label)
    if colors.has_missing:
        panel.legend(
            [_marker(MISSING)],
            ["NA"],
            loc="upper left",
            bbox_to_anchor=(1.0, 0.15),
            borderaxespad=0,
            fontsize="small",
            frameon=False,
            handletextpad=0,
        )


def _bar(
    panel: Axes, rgb: np.ndarray, limits: tuple[float, float], extend: str, label: str
) -> Colorbar:
    scale = ScalarMappable(Normalize(*limits), ListedColormap(rgb / 255))
    beside_panel = panel.inset_axes((1.03, 0.2, 0.03, 0.6))
    bar = panel.figure.colorbar(scale, cax=beside_panel, extend=extend)
    bar.set_label(label, size="small")
    bar.ax.tick_params(labelsize="small")
    return bar
