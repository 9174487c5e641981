"""The parts of an AnnData, be it in memory, backed, lazy, a view or a MuData."""

from typing import Any

from anndata import AnnData

from scale_tsne._engine.matrix.containers import unwrap
from scale_tsne._engine.matrix.stored import StoredMatrix

from .private import viewed


def matrix_x(adata: AnnData) -> Any:
    """adata.X, or None. For a view of a backed object, whose X anndata would load, it is a StoredMatrix."""
    if hasattr(adata, "mod"):
        return None
    if adata.isbacked:
        if not adata.file.is_open:
            adata.file.open()
        if "X" not in adata.file:
            return None
        if adata.is_view:
            parent, rows, columns = viewed(adata)
            if isinstance(whole := unwrap(parent.X), StoredMatrix):
                return whole.take(rows).take_columns(columns)
    return adata.X


def layer_keys(adata: AnnData) -> list[str]:
    """Newer anndata lists X among the layers, under None, and a MuData has no layers."""
    return [key for key in getattr(adata, "layers", None) or () if key is not None]
