"""Maps as matplotlib panels: the cells as pixels, so that any number of them makes a small file, and text as text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scale_tsne._errors import InputError, suggest

from . import keys
from .colors import Categories, Colors
from .lettering import set_fonts
from .links import add_links
from .places import Places
from .raster import SIZE, Canvas, Frame, dot_radius

if TYPE_CHECKING:
    from scale_tsne._study.islands import Islands

BACKDROP = "#e4e4e4"
_MOST_SPLITS = 100
_GAP_INCHES = 0.12


@dataclass(frozen=True)
class Look:
    """How panels are drawn. The names are those of `pl.tsne`'s arguments."""

    legend_loc: str = "right margin"
    legend_fontsize: float | str | None = None
    size: float | None = None
    sort_order: bool = False
    frameon: bool = True
    ncols: int | None = None

    def __post_init__(self) -> None:
        if self.legend_loc not in keys.LEGEND_PLACES:
            raise InputError(
                f"`legend_loc={self.legend_loc!r}` is no place. {suggest(self.legend_loc, keys.LEGEND_PLACES)}"
            )
        for option, value, kind in ("size", self.size, float), ("ncols", self.ncols, int):
            if value is not None and not (isinstance(value, kind | int | np.integer) and value > 0):
                raise InputError(f"`{option}` should be one {'whole ' * (kind is int)}number above 0.")


@dataclass(frozen=True)
class Panel:
    title: str
    places: Places
    colors: Colors | None
    part: tuple[Categories, int] | None = None
    """A column and one of its codes. Only those cells are coloured, and the others are grey."""
    reference: Places | None = None
    links: "Islands | None" = None


def plan_panels(
    maps: Sequence[Places], colorings: Sequence[Colors | None], split: Categories | None = None
) -> list[list[Panel]]:
    """For each colouring, the panels that share its key."""
    parts: list[tuple[Categories, int] | None] = [None]
    if split is not None:
        if (count := np.count_nonzero(split.counts)) > _MOST_SPLITS:
            raise InputError(f"`split={split.title!r}` would make {count:,} panels, and {_MOST_SPLITS} is the limit.")
        parts = [(split, code) for code, _, _ in split.legend()[0]]

    def title(colors: Colors | None, places: Places, part: tuple[Categories, int] | None) -> str:
        words = [colors and colors.title, len(maps) > 1 and places.key, part and _name_of(*part)]
        return ", ".join(str(word) for word in words if word)

    return [
        [Panel(title(colors, places, part), places, colors, part) for places in maps for part in parts]
        for colors in colorings or [None]
    ]


def _name_of(split: Categories, code: int) -> str:
    return f"{split.title}: {split.labels[code]}"


def draw_figure(groups: list[list[Panel]], look: Look, new_figure: Callable[[], Figure], inches: float) -> list[Axes]:
    """Each panel is `inches` wide. The figure grows around them to hold their keys."""
    figure = new_figure()
    figure.set_layout_engine("none")
    figure.set_size_inches(inches, inches)
    grid = {}
    for place, panel, with_key in _grid(groups, look.ncols):
        grid[place] = figure.add_axes((0, 0, 1, 1))
        draw_panel(grid[place], panel, look, with_key)
    _arrange(figure, grid, inches)
    return list(grid.values())


def draw_panel(axes: Axes, panel: Panel, look: Look, with_key: bool = True) -> None:
    places, colors, reference = panel.places, panel.colors, panel.reference
    frame = Frame.around([places] if reference is None else [places, reference])
    canvas, radius = Canvas(frame), dot_radius(places.n_placed)
    if reference is not None:
        canvas.paint_plain(reference, BACKDROP, dot_radius(reference.n_placed))
        radius = min(radius, max(dot_radius(reference.n_placed), SIZE / 250))
    if look.size is not None:  # an area in square points, as for a scatter plot
        radius = look.size**0.5 / 2 * SIZE / (72 * min(axes.bbox.size) / axes.figure.dpi)
    subset, n_cells, n_drawn = None, places.n_cells, places.n_placed
    if panel.part is not None:
        split, code = panel.part
        subset, n_cells = (lambda rows: split.codes[rows] == code), int(split.counts[code])
        n_drawn = n_cells if n_drawn == places.n_cells else int(split.count(places.has_place())[code])
        canvas.paint_plain(places, BACKDROP, radius)
    canvas.paint(places, colors, radius, subset, highest=look.sort_order)

    axes.imshow(canvas.pixels, extent=frame.extent, origin="lower", aspect="equal", interpolation="antialiased")
    axes.set(xticks=[], yticks=[], frame_on=look.frameon, title=keys.wrapped(panel.title))
    if look.frameon:
        axes.set(xlabel=places.axis_names[0], ylabel=places.axis_names[1])
    note = f"{n_drawn:,} cells" + f"\n{n_cells - n_drawn:,} without a place" * (n_drawn < n_cells)
    axes.annotate(
        note, (1, 0), (0, -4), "axes fraction", "offset points", ha="right", va="top", size="x-small", c="gray"
    )
    if panel.links is not None:
        add_links(axes, places, panel.links)
    labels = []
    if look.legend_loc == "on data" and isinstance(colors, Categories):
        labels = keys.add_labels(axes, places, colors, look.legend_fontsize)
    elif with_key and not isinstance(colors, Categories):
        keys.add_color_bar(axes, colors)
    elif with_key and isinstance(colors, Categories) and look.legend_loc != "none":
        keys.add_legend(axes, colors, look.legend_loc, look.legend_fontsize)
    set_fonts(axes)
    if labels:
        keys.part_labels(axes, labels)


def _grid(groups: list[list[Panel]], ncols: int | None) -> Iterator[tuple[tuple[int, int], Panel, bool]]:
    """Each panel's row and column, and whether it has the key. A group of several panels has rows of its own."""
    size = len(groups[0])
    count = len(groups) if size == 1 else size
    across = min(count, ncols or (2 if count == 4 else 3 if count <= 9 else 4))
    for number, group in enumerate(groups):
        first = number if size == 1 else number * across * -(-size // across)
        for index, panel in enumerate(group):
            yield divmod(first + index, across), panel, index == min(size, across) - 1


def _arrange(figure: Figure, grid: dict[tuple[int, int], Axes], inches: float) -> None:
    """Leave room for what hangs over each panel. matplotlib's own layouts would shrink the map for a long legend."""
    n_rows, n_columns = np.max(list(grid), axis=0) + 1
    columns, rows = np.zeros((n_columns, 2)), np.zeros((n_rows, 2))  # the room before and after each
    for (row, column), axes in grid.items():
        overhang = np.subtract((axes.get_tightbbox() or axes.bbox).extents, axes.bbox.extents)
        left, bottom, right, top = abs(overhang) / figure.dpi + _GAP_INCHES
        columns[column], rows[row] = np.maximum(columns[column], (left, right)), np.maximum(rows[row], (top, bottom))
    rights, bottoms = np.cumsum(columns.sum(axis=1) + inches), np.cumsum(rows.sum(axis=1) + inches)
    width, height = rights[-1], bottoms[-1]
    figure.set_size_inches(width, height)
    for (row, column), axes in grid.items():
        left, bottom = rights[column] - columns[column, 1] - inches, height - bottoms[row] + rows[row, 1]
        axes.set_position((left / width, bottom / height, inches / width, inches / height))
