from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from scale_tsne._display.pictures.color_names import GeneSource, find_column, gene_names_of
from scale_tsne._display.pictures.colors import Shading, note_colors, read_categories
from scale_tsne._display.pictures.expression import features_of
from scale_tsne._display.pictures.grouped import Sets, choose
from scale_tsne._display.pictures.heatmap import HeatmapStyle, draw_heatmap
from scale_tsne._display.pictures.marker_medians import refuse_counts
from scale_tsne._engine.runtime.run import start_run
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import InputError
from scale_tsne._options.values import StatedKind, kind_from
from scale_tsne._study.anndata.objects import check_annotated
from scale_tsne._study.features.places import markers_in_obs
from scale_tsne._study.study import Study

from ._tsne import Save, as_sets, file_to_save, finish

if TYPE_CHECKING:
    from distributed import Client


def heatmap(
    adata: AnnData,
    groupby: str = "leiden",
    var_names: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: StatedKind | None = None,
    gene_symbols: str | None = None,
    standard_scale: Literal["cells", "var", "group"] | None = "cells",
    dendrogram: bool = True,
    cmap: str | Colormap | None = None,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    save: Save = None,
    return_fig: bool = False,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
) -> Axes | list[Axes] | Figure | None:
    """Draw each cluster's median of each marker, and its share of the cells, for cytometry. Counts
    are refused: `pl.dotplot` is for them. The arguments not listed are those of `pl.dotplot`.

    Args:
        groupby: A column of `obs` with categories, text, or True and False.
        var_names: Markers, or a dictionary of named sets of them. By default all, with like ones
            together, and then those that `read` left out of the map.
        standard_scale: `"cells"` scales each marker from its 1st percentile among all cells, or
            from 0 if that is higher, to its 99th; a median beyond them moves the end. `"var"` and
            `"group"` scale each marker's or each group's medians from 0 to 1. `None` does not
            scale.
        dendrogram: Put like groups together, by the markers that are not left out of the map, and
            draw their tree.

    Examples:
        >>> scale_tsne.pl.heatmap(adata, "leiden", save="medians.pdf")
    """
    check_annotated(adata)
    target = file_to_save(save, "heatmap_")
    if not isinstance(groupby, str):
        raise InputError("Name one column of obs as `groupby`, then markers as `var_names`.")
    style = HeatmapStyle(standard_scale, dendrogram, cmap, title, sorts_markers=var_names is None)
    run = start_run(n_jobs, client, memory=memory, scratch=scratch)
    source = GeneSource(layer, use_raw, gene_symbols, kind_from(values), only_genes=True)
    groups = read_categories(adata, groupby, "groupby")
    sets = _all_markers(adata, source) if var_names is None else as_sets(var_names)
    drawn = draw_heatmap(choose(adata, sets, groups, source), style, run, ax)
    note_colors(adata, [groups], Shading())
    return finish([drawn], ax is None, target, show, return_fig)


def _all_markers(adata: AnnData, source: GeneSource) -> Sets:
    names = gene_names_of(adata, source)
    if not names:
        raise InputError("The object has no markers. Use the one with its matrix.")
    first = find_column(adata, names[0], source)
    refuse_counts(features_of(first, source))  # before their number is
    # Those in obs are on the scale of X.
    in_obs = markers_in_obs(Study(adata)) if first.matrix == "X" and not first.modality else []
    return {"In the map": names, "Left out of the map": in_obs} if in_obs else {"": names}
