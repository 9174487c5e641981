from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scale_tsne._display.pictures.color_names import GeneSource, genes_in
from scale_tsne._display.pictures.colors import read_categories
from scale_tsne._display.pictures.dots import LOOKS, DotStyle, draw_dots
from scale_tsne._engine.runtime.run import start_run
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import InputError
from scale_tsne._options.not_offered import refuse_not_offered
from scale_tsne._options.values import StatedKind, kind_from
from scale_tsne._study.anndata.objects import check_annotated
from scale_tsne._study.features.places import markers_in_obs
from scale_tsne._study.markers import RankedGenes, ranked_genes, stored_markers
from scale_tsne._study.study import Study

from ._scanpys_arguments import OF_DOTPLOT
from ._tsne import Save, as_sets, file_to_save, finish

if TYPE_CHECKING:
    from distributed import Client


def dotplot(
    adata: AnnData,
    var_names: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    groupby: str | None = None,
    *,
    n_genes: int = 3,
    key: str = "rank_genes_groups",
    layer: str | None = None,
    use_raw: bool | None = None,
    values: StatedKind | None = None,
    gene_symbols: str | None = None,
    standard_scale: Literal["var", "group"] | None = None,
    expression_cutoff: float = 0.0,
    mean_only_expressed: bool = False,
    categories_order: Sequence[str] | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    save: Save = None,
    return_fig: bool = False,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
    **looks: Any,
) -> Axes | list[Axes] | Figure | None:
    """Draw scanpy's dot plot, also of raw counts on disk. The arguments not listed are those of
    `pl.tsne`.

    Args:
        var_names: Genes, or a dictionary of named sets of them. By default each group's most
            specific genes, from `tl.markers` or scanpy's `rank_genes_groups`.
        groupby: A column of `obs` with categories, text, or True and False. By default that of
            `tl.markers`.
        n_genes: How many top genes of each group.
        key: The key of the markers in `uns`. They follow renamed clusters, and are refused after
            new ones.
        standard_scale: Scale the means of each gene, or of each group, to run from 0 to 1.
        expression_cutoff: A dot's size is the share of the cells above this value.
        mean_only_expressed: Take the mean of those cells alone.
        categories_order: The groups, from the top.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the pass. By default the current one, or threads if there
            is none.
        memory: A budget, as in `tl.tsne`.
        scratch: Where values wait that the budget cannot hold.
        **looks: scanpy's arguments for the drawing, such as `cmap`, `swap_axes`, `dot_max` and
            `title`. Its others are refused by name.

    Examples:
        >>> scale_tsne.pl.dotplot(adata, ["MS4A1", "CD3D"], "cell_type", save="markers.pdf")
    """
    check_annotated(adata)
    others = {name: value for name, value in looks.items() if name not in LOOKS}
    refuse_not_offered(others, OF_DOTPLOT, locals() | dict.fromkeys(LOOKS))
    run = start_run(n_jobs, client, memory=memory, scratch=scratch)
    target = file_to_save(save, "dotplot_")
    source = GeneSource(layer, use_raw, gene_symbols, kind_from(values), only_genes=True)
    markers = stored_markers(Study(adata), key)
    if not groupby and markers:
        groupby = markers.params.groupby
    if not isinstance(groupby, str):
        raise InputError("Name one column of obs as `groupby`, or run `tl.markers` first.")
    if standard_scale not in (None, "var", "group") or not isinstance(n_genes, int) or n_genes < 1:
        raise InputError(
            "`standard_scale` should be 'var', 'group' or None, "
            "and `n_genes` a whole number above 0."
        )
    if not isinstance(expression_cutoff, Real):
        raise InputError(f"`expression_cutoff={expression_cutoff!r}` should be a number.")
    groups = read_categories(adata, groupby, "groupby")
    if var_names is None:
        if markers is None:
            raise InputError(
                f"uns[{key!r}] has no markers of {groupby!r}. Run `tl.markers`, "
                "or give `var_names`."
            )
        if layer is None and use_raw is None:  # read them where they were tested
            source = replace(
                source, layer=markers.params.layer, use_raw=bool(markers.params.use_raw)
            )
        var_names = _top_genes(
            adata, ranked_genes(Study(adata), key, markers, groupby), source, n_genes
        )
    style = DotStyle(
        standard_scale, expression_cutoff, mean_only_expressed, categories_order, looks
    )
    drawn = draw_dots(adata, as_sets(var_names), groups, source, style, run, ax)
    return finish([drawn], ax is None, target, show, return_fig)


def _top_genes(
    adata: AnnData, ranked: RankedGenes, source: GeneSource, n_genes: int
) -> dict[str, list[str]]:
    """Each group's best of the genes that the object still has.

    Markers go by var_names. Where those repeat, all genes of that name are drawn.
    """
    genes = genes_in(adata, source)[0]
    in_obs = markers_in_obs(Study(adata))
    top = {}
    for group in ranked.groups:
        is_raised = ranked.of(group)
        present = is_raised.index[is_raised.index.isin([*genes.var_names, *in_obs])]
        best = present[:n_genes].unique()
        top[group] = [label for name in best for label in genes.labels_of(name) or [name]]
    if not any(top.values()):
        raise InputError(
            "None of the marker genes is left, since genes were dropped or renamed. "
            "Run `tl.markers` again."
        )
    return top
