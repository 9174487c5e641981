"""Steps learn what a matrix holds from the pass that they make anyway.

A step plans by the kind that the first rows suggest, and its own first pass gathers the facts of
all rows. If those differ, it raises `UnexpectedValues`, and is run again. So the first rows can
cost time, but decide nothing.
"""

from dataclasses import dataclass

import numpy as np

from scale_tsne._engine.matrix.facts import RowFacts
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.counts.pca import Span
from scale_tsne._methods.counts.sums import Summing, Sums, sum_counts
from scale_tsne._study.features.matrix import FeatureMatrix, feature_matrix
from scale_tsne._study.features.records import VALUES_KEY
from scale_tsne._study.study import Changes, Study

from .step import AlsoWrites, Step, UnexpectedValues


def sum_and_learn(
    features: FeatureMatrix,
    rows: Rows,
    groups: np.ndarray,
    n_groups: int,
    how: Summing,
    executor: Executor,
    span: Span,
) -> Sums:
    """`sum_counts` of these features, whose `rows` may have more columns after theirs."""
    if features.is_seen:
        return sum_counts(rows, groups, n_groups, how, executor, span)
    is_gene = np.pad(features.is_gene, (0, rows.shape[1] - len(features.is_gene)))
    sums = sum_counts(rows, groups, n_groups, how._replace(facts_of=is_gene), executor, span)
    assert sums.facts is not None
    learn_or_run_again(features, sums.facts)
    return sums._replace(facts=None)


def learn_or_run_again(features: FeatureMatrix, facts: RowFacts) -> None:
    """After a pass over all cells, which was planned for the expected kind of values."""
    expected = features.expected_kind
    if not features.is_seen:
        features.learn(facts)
    if features.kind != expected:
        raise UnexpectedValues


@dataclass(frozen=True)
class KeepWord(Step):
    """Records what the user said of a matrix, for the calls that open the result."""

    section = "input"

    layer: str | None

    def check(self, study: Study) -> AlsoWrites:
        feature_matrix(study, self.layer)
        return AlsoWrites([f"uns/{VALUES_KEY}"])

    def run(self, study: Study, run: Run) -> Changes:
        return Changes(feature_matrix(study, self.layer).record_of_its_kind())
