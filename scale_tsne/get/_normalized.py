from collections.abc import Iterable
from typing import TYPE_CHECKING

from anndata import AnnData

from scale_tsne._display.progress.display import Progress
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._options.checks import from_arguments, names_from
from scale_tsne._options.expression import ExpressionOptions
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.normalized.step import Normalize
from scale_tsne._study.anndata.objects import refuse_modalities
from scale_tsne._study.features.places import with_word_on_expression

if TYPE_CHECKING:
    from distributed import Client

# CellTypist only warns of another total. At the median of Kang's cells, its accuracy fell from 89%
# to 59%.
_USUAL_TOTAL = 1e4


def normalized(
    adata: AnnData,
    genes: str | Iterable[str] | None = None,
    *,
    target_sum: float | None = _USUAL_TOTAL,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: StatedKind | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
) -> AnnData:
    """Make an AnnData in memory of log-normalised values, for scanpy's plots and other libraries.

    Each cell is divided by its total in the study, whichever genes are chosen or were dropped.
    Values that are no counts come as they are. It takes one pass, and a result that the budget
    cannot hold is refused.

    Args:
        adata: An AnnData: in memory, backed, or lazy. It is not changed.
        genes: Symbols or IDs. By default all genes, without antibodies and the like; if named,
            those are only logged. With `[]` no counts are read, as for PAGA or UMAP.
        target_sum: Each cell's total after normalising. The default is the 10,000 that CellTypist's
            models need. `None` gives the very values that `tl.markers`, `tl.score_genes` and
            `pl.tsne` take: at the total of `pp.pca_from_counts`, or else the median.
        layer: The layer to take.
        use_raw: Whether to take `.raw`. By default the matrix that `tl.markers` tests.
        values: What the matrix holds, as in `read`.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the pass. By default the current one, or threads if there
            is none.
        progress: As in `tl.tsne`.
        memory: A budget for the pass and the result, as in `tl.tsne`.
        scratch: Where counts that are stored by genes are turned.

    Returns:
        The values in `X`, as float32, with copies of `obs`, `var`, `obsm`, `obsp` and `uns`, and no
        layers or `.raw`. Genes go by their symbols, in `var_names` and in the stored markers. IDs
        that were the `var_names` are in `var["gene_ids"]`.

    Examples:
        >>> cells = scale_tsne.get.normalized(adata, ["CD3D", "MS4A1"])
        >>> sc.pl.violin(cells, "CD3D", groupby="leiden")
        >>> celltypist.annotate(scale_tsne.get.normalized(adata), model)
    """
    refuse_modalities(adata)
    if genes is not None:
        genes = names_from(genes, "genes")
    options = from_arguments(ExpressionOptions, locals())
    step = Normalize(options, genes)
    if options.target_sum == _USUAL_TOTAL:  # no reason to refuse values that are no counts
        step = Normalize(options.replacing(target_sum=None), genes, _USUAL_TOTAL)
    study = with_word_on_expression(study_of(adata), values, layer, use_raw)
    return call(study, [step], n_jobs, client, progress, memory=memory, scratch=scratch).answer
