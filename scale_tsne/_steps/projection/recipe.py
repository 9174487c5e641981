"""A query's genes through a reference's PCA. Here by the recipe that pp.pca_from_counts saved."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block, Matrix, as_dense
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say
from scale_tsne._methods.counts.genes import normalised_blocks
from scale_tsne._methods.counts.pca import Axes, project
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.anndata.selection import raw_parts
from scale_tsne._study.features.count_matrix import Counts, find_counts, raw_counts
from scale_tsne._study.features.gene_names import gene_names, match_genes
from scale_tsne._study.features.values import sample_of
from scale_tsne._study.records.kinds import Recipe
from scale_tsne._study.study import Study

MOSTLY_THERE = 0.9  # of the reference's counts. A query that lacks more is a panel, not a list of detected genes
_LEAST_LIKENESS = 0.2  # the correlation of the genes' means; even the sorted cells of an absent type have far more


@dataclass(frozen=True)
class ThroughPCA:
    counts: Counts
    columns: np.ndarray
    """For each of the PCA's genes its column in the query, or -1."""
    axes: Axes
    target_sum: float | None
    """None if the values are taken as they are."""
    is_panel: bool = False
    """Whether genes that the query lacks were not measured, rather than not detected."""
    ceiling: np.ndarray | float = np.inf
    """At which the reference's scaled values were clipped."""
    of_logs: bool = True
    """Whether the axes' means are those of log-normalised counts, so that cells' genes can be compared."""

    @property
    def measured(self) -> np.ndarray:
        return self.columns >= 0 if self.is_panel else np.ones(len(self.columns), bool)

    def check(self) -> None:
        """Refuse a query whose genes do not look like the reference's at all."""
        (sample, whole_rows), there = sample_of(self.counts.matrix), self.columns >= 0
        if missing := np.count_nonzero(~there):
            fate = "so its PCs are fitted to the others" if self.is_panel else "which count as zero"
            say(f"The query lacks {missing:,} of the reference's {len(there):,} genes, {fate}")
        theirs = self.axes.means[there]
        can_tell = sample.shape[0] >= 20 and len(theirs) >= 50 and theirs.std() > theirs.mean() / 3
        if self.of_logs and whole_rows and can_tell:
            sample.data = sample.data if self.counts.values.kind == "logged" else np.log1p(sample.data.clip(0))
            likeness = pd.Series(sample.mean(axis=0)[self.columns[there]]).corr(pd.Series(theirs), "spearman")
            if not likeness > _LEAST_LIKENESS:
                raise InputError(
                    f"The query's genes do not look like the reference's: their means correlate by {likeness:.2f}. "
                    "Are their names shuffled or shifted against the columns, or is it another species or assay?"
                )

    def genes(self, run: Run) -> Rows:
        """The query in the PCA's genes, prepared as the reference was before any scaling."""
        rows, found, values = self.counts.rows(run), np.flatnonzero(self.columns >= 0), self.counts.values
        width = len(self.columns)
        if self.target_sum is None:
            placing = sp.csr_array((np.ones(len(found), "f4"), (self.columns[found], found)), (rows.shape[1], width))
            blocks = rows.each("take-genes", _placed, constant("genes", placing), name=rows.name)
        else:
            if values.kind == "logged":
                plain = [task("undo-log", _unlogged, block, base=values.log_base) for block in rows.blocks]
                rows = replace(rows, blocks=plain)
            blocks = normalised_blocks(rows, self.counts.is_gene, self.columns[found], found, width, self.target_sum)
        return replace(rows, blocks=blocks, shape=(rows.shape[0], width))

    def pcs(self, run: Run) -> Matrix:
        rows, axes = self.genes(run), self.axes
        if self.is_panel:  # least squares, with a ridge for the PCs that lie mostly in missing genes
            there = axes.loadings * self.measured[:, None]
            axes = replace(axes, loadings=there @ np.linalg.inv(0.9 * there.T @ there + 0.1 * np.eye(there.shape[1])))
        blocks, limits = rows.blocks, axes.means + self.ceiling * axes.scales
        if np.isfinite(self.ceiling).any():
            blocks = [task("clip", _clipped, block, limits=limits) for block in blocks]
        return project(blocks, rows.bounds, axes, Executor(run, "counts"), (0, 100))

    def expected(self, pcs: np.ndarray) -> np.ndarray:
        """The genes of cells that have these PCs."""
        return (self.axes.means + pcs @ self.axes.loadings[:, : pcs.shape[1]].T * self.axes.scales)[:, self.measured]


def through_recipe(query: Study, reference: Study, recipe: Recipe, layer: str | None) -> ThroughPCA:
    usual = recipe.params.get("layer")
    in_query = usual in layer_keys(query.adata) or (usual in ("raw", "raw.X") and raw_parts(query.adata))
    counts = query_counts(query, layer or (usual if in_query else None))
    columns = match_genes(_names(reference, recipe), counts.var)
    counts, share = counts.including(columns[columns >= 0]), 1.0
    # A total is over the genes that the reference's were over. The first releases kept those only in var.
    known = recipe.all_genes
    if known is None and recipe.n_vars in (None, reference.adata.n_vars):
        known = gene_names(reference.var)
    if known is not None:
        places = match_genes(known, counts.var, least=0)
        counts = replace(counts, is_gene=counts.is_gene & np.isin(np.arange(len(counts.var)), [*places, *columns]))
        share = 1.0 if recipe.shares is None else float(recipe.shares[places >= 0].sum())
    is_panel = share < MOSTLY_THERE
    target_sum = recipe.params["target_sum"] * (share if is_panel else 1)
    return ThroughPCA(counts, columns, Axes(recipe.means, recipe.scales, recipe.loadings), target_sum, is_panel)


def query_counts(query: Study, layer: str | None) -> Counts:
    """Raw counts; or else logarithms of normalised ones, which give the same once the logarithm is undone."""
    try:
        return raw_counts(query, layer, "The query")
    except InputError:
        for place in [layer] if layer or not raw_parts(query.adata) else [None, "raw"]:
            if (counts := find_counts(query, place, "The query")).values.kind == "logged":
                return counts
        raise


def _names(reference: Study, recipe: Recipe) -> np.ndarray:
    if recipe.gene_names is not None:
        return np.asarray(recipe.gene_names, object)
    genes, names = np.asarray(recipe.genes, object).ravel(), gene_names(reference.var)
    places = pd.Index(names[:, 0]).get_indexer(genes)  # the first release kept one name; var may have the others
    return names[places] if (places >= 0).all() else genes[:, None]


def _placed(block: Block, placing: sp.csr_array, name: str, first_row: int) -> Block:
    if error := not_finite(block, name, first_row):
        raise error
    return block @ placing


def _unlogged(block: Block, base: float) -> sp.csr_array:
    return (sp.csr_array(block) * np.float32(np.log(base))).expm1()


def _clipped(block: Block, limits: np.ndarray) -> np.ndarray:
    return np.minimum(as_dense(block), limits)
