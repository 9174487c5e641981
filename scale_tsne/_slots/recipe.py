"""New counts through the recipe that pp.pca_from_counts saved in a reference."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from .._counts.genes import normalised_blocks
from .._counts.pca import Axes, project
from .._errors import InputError, warn
from .._matrix.containers import corner, unwrap
from .._runtime.executor import Executor
from .._runtime.run import Run
from .corrected import column_maxima, same_pca, stored_record
from .count_matrix import Counts, find_counts, pointer_to_counts, var_table
from .counts import FORMAT_VERSION, STAGE
from .gene_names import gene_names, match_genes, warn_of_missing
from .parts import layer_keys
from .representation import RECIPE_KEY

ToPCs = Callable[[Run], Any]
"""Computes the query's PCs, as `collect` gives them. Every quick check is behind it."""


def recipe_of(reference: AnnData) -> dict[str, Any] | None:
    """The recipe, unless a later PCA has taken its place."""
    recipe = stored_record(reference, RECIPE_KEY, FORMAT_VERSION)
    return recipe if recipe and ("variance" not in recipe or same_pca(reference, recipe["variance"])) else None


def through_recipe(query: AnnData, reference: AnnData, recipe: Mapping[str, Any], layer: str | None) -> ToPCs:
    """A gene that the query lacks counts as zero."""
    usual = recipe["params"].get("layer")
    in_query = usual in layer_keys(query) or (usual in ("raw", "raw.X") and getattr(query, "raw", None) is not None)
    counts = find_counts(query, layer or (usual if in_query else None), "The query")
    columns = match_genes(_names(reference, recipe), counts.var)
    found = np.flatnonzero(columns >= 0)
    counts, sample = counts.including(columns[found]), sp.csr_array(corner(counts.matrix), dtype=np.float64)
    if (sample.data < 0).any():
        raise InputError(f"{counts.name} has negative values, and raw counts are needed. {pointer_to_counts(query)}")

    def compute(run: Run) -> Any:
        _check_not_replaced(reference, recipe)
        warn_of_missing(columns)
        if (sample.data[np.isfinite(sample.data)] % 1).any():
            warn(f"{counts.name} has fractions, and is normalised as if it held raw counts. {pointer_to_counts(query)}")
        if recipe.get("n_vars") == reference.n_vars and sample.shape[1] == len(counts.var) > reference.n_vars:
            _remark_on_other_genes(counts, sample, var_table(reference))
        rows = counts.rows(run)
        blocks = normalised_blocks(rows, columns[found], found, len(columns), float(recipe["params"]["target_sum"]))
        axes = Axes(*(np.asarray(recipe[key]) for key in ("means", "scales", "loadings")))
        return project(blocks, rows.bounds, axes, Executor(run, STAGE), (0, 100))

    return compute


def _names(reference: AnnData, recipe: Mapping[str, Any]) -> np.ndarray:
    if "gene_names" in recipe:
        return np.asarray(recipe["gene_names"], object)
    genes, names = np.asarray(recipe["genes"], object).ravel(), gene_names(var_table(reference))
    places = pd.Index(names[:, 0]).get_indexer(genes)  # the first release kept one name; var may have the others
    return names[places] if (places >= 0).all() else genes[:, None]


def _check_not_replaced(reference: AnnData, recipe: Mapping[str, Any]) -> None:
    if "X_pca" not in reference.obsm or reference.n_obs < recipe["n_cells"]:
        return
    maxima, n_cells = column_maxima(unwrap(reference.obsm["X_pca"]))
    width = min(len(maxima), len(recipe["pc_maxima"]))
    if n_cells == recipe["n_cells"] and not np.allclose(maxima[:width], recipe["pc_maxima"][:width], rtol=1e-3):
        raise InputError(
            "The reference's obsm['X_pca'] was replaced after its recipe was saved, so counts cannot be "
            "projected onto it. Make its PCs again with `pp.pca_from_counts`."
        )


def _remark_on_other_genes(counts: Counts, sample: sp.csr_array, known: pd.DataFrame) -> None:
    """A reference that was cut to few genes before it was normalised has higher values for each."""
    shared, sums = match_genes(gene_names(known), counts.var, least=0), sample.sum(axis=0) * counts.is_gene
    if sums[shared[shared >= 0]].sum() < 0.8 * sums.sum():
        warn(
            "Over a fifth of the query's counts are of genes that the reference never had, so the two are normalised "
            "by unlike totals. Cut the query to the reference's genes first."
        )
