from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from anndata import AnnData
from numpy.typing import ArrayLike

from scale_tsne._display.progress.display import Progress
from scale_tsne._engine.storage.paths import AnyPath, local_path
from scale_tsne._errors import InputError
from scale_tsne._options.analysis import MarkerTableOptions
from scale_tsne._options.checks import from_arguments
from scale_tsne._options.markers import MarkerOptions
from scale_tsne._options.not_offered import OF_MARKERS, refuse_not_offered
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.optional.markers import FindMarkers
from scale_tsne._study.features.places import with_word_on_expression

from ._accessors import layer_to_read

if TYPE_CHECKING:
    from distributed import Client


def markers(
    adata: AnnData,
    groupby: str,
    *,
    mask_var: str | ArrayLike | None = None,
    mask: str | ArrayLike | None = None,
    use_raw: bool | None = None,
    groups: str | Iterable[str] = "all",
    reference: str = "rest",
    n_genes: int | None = None,
    rankby_abs: bool = False,
    pts: bool = False,
    key_added: str | None = None,
    copy: bool = False,
    out: bool = False,
    method: Literal["t-test", "wilcoxon"] | None = "t-test",
    corr_method: Literal["benjamini-hochberg", "bonferroni"] = "benjamini-hochberg",
    tie_correct: bool = False,
    layer: str | None = None,
    use: object = None,
    values: StatedKind | None = None,
    normalize: bool | None = None,
    target_sum: float | None = None,
    save: AnyPath | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
    **of_scanpy: object,
) -> AnnData | dict[str, Any] | None:
    """Rank each group's genes against the rest in counts that may stay on disk.

    The result is that of scanpy's `normalize_total`, `log1p` and `rank_genes_groups`, and the
    matrix is not changed.

    Args:
        adata: An AnnData: in memory, backed, or lazy.
        groupby: The column of `obs` that holds the groups. Cells with no value count among the
            rest.
        mask_var: The genes to test: a true/false column of `var`, or an array. The cells' totals
            are still those of all genes.
        mask: scanpy's newer name for `mask_var`.
        use_raw: Whether to test `.raw`. By default the counts that `pp.pca_from_counts` read are
            tested; without those, `.raw` if there is one, and else `X`. If that is scaled, counts
            beside it take its place.
        groups: The groups to test.
        reference: A group to compare them with, in place of all other cells.
        n_genes: How many genes to keep for each group. By default all.
        rankby_abs: Rank by the score's size, whatever its sign.
        pts: Also store the share of the cells that have each gene, or where zero does not mean
            absent, their mean, under `means`.
        key_added: The key in `uns`.
        copy: Return a copy with the result, and leave `adata` as it is.
        out: With `True` the record is returned, and nothing is written to `adata`.
        method: Welch's test takes one pass. Wilcoxon's takes two, and 8 bytes of memory or scratch
            for each count.
        corr_method: How the p-values are corrected for the number of genes.
        tie_correct: Let the variance of Wilcoxon's test allow for ties, such as all the zeros.
        layer: The layer to test.
        use: scanpy's newer way to name it: `"layers.counts"`, `"X"`, or anndata's accessor.
        values: What the tested matrix holds, as in `read`.
        normalize: Whether the values are counts, to be normalised and logged; antibodies and the
            like are then left out. By default counts are, and other values are tested as they are.
        target_sum: Each cell's total after normalising. By default that of `pp.pca_from_counts`, or
            the median.
        save: A `.csv` for a table of each group's most specific genes, which need not be those
            with the best scores. It implies `pts`, and by default `n_genes=50`.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the pass. By default the current one, or threads if there
            is none.
        progress: As in `tsne`.
        memory: A budget, as in `tsne`.
        scratch: Where counts wait that the budget cannot hold.
        **of_scanpy: scanpy's other arguments are refused by name, with the remedy.

    Returns:
        `None`, unless `copy` or `out` is `True`. It writes `names`, `scores`, `logfoldchanges`,
        `pvals`, `pvals_adj` and `params` to `uns["rank_genes_groups"]`, where
        `scanpy.get.rank_genes_groups_df` and scanpy's plots find them. They are in scanpy's order.
        `specific` has a row for each group, with up to 100 genes in the order of the saved table,
        the dot plot and the report.

    Examples:
        >>> scale_tsne.tl.markers(adata, "cell_type", n_genes=50)
        >>> table = sc.get.rank_genes_groups_df(adata, group=None)
    """
    refuse_not_offered(of_scanpy, OF_MARKERS, locals())
    if mask is not None and mask_var is not None:
        raise InputError("`mask` and `mask_var` both give the genes. Pass only one.")
    if not isinstance(out, bool):
        raise InputError(
            f"`out={out!r}` should be True or False. Name the result with `key_added`."
        )
    if method in ("logreg", "t-test_overestim_var", "wilcoxon_illico"):
        raise InputError(
            f"`method={method!r}` is not offered. Use 't-test' or 'wilcoxon', or run scanpy's on "
            "`get.normalized(adata)`."
        )
    layer = layer_to_read(use, layer)
    if not isinstance(groups, str):
        groups = [str(group) for group in groups]
    elif groups != "all":
        groups = [groups]
    table = None if save is None else local_path(save)
    if table is not None:
        pts = True
        n_genes = MarkerTableOptions().n_genes if n_genes is None else n_genes
    options = from_arguments(
        MarkerOptions,
        locals(),
        reference=str(reference),
        method=method or ...,
        key_added=key_added or ...,
    )
    step = FindMarkers(options, table, mask_var if mask is None else mask)
    if normalize and values is None:
        values = "counts"
    study = with_word_on_expression(study_of(adata, copy and not out), values, layer, use_raw)
    made = call(
        study, [step], n_jobs, client, progress, memory=memory, scratch=scratch, write=not out
    )
    if out:
        return made.uns[options.key_added]
    return study.adata if copy else None
