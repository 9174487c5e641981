from collections.abc import Sequence
from typing import TYPE_CHECKING

from anndata import AnnData
from matplotlib.colors import Colormap

from .._errors import InputError
from .._picture.colors import Shading
from .._picture.columns import GeneSource
from .._picture.palettes import Palette
from .._picture.places import Places
from .._picture.saving import require_extra
from .._slots.objects import check_annotated
from ._tsne import as_list

if TYPE_CHECKING:
    from .._picture.viewer.explorer import Explorer


def explore(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    dimensions: Sequence[int] = (0, 1),
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    palette: Palette | None = None,
    cmap: str | Colormap | None = None,
    max_cells: int = 1_000_000,
) -> "Explorer":
    """Pan, zoom, recolour and select in a notebook, or save the map as a page. It needs the extra `explore`.

    Args:
        adata: An AnnData or a MuData with a map: in memory, backed, or lazy.
        color: Columns of `obs` or genes. The first is shown, and a saved page holds these and no others.
        key: The map's key in `obsm`. By default `"X_tsne"`.
        dimensions: The two axes to draw of a 3-D map, counted from 0.
        layer: As in `pl.tsne`.
        use_raw: As in `pl.tsne`.
        gene_symbols: As in `pl.tsne`.
        palette: As in `pl.tsne`.
        cmap: As in `pl.tsne`.
        max_cells: Above this many cells a sample is drawn, which keeps the rare categories.

    Returns:
        A widget. Its `selection` is a boolean mask over all cells, and `color` is the name of what is shown; both can
        be assigned. `store(name)` writes the selection to `obs[name]`, and nothing else changes the object.
        `save("map.html")` writes one page that works offline.
    """
    check_annotated(adata)
    if not isinstance(max_cells, int) or max_cells < 100:
        raise InputError(f"`max_cells={max_cells!r}` should be a whole number of at least 100.")
    require_extra("bokeh", "The explorer")
    from .._picture.viewer.explorer import Explorer

    source, shading = GeneSource(layer, use_raw, gene_symbols), Shading(palette, cmap)
    return Explorer(adata, Places(adata, key, dimensions), as_list(color), source, shading, max_cells)
