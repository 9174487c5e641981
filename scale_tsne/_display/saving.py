"""A picture or a page of stored maps, as a file. matplotlib is imported only to draw one."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError
from scale_tsne._options.values import StatedKind

if TYPE_CHECKING:
    import numpy as np
    from anndata import AnnData
    from matplotlib.figure import Figure

    from scale_tsne._study.islands import Islands

    from .pictures.colors import Categories, Colors
    from .pictures.places import Places

ENDINGS = (".png", ".pdf", ".svg", ".html")
_PANEL_INCHES = 5
_DPI = 200
_EDITABLE_PDF_FONTS = 42  # matplotlib's number for TrueType
_OUTLINED_PDF_FONTS = 3


def check_picture(target: Path) -> None:
    if target.suffix.lower() not in ENDINGS:
        raise InputError(
            f"Cannot draw {target}. End its name with .png, .pdf or .svg, or with .html for a page."
        )


def save_picture(
    target: Path,
    adata: "AnnData",
    keys: Sequence[str],
    colors: Sequence[str] = (),
    *,
    layer: str | None = None,
    values: StatedKind | None = None,
    dimensions: Sequence[int] = (0, 1),
    links: bool = False,
    split: str | None = None,
    names: "Callable[[np.ndarray], Sequence[str]] | None" = None,
) -> None:
    """By the ending: a panel for each key of obsm and each colour, or a page of the first key.

    `split` is a column of obs, with panels for each of its categories.
    `names` gives a page the names of the cells with some row numbers, if they are not in obs.
    """
    from .pictures.color_names import GeneSource
    from .pictures.colors import read_categories, read_colors
    from .pictures.places import Places

    check_picture(target)
    is_page = target.suffix.lower() == ".html"
    if is_page and split is not None:
        raise InputError(
            f"A page has one panel. For `split`, end {target} with .png, .pdf or .svg."
        )
    if is_page:
        keys = keys[:1]
    split_by = None if split is None else read_categories(adata, split, "split")
    maps = [Places(adata, key, dimensions) for key in keys]
    colorings = read_colors(adata, colors, GeneSource(layer, values=values))
    if is_page:
        from .explorer.page import Scene

        names_of_rows = names or (lambda rows: adata.obs_names[rows])
        Scene(maps[0], colorings, names_of_rows).save_page(target, colorings)
    else:
        save_figure(_figure(adata, maps, colorings, links, split=split_by), target)


def save_figure(figure: "Figure", target: Path, bbox_inches: str | None = None) -> None:
    import matplotlib
    from matplotlib.text import Text

    # Text stays editable. But a PDF shows nothing of most CJK fonts that way, so it gets outlines.
    usual_family = matplotlib.rcParams["font.family"]
    only_usual_fonts = all(text.get_fontfamily() == usual_family for text in figure.findobj(Text))
    pdf_fonts = _EDITABLE_PDF_FONTS if only_usual_fonts else _OUTLINED_PDF_FONTS
    fonts = matplotlib.rc_context({"pdf.fonttype": pdf_fonts, "svg.fonttype": "none"})
    file_format = target.suffix[1:].lower()
    with fonts, replacing(target) as staged:
        figure.savefig(
            staged, format=file_format, dpi=_DPI, facecolor="white", bbox_inches=bbox_inches
        )


def picture_png(
    adata: "AnnData",
    key: str,
    colors: Sequence[str] = (),
    links: "bool | Islands" = False,
    on_data: bool = False,
) -> bytes:
    """`links` is True for the stored ones, or those to draw. `on_data` puts labels on the cells."""
    from .pictures.colors import read_colors
    from .pictures.places import Places

    return as_png(_figure(adata, [Places(adata, key)], read_colors(adata, colors), links, on_data))


def as_png(figure: "Figure") -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=_DPI, facecolor="white")
    return file.getvalue()


def _figure(
    adata: "AnnData",
    maps: "list[Places]",
    colorings: "list[Colors]",
    links: "bool | Islands",
    on_data: bool = False,
    split: "Categories | None" = None,
) -> "Figure":
    from matplotlib.figure import Figure

    from .pictures.figure import PanelStyle, draw_figure, plan_panels
    from .pictures.links import read_links

    groups = plan_panels(maps, colorings, split)
    if links:
        links_of = {each: read_links(adata, each) if links is True else links for each in maps}
        for group in groups:
            group[:] = [replace(panel, links=links_of[panel.places]) for panel in group]
    style = PanelStyle(legend_loc="on data", legend_fontsize="large") if on_data else PanelStyle()
    figure = Figure(dpi=_DPI)
    draw_figure(figure, groups, style, _PANEL_INCHES)
    return figure
