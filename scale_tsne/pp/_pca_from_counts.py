from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from scale_tsne._display.progress.display import Progress
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import InputError
from scale_tsne._options.checks import from_arguments
from scale_tsne._options.counts import CountsOptions, Flavor
from scale_tsne._options.not_offered import OF_PCA, refuse_not_offered
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.pcs.lineage import steps_from_counts
from scale_tsne._study.features.places import with_word

if TYPE_CHECKING:
    from distributed import Client


def pca_from_counts(
    adata: AnnData,
    n_comps: int | EllipsisType = ...,
    *,
    layer: str | EllipsisType | None = ...,
    values: StatedKind | None = None,
    flavor: Flavor | EllipsisType | None = ...,
    target_sum: float | EllipsisType | None = ...,
    n_top_genes: int | EllipsisType = ...,
    mask: str | EllipsisType | None = ...,
    batch_key: str | EllipsisType | None = ...,
    scale: bool | EllipsisType = ...,
    min_genes: int | None = None,
    min_counts: int | None = None,
    max_mito: float | None = None,
    qc: bool = False,
    mask_obs: str | ArrayLike | None = None,
    correct: str | Sequence[str] | Literal[False] | None = None,
    correct_strength: float | None = None,
    copy: bool = False,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    checkpoint: AnyPath | None = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
    **of_scanpy: object,
) -> AnnData | None:
    """Filter cells, normalise, take logs, pick variable genes and compute PCs, with the counts in
    memory or on disk.

    The counts are read in blocks and stay as they are. Spike-ins, and features that
    `var["feature_types"]` sets apart from genes are left out.

    Some of the cells of a study, such as one lineage, get its whole recipe: each option from
    `n_comps` to `scale` that is not given is the study's, and so is `correct`.

    Args:
        adata: An AnnData with raw counts: in memory, backed, or lazy. No file is written to.
        n_comps: The number of PCs, or as many as the cells and genes allow. By default 50.
        layer: The layer that holds the raw counts, or `"raw"` for `.raw`. By default `X`, or the
            one matrix that holds counts if `X` is normalised.
        values: `"counts"` takes `X` or that layer for counts, though its values do not show it, as
            with few corrected counts.
        flavor: The recipe. By default `"balanced"`, which weights genes and PCs, leaves depth
            out, and compares cells by their directions. `"scanpy"` does none of that.
        target_sum: Each cell's total after normalising. By default the median of the cells' totals.
        n_top_genes: The number of variable genes. By default 2,000.
        mask: A true/false column of `var` that gives the genes, in place of picking variable ones.
        batch_key: A column of `obs`. Variable genes are picked within each of its batches. By
            default `correct`.
        scale: Follow scanpy's recipe, and scale each gene to unit variance before the PCA.
        min_genes: Drop the cells in which fewer genes have counts.
        min_counts: Drop the cells with fewer counts; 0 keeps all. By default empty droplets and
            cells with under 10 counts are dropped.
        max_mito: Drop the cells with a greater share of mitochondrial counts, such as 0.1. Those
            genes are the ones in `var["mt"]`, or else those with names such as `MT-ND1`,
            `mm10_mt-Nd1` or `COX1`. It is refused if there are none, or if the names show that one
            of the 13 proteins is missing. That does not hold if `var["mt"]` marks the genes, or
            only the faint ATP8, ND4L and ND6 are missing, or only the two that 10x's probes omit.
        qc: Set those of these three limits that are not given, for each sample from its own median
            and spread. `pl.qc` shows them.
        mask_obs: The cells to keep: a true/false column of `obs`, or an array.
        correct: Columns of `obs` with the batches for Harmony. Some of the cells of a corrected
            study are by default corrected as it was; `False` declines.
        correct_strength: Up to 10; by default 1. More joins batches that differ more; less keeps
            more of the types that only some batches have.
        copy: Return a copy with the result, and leave `adata` as it is.
        n_jobs: The number of threads.
        client: A `distributed.Client` to read the counts on.
        progress: As in `tl.tsne`.
        checkpoint: A folder in which to save the work as it goes. The same call then continues from
            it.
        memory: A budget in bytes, or as text such as `"8GB"`. What does not fit waits on disk.
        scratch: The folder for that. Workers must be able to read it.
        **of_scanpy: scanpy's other arguments are refused by name, with the remedy.

    Returns:
        `None`, unless `copy` is `True`. Cells are dropped in place; matrices on disk stay there. It
        writes `obsm["X_pca"]`, `varm["PCs"]`, `uns["pca"]` and `var["highly_variable"]`;
        `n_genes_by_counts`, `total_counts`, `total_counts_mt` and `pct_counts_mt` in `obs`; and the
        recipe, with the cells dropped from each sample, in `uns["tsne_counts"]`. A column that
        something else made is kept. Later steps use `obsm["X_pca_unit"]`, the balanced recipe's PCs
        with each cell at unit length. With `correct` they use `obsm["X_pca_harmony"]`, whose record
        is `uns["tsne_harmony"]`.

    Examples:
        >>> scale_tsne.pp.pca_from_counts(adata, min_genes=200, max_mito=0.1, correct="sample")
    """
    refuse_not_offered(of_scanpy, OF_PCA, locals())
    study = with_word(study_of(adata, copy), values, None if layer is ... else layer)
    if not isinstance(mask, str | EllipsisType | None):
        raise InputError(
            "`mask` names a column of var that gives the genes. For a mask of cells, "
            "pass `mask_obs`."
        )
    allowed = None
    if not isinstance(mask_obs, str | None):
        allowed, mask_obs = _cell_mask(adata, mask_obs), None
    steps = steps_from_counts(study, from_arguments(CountsOptions, locals()), allowed)
    call(
        study,
        steps,
        n_jobs,
        client,
        progress,
        memory=memory,
        scratch=scratch,
        checkpoint=checkpoint,
    )
    return study.adata if copy else None


def _cell_mask(adata: AnnData, mask: Any) -> np.ndarray:
    is_labelled = isinstance(mask, pd.Series) and not isinstance(mask.index, pd.RangeIndex)
    if is_labelled and not mask.index.equals(adata.obs_names):
        raise InputError(
            "`mask_obs` is labelled by other cells, or in another order. Reindex it by obs_names."
        )
    allowed = np.asarray(mask)
    if allowed.dtype != bool or allowed.shape != (adata.n_obs,):
        raise InputError(
            "`mask_obs` should be a column of obs, "
            f"or true or false for each of {adata.n_obs:,} cells."
        )
    return allowed
