import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from scale_tsne._display.pictures.color_names import GeneSource
from scale_tsne._display.pictures.colors import (
    Categories,
    Colors,
    Shading,
    note_colors,
    read_categories,
    read_colors,
)
from scale_tsne._display.pictures.figure import Look, draw_figure, draw_panel, plan_panels
from scale_tsne._display.pictures.links import read_links
from scale_tsne._display.pictures.palettes import Palette
from scale_tsne._display.pictures.places import Places
from scale_tsne._display.saving import save_figure
from scale_tsne._errors import InputError, suggest
from scale_tsne._study.anndata.objects import check_annotated

Save = bool | str | Path | None
_PANEL_INCHES = 4


def tsne(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    split: str | None = None,
    reference: AnnData | None = None,
    links: bool = False,
    groups: str | Sequence[str] | None = None,
    dimensions: Sequence[int] | None = None,
    components: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    palette: Palette | None = None,
    cmap: str | Colormap | None = None,
    color_map: str | Colormap | None = None,
    vmin: float | str | None = None,
    vmax: float | str | None = None,
    sort_order: bool = False,
    size: float | None = None,
    legend_loc: str | None = "right margin",
    legend_fontsize: float | str | None = None,
    title: str | Sequence[str] | None = None,
    frameon: bool = True,
    ncols: int | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    save: Save = None,
) -> Axes | list[Axes] | Figure | None:
    """Draw every cell of a map. No category hides another, and rare ones are drawn on top.

    Args:
        adata: An AnnData or a MuData with a map: in memory, backed, or lazy. Colours are noted in its `uns`.
        color: Columns of `obs` or genes, with a panel for each. By default the density of cells. Raw counts are drawn
            normalised and on a log scale.
        key: The map's key in `obsm`. By default `"X_tsne"`.
        split: A column of `obs`, with a panel for each of its categories, on the same axes.
        reference: The object that the cells were projected onto. Its map is drawn beneath them in grey.
        links: Draw the joins between islands that `tl.islands` found.
        groups: Colour only these categories, and the others in grey.
        dimensions: The two axes to draw of a 3-D map, counted from 0. By default the first two.
        components: The same counted from 1, as in `"1,3"`.
        layer: Read genes from this layer.
        use_raw: Whether to read genes from `raw`. By default they are, if it has them and no layer is named.
        gene_symbols: The column of `var` that holds the genes' names.
        palette: Colours for categories: a list, a dictionary or the name of a colour map. By default those in `uns`.
        cmap: The colour map for amounts.
        color_map: Another name for `cmap`.
        vmin: The amount at the low end of the colour map: a number, or a percentile such as `"p1"`.
        vmax: The amount at its high end.
        sort_order: Where cells overlap, show the highest amount, as scanpy does, rather than their mean.
        size: The area of a dot in square points.
        legend_loc: `"right margin"`, `"on data"`, `None`, or one of matplotlib's places.
        legend_fontsize: In points, or a name such as `"small"`.
        title: A title for each panel.
        frameon: Draw the frame and the names of the axes.
        ncols: The number of panels in a row.
        ax: Draw the only panel here.
        show: Show the figure. By default it is shown unless `ax` or `return_fig` is given.
        return_fig: Return the figure.
        save: A file for the figure. `True`, or an ending such as `"_types.png"`, goes to scanpy's folder of figures.

    Returns:
        The axes, or a list of them if there are several panels; `None` with `show=True`. They are in the map's own
        coordinates.

    Examples:
        >>> scale_tsne.pl.tsne(adata, color=["cell_type", "MS4A1"], legend_loc="on data", save="map.png")
    """
    check_annotated(adata)
    target = file_to_save(save, "tsne")
    look = Look(legend_loc or "none", legend_fontsize, size, sort_order, frameon, ncols)
    axes_drawn = _dimensions(dimensions, components)
    places, beneath = Places(adata, key, axes_drawn), None
    if reference is not None:
        check_annotated(reference, "reference")
        beneath = Places(reference, places.key if places.key in reference.obsm else None, axes_drawn)
    joins = read_links(adata, places) if links else None
    parts = None if split is None else read_categories(adata, split, "split")
    shading = Shading(palette, color_map if cmap is None else cmap, vmin, vmax)
    colorings = read_colors(adata, as_list(color), GeneSource(layer, use_raw, gene_symbols), shading)
    shown = colorings if groups is None else _only(colorings, list(map(str, as_list(groups))))

    titles = iter(as_list(title))
    panels = [
        [replace(each, title=next(titles, each.title), reference=beneath, links=joins) for each in group]
        for group in plan_panels([places], shown, parts)
    ]
    if ax is None:
        drawn = draw_figure(panels, look, plt.figure, _PANEL_INCHES)
    elif len(panels) == len(panels[0]) == 1:
        draw_panel(ax, panels[0][0], look)
        drawn = [ax]
    else:
        raise InputError("`ax` holds one panel. Name one `color` and no `split`, or leave `ax` out.")
    note_colors(adata, colorings, shading)
    return finish(drawn, ax is None, target, show, return_fig)


def file_to_save(save: Save, plot: str) -> Path | None:
    """True, or only the end of a name such as "_types.png" or ".pdf", means scanpy's folder and name."""
    if save is True or re.fullmatch(r"[_.][^/\\]*", str(save)):
        from scanpy import settings

        save = Path(settings.figdir, f"{plot}.{settings.file_format_figs}" if save is True else f"{plot}{save}")
    if save and Path(save).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"Cannot draw {save}. End the name in `save` with .png, .pdf or .svg.")
    return Path(save).expanduser() if save else None


def finish(
    drawn: list[Axes], own_figure: bool, target: Path | None, show: bool | None, return_fig: bool
) -> Axes | list[Axes] | Figure | None:
    if target is not None:
        target.parent.mkdir(parents=True, exist_ok=True)
        save_figure(drawn[0].figure.figure, target, bbox_inches="tight")
        logging.getLogger("scale_tsne").info("Saved the picture as %s", target)
    if show or (show is None and own_figure and not return_fig):
        plt.show()
    return drawn[0].figure.figure if return_fig else None if show else drawn[0] if len(drawn) == 1 else drawn


def as_list(given: str | Iterable[str] | None) -> list[str]:
    return [] if given is None else [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]


def _dimensions(dimensions: Sequence[int] | None, components: str | None) -> Sequence[int]:
    if components is None:
        return (0, 1) if dimensions is None else dimensions
    numbers = str(components).split(",")
    if dimensions is not None or not all(number.strip().isdecimal() for number in numbers):
        raise InputError("Name two axes once: as `components='1,3'`, or as `dimensions=(0, 2)`.")
    return tuple(int(number) - 1 for number in numbers)


def _only(colorings: list[Colors], groups: list[str]) -> list[Colors]:
    """A colouring that has none of the groups, such as a gene beside the cell types, stays whole."""
    known = dict.fromkeys(label for each in colorings if isinstance(each, Categories) for label in each.labels[:-1])
    for group in groups:
        if group not in known:
            raise InputError(f"{group!r} in `groups` is no category of `color`. {suggest(group, known)}")
    return [
        each.only(groups) if isinstance(each, Categories) and set(groups) & set(each.labels) else each
        for each in colorings
    ]
