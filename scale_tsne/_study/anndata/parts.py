"""The parts of an AnnData, be it in memory, backed, lazy, a view or a MuData."""

from typing import Any

from anndata import AnnData

from scale_tsne._engine.matrix.containers import unwrap
from scale_tsne._engine.matrix.stored import StoredMatrix

from .private import viewed


def matrix_x(adata: AnnData) -> Any:
    """adata.X, or None.

    For a view of a backed object, whose X anndata would load, it is a StoredMatrix.
    """
    if hasattr(adata, "mod"):  # a MuData
        return None
    if adata.isbacked:
        if not adata.file.is_open:
            adata.file.open()
        if "X" not in adata.file:
            return None
        if adata.is_view:
            parent, rows, columns = viewed(adata)
            whole = unwrap(parent.X)
            if isinstance(whole, StoredMatrix):
                return whole.take(rows).take_columns(columns)
    return adata.X


def layer_keys(adata: AnnData) -> list[str]:
    """Newer anndata lists X among the layers, under None, and a MuData has no layers."""
    layers = getattr(adata, "layers", None)
    if layers is None:
        return []
    return [key for key in layers if key is not None]
