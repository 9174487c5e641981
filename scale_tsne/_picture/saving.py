"""A picture or a page of stored maps, as a file. matplotlib and Bokeh are imported only when one is drawn."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from .._errors import InputError
from .._storage.replacing import replacing

if TYPE_CHECKING:
    import numpy as np
    from anndata import AnnData

    from .._slots.islands import Islands
    from .colors import Colors
    from .places import Places

ENDINGS = (".png", ".pdf", ".svg", ".html")
_PANEL_INCHES, _DPI = 5, 200


def check_picture(target: Path) -> None:
    if target.suffix.lower() not in ENDINGS:
        raise InputError(f"Cannot draw {target}. End its name with .png, .pdf or .svg, or with .html for a page.")
    if target.suffix.lower() == ".html":
        require_extra("bokeh", "A page")


def require_extra(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"{purpose} needs {module}. Install it, or scale-tsne with its extra 'explore'.")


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
    from .colors import read_colors
    from .columns import GeneSource
    from .places import Places

    check_picture(target)
    ending = target.suffix.lower()
    maps = [Places(adata, key, dimensions) for key in (keys[:1] if ending == ".html" else keys)]
    colorings = read_colors(adata, colors, GeneSource(layer))
    with replacing(target) as staged, staged.open("wb") as file:
        if ending == ".html":
            from .viewer.page import Scene

            scene = Scene(maps[0], colorings, names or (lambda rows: adata.obs_names[rows]))
            file.write(scene.page(colorings).encode())
        else:
            _write_figure(file, ending[1:], adata, maps, colorings, links)


def picture_png(adata: "AnnData", key: str, colors: Sequence[str] = (), links: "bool | Islands" = False) -> bytes:
    """`links` is True for the stored ones, or those to draw."""
    from .colors import read_colors
    from .places import Places

    file = io.BytesIO()
    _write_figure(file, "png", adata, [Places(adata, key)], read_colors(adata, colors), links)
    return file.getvalue()


def _write_figure(
    file: BinaryIO,
    form: str,
    adata: "AnnData",
    maps: "list[Places]",
    colorings: "list[Colors]",
    links: "bool | Islands",
) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    from .figure import Look, draw_figure, plan_panels
    from .links import read_links

    groups = plan_panels(maps, colorings)
    if links:
        found = {places: read_links(adata, places) if links is True else links for places in maps}
        groups = [[replace(each, links=found[each.places]) for each in group] for group in groups]
    figure = Figure(dpi=_DPI)
    draw_figure(groups, Look(), lambda: figure, _PANEL_INCHES)
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):  # so that text stays editable
        figure.savefig(file, format=form, dpi=_DPI, facecolor="white")
