"""New counts through the recipe that pp.pca_from_counts saved in a reference."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ..._counts.genes import normalised_blocks
from ..._counts.pca import Axes, project
from ..._errors import InputError, warn
from ..._matrix.containers import Matrix, corner
from ..._runtime.executor import Executor
from ..._runtime.run import Run
from ..count_matrix import Counts, find_counts
from ..gene_names import gene_names, match_genes, warn_of_missing
from ..parts import layer_keys
from ..records.kinds import Recipe
from ..study import Study

ToPCs = Callable[[Run], Matrix]
"""Computes the query's PCs, as `collect` gives them. Every quick check is behind it."""


def through_recipe(query: Study, reference: Study, recipe: Recipe, layer: str | None) -> ToPCs:
    """A gene that the query lacks counts as zero."""
    usual = recipe.params.get("layer")
    in_query = usual in layer_keys(query.adata) or (
        usual in ("raw", "raw.X") and getattr(query.adata, "raw", None) is not None
    )
    counts = find_counts(query, layer or (usual if in_query else None), "The query")
    columns = match_genes(_names(reference, recipe), counts.var)
    found = np.flatnonzero(columns >= 0)
    counts, sample = counts.including(columns[found]), sp.csr_array(corner(counts.matrix), dtype=np.float64)
    if (sample.data < 0).any():
        raise InputError(f"{counts.name} has negative values, and raw counts are needed.")

    def compute(run: Run) -> Matrix:
        warn_of_missing(columns)
        if (sample.data[np.isfinite(sample.data)] % 1).any():
            warn(f"{counts.name} has fractions, and is normalised as if it held raw counts.")
        if recipe.n_vars == reference.adata.n_vars and sample.shape[1] == len(counts.var) > reference.adata.n_vars:
            _remark_on_other_genes(counts, sample, reference.var)
        rows = counts.rows(run)
        blocks = normalised_blocks(
            rows, counts.is_gene, columns[found], found, len(columns), float(recipe.params["target_sum"])
        )
        axes = Axes(recipe.means, recipe.scales, recipe.loadings)
        return project(blocks, rows.bounds, axes, Executor(run, "counts"), (0, 100))

    return compute


def _names(reference: Study, recipe: Recipe) -> np.ndarray:
    if recipe.gene_names is not None:
        return np.asarray(recipe.gene_names, object)
    genes, names = np.asarray(recipe.genes, object).ravel(), gene_names(reference.var)
    places = pd.Index(names[:, 0]).get_indexer(genes)  # the first release kept one name; var may have the others
    return names[places] if (places >= 0).all() else genes[:, None]


def _remark_on_other_genes(counts: Counts, sample: sp.csr_array, known: pd.DataFrame) -> None:
    """A reference that was cut to few genes before it was normalised has higher values for each."""
    shared, sums = match_genes(gene_names(known), counts.var, least=0), sample.sum(axis=0) * counts.is_gene
    if sums[shared[shared >= 0]].sum() < 0.8 * sums.sum():
        warn(
            "Over a fifth of the query's counts are of genes that the reference never had, so the two are normalised "
            "by unlike totals. Cut the query to the reference's genes first."
        )
