"""New cells through the PCA that scanpy, or a tool that uses its slots, left in a reference."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import Matrix, as_dense, load, take_rows, unwrap
from scale_tsne._engine.matrix.facts import facts_of
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._errors import InputError
from scale_tsne._methods.counts.pca import Axes
from scale_tsne._study.anndata.parts import layer_keys, matrix_x
from scale_tsne._study.features.gene_names import gene_names, match_genes
from scale_tsne._study.features.matrix import FeatureMatrix, feature_matrix
from scale_tsne._study.features.values import (
    IN_WORDS,
    LIKELY_COUNTS,
    LOG_BASES,
    POSSIBLE_COUNTS,
    Kind,
    logs_by_total,
    values_of,
)
from scale_tsne._study.representation import stored_pcs
from scale_tsne._study.study import Study

from .through_pca import ThroughPCA, column_sums

_SAMPLE = 200  # rows that tell how a matrix was prepared
_ROUNDING = 1e-3  # what is left of a zero once scaling is undone
_OTHER_WAYS = (
    "Or make the reference's PCs with `pp.pca_from_counts`, which takes raw counts on both sides."
)


class _Scaling(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray
    ceiling: float


class _Preparation(NamedTuple):
    """What the reference's PCA was made from."""

    kind: Kind
    total: float | None
    """What its cells were normalised to, if that shows."""


def loadings_key(reference: Study, key: str) -> str | None:
    """Where varm has the loadings of obsm[key]."""
    if key in reference.varm:
        return key
    is_the_pca = key in ("X_pca", stored_pcs(reference))
    return "PCs" if is_the_pca and "PCs" in reference.varm else None


def through_loadings(query: Study, reference: Study, key: str, layer: str | None) -> ThroughPCA:
    """The query is prepared as the reference was, where its file shows how, or else is refused."""
    var = reference.var
    pcs = _first_rows(reference.obsm[key])
    stored = load(reference.varm[loadings_key(reference, key)])
    loadings = np.nan_to_num(np.asarray(stored, np.float64))
    genes = np.flatnonzero(loadings.any(axis=1))
    loadings = loadings[:, : pcs.shape[1]]
    known, offset = _input_of_pca(reference, loadings, pcs[:, : loadings.shape[1]])
    loadings = loadings[genes]

    counts = feature_matrix(query, layer, "The query")
    gene_sums = column_sums(counts)
    if counts.kind == "mixed":
        counts.refuse_if_unclear()
    columns = match_genes(gene_names(var)[genes], counts.var)
    is_found = columns >= 0
    counts = counts.including(columns[is_found])

    # scanpy does not keep the means that it took off, so they are fitted.
    centre = known[:, genes].mean(axis=0)
    centre += np.linalg.lstsq(loadings.T, offset - centre @ loadings)[0]
    axes = Axes(centre, np.ones(len(genes)), loadings)
    if counts.kind == "scaled":
        _check_scaled_alike(counts, columns[is_found], known, var.iloc[genes[is_found]])
        return ThroughPCA(counts, gene_sums, columns, axes, None, is_panel=True, of_logs=False)

    ceiling = np.inf
    if known.min() < 0:
        known, scaling = _unscaled(known, var, genes)
        axes = Axes(scaling.means + centre * scaling.deviations, scaling.deviations, loadings)
        ceiling = scaling.ceiling
    theirs = _preparation_of(np.where(known > _ROUNDING, known, 0))
    counts, total = _normalised_alike(counts, theirs, var)
    is_panel = not is_found.all()
    of_logs = theirs.kind in LOG_BASES
    return ThroughPCA(counts, gene_sums, columns, axes, total, is_panel, ceiling - centre, of_logs)


def _preparation_of(known: np.ndarray) -> _Preparation:
    if logs := logs_by_total(known, np.ones(known.shape[1], bool)):
        return _Preparation(*logs)
    return _Preparation(values_of(facts_of(known), known.shape[1]).kind, None)


def _normalised_alike(
    counts: FeatureMatrix, theirs: _Preparation, their_var: pd.DataFrame
) -> tuple[FeatureMatrix, float | None]:
    """The query with the genes that its totals are over, and the total to bring it to, if any."""
    own = counts.kind
    if theirs.total and theirs.kind == "log" and own in (*POSSIBLE_COUNTS, *LOG_BASES):
        places = match_genes(gene_names(their_var), counts.var, least=0)
        is_shared = np.isin(np.arange(len(counts.var)), places)
        # A query that was cut to fewer genes after its normalising no longer shows its totals.
        has_fewer_genes = is_shared.sum() < len(their_var)
        if own == "log" and has_fewer_genes and not logs_by_total(counts.matrix, is_shared):
            return counts, None
        return replace(counts, is_gene=is_shared), theirs.total
    kinds = {own, theirs.kind}
    differ_in_base = len(kinds) > 1 and kinds <= LOG_BASES.keys()
    if (own in LIKELY_COUNTS) == (theirs.kind in LIKELY_COUNTS) and not differ_in_base:
        return counts, None
    raise InputError(
        f"{counts.holds}, and the reference's PCs are of {IN_WORDS[theirs.kind]}, which cannot be "
        "repeated on them. Prepare the query in the same way, or name such values with `layer`. "
        f"{_OTHER_WAYS}"
    )


def _first_rows(matrix: Matrix) -> np.ndarray:
    blocks = as_rows(take_rows(unwrap(matrix), slice(_SAMPLE)), "The matrix").blocks
    parts = [as_dense(block.compute(scheduler="synchronous")) for block in blocks]
    return np.concatenate(parts, dtype=np.float64)


def _input_of_pca(
    reference: Study, loadings: np.ndarray, pcs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the matrix that the loadings turn into the PCs, and what centring took off those."""
    adata = reference.adata
    layers = [adata.layers[key] for key in layer_keys(adata)]
    for matrix in (matrix_x(adata), *layers):
        if matrix is None:
            continue
        sample = _first_rows(matrix)
        offsets = sample @ loadings - pcs
        if np.linalg.norm(offsets.std(axis=0)) < 0.01 * np.linalg.norm(pcs.std(axis=0)):
            return sample, offsets.mean(axis=0)
    raise InputError(
        "Neither X nor a layer of the reference gives its PCs through its loadings, so how its "
        "cells were prepared is unknown. Save it with the matrix that its PCA was made from. "
        f"{_OTHER_WAYS}"
    )


def _check_scaled_alike(
    values: FeatureMatrix, columns: np.ndarray, known: np.ndarray, var: pd.DataFrame
) -> None:
    own = values.var.iloc[columns]
    is_alike = known.min() < 0
    if is_alike and "std" in own:  # scanpy scaled it, perhaps by itself
        is_alike = "std" in var and np.allclose(own["std"], var["std"], rtol=1e-3)
    if not is_alike:
        raise InputError(
            f"{values.name} is scaled, and not as the reference's was. "
            "Name its unscaled values with `layer`."
        )


def _unscaled(
    known: np.ndarray, var: pd.DataFrame, genes: np.ndarray
) -> tuple[np.ndarray, _Scaling]:
    """Undo scanpy.pp.scale, which leaves its means and deviations in var."""
    if "mean" in var and "std" in var:
        means = var["mean"].to_numpy(np.float64)
        deviations = var["std"].to_numpy(np.float64)
        plain = known * deviations + means
        if plain.min() > -_ROUNDING:
            # Its `max_value` shows as a maximum that genes share.
            is_clipped = np.count_nonzero(known.max(axis=0) == known.max()) > 1
            ceiling = known.max() if is_clipped else np.inf
            return plain, _Scaling(
                means[genes], np.where(deviations, deviations, 1)[genes], ceiling
            )
    raise InputError(
        "The reference's PCs are of values that were centred or regressed in a way that "
        "var['mean'] and var['std'] do not tell. Prepare the query in the same way, and name the "
        f"result with `layer`. {_OTHER_WAYS}"
    )
