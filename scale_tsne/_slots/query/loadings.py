"""New cells through the PCA that scanpy, or a tool that uses its slots, left in a reference."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ..._counts.genes import normalised_blocks
from ..._counts.pca import Axes, project
from ..._errors import InputError, warn
from ..._matrix.containers import Block, Matrix, load, take_rows, unwrap
from ..._matrix.rows import as_rows
from ..._matrix.values import not_finite
from ..._runtime.executor import Executor, constant, task
from ..._runtime.run import Run
from ..count_matrix import Counts, find_counts
from ..gene_names import gene_names, match_genes, warn_of_missing
from ..parts import layer_keys, matrix_x
from ..representation import stored_pcs
from ..study import Study
from .recipe import ToPCs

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


def through_loadings(query: Study, reference: Study, key: str, layer: str | None) -> ToPCs:
    """The query is normalised and scaled as the reference was, where its file shows how, or else is refused."""
    var, pcs = reference.var, _first_rows(reference.obsm[key])
    loadings = np.nan_to_num(np.asarray(load(reference.varm[loadings_key(reference, key)]), np.float64))
    loadings, genes = loadings[:, : pcs.shape[1]], np.flatnonzero(loadings.any(axis=1))
    known, offset = _input_of_pca(reference, loadings, pcs[:, : loadings.shape[1]])
    values = find_counts(query, layer, "The query")
    columns = match_genes(gene_names(var)[genes], values.var)
    found = np.flatnonzero(columns >= 0)
    values, own = values.including(columns[found]), _first_rows(values.matrix)

    scaling = target_sum = None
    if own.min() < 0:
        _check_scaled_alike(values, columns[found], known, var.iloc[genes[found]])
    else:
        if known.min() < 0:
            known, scaling = _unscaled(known, var, genes)
        target_sum = _total_to_give(values.name, own * values.is_gene, known)

    def compute(run: Run) -> Matrix:
        warn_of_missing(columns)
        rows = values.rows(run)
        if target_sum is None:
            placing = sp.csr_array((np.ones(len(found)), (columns[found], found)), (rows.shape[1], len(genes)))
            shared, spans = constant("genes", placing), zip(rows.blocks, rows.bounds, strict=False)
            blocks = [task("take-genes", _placed, block, shared, name=rows.name, first_row=a) for block, a in spans]
        else:
            blocks = normalised_blocks(rows, values.is_gene, columns[found], found, len(genes), target_sum)
        if scaling is not None:
            blocks = [task("scale", _scaled, block, scaling=scaling) for block in blocks]
        centre = np.linalg.lstsq(loadings[genes].T, offset)[0]  # it stands in for the means, which scanpy does not keep
        axes = Axes(centre, np.ones(len(genes)), loadings[genes])
        return project(blocks, rows.bounds, axes, Executor(run, "counts"), (0, 100))

    return compute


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
            scaling = _Scaling(
                means[genes], np.where(deviations, deviations, 1)[genes], known.max() if clipped else np.inf
            )
            return plain, scaling
    raise InputError(
        "The reference's PCs are of values that were centred or regressed in a way that var['mean'] and var['std'] do "
        f"not tell. Prepare the query in the same way, and name the result with `layer`. {_OTHER_WAYS}"
    )


def _total_to_give(name: str, own: np.ndarray, known: np.ndarray) -> float | None:
    """What the query's counts are to be normalised to; None if it is already of the reference's kind."""
    is_raw, known_is_raw = (np.allclose(side, np.rint(side), rtol=0, atol=1e-3) for side in (own, known))
    own_total, total = _shared_total(own), _shared_total(known)
    if is_raw == known_is_raw:
        if own_total and total and not 0.8 < own_total / total < 1.25:
            warn(f"{name} was normalised to {own_total:,.0f} counts a cell, and the reference to {total:,.0f}.")
        return None
    if known_is_raw:
        raise InputError(f"The reference's PCs are of raw counts, and {name} has fractions. Name counts with `layer`.")
    if total is None:
        raise InputError(
            f"{name} holds raw counts, and the reference does not show how its own were normalised. Normalise the "
            f"query in the same way, or name such values with `layer`. {_OTHER_WAYS}"
        )
    return total


def _shared_total(logs: np.ndarray) -> float | None:
    """The total of counts that all these cells had before log(1 + x) was taken, if they had one."""
    totals = np.expm1(logs.clip(max=50)).sum(axis=1)
    low, high = np.quantile(totals, [0.1, 0.9])
    return float(high) if len(totals) > 1 and low > 0.99 * high else None


def _placed(block: Block, placing: sp.csr_array, name: str, first_row: int) -> Matrix:
    if error := not_finite(block, name, first_row):
        raise error
    return block @ placing


def _scaled(block: Block, scaling: _Scaling) -> np.ndarray:
    dense = block.toarray() if sp.issparse(block) else block
    return np.minimum((dense - scaling.means) / scaling.deviations, scaling.ceiling)
