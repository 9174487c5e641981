import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._errors import InputError
from .._options.checks import validated
from .._options.counts import CountsOptions
from .._progress.display import open_display
from .._runtime.events import Listener
from .._runtime.run import start_run
from .._slots.counts import counts_to_pcs
from .._slots.objects import check_annotated


def pca_from_counts(
    adata: AnnData,
    n_comps: int = 50,
    *,
    layer: str | None = None,
    target_sum: float | None = 10_000,
    n_top_genes: int = 2000,
    mask: str | None = None,
    batch_key: str | None = None,
    scale: bool = False,
    min_genes: int | None = None,
    max_mito: float | None = None,
    mask_obs: str | ArrayLike | None = None,
    correct: str | Sequence[str] | None = None,
    n_jobs: int | None = None,
    client: Any = None,
    progress: bool | Listener | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> None:
    """Filter cells, normalise, take logs, pick variable genes and compute PCs, with the counts in memory or on disk.

    The counts are read in blocks and stay as they are. Antibodies and other features that `var["feature_types"]` sets
    apart from genes are left out.

    Args:
        adata: An AnnData with raw counts: in memory, backed, or lazy. No file is written to.
        n_comps: The number of PCs, or as many as the cells and genes allow.
        layer: The layer that holds the raw counts, or `"raw"` for `.raw`. By default `X`.
        target_sum: Each cell's total after normalising. `None` means the median of the cells' totals.
        n_top_genes: The number of variable genes.
        mask: A true/false column of `var` that gives the genes, in place of picking variable ones.
        batch_key: A column of `obs`. Variable genes are picked within each of its batches. By default `correct`.
        scale: Scale each gene to unit variance before the PCA.
        min_genes: Drop the cells in which fewer genes have counts.
        max_mito: Drop the cells with a greater share of mitochondrial counts, such as 0.1. Those genes are the ones in
            `var["mt"]`, or else those whose symbols begin with `MT-` or `mt-`.
        mask_obs: The cells to keep: a true/false column of `obs`, or an array.
        correct: Columns of `obs` whose batches Harmony evens out. It needs the extra `harmony`.
        n_jobs: The number of threads.
        client: A `distributed.Client` to read the counts on.
        progress: As in `tl.tsne`.
        checkpoint: A folder in which to save the work as it goes. The same call then continues from it.
        memory: A budget in bytes, or as text such as `"8GB"`. What does not fit waits on disk.
        scratch: The folder for that. Workers must be able to read it.

    Returns:
        `None`. Cells are dropped in place; matrices on disk stay there. It writes `obsm["X_pca"]`, `varm["PCs"]`,
        `uns["pca"]` and `var["highly_variable"]`; `n_genes_by_counts`, `total_counts`, `total_counts_mt` and
        `pct_counts_mt` in `obs`; and the recipe, with the cells dropped from each sample, in `uns["tsne_counts"]`. A
        column that something else made is kept. With `correct` it also writes `obsm["X_pca_harmony"]`, which later
        steps then use, and `uns["tsne_harmony"]`.
    """
    check_annotated(adata)
    if not (mask is None or isinstance(mask, str)):
        raise InputError("`mask` names a column of var that gives the genes. For a mask of cells, pass `mask_obs`.")
    named = mask_obs is None or isinstance(mask_obs, str)
    given = {
        "n_comps": n_comps,
        "layer": layer,
        "target_sum": target_sum,
        "n_top_genes": n_top_genes,
        "mask": mask,
        "batch_key": batch_key,
        "scale": scale,
        "min_genes": min_genes,
        "max_mito": max_mito,
        "mask_obs": mask_obs if named else None,
        "correct": correct,
    }
    options, allowed = validated(CountsOptions, given), None if named else _cell_mask(adata, mask_obs)
    run = start_run(n_jobs, client, None, checkpoint, memory=memory, scratch=scratch)
    with open_display(progress, adata, checkpoint=run.checkpoint) as run.listener:
        changes = counts_to_pcs(adata, options, run, allowed)
    if changes.notes and progress is not False:
        print(*changes.notes, sep="\n")


def _cell_mask(adata: AnnData, mask: Any) -> np.ndarray:
    if (
        isinstance(mask, pd.Series)
        and not isinstance(mask.index, pd.RangeIndex)
        and not mask.index.equals(adata.obs_names)
    ):
        raise InputError("`mask_obs` is labelled by other cells, or in another order. Reindex it by obs_names.")
    allowed = np.asarray(mask)
    if allowed.dtype != bool or allowed.shape != (adata.n_obs,):
        raise InputError(f"`mask_obs` should be a column of obs, or true or false for each of {adata.n_obs:,} cells.")
    return allowed
