"""Which matrix of an AnnData is embedded: scanpy's rules, with layers added. Nothing here changes the object."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from anndata import AnnData

from .._errors import InputError, suggest, warn
from .._matrix.containers import first_columns, numeric_matrix, unwrap
from .._matrix.stored import StoredMatrix
from .._runtime.run import Run

N_PCS = 50  # scanpy's default number of PCs, and the most variables that it embeds directly
RECIPE_KEY = "tsne_counts"  # in uns: how obsm["X_pca"] was made from raw counts
PCA_KEYS = ("X_pca", "pca")


@dataclass(frozen=True)
class Chosen:
    matrix: Any
    """For as_rows; already cut to n_pcs."""
    name: str
    """How messages call it."""
    use_rep: str
    """The key really used, "X" included."""
    n_features: int
    """The number of columns that are embedded."""
    needs_pca: bool = False
    """Only from find_matrix: `matrix` is X, and its PCs are yet to be computed."""
    computed: dict[str, np.ndarray] = field(default_factory=dict)
    """New entries for obsm, to be written once the run has succeeded."""


def choose_matrix(adata: AnnData, use_rep: str | None, n_pcs: int | None, run: Run) -> Chosen:
    """The matrix to embed. Where scanpy would fall back on a PCA, it is computed."""
    chosen = find_matrix(adata, use_rep, n_pcs)
    if not chosen.needs_pca:
        return chosen
    from .._counts.pca import default_pca

    warn(
        f"X has {chosen.matrix.shape[1]} variables and there are no PCs, so a PCA is computed first, as in scanpy. "
        "Pass use_rep='X' to embed X itself."
    )
    pcs = default_pca(chosen.matrix, _variable_genes(adata), chosen.n_features, run)
    return Chosen(pcs, "obsm['X_pca']", "X_pca", pcs.shape[1], computed={"X_pca": pcs})


def find_matrix(adata: AnnData, use_rep: str | None, n_pcs: int | None) -> Chosen:
    """All of choose_matrix's checks, with nothing read or computed."""
    if n_pcs == 0:
        if use_rep not in (None, "X"):
            raise InputError(f"n_pcs=0 means X, but use_rep is {use_rep!r}. Leave n_pcs out to use all its columns.")
        use_rep, n_pcs = "X", None
    if use_rep is None:
        stored = next((key for key in PCA_KEYS if key in adata.obsm), None)
        wide = adata.n_vars > N_PCS
        if stored and (wide or RECIPE_KEY in adata.uns or matrix_x(adata) is None):
            use_rep = stored
        elif wide:
            return _pca_to_compute(adata, n_pcs)
        else:
            use_rep, n_pcs = "X", None
    matrix, name = named_matrix(adata, use_rep)
    if n_pcs is not None and n_pcs > matrix.shape[1]:
        raise InputError(f"n_pcs={n_pcs}, but {name} has only {matrix.shape[1]} columns. Lower n_pcs.")
    if not matrix.shape[1]:
        raise InputError(f"{name} has no columns. Choose another matrix with use_rep.")
    matrix = first_columns(matrix, n_pcs or matrix.shape[1])
    return Chosen(matrix, name, use_rep, matrix.shape[1])


def recorded_key(params: Mapping[str, Any]) -> str | None:
    """The matrix that a record of ours or of scanpy's names."""
    return params.get("use_rep", params.get("layer"))


def named_matrix(adata: AnnData, key: str) -> tuple[Any, str]:
    """The numeric matrix under a key of obsm, "X", or a key of layers, and its name in messages."""
    layers = layer_keys(adata)
    known = [*(name for name in adata.obsm if name not in getattr(adata, "mod", ())), *layers]
    if key in adata.obsm:
        matrix, name = adata.obsm[key], f"obsm[{key!r}]"
    elif key == "X":
        matrix, name = matrix_x(adata), "X"
        if matrix is None:
            raise InputError(f"There is no X. Name a matrix in obsm or layers with use_rep. {suggest('', known)}")
    elif key in layers:
        matrix, name = adata.layers[key], f"layers[{key!r}]"
    else:
        raise InputError(f"There is no {key!r} in obsm or layers. {suggest(key, known)}")
    return numeric_matrix(matrix, name), name


def matrix_x(adata: AnnData) -> Any:
    """adata.X, or None. For a view of a backed object, whose X anndata would load, it is a StoredMatrix."""
    if hasattr(adata, "mod"):
        return None
    if adata.isbacked:
        if not adata.file.is_open:
            adata.file.open()
        if "X" not in adata.file:
            return None
        if adata.is_view and isinstance(whole := unwrap(adata._adata_ref.X), StoredMatrix):
            rows, columns = (
                np.arange(size)[index].ravel()
                for size, index in zip(whole.shape, (adata._oidx, adata._vidx), strict=True)
            )
            return whole.take(rows).take_columns(columns)
    return adata.X


def layer_keys(adata: AnnData) -> list[str]:
    """Newer anndata lists X among the layers, under None, and a MuData has no layers."""
    return [key for key in getattr(adata, "layers", None) or () if key is not None]


def table_column(adata: AnnData, table: str, column: str) -> Any:
    """A column of obs or var as a pandas Series, also from a lazy table."""
    frame = getattr(adata, table)
    if column not in frame.columns:
        raise InputError(f"{table} has no column {column!r}. {suggest(column, frame.columns)}")
    return frame[[column]].to_memory()[column] if hasattr(frame, "to_memory") else frame[column]


def _variable_genes(adata: AnnData) -> np.ndarray:
    """The columns that scanpy's PCA uses by default."""
    if "highly_variable" not in adata.var.columns:
        return np.arange(adata.n_vars)
    return np.flatnonzero(table_column(adata, "var", "highly_variable").to_numpy(bool, na_value=False))


def _pca_to_compute(adata: AnnData, n_pcs: int | None) -> Chosen:
    matrix, name = named_matrix(adata, "X")
    n_genes = len(_variable_genes(adata))
    most = min(adata.n_obs, n_genes) - 1
    if (n_pcs or 1) > most:
        raise InputError(
            f"{adata.n_obs} cells and {n_genes} usable variables allow only {max(most, 0)} PCs. "
            "Lower n_pcs, or pass use_rep='X'."
        )
    return Chosen(matrix, name, "X_pca", n_pcs or min(N_PCS, most), needs_pca=True)
