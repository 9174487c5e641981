"""What explains a panel's colours in matplotlib: a legend, labels on the map, or a colour bar."""

import textwrap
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
from .places import Places
from .sampling import sample_rows

LEGEND_PLACES = ("right margin", "on data", "none", *Legend.codes)
_LINES_PER_INCH = 5
_RIM = [withStroke(linewidth=2, foreground="white")]
_EXTENDS = {(False, False): "neither", (True, False): "min", (False, True): "max", (True, True): "both"}


def wrapped(label: str, width: int = 40) -> str:
    """Long names are broken into lines and never cut, because they often differ only at the end."""
    return textwrap.fill("".join(letter if letter.isprintable() else " " for letter in label), width)


def add_legend(panel: Axes, colors: Categories, loc: str, fontsize: float | str | None) -> None:
    entries, hidden = colors.legend()
    labels, shades = [wrapped(label) for _, label, _ in entries], [shade for _, _, shade in entries]
    if hidden:
        labels, shades = [*labels, f"and {hidden:,} smaller ones"], [*shades, "none"]
    lines = sum(label.count("\n") + 1 for label in labels)
    room = max(_LINES_PER_INCH * panel.bbox.height / panel.figure.dpi, 10) * (1.4 if lines > 60 else 1)
    where = {"loc": "center left", "bbox_to_anchor": (1.0, 0.5)} if loc == "right margin" else {"loc": loc}
    legend = panel.legend(
        [Line2D([], [], marker="o", linestyle="", color=shade) for shade in shades],
        [""] * len(labels),
        ncols=min(int(np.ceil(lines / room)), len(labels)),
        fontsize=fontsize or ("x-small" if lines > 60 else "small"),
        frameon=False,
        labelspacing=0.35,
        handletextpad=0.1,
        columnspacing=0.6,
        **where,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # set afterwards, because older matplotlib hides labels that begin with "_"


def add_labels(panel: Axes, places: Places, colors: Categories, fontsize: float | str | None) -> list[Text]:
    """Largest category first. Each is at the cell that is nearest to its median: that is never in a gap."""
    rows = sample_rows(places.n_cells, 100_000, [colors], places.has_place())
    points, codes, labels = places.of(rows).T, colors.codes[rows], []
    style: dict[str, Any] = {"color": "black", "weight": "bold", "size": fontsize or "small", "ha": "center"}
    for code, name, _ in sorted(colors.legend()[0], key=lambda entry: -colors.counts[entry[0]]):
        if code >= 0 and len(own := points[codes == code]):
            x, y = own[np.square(own - np.median(own, axis=0)).sum(axis=1).argmin()]
            lift = "bottom" if colors.rare[code] else "center"  # a label would cover all of a rare type
            labels.append(panel.text(x, y, wrapped(name, 24), va=lift, path_effects=_RIM, **style))
    return labels


def part_labels(panel: Axes, labels: list[Text]) -> None:
    """Each label gives way to those before it, and then gets a line to its cells."""
    panel.get_tightbbox()  # it settles where the panel and the name of its axis are
    taken = np.array([panel.yaxis.label.get_window_extent().extents])
    for label in labels:
        place, box = label.get_position(), label.get_window_extent().padded(panel.figure.dpi / 60)
        if (shift := _way_to_room(box, taken, panel.bbox)).any():
            moved = tuple(panel.transData.inverted().transform(panel.transData.transform(place) + shift))
            label.set_position(moved)
            line = Line2D(*np.column_stack([place, moved]), color="dimgray", lw=0.5, marker=".", ms=3, markevery=[0])
            panel.add_artist(line).set_clip_on(False)
        taken = np.vstack([taken, box.translated(*shift).extents])


def _way_to_room(box: Bbox, taken: np.ndarray, panel: Bbox) -> np.ndarray:
    """The shortest shift, in pixels, that clears the boxes taken. If the panel is full, it leads out at a side."""
    step, reach = panel.height / 100, np.abs(taken[:, ::2] - box.x0).max() + 2 * box.width
    across, up = (step * np.arange(-int(far / step), int(far / step) + 1) for far in (reach, panel.height))
    distance = np.hypot(across[:, None], up)
    distance[:, (up != 0) & ((box.y0 + up < panel.y0) | (box.y1 + up > panel.y1))] = np.inf
    for left, bottom, right, top in taken:
        columns = slice(*across.searchsorted([left - box.x1, right - box.x0]))
        distance[columns, slice(*up.searchsorted([bottom - box.y1, top - box.y0]))] = np.inf
    column, row = np.unravel_index(distance.argmin(), distance.shape)
    return np.array([across[column], up[row]])


def add_color_bar(panel: Axes, colors: Amounts | None) -> None:
    if colors is None:
        _bar(panel, ramp(), (0, 1), "neither", "density").set_ticks([0, 1], labels=["low", "high"])
        return
    _bar(panel, colors.ramp, colors.limits, _EXTENDS[colors.clipped], colors.unit.replace(", c", ",\nc"))
    if colors.has_missing:
        dot = Line2D([], [], marker="o", linestyle="", color=MISSING)
        where: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.0, 0.15), "borderaxespad": 0}
        panel.legend([dot], ["NA"], fontsize="small", frameon=False, handletextpad=0, **where)


def _bar(panel: Axes, shades: np.ndarray, limits: tuple[float, float], extend: str, label: str) -> Colorbar:
    scale = ScalarMappable(Normalize(*limits), ListedColormap(shades / 255))
    bar = panel.figure.colorbar(scale, cax=panel.inset_axes((1.03, 0.2, 0.03, 0.6)), extend=extend)
    bar.set_label(label, size="small")
    bar.ax.tick_params(labelsize="small")
    return bar
