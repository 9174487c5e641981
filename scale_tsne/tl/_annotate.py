import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from scale_tsne._engine.storage.paths import AnyPath, local_path
from scale_tsne._errors import InputError
from scale_tsne._options.analysis import NamesOptions
from scale_tsne._options.checks import from_arguments
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.optional.names import NameClusters


def annotate(
    adata: AnnData,
    names: Mapping[Any, str | None] | pd.Series | AnyPath,
    groupby: str | None = None,
    *,
    key_added: str = "annotation",
    replace: bool = False,
    encoding: str = "utf-8",
    copy: bool = False,
) -> AnnData | None:
    """Give clusters their names, in the column that the explorer writes to.

    Several clusters may share a name. The cells of a cluster without one keep the name that they
    have, if any. A corrected table takes the place of its earlier form, and one for other clusters,
    such as a lineage's, adds to it.

    Args:
        adata: An AnnData or a MuData: in memory, backed, or lazy. No counts are read.
        names: Each cluster's name, or a CSV file of the two. The file's header may name the column
            of `obs`, as in `leiden,annotation`.
        groupby: The column of `obs` with the clusters. By default the one that the header names,
            or else the only clustering that has the table's clusters.
        key_added: The column of `obs` for the names.
        replace: Also replace names that no table gave, such as the explorer's or your own.
        encoding: That of the file.
        copy: Return a copy with the result, and leave `adata` as it is.

    Returns:
        `None`, unless `copy` is `True`. It writes the names to `obs["annotation"]`, in the table's
        order.

    Examples:
        >>> scale_tsne.tl.leiden(adata)
        >>> scale_tsne.tl.annotate(adata, {"0": "T cells", "1": "T cells", "2": "B cells"})
    """
    if isinstance(names, str | os.PathLike):
        step = NameClusters(from_arguments(NamesOptions, locals(), path=local_path(names)))
    elif isinstance(names, Mapping | pd.Series):
        step = NameClusters(from_arguments(NamesOptions, locals(), path=Path()), names)
    else:
        raise InputError(
            "`names` should be a dictionary from clusters to names, or the path of a table, "
            f"not a {type(names).__name__}."
        )
    study = study_of(adata, copy)
    call(study, [step], n_jobs=None, client=None, progress=None)
    return study.adata if copy else None
