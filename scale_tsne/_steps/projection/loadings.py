"""New cells through the PCA that scanpy, or a tool that uses its slots, left in a reference."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Matrix, load, take_rows, unwrap
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._errors import InputError
from scale_tsne._methods.counts.pca import Axes
from scale_tsne._study.anndata.parts import layer_keys, matrix_x
from scale_tsne._study.features.count_matrix import Counts, find_counts
from scale_tsne._study.features.gene_names import gene_names, match_genes
from scale_tsne._study.features.values import look_at
from scale_tsne._study.representation import stored_pcs
from scale_tsne._study.study import Study

from .recipe import MOSTLY_THERE, ThroughPCA

_SAMPLE = 200  # rows that tell how a matrix was prepared
_OTHER_WAYS = "Or make the reference's PCs with `pp.pca_from_counts`, which takes raw counts on both sides."


class _Scaling(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray
    ceiling: float


def loadings_key(reference: Study, key: str) -> str | None:
    """Where varm has the loadings of obsm[key]."""
    keys = [key, *(["PCs"] if key in ("X_pca", stored_pcs(reference)) else [])]
    return next((each for each in keys if each in reference.varm), None)


def through_loadings(query: Study, reference: Study, key: str, layer: str | None) -> ThroughPCA:
    """The query is normalised and scaled as the reference was, where its file shows how, or else is refused."""
    var, pcs = reference.var, _first_rows(reference.obsm[key])
    loadings = np.nan_to_num(np.asarray(load(reference.varm[loadings_key(reference, key)]), np.float64))
    loadings, genes = loadings[:, : pcs.shape[1]], np.flatnonzero(loadings.any(axis=1))
    known, offset = _input_of_pca(reference, loadings, pcs[:, : loadings.shape[1]])
    counts, loadings = find_counts(query, layer, "The query"), loadings[genes]
    columns = match_genes(gene_names(var)[genes], counts.var)
    counts, centre = counts.including(columns[columns >= 0]), known[:, genes].mean(axis=0)
    centre += np.linalg.lstsq(loadings.T, offset - centre @ loadings)[0]  # scanpy does not keep the means themselves
    axes, ceiling = Axes(centre, np.ones(len(genes)), loadings), np.inf
    if counts.values.kind == "scaled":
        _check_scaled_alike(counts, columns[columns >= 0], known, var.iloc[genes[columns >= 0]])
        return ThroughPCA(counts, columns, axes, None, is_panel=True, of_logs=False)
    if known.min() < 0:
        known, scaling = _unscaled(known, var, genes)
        axes, ceiling = Axes(scaling.means + centre * scaling.deviations, scaling.deviations, loadings), scaling.ceiling
    theirs = look_at(sp.csr_array(known.clip(0) * (known > 1e-3)))
    if theirs.total and theirs.kind == "logged" and counts.values.kind in ("counts", "normalised", "logged"):
        shared = np.isin(np.arange(len(counts.var)), match_genes(gene_names(var), counts.var, least=0))
        counts = replace(counts, is_gene=shared)
        # A query that was cut to fewer genes after its normalising no longer shows its totals.
        was_cut = counts.values.kind == "logged" and shared.sum() < len(var) and not counts.values.total
        total = None if was_cut else theirs.total
    elif (counts.values.kind == "counts") == (theirs.kind == "counts"):
        total = None
    else:
        raise InputError(
            f"{counts.name} holds {counts.values}, and the reference's PCs are of {theirs}, with no one total. Prepare "
            f"the query in the same way, or name such values with `layer`. {_OTHER_WAYS}"
        )
    is_panel = axes.means[columns >= 0].sum() < MOSTLY_THERE * axes.means.sum()
    return ThroughPCA(counts, columns, axes, total, is_panel, ceiling - centre, of_logs=theirs.kind == "logged")


def _first_rows(matrix: Matrix) -> np.ndarray:
    blocks = as_rows(take_rows(unwrap(matrix), slice(_SAMPLE)), "The matrix").blocks
    parts = [block.compute(scheduler="synchronous") for block in blocks]
    return np.concatenate([part.toarray() if sp.issparse(part) else part for part in parts], dtype=np.float64)


def _input_of_pca(reference: Study, loadings: np.ndarray, pcs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the matrix that the loadings turn into the PCs, and the constant that centring took off them."""
    for matrix in (matrix_x(reference.adata), *(reference.adata.layers[key] for key in layer_keys(reference.adata))):
        if matrix is not None:
            sample = _first_rows(matrix)
            offsets = sample @ loadings - pcs
            if np.linalg.norm(offsets.std(axis=0)) < 0.01 * np.linalg.norm(pcs.std(axis=0)):
                return sample, offsets.mean(axis=0)
    raise InputError(
        "Neither X nor a layer of the reference gives its PCs through its loadings, so how its cells were prepared is "
        f"unknown. Save it with the matrix that its PCA was made from. {_OTHER_WAYS}"
    )


def _check_scaled_alike(values: Counts, columns: np.ndarray, known: np.ndarray, var: pd.DataFrame) -> None:
    own = values.var.iloc[columns]
    by_itself = "std" in own and not ("std" in var and np.allclose(own["std"], var["std"], rtol=1e-3))
    if known.min() >= 0 or by_itself:
        raise InputError(
            f"{values.name} is scaled, and not as the reference's was. Name its unscaled values with `layer`."
        )


def _unscaled(known: np.ndarray, var: pd.DataFrame, genes: np.ndarray) -> tuple[np.ndarray, _Scaling]:
    """Undo scanpy.pp.scale, which leaves its means and deviations in var. Its `max_value` shows as a shared maximum."""
    if {"mean", "std"} <= set(var.columns):
        means, deviations = (var[key].to_numpy(np.float64) for key in ("mean", "std"))
        if (plain := known * deviations + means).min() > -1e-3:
            clipped = np.count_nonzero(known.max(axis=0) == known.max()) > 1
            ceiling = known.max() if clipped else np.inf
            return plain, _Scaling(means[genes], np.where(deviations, deviations, 1)[genes], ceiling)
    raise InputError(
        "The reference's PCs are of values that were centred or regressed in a way that var['mean'] and var['std'] do "
        f"not tell. Prepare the query in the same way, and name the result with `layer`. {_OTHER_WAYS}"
    )
