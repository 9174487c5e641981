"""Reads a few genes of every cell in one pass over a matrix, which may stay on disk."""

from collections.abc import Sequence

import numpy as np

from scale_tsne._engine.matrix.facts import RowFacts
from scale_tsne._engine.matrix.scanning import read_columns
from scale_tsne._study.features.matrix import feature_matrix
from scale_tsne._study.features.places import with_word_on_expression
from scale_tsne._study.features.totals import kept_totals
from scale_tsne._study.features.values import CERTAIN_COUNTS
from scale_tsne._study.study import Study

from .color_names import Column, GeneSource, read_obs_column


def read_genes(genes: Sequence[Column], source: GeneSource) -> tuple[np.ndarray, bool]:
    """A float32 row for each of some genes of one matrix, and whether they were raw counts.

    Raw counts come back as log(1 + x). Genes are first normalised to the study's own total.
    """
    owner, matrix = genes[0].owner, genes[0].matrix
    if matrix is None:  # markers that were left out of X
        return np.array([read_obs_column(marker) for marker in genes], np.float32), False
    study = with_word_on_expression(Study(owner), source.values, source.layer, source.use_raw)
    counts = feature_matrix(study, matrix)
    wanted = np.array([gene.position for gene in genes])
    if counts.expected_kind not in CERTAIN_COUNTS:
        return read_columns(counts.matrix, wanted), False

    facts = RowFacts.of_zeros(owner.n_obs)
    values = read_columns(counts.matrix, wanted, counts.tiles(facts))
    if counts.kind not in CERTAIN_COUNTS:
        return values, False
    totals = kept_totals(counts)
    if totals is None:
        totals = facts.totals.astype(np.float32)
    if totals.any():
        target_sum = counts.target_sum or np.median(totals[totals > 0])
        factors = np.divide(target_sum, totals, out=np.zeros_like(totals), where=totals > 0)
        for row in np.flatnonzero(counts.is_gene[wanted]):
            values[row] *= factors
    return np.log1p(values, out=values), True
