"""A whole AnnData to a new file, which then takes the target's place."""

from collections.abc import Callable, Iterable
from pathlib import Path

import anndata as ad
import pandas as pd

from scale_tsne._engine.matrix.stored import is_zarr
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.replacing import replacing

from .elements import open_for_writing, write_anndata
from .stores import consolidate, groups_around, summaries_renewed


def write_whole(
    adata: ad.AnnData,
    target: Path,
    run: Run | None = None,
    *,
    names: Iterable[pd.Index] | None = None,
    before_rename: Callable[[], None] = lambda: None,
) -> None:
    """As h5ad, or as zarr if the name ends so."""
    outer_groups = groups_around(target) if is_zarr(target) else []
    with summaries_renewed(outer_groups), replacing(target, before_rename) as staged:
        with open_for_writing(staged) as root:
            write_anndata(root, adata, run or Run(), names)
        if is_zarr(target):
            consolidate(staged)
