from typing import TYPE_CHECKING

from anndata import AnnData

from scale_tsne._display.progress.display import Progress
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._options.analysis import DoubletsOptions
from scale_tsne._options.checks import from_arguments
from scale_tsne._options.not_offered import OF_DOUBLETS, refuse_not_offered
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.optional.doublets import FindDoublets
from scale_tsne._study.features.places import with_word

if TYPE_CHECKING:
    from distributed import Client


def doublets(
    adata: AnnData,
    *,
    batch_key: str | None = None,
    expected_rate: float | None = None,
    drop: bool = False,
    layer: str | None = None,
    values: StatedKind | None = None,
    copy: bool = False,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
    **of_scanpy: object,
) -> AnnData | None:
    """Mark the droplets that held two cells, in each sample on its own, with the counts in memory
    or on disk.

    A sample's result depends on no other sample. Cells with under 10 counts, and samples with under
    50 other cells, get a score of 0.

    Args:
        adata: An AnnData with raw counts, and without empty droplets: in memory, backed, or lazy.
        batch_key: The column of `obs` that tells which cells were captured together. By default
            `"sample"`, if there is one.
        expected_rate: The share of doublets in each sample, such as 0.05. By default 0.008 for each
            1,000 cells, or what the sample shows if that is more, and at most 0.08.
        drop: Drop the doublets from the object, never from its files. Make the PCs afterwards.
        layer: The layer that holds the raw counts, as in `pca_from_counts`.
        values: `"counts"` takes `X` or that layer for counts, though its values do not show it.
        copy: Return a copy with the result, and leave `adata` as it is.
        n_jobs: The number of threads.
        client: A `distributed.Client` to read the counts and score the samples on.
        progress: As in `tl.tsne`.
        memory: A budget in bytes, or as text such as `"8GB"`. What does not fit waits on disk.
        scratch: The folder for that.
        **of_scanpy: scanpy's other arguments are refused by name, with the remedy.

    Returns:
        `None`, unless `copy` is `True`. As `scanpy.pp.scrublet` does, it writes
        `obs["doublet_score"]`, from 0 to 1, and `obs["predicted_doublet"]`, which is true above
        0.25. `uns["tsne_doublets"]["samples"]` has each sample's number of doublets and its
        expected rate.

    Examples:
        >>> scale_tsne.pp.doublets(adata, batch_key="sample")
    """
    refuse_not_offered(of_scanpy, OF_DOUBLETS, locals())
    study = with_word(study_of(adata, copy), values, layer)
    steps = [FindDoublets(from_arguments(DoubletsOptions, locals()))]
    call(study, steps, n_jobs, client, progress, memory=memory, scratch=scratch)
    return study.adata if copy else None
