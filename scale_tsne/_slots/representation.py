"""Which matrix of an AnnData is embedded: scanpy's rules, with layers and our correction added. It changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from .._errors import InputError, suggest, warn
from .._matrix.containers import corner, first_columns, numeric_matrix
from .._runtime.run import Run
from .corrected import corrected_key, correction_note
from .parts import layer_keys, matrix_x, table_column

N_PCS = 50  # scanpy's default number of PCs, and the most variables that it embeds directly
RECIPE_KEY = "tsne_counts"  # in uns: how obsm["X_pca"] was made from raw counts
PCA_KEYS = ("pca", "X_pca")  # in scanpy's order of preference
_HARMONY_KEY = "X_pca_harmony"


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
    named: bool = True
    """Whether the user named it, or it was taken by default."""


def choose_matrix(adata: AnnData, use_rep: str | None, n_pcs: int | None, run: Run) -> Chosen:
    """The matrix to embed. Where scanpy would fall back on a PCA, it is computed."""
    chosen = find_matrix(adata, use_rep, n_pcs)
    remark_on(adata, chosen)
    if not chosen.needs_pca:
        return chosen
    from .._counts.pca import default_pca

    pcs = default_pca(chosen.matrix, _variable_genes(adata), chosen.n_features, run)
    return Chosen(pcs, "obsm['X_pca']", "X_pca", pcs.shape[1], computed={"X_pca": pcs})


def find_matrix(adata: AnnData, use_rep: str | None, n_pcs: int | None) -> Chosen:
    """All of choose_matrix's checks, with nothing read, computed or said."""
    if n_pcs == 0:
        if use_rep not in (None, "X"):
            raise InputError(f"`n_pcs=0` means X, but `use_rep` is {use_rep!r}. Leave `n_pcs` out to use all of it.")
        use_rep, n_pcs = "X", None
    if use_rep is None:
        key = corrected_key(adata) or _uncorrected_key(adata)
        return replace(find_matrix(adata, key, n_pcs) if key else _pca_to_compute(adata, n_pcs), named=False)
    matrix, name = named_matrix(adata, use_rep)
    if not matrix.shape[1]:
        raise InputError(f"{name} has no columns. Choose another matrix with `use_rep`.")
    chosen = Chosen(matrix, name, use_rep, matrix.shape[1])
    return _cut(chosen, n_pcs) if use_rep in adata.obsm else chosen  # the first genes are no PCs, as in scanpy


def recorded_matrix(adata: AnnData, params: Mapping[str, Any]) -> Chosen:
    """The matrix that a map or a graph was made from, by a record of ours or of scanpy's."""
    key = recorded_key(params) or (_uncorrected_key(adata) if params else None)
    n_pcs, width = (None if params.get(name) is None else np.ravel(params[name])[0] for name in ("n_pcs", "n_features"))
    if width is not None:
        return _cut(find_matrix(adata, key, None), int(width))
    return find_matrix(adata, "X" if n_pcs == 0 else key, None if n_pcs is None else int(n_pcs))


def recorded_key(params: Mapping[str, Any]) -> str | None:
    """The matrix that a record of ours or of scanpy's names."""
    return params.get("use_rep", params.get("layer"))


def stored_pcs(adata: AnnData) -> str | None:
    """The key of the PCs in obsm: ours, scanpy's, or as R spells them."""
    if RECIPE_KEY in adata.uns and "X_pca" in adata.obsm:
        return "X_pca"
    from_r = [key for key in adata.obsm if key.lower().removeprefix("x_") == "pca"]
    return next((key for key in (*PCA_KEYS, *from_r) if key in adata.obsm), None)


def other_representations(adata: AnnData, chosen: Chosen) -> list[str]:
    """The other keys of obsm that are too wide to be maps."""
    keys = (key for key in adata.obsm if key != chosen.use_rep and key not in getattr(adata, "mod", ()))
    return [key for key in keys if np.prod(getattr(adata.obsm[key], "shape", ())[1:]) > 3]


def remark_on(adata: AnnData, chosen: Chosen) -> None:
    """Tell the user what they may not expect of this choice. choose_matrix does, once for each search."""
    remarks = []
    if (chosen.needs_pca or chosen.use_rep not in adata.obsm) and looks_like_counts(chosen.matrix):
        remarks.append(
            f"{chosen.name} looks like raw counts, whose map mostly shows sequencing depth. "
            "If it is, use `pp.pca_from_counts`."
        )
    if chosen.needs_pca:
        others = ", ".join(map(repr, other_representations(adata, chosen)))
        remarks.append(
            f"X has {chosen.matrix.shape[1]} variables and there are no PCs, so a PCA is computed first, as in scanpy. "
            f"Pass `use_rep='X'` to embed X itself{f', or a key of obsm: {others}' if others else ''}."
        )
    elif not chosen.named and _HARMONY_KEY in other_representations(adata, chosen) and not corrected_key(adata):
        remarks.append(f"{chosen.name} is used, as in scanpy. For Harmony's PCs, pass `use_rep={_HARMONY_KEY!r}`.")
    if remarks:
        warn(" ".join(remarks))


def say_if_corrected(adata: AnnData, used: str | None, progress: object) -> None:
    """For the public functions, with the key that was used. The command line says for itself what it embeds."""
    if progress is not False and used is not None and used == corrected_key(adata):
        print(correction_note(adata))


def looks_like_counts(matrix: Any) -> bool:
    """Whether the first rows hold whole numbers, none negative, many of them zero and some above one."""
    try:
        sample = corner(numeric_matrix(matrix, "X"))
    except InputError:
        return False
    values = sample.data if sp.issparse(sample) else np.asarray(sample)
    if not values.size or not np.isfinite(values).all():
        return False
    some_zeros = np.count_nonzero(values) < 0.9 * sample.shape[0] * sample.shape[1]
    return bool(some_zeros and values.min() >= 0 and values.max() > 1 and (values % 1 == 0).all())


def named_matrix(adata: AnnData, key: str) -> tuple[Any, str]:
    """The numeric matrix under a key of obsm, "X", or a key of layers, and its name in messages."""
    layers = layer_keys(adata)
    known = [*(name for name in adata.obsm if name not in getattr(adata, "mod", ())), *layers]
    if key in adata.obsm:
        matrix, name = adata.obsm[key], f"obsm[{key!r}]"
    elif key == "X":
        matrix, name = matrix_x(adata), "X"
        if matrix is None:
            raise InputError(f"There is no X. Name a matrix in obsm or layers with `use_rep`. {suggest('', known)}")
    elif key in layers:
        matrix, name = adata.layers[key], f"layers[{key!r}]"
    else:
        raise InputError(f"There is no {key!r} in obsm or layers. {suggest(key, known)}")
    return numeric_matrix(matrix, name), name


def _uncorrected_key(adata: AnnData) -> str | None:
    """scanpy's default: X if it is narrow, and else the PCs, which are None if they are yet to be computed."""
    stored, wide = stored_pcs(adata), adata.n_vars > N_PCS
    if wide or (stored and (RECIPE_KEY in adata.uns or matrix_x(adata) is None)):
        return stored
    return "X"


def _cut(chosen: Chosen, width: int | None) -> Chosen:
    if width is None:
        return chosen
    if width > chosen.n_features:
        raise InputError(f"`n_pcs={width}`, but {chosen.name} has only {chosen.n_features} columns. Lower `n_pcs`.")
    return replace(chosen, matrix=first_columns(chosen.matrix, width), n_features=width)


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
            "Lower `n_pcs`, or pass `use_rep='X'`."
        )
    return Chosen(matrix, name, "X_pca", n_pcs or min(N_PCS, most), needs_pca=True)
