"""A picture or a page of stored maps, as a file. matplotlib is imported only when one is drawn."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from anndata import AnnData
    from matplotlib.figure import Figure

    from scale_tsne._study.islands import Islands

    from .pictures.colors import Colors
    from .pictures.places import Places

ENDINGS = (".png", ".pdf", ".svg", ".html")
_PANEL_INCHES, _DPI = 5, 200


def check_picture(target: Path) -> None:
    if target.suffix.lower() not in ENDINGS:
        raise InputError(f"Cannot draw {target}. End its name with .png, .pdf or .svg, or with .html for a page.")


def save_picture(
    target: Path,
    adata: "AnnData",
    keys: Sequence[str],
    colors: Sequence[str] = (),
    *,
    layer: str | None = None,
    dimensions: Sequence[int] = (0, 1),
    links: bool = False,
    names: "Callable[[np.ndarray], Sequence[str]] | None" = None,
) -> None:
    """By the ending: a picture with a panel for each key of obsm and each colour, or a page of the first key.

    `names` gives the names of the cells with some row numbers, if they are not in obs. Only a page needs them.
    """
    from .pictures.color_names import GeneSource
    from .pictures.colors import read_colors
    from .pictures.places import Places

    check_picture(target)
    ending = target.suffix.lower()
    maps = [Places(adata, key, dimensions) for key in (keys[:1] if ending == ".html" else keys)]
    colorings = read_colors(adata, colors, GeneSource(layer))
    if ending == ".html":
        from .explorer.page import Scene

        scene = Scene(maps[0], colorings, names or (lambda rows: adata.obs_names[rows]))
        with replacing(target) as staged:
            staged.write_bytes(scene.page(colorings).encode())
    else:
        save_figure(_figure(adata, maps, colorings, links), target)


def save_figure(figure: "Figure", target: Path, bbox_inches: str | None = None) -> None:
    import matplotlib
    from matplotlib.text import Text

    # Text stays editable. But a PDF shows nothing of most CJK fonts that way, so it gets their outlines.
    own_fonts = all(text.get_fontfamily() == matplotlib.rcParams["font.family"] for text in figure.findobj(Text))
    fonts = matplotlib.rc_context({"pdf.fonttype": 42 if own_fonts else 3, "svg.fonttype": "none"})
    with fonts, replacing(target) as staged:
        figure.savefig(staged, format=target.suffix[1:].lower(), dpi=_DPI, facecolor="white", bbox_inches=bbox_inches)


def picture_png(
    adata: "AnnData", key: str, colors: Sequence[str] = (), links: "bool | Islands" = False, on_data: bool = False
) -> bytes:
    """`links` is True for the stored ones, or those to draw. `on_data` puts the labels on their cells."""
    from .pictures.colors import read_colors
    from .pictures.places import Places

    file = io.BytesIO()
    figure = _figure(adata, [Places(adata, key)], read_colors(adata, colors), links, on_data)
    figure.savefig(file, format="png", dpi=_DPI, facecolor="white")
    return file.getvalue()


def _figure(
    adata: "AnnData", maps: "list[Places]", colorings: "list[Colors]", links: "bool | Islands", on_data: bool = False
) -> "Figure":
    from matplotlib.figure import Figure

    from .pictures.figure import Look, draw_figure, plan_panels
    from .pictures.links import read_links

    groups = plan_panels(maps, colorings)
    if links:
        found = {places: read_links(adata, places) if links is True else links for places in maps}
        groups = [[replace(each, links=found[each.places]) for each in group] for group in groups]
    figure = Figure(dpi=_DPI)
    draw_figure(groups, Look("on data", "large") if on_data else Look(), lambda: figure, _PANEL_INCHES)
    return figure
