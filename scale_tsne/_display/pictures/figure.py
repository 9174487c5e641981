"""Maps as matplotlib panels. Cells are pixels, so that any number of them makes a small file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scale_tsne._errors import InputError, suggest

from . import legends
from .colors import MISSING_CODE, Categories, Colors
from .fonts import set_fonts
from .label_places import label_places
from .links import add_links
from .places import Places
from .raster import SIZE, Canvas, Viewport, dot_radius

if TYPE_CHECKING:
    from scale_tsne._study.islands import Islands

BACKDROP = "#e4e4e4"
_MOST_SPLITS = 400
_MOST_LARGE_COLUMNS = 4  # more share the width of so many
_LEAST_INCHES = 1.4
_LETTERS_AN_INCH = 14  # of a small panel's title
_GAP_INCHES = 0.12
_POINTS_PER_INCH = 72
_RADIUS_ON_REFERENCE = SIZE / 250  # the largest, unless the reference's own dots are larger


@dataclass(frozen=True)
class PanelStyle:
    """How panels are drawn. The names are those of `pl.tsne`'s arguments."""

    legend_loc: str = "right margin"
    legend_fontsize: float | str | None = None
    size: float | None = None
    sort_order: bool = False
    frameon: bool = True
    ncols: int | None = None
    legend_fontweight: int | str = "bold"
    legend_fontoutline: float | None = None
    colorbar_loc: str | None = "right"
    wspace: float | None = None
    hspace: float | None = None

    def __post_init__(self) -> None:
        if self.legend_loc not in legends.LEGEND_PLACES:
            hint = suggest(self.legend_loc, legends.LEGEND_PLACES)
            raise InputError(f"`legend_loc={self.legend_loc!r}` is no place. {hint}")
        if self.size is not None and not _is_positive(self.size, (float, int, np.integer)):
            raise InputError("`size` should be one number above 0.")
        if self.ncols is not None and not _is_positive(self.ncols, (int, np.integer)):
            raise InputError("`ncols` should be one whole number above 0.")
        if self.colorbar_loc not in ("right", None):
            raise InputError("`colorbar_loc` should be 'right', or None for no colour bar.")
        for name in ("legend_fontoutline", "wspace", "hspace"):
            value = getattr(self, name)
            if value and not _is_positive(value, (float, int, np.integer)):
                raise InputError(f"`{name}` should be one number, and not negative.")


def _is_positive(value: float, types: tuple[type, ...]) -> bool:
    return isinstance(value, types) and value > 0


@dataclass(frozen=True)
class Facet:
    """One category of the column that splits a map into panels."""

    column: Categories
    code: int

    @property
    def title(self) -> str:
        return f"{self.column.title}: {self.column.labels[self.code]}"

    def contains(self, rows: slice) -> np.ndarray:
        return self.column.codes[rows] == self.code


@dataclass(frozen=True)
class Panel:
    title: str
    places: Places
    colors: Colors | None
    facet: Facet | None = None
    """Only its cells are coloured, and the others are grey."""
    reference: Places | None = None
    links: "Islands | None" = None


def plan_panels(
    maps: Sequence[Places], colorings: Sequence[Colors | None], split: Categories | None = None
) -> list[list[Panel]]:
    """For each colouring, the panels that share its legend. No colouring means one by density."""
    facets = _facets(split)
    if not colorings:
        colorings = [None]
    groups = []
    for colors in colorings:
        group = []
        for places in maps:
            map_name = places.key if len(maps) > 1 else ""
            for facet in facets:
                group.append(Panel(_title(colors, map_name, facet), places, colors, facet))
        groups.append(group)
    return groups


def _facets(split: Categories | None) -> Sequence[Facet | None]:
    if split is None:
        return [None]
    codes = np.flatnonzero(split.counts).tolist()  # the last may be that of missing values
    if len(codes) > _MOST_SPLITS:
        raise InputError(
            f"`split={split.title!r}` would make {len(codes):,} panels, and {_MOST_SPLITS} is the "
            "limit. Name a column with fewer values, or draw some of the cells."
        )
    n_categories = len(split.labels) - 1
    return [Facet(split, code if code < n_categories else MISSING_CODE) for code in codes]


def _title(colors: Colors | None, map_name: str, facet: Facet | None) -> str:
    color_name = "" if colors is None else colors.title
    facet_name = "" if facet is None else facet.title
    return ", ".join(name for name in (color_name, map_name, facet_name) if name)


def draw_figure(
    figure: Figure, groups: list[list[Panel]], style: PanelStyle, inches: float
) -> list[Axes]:
    """Each panel is `inches` wide, unless there are many. The figure grows to hold the legends."""
    n_columns = _count_columns(len(groups[0]), ncols=None)
    painter = Painter(style)
    if n_columns > _MOST_LARGE_COLUMNS:
        small_inches = max(inches * _MOST_LARGE_COLUMNS / n_columns, _LEAST_INCHES)
        painter = Painter(style, small_inches / inches, int(small_inches * _LETTERS_AN_INCH))
        inches = small_inches
    figure.set_layout_engine("none")
    figure.set_size_inches(inches, inches)
    grid = {}
    for position, panel, with_legend in _grid(groups, style.ncols):
        grid[position] = figure.add_axes((0, 0, 1, 1))
        painter.draw(grid[position], panel, with_legend)
    _arrange(figure, grid, inches, style)
    return list(grid.values())


class Painter:
    """Draws the panels of one figure. What they share is worked out once."""

    def __init__(self, style: PanelStyle, scale: float = 1, title_width: int = 40) -> None:
        self._style = style
        self._is_small = scale < 1
        self._title_width = title_width
        self._label_places = cache(label_places)
        self._backdrop = cache(partial(_backdrop, size=round(SIZE * scale)))

    def draw(self, axes: Axes, panel: Panel, with_legend: bool = True) -> None:
        style = self._style
        self._draw_cells(axes, panel)
        axes.set(xticks=[], yticks=[], frame_on=style.frameon)
        axes.set_title(legends.wrapped(panel.title, self._title_width))
        if self._is_small:
            axes.title.set_fontsize("small")
        elif style.frameon:
            xlabel, ylabel = panel.places.axis_names
            axes.set(xlabel=xlabel, ylabel=ylabel)
        _add_cell_count(axes, panel)
        if panel.links is not None:
            add_links(axes, panel.places, panel.links)

        colors = panel.colors
        labels = []
        if not isinstance(colors, Categories):
            if with_legend and style.colorbar_loc:
                legends.add_color_bar(axes, colors)
        elif style.legend_loc == "on data":
            font = style.legend_fontsize, style.legend_fontweight, style.legend_fontoutline
            places = self._label_places(panel.places, colors)
            labels = legends.add_labels(axes, places, colors, *font)
        elif with_legend and style.legend_loc != "none":
            legends.add_legend(axes, colors, style.legend_loc, style.legend_fontsize)
        set_fonts(axes)
        if labels:
            legends.separate_labels(axes, labels)

    def _draw_cells(self, axes: Axes, panel: Panel) -> None:
        places, facet, style = panel.places, panel.facet, self._style
        radius = _radius(axes, panel, style.size)
        canvas = self._backdrop(places, panel.reference, None if facet is None else radius).copy()
        subset = None if facet is None else facet.contains
        canvas.paint(places, panel.colors, radius, subset, highest=style.sort_order)
        axes.imshow(
            canvas.pixels,
            extent=canvas.viewport.extent,
            origin="lower",
            aspect="equal",
            interpolation="antialiased",
        )


def _backdrop(places: Places, reference: Places | None, radius: float | None, size: int) -> Canvas:
    """The reference in grey, and with a radius all cells too."""
    canvas = Canvas(Viewport.around([places] if reference is None else [places, reference], size))
    if reference is not None:
        canvas.paint_plain(reference, BACKDROP, dot_radius(reference.n_placed))
    if radius is not None:
        canvas.paint_plain(places, BACKDROP, radius)
    return canvas


def _radius(axes: Axes, panel: Panel, size: float | None) -> float:
    """A dot's, in the canvas's pixels. `size` is an area in square points, as in a scatter plot."""
    if size is not None:
        panel_points = _POINTS_PER_INCH * min(axes.bbox.size) / axes.figure.dpi
        return size**0.5 / 2 * SIZE / panel_points
    n_cells = panel.places.n_placed
    if panel.facet is not None:  # the same in all panels
        n_cells //= int(np.count_nonzero(panel.facet.column.counts))
    radius = dot_radius(n_cells)
    if panel.reference is None:
        return radius
    largest = max(dot_radius(panel.reference.n_placed), _RADIUS_ON_REFERENCE)
    return min(radius, largest)


def _add_cell_count(axes: Axes, panel: Panel) -> None:
    n_cells, n_drawn = _count_cells(panel.places, panel.facet)
    note = f"{n_drawn:,} cells"
    if n_drawn < n_cells:
        note += f"\n{n_cells - n_drawn:,} without a place"
    axes.annotate(
        note,
        xy=(1, 0),
        xycoords="axes fraction",
        xytext=(0, -4),
        textcoords="offset points",
        ha="right",
        va="top",
        size="x-small",
        color="gray",
    )


def _count_cells(places: Places, facet: Facet | None) -> tuple[int, int]:
    """How many cells a panel is of, and how many of them have a place."""
    if facet is None:
        return places.n_cells, places.n_placed
    n_cells = int(facet.column.counts[facet.code])
    if places.n_placed == places.n_cells:
        return n_cells, n_cells
    return n_cells, sum(points.shape[1] for _, _, points in places.placed(facet.contains))


def _grid(
    groups: list[list[Panel]], ncols: int | None
) -> Iterator[tuple[tuple[int, int], Panel, bool]]:
    """Each panel's row and column, and whether it has the legend."""
    group_size = len(groups[0])
    if group_size == 1:
        n_columns = _count_columns(len(groups), ncols)
        if ncols is None:
            n_columns = min(n_columns, _MOST_LARGE_COLUMNS)
        for number, (panel,) in enumerate(groups):
            yield divmod(number, n_columns), panel, True
        return
    # A group of several panels has rows of its own, and its legend at the end of the first.
    n_columns = _count_columns(group_size, ncols)
    rows_per_group = math.ceil(group_size / n_columns)
    for number, group in enumerate(groups):
        for index, panel in enumerate(group):
            row, column = divmod(index, n_columns)
            yield (number * rows_per_group + row, column), panel, index == n_columns - 1


def _count_columns(n_panels: int, ncols: int | None) -> int:
    if ncols is not None:
        return min(n_panels, ncols)
    if n_panels == 4:
        return 2
    return min(n_panels, 3) if n_panels <= 9 else math.ceil(math.sqrt(n_panels))


def _arrange(
    figure: Figure, grid: dict[tuple[int, int], Axes], inches: float, style: PanelStyle
) -> None:
    """Leave room around each panel. matplotlib's layouts would shrink the map for a long legend."""
    column_margins, row_margins = _margins(figure, grid)
    _widen_gaps(column_margins, (style.wspace or 0) * inches)
    _widen_gaps(row_margins, (style.hspace or 0) * inches)
    column_ends = np.cumsum(column_margins.sum(axis=1) + inches)  # from the left
    row_ends = np.cumsum(row_margins.sum(axis=1) + inches)  # from the top
    width, height = column_ends[-1], row_ends[-1]
    figure.set_size_inches(width, height)
    for (row, column), axes in grid.items():
        _, right_margin = column_margins[column]
        _, bottom_margin = row_margins[row]
        left = column_ends[column] - right_margin - inches
        bottom = height - row_ends[row] + bottom_margin
        axes.set_position((left / width, bottom / height, inches / width, inches / height))


def _widen_gaps(margins: np.ndarray, least: float) -> None:
    """Each gap is the margin after one panel and that before the next."""
    margins[:-1, 1] = np.maximum(margins[:-1, 1], least - margins[1:, 0])


def _margins(figure: Figure, grid: dict[tuple[int, int], Axes]) -> tuple[np.ndarray, np.ndarray]:
    """The inches that each column needs at its left and right, and each row above and below."""
    n_rows, n_columns = np.max(list(grid), axis=0) + 1
    column_margins = np.zeros((n_columns, 2))
    row_margins = np.zeros((n_rows, 2))
    for (row, column), axes in grid.items():
        outer = axes.get_tightbbox() or axes.bbox
        overhang = np.abs(np.subtract(outer.extents, axes.bbox.extents))
        left, bottom, right, top = overhang / figure.dpi + _GAP_INCHES
        column_margins[column] = np.maximum(column_margins[column], (left, right))
        row_margins[row] = np.maximum(row_margins[row], (top, bottom))
    return column_margins, row_margins
