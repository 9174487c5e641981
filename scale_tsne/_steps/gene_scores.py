"""Each cell's score of a set of genes, as scanpy.tl.score_genes gives it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.unpacking import unpack
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, did_you_mean, warn
from scale_tsne._methods.counts.gene_scores import Randomness, control_genes, weighted_sums
from scale_tsne._methods.counts.genes import normalised_blocks
from scale_tsne._methods.counts.sums import SUM, Summing, estimate_summing
from scale_tsne._options.gene_scores import GeneScoreOptions
from scale_tsne._study.features.gene_names import Genes, genes_of
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.features.totals import refuse_if_totals_are_lost
from scale_tsne._study.markers import tested_genes
from scale_tsne._study.study import Changes, Study

from .step import Step, Writes
from .tested_values import TestedValues, matrix_to_test, normalises, refuse_if_empty, values_to_test
from .values import sum_and_learn

STAGE = "scores"
_MOST_LISTED = 10  # genes in a message


@dataclass(frozen=True)
class ScoreGenes(Step):
    """The controls depend on every gene's mean, so the cells are scored in a second pass."""

    options: GeneScoreOptions
    randomness: Randomness

    @property
    def writes(self) -> Writes:
        return Writes(values=[self.options.score_name])

    def check(self, study: Study) -> None:
        refuse_if_empty(study)
        features = matrix_to_test(study, self.options)
        if normalises(features, self.options):
            refuse_if_totals_are_lost(features)
        _find_scored(_genes_of(features), self.options.gene_list)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        matrix = matrix_to_test(study, self.options).matrix
        return estimate_summing(matrix, 1, threads, workers)

    def unpacks(self, study: Study) -> FeatureMatrix:
        return matrix_to_test(study, self.options)

    def run(self, study: Study, run: Run) -> Changes:
        executor = Executor(run, STAGE)
        features = matrix_to_test(study, self.options)
        unpack(features.matrix, executor, until=0)
        values = values_to_test(features, self.options, executor)
        scored, pool = self._scored_and_pool(_genes_of(features), values)

        means = _means(features, values, executor)
        controls = self._controls(pd.Series(means[pool], pool), scored)
        weights = np.zeros(len(means))
        weights[scored] = 1 / len(scored)
        weights[controls] = -1 / len(controls)
        scores = _weighted_sums(values, weights, executor)
        return Changes({f"obs/{self.options.score_name}": scores})

    def _scored_and_pool(self, genes: Genes, values: TestedValues) -> tuple[np.ndarray, np.ndarray]:
        """The columns of each. The pool's order decides the draw."""
        scored = _find_scored(genes, self.options.gene_list)
        if len(no_genes := scored[~values.is_tested[scored]]):
            raise InputError(
                f"{_listed(genes.labels[no_genes])} in `gene_list`: these are no genes, "
                "by var['feature_types']. Leave them out."
            )
        if self.options.gene_pool is None:
            return scored, np.flatnonzero(values.is_tested)
        pool = genes.find_all(self.options.gene_pool)
        if len(outside := np.setdiff1d(scored, pool)):
            raise InputError(
                f"`gene_pool` lacks {_listed(genes.labels[outside])}. The controls are matched to "
                "the genes of `gene_list` within it, so add them."
            )
        return scored, pool[values.is_tested[pool]]

    def _controls(self, means: pd.Series, scored: np.ndarray) -> np.ndarray:
        options = self.options
        controls = control_genes(
            means, scored, options.n_bins, options.ctrl_size, options.ctrl_as_ref, self.randomness
        )
        if not len(controls):
            raise InputError(
                "No control gene is expressed like those of `gene_list`. Lower `n_bins`, widen "
                "`gene_pool`, or pass `ctrl_as_ref=False`."
            )
        return controls


def _genes_of(features: FeatureMatrix) -> Genes:
    """With a cytometer's markers in obs, where `values_to_test` adds them."""
    if features.key == "X":
        return tested_genes(features.study, use_raw=False)
    return genes_of(features.var)


def _find_scored(genes: Genes, names: Sequence[str]) -> np.ndarray:
    """As in scanpy, those that are not there are left out."""
    missing = []
    for name in names:
        places = genes.find(name)
        if len(places) > 1:
            raise InputError(
                f"{len(places):,} genes are called {name!r}. "
                f"Name one in `gene_list`: {_listed(genes.labels[places])}."
            )
        if not len(places):
            missing.append(name)
    if len(missing) == len(names):
        hint = did_you_mean(names[0], genes.symbols) if names else ""
        raise InputError(f"`gene_list` names no gene of this matrix. {hint}".rstrip())
    if missing:
        warn(
            f"{len(missing):,} of the {len(names):,} genes in `gene_list` are not in the matrix, "
            f"and are left out: {_listed(missing)}."
        )
    return genes.find_all(names)


def _listed(names: Sequence[str] | np.ndarray) -> str:
    listed = ", ".join(map(repr, names[:_MOST_LISTED]))
    return f"{listed}, ..." if len(names) > _MOST_LISTED else listed


def _means(features: FeatureMatrix, values: TestedValues, executor: Executor) -> np.ndarray:
    n_cells = values.rows.shape[0]
    one_group = np.zeros(n_cells, np.int8)
    how = Summing(values.is_in_totals, values.target_sum, logged=values.target_sum is not None)
    sums = sum_and_learn(features, values.rows, one_group, 1, how, executor, (10, 60))
    return sums.of_genes[0][:, SUM] / n_cells


def _weighted_sums(values: TestedValues, weights: np.ndarray, executor: Executor) -> np.ndarray:
    blocks = values.rows.blocks
    if values.target_sum is not None:
        columns = np.flatnonzero(weights)
        blocks = normalised_blocks(
            values.rows, values.is_in_totals, columns, columns, len(weights), values.target_sum
        )
    return weighted_sums(blocks, weights, executor, (60, 100))
