"""A cell keeps its total when genes are dropped, so that the others keep their values."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import constant, task
from scale_tsne._errors import InputError
from scale_tsne._study.fingerprints import fingerprint_of_counts

from .gene_names import match_genes
from .matrix import FeatureMatrix

_NEGLIGIBLE = 0.01  # of the counts; as when only genes of a few cells are dropped


def has_lost_genes(counts: FeatureMatrix) -> bool:
    """Whether these are the counts that gave the PCs, without some of the genes they had then."""
    then = counts.normalisation
    if then is None or then.made_from is None or then.made_from.key != counts.key:
        return False
    return (then.n_vars or 0) > len(counts.var) and counts.expected_kind != "normalised"


def kept_totals(counts: FeatureMatrix) -> np.ndarray | None:
    """Each cell's total from before genes were dropped, if any were, and obs still has it."""
    study, then = counts.study, counts.normalisation
    if not (has_lost_genes(counts) and then and then.made_from):
        return None
    if not (study.has("obs/total_counts") and study.has("obs/n_genes_by_counts")):
        return None
    totals = study.column("obs", "total_counts").to_numpy(np.float32, na_value=np.nan)
    n_genes = study.column("obs", "n_genes_by_counts").to_numpy(np.float32, na_value=np.nan)
    are_the_same = then.made_from.fingerprint.covers(fingerprint_of_counts(totals, n_genes))
    return totals if are_the_same else None


def refuse_if_totals_are_lost(counts: FeatureMatrix) -> None:
    then = counts.normalisation
    if not has_lost_genes(counts) or kept_totals(counts) is not None:
        return
    if then is None or then.all_genes is None or then.shares is None:
        return
    is_dropped = match_genes(then.all_genes, counts.var, least=0) < 0
    share = then.shares[is_dropped].sum()
    if share > _NEGLIGIBLE:
        raise InputError(
            f"Genes with {share:.0%} of the counts were dropped after the PCs, and "
            "obs['total_counts'] no longer has the cells' totals. Use the object with all genes, "
            "or run `pp.pca_from_counts` again to go by the genes that are left."
        )


def with_dropped_counts(rows: Rows, is_gene: np.ndarray, totals: np.ndarray) -> Rows:
    """With one more column, which brings each cell's genes up to its total."""
    genes = constant("genes", is_gene.astype(np.float64))
    blocks = [
        task("add-dropped-counts", _fill_up, block, genes, totals=totals[first:last])
        for block, (first, last) in zip(rows.blocks, pairwise(rows.bounds), strict=True)
    ]
    return replace(rows, blocks=blocks, shape=(rows.shape[0], rows.shape[1] + 1), sparse=True)


def _fill_up(block: Block, is_gene: np.ndarray, totals: np.ndarray) -> sp.csr_array:
    block = sp.csr_array(block)
    dropped = np.maximum(totals - block @ is_gene, 0).astype(np.float32)
    return sp.hstack([block, sp.csr_array(dropped[:, None])], format="csr")
