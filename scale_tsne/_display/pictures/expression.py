"""Reads a few genes of every cell in one pass over a matrix, which may stay on disk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from scale_tsne._engine.matrix.facts import RowFacts
from scale_tsne._engine.matrix.picking import pick_columns
from scale_tsne._engine.matrix.scanning import read_columns
from scale_tsne._engine.runtime.run import Run
from scale_tsne._study.features.matrix import FeatureMatrix, feature_matrix
from scale_tsne._study.features.places import with_word_on_expression
from scale_tsne._study.features.totals import kept_totals
from scale_tsne._study.features.values import CERTAIN_COUNTS
from scale_tsne._study.study import Study

from .color_names import Column, GeneSource

_run: ContextVar[Run | None] = ContextVar("run", default=None)


@contextmanager
def taking_genes_from(run: Run) -> Iterator[None]:
    """Pictures in this block read the counts that the run holds, on its threads or workers."""
    before = _run.set(run)
    try:
        yield
    finally:
        _run.reset(before)


def read_genes(genes: Sequence[Column], source: GeneSource) -> tuple[np.ndarray, bool]:
    """A float32 row for each of some genes of one matrix, and whether they were raw counts.

    Raw counts come back as log(1 + x). Genes are first normalised to the study's own total.
    """
    counts = features_of(genes[0], source)
    wanted = np.array([gene.position for gene in genes])
    if counts.expected_kind not in CERTAIN_COUNTS:
        return read_columns(counts.matrix, wanted), False

    values, facts = _values_and_facts(counts, wanted)
    if counts.kind not in CERTAIN_COUNTS:
        return values, False
    factors = factors_of_cells(counts, facts)
    for row in np.flatnonzero(counts.is_gene[wanted]):
        values[row] *= factors
    return np.log1p(values, out=values), True


def features_of(gene: Column, source: GeneSource) -> FeatureMatrix:
    """The matrix that holds it."""
    study = with_word_on_expression(Study(gene.owner), source.values, source.layer, source.use_raw)
    return feature_matrix(study, gene.matrix)


def factors_of_cells(counts: FeatureMatrix, facts: RowFacts) -> np.ndarray:
    """What brings each cell's genes to the study's own total, or else to the median one."""
    totals = kept_totals(counts)
    if totals is None:
        totals = facts.totals.astype(np.float32)
    if not totals.any():
        return np.ones_like(totals)
    target_sum = counts.target_sum or np.median(totals[totals > 0])
    return np.divide(target_sum, totals, out=np.zeros_like(totals), where=totals > 0)


def _values_and_facts(counts: FeatureMatrix, wanted: np.ndarray) -> tuple[np.ndarray, RowFacts]:
    run = _run.get()
    if run and (picked := pick_columns(counts.matrix, wanted, counts.is_gene, run)):
        values, facts = picked
        counts.learn(facts)
        return values, facts
    facts = RowFacts.of_zeros(counts.matrix.shape[0])
    return read_columns(counts.matrix, wanted, counts.tiles(facts)), facts
