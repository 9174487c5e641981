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

from .colors import Amounts, Categories
from .palettes import MISSING, ramp
from .places import Places
from .sampling import sample_rows

LEGEND_PLACES = ("right margin", "on data", "none", *Legend.codes)
_LINES_PER_INCH = 5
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


def label_places(places: Places, colors: Categories) -> dict[int, np.ndarray]:
    """For each category, the place of its cell that is nearest to its median: that is never in a gap."""
    rows = sample_rows(places.n_cells, 100_000, [colors], places.has_place())
    points, codes, found = places.of(rows).T, colors.codes[rows], {}
    for code, _, _ in colors.legend()[0]:
        if code >= 0 and len(own := points[codes == code]):
            found[code] = own[np.square(own - np.median(own, axis=0)).sum(axis=1).argmin()]
    return found


def add_labels(panel: Axes, places: Places, colors: Categories, fontsize: float | str | None) -> None:
    for code, (x, y) in label_places(places, colors).items():
        rim = [withStroke(linewidth=2, foreground="white")]
        lift = "bottom" if colors.rare[code] else "center"  # a label would cover all of a rare type
        label, size = wrapped(colors.labels[code], 24), fontsize or "small"
        panel.text(x, y, label, color="black", weight="bold", size=size, ha="center", va=lift, path_effects=rim)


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
