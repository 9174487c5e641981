import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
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
from scale_tsne._display.pictures.figure import (
    Painter,
    Panel,
    PanelStyle,
    draw_figure,
    plan_panels,
)
from scale_tsne._display.pictures.links import read_links
from scale_tsne._display.pictures.palettes import Palette
from scale_tsne._display.pictures.places import Places
from scale_tsne._display.saving import save_figure
from scale_tsne._errors import InputError, suggest
from scale_tsne._options.not_offered import refuse_not_offered
from scale_tsne._options.values import StatedKind, kind_from
from scale_tsne._study.anndata.objects import check_annotated
from scale_tsne._study.study import Study

from ._scanpys_arguments import OF_TSNE

Save = bool | str | Path | None
_PANEL_INCHES = 4
_END_OF_A_NAME = re.compile(r"[_.][^/\\]*")


def tsne(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    split: str | None = None,
    reference: AnnData | None = None,
    links: bool = False,
    groups: str | Sequence[str] | None = None,
    mask_obs: str | np.ndarray | pd.Series | None = None,
    dimensions: Sequence[int] | None = None,
    components: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: StatedKind | None = None,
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
    legend_fontweight: int | str = "bold",
    legend_fontoutline: float | None = None,
    colorbar_loc: str | None = "right",
    title: str | Sequence[str] | None = None,
    frameon: bool | None = True,
    ncols: int | None = None,
    wspace: float | None = None,
    hspace: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    save: Save = None,
    **of_scanpy: object,
) -> Axes | list[Axes] | Figure | None:
    """Draw every cell of a map. No category hides another, and rare ones are drawn on top.

    Categories without colours in `uns` get scanpy's first 20, less the pale ones, and then colours
    that are as unlike as can be. Each has a contrast of at least 2:1 with white and with a dark
    theme, in which the explorer also lightens stored colours that would vanish. Whole numbers are
    categories if there are at most 50, or if they count up without a gap; `cmap` makes them
    amounts.

    The colours of a column of amounts end at its 1st or 99th percentile, if the cells beyond would
    add over a quarter to the range. The key then has an arrow or a `≥`. With `vmin` or `vmax`, the
    other end is the extreme value.

    Args:
        adata: An AnnData or a MuData with a map: in memory, backed, or lazy. Colours are noted in
            its `uns`.
        color: Columns of `obs` or genes, by symbol or ID, with a panel for each. By default the
            density of cells. Raw counts are drawn normalised and on a log scale.
        key: The map's key in `obsm`. By default `"X_tsne"`.
        split: A column of `obs`, with a panel for each of its categories, on the same axes and
            above all cells in grey. There may be up to 400.
        reference: The object that the cells were projected onto. Its map is drawn beneath them in
            grey.
        links: Draw the joins between islands that `tl.islands` found.
        groups: Colour only these categories, and the others in grey.
        mask_obs: Likewise only these cells: True and False, or a column of `obs` that holds them.
        dimensions: The two axes to draw of a 3-D map, counted from 0. By default the first two.
        components: The same counted from 1, as in `"1,3"`.
        layer: Read genes from this layer.
        use_raw: Whether to read genes from `raw`. By default they come from the matrix that
            `tl.markers` tests.
        values: What that matrix holds, as in `read`.
        gene_symbols: The column of `var` that holds the genes' symbols. The usual ones, such as
            `feature_name`, are found without it.
        palette: Colours for categories: a list, a dictionary or the name of a colour map. By
            default those in `uns`.
        cmap: The colour map for amounts.
        color_map: Another name for `cmap`.
        vmin: The amount at the low end of the colour map: a number, or a percentile such as `"p1"`.
        vmax: The amount at its high end.
        sort_order: Where cells overlap, show the highest amount, as scanpy does, rather than their
            mean.
        size: The area of a dot in square points.
        legend_loc: `"right margin"`, `"on data"`, `None`, or one of matplotlib's places.
        legend_fontsize: In points, or a name such as `"small"`.
        legend_fontweight: That of the labels on the data.
        legend_fontoutline: The width of their white edge, in points.
        colorbar_loc: `"right"`, or `None` for no colour bar.
        title: A title for each panel.
        frameon: Draw the frame and the names of the axes.
        ncols: The number of panels in a row.
        wspace: The least gap between columns, as a share of a panel. Legends always get room.
        hspace: The same between rows.
        ax: Draw the only panel here.
        show: Show the figure. By default it is shown unless `ax` or `return_fig` is given.
        return_fig: Return the figure.
        save: A file for the figure. `True`, or an ending such as `"_types.png"`, goes to scanpy's
            folder of figures.
        **of_scanpy: scanpy's other arguments are refused by name, with the remedy.

    Returns:
        The axes, or a list of them if there are several panels; `None` with `show=True`. They are
        in the map's own coordinates.

    Examples:
        >>> scale_tsne.pl.tsne(
        ...     adata, color=["cell_type", "MS4A1"], legend_loc="on data", save="map.png"
        ... )
    """
    check_annotated(adata)
    refuse_not_offered(of_scanpy, OF_TSNE, locals())
    target = file_to_save(save, "tsne")
    style = PanelStyle(
        legend_loc=legend_loc or "none",
        legend_fontsize=legend_fontsize,
        legend_fontweight=legend_fontweight,
        legend_fontoutline=legend_fontoutline,
        colorbar_loc=colorbar_loc,
        size=size,
        sort_order=sort_order,
        frameon=frameon is None or frameon,
        ncols=ncols,
        wspace=wspace,
        hspace=hspace,
    )
    mask = None if mask_obs is None else _mask(adata, mask_obs, as_names(color))
    dimensions = _dimensions(dimensions, components)
    places = Places(adata, key, dimensions)
    beneath = None if reference is None else _reference_places(reference, places.key, dimensions)
    islands = read_links(adata, places) if links else None
    split_by = None if split is None else read_categories(adata, split, "split")

    source = GeneSource(layer, use_raw, gene_symbols, kind_from(values))
    shading = Shading(palette, color_map if cmap is None else cmap, vmin, vmax)
    colorings = read_colors(adata, as_names(color), source, shading)
    shown = colorings if groups is None else _only(colorings, groups)
    if mask is not None:
        shown = [each.within(mask) for each in shown]

    panels = plan_panels([places], shown, split_by)
    titles = iter(as_names(title))
    for group in panels:
        for index, panel in enumerate(group):
            panel_title = next(titles, panel.title)
            group[index] = replace(panel, title=panel_title, reference=beneath, links=islands)
    drawn = _draw(panels, style, ax)
    note_colors(adata, colorings, shading)
    return finish(drawn, ax is None, target, show, return_fig)


def file_to_save(save: Save, plot: str) -> Path | None:
    """True, or the end of a name such as "_types.png" or ".pdf", means scanpy's folder and name."""
    if not save:
        return None
    if save is True or _END_OF_A_NAME.fullmatch(str(save)):
        from scanpy import settings

        ending = f".{settings.file_format_figs}" if save is True else save
        save = Path(settings.figdir, f"{plot}{ending}")
    file_format = Path(save).suffix[1:].lower()
    if file_format not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"Cannot draw {save}. End the name in `save` with .png, .pdf or .svg.")
    return Path(save).expanduser()


def finish(
    drawn: list[Axes], own_figure: bool, target: Path | None, show: bool | None, return_fig: bool
) -> Axes | list[Axes] | Figure | None:
    """Save and show a plot, and choose what its function returns."""
    figure = drawn[0].figure.figure  # the whole figure, if the axes are in a subfigure
    if target is not None:
        target.parent.mkdir(parents=True, exist_ok=True)
        save_figure(figure, target, bbox_inches="tight")
        logging.getLogger("scale_tsne").info("Saved the picture as %s", target)
    shows_by_default = own_figure and not return_fig
    if show or (show is None and shows_by_default):
        plt.show()

    if return_fig:
        return figure
    if show:
        return None
    return drawn[0] if len(drawn) == 1 else drawn


def as_names(given: str | Iterable[str] | None) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    return list(given)


def as_sets(given: str | Sequence[str] | Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
    """Names by the name of their set. A plain list is one set, with the name ""."""
    sets = given if isinstance(given, Mapping) else {"": given}
    return {str(name): as_names(some) for name, some in sets.items() if len(some)}


def _draw(panels: list[list[Panel]], style: PanelStyle, ax: Axes | None) -> list[Axes]:
    if ax is None:
        return draw_figure(plt.figure(), panels, style, _PANEL_INCHES)
    if len(panels) != 1 or len(panels[0]) != 1:
        raise InputError(
            "`ax` holds one panel. Name one `color` and no `split`, or leave `ax` out."
        )
    Painter(style).draw(ax, panels[0][0])
    return [ax]


def _reference_places(reference: AnnData, key: str, dimensions: Sequence[int]) -> Places:
    """Its map under the same key, or else its default one."""
    check_annotated(reference, "reference")
    return Places(reference, key if key in reference.obsm else None, dimensions)


def _dimensions(dimensions: Sequence[int] | None, components: str | None) -> Sequence[int]:
    if components is None:
        return (0, 1) if dimensions is None else dimensions
    numbers = str(components).split(",")
    if dimensions is not None or not all(number.strip().isdecimal() for number in numbers):
        raise InputError("Name two axes once: as `components='1,3'`, or as `dimensions=(0, 2)`.")
    return tuple(int(number) - 1 for number in numbers)


def _mask(adata: AnnData, given: str | np.ndarray | pd.Series, colors: list[str]) -> np.ndarray:
    if not colors:
        raise InputError("`mask_obs` says which cells get their `color`. Name one.")
    mask = pd.Series(Study(adata).column("obs", given) if isinstance(given, str) else given)
    if mask.dtype.kind != "b" or len(mask) != adata.n_obs:
        raise InputError(f"`mask_obs` should be True or False for each of {adata.n_obs:,} cells.")
    return mask.to_numpy(bool, na_value=False)


def _only(colorings: list[Colors], groups: str | Sequence[str]) -> list[Colors]:
    """A colouring that has none of the groups, as a gene beside the cell types, stays whole."""
    wanted = [str(group) for group in as_names(groups)]
    categorical = [each for each in colorings if isinstance(each, Categories)]
    known = dict.fromkeys(label for each in categorical for label in each.labels[:-1])
    for group in wanted:
        if group not in known:
            hint = suggest(group, known)
            raise InputError(f"{group!r} in `groups` is no category of `color`. {hint}")
    shown: list[Colors] = []
    for each in colorings:
        if isinstance(each, Categories) and set(wanted) & set(each.labels):
            shown.append(each.only(wanted))
        else:
            shown.append(each)
    return shown
