"""What a step did to an AnnData, for those who save it or tell the user."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from .results import open_for_results


class Changes(NamedTuple):
    written: tuple[str, ...]
    """Such as "obsm/X_pca". Those in obs and var are single columns."""
    kept: np.ndarray | None = None
    """The rising row numbers of the cells that stay, if any were dropped."""
    notes: tuple[str, ...] = ()
    use_rep: str | None = None
    """The key of obsm to embed next."""


def write_entries(adata: AnnData, entries: Mapping[str, Any]) -> tuple[str, ...]:
    open_for_results(adata)
    for path, value in entries.items():
        slot, key = path.split("/", 1)
        getattr(adata, slot)[key] = value
    return tuple(entries)
