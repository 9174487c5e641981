"""What a comparison of groups tests: which matrix, which of its features, and on which scale."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import Block, as_dense
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.matrix.unpacking import unpack
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._methods.counts.genes import median_total
from scale_tsne._methods.counts.sums import Summing
from scale_tsne._options.expression import ExpressionOptions
from scale_tsne._options.markers import MarkerOptions
from scale_tsne._study.features.matrix import FeatureMatrix, feature_matrix
from scale_tsne._study.features.places import (
    markers_in_obs,
    named_place,
    place_of_expression,
    usual_place,
)
from scale_tsne._study.features.totals import kept_totals, with_dropped_counts
from scale_tsne._study.features.values import CERTAIN_COUNTS, LOG_BASES
from scale_tsne._study.study import Study

from .values import sum_and_learn


class TestedValues(NamedTuple):
    rows: Rows
    is_in_totals: np.ndarray
    is_tested: np.ndarray
    """These two are for each column."""
    names: pd.Index
    """Of the columns that are tested."""
    target_sum: float | None = None
    """None if the values are tested as they are."""

    def only(self, is_wanted: np.ndarray) -> "TestedValues":
        """With fewer of the matrix's columns tested. The totals stay as they are."""
        is_wanted = np.pad(is_wanted, (0, len(self.is_tested) - len(is_wanted)))
        is_tested = self.is_tested & is_wanted
        if not is_tested.any():
            raise InputError("`mask_var` leaves no gene to test. Choose some.")
        return self._replace(is_tested=is_tested, names=self.names[is_wanted[self.is_tested]])


def gene_mask(features: FeatureMatrix, mask: object) -> np.ndarray:
    """From the name of a column of var, or from true or false for each feature."""
    var = features.var
    if isinstance(mask, str):
        if mask not in var:
            owner = "raw.var" if features.name == "raw.X" else "var"
            raise InputError(f"`mask_var={mask!r}` is no column of {owner}. {suggest(mask, var)}")
        mask = var[mask]
    labels = mask.index if isinstance(mask, pd.Series) else var.index
    if not (isinstance(labels, pd.RangeIndex) or labels.equals(var.index)):
        raise InputError(
            f"`mask_var` is labelled by other genes than those of {features.name}, or in another "
            "order. Reindex it."
        )
    is_wanted = np.asarray(mask)
    if is_wanted.dtype != bool or is_wanted.shape != (len(var),):
        raise InputError(
            f"`mask_var` should be true or false for each of the {len(var):,} genes of "
            f"{features.name}, or name such a column of var."
        )
    return is_wanted


def matrix_to_test(study: Study, options: ExpressionOptions) -> FeatureMatrix:
    named = named_place(study, options.layer, options.use_raw)
    return feature_matrix(study, named or place_of_expression(study))


def refuse_if_empty(study: Study) -> None:
    if not study.n_obs:
        raise InputError("The object has no cells. Check how they were chosen.")


def remark_on_choice(features: FeatureMatrix, options: ExpressionOptions) -> None:
    is_named = named_place(features.study, options.layer, options.use_raw)
    if not is_named and features.key != usual_place(features.study):
        say(f"The counts in {features.name} are tested")


def normalises(features: FeatureMatrix, options: ExpressionOptions) -> bool:
    """Whether the values are counts, to be normalised and logged."""
    are_counts = options.normalize
    if are_counts is None:
        features.refuse_if_unclear()
        are_counts = features.expected_kind in CERTAIN_COUNTS
    if not are_counts and options.target_sum:
        raise InputError(
            f"{features.name} is not normalised again, so `target_sum` would do nothing. "
            "Leave it out."
        )
    return are_counts


def takes_two_passes(features: FeatureMatrix, options: ExpressionOptions) -> bool:
    has_target = options.target_sum or features.target_sum
    ranks = isinstance(options, MarkerOptions) and options.method == "wilcoxon"
    return ranks or (not has_target and normalises(features, options))


def values_to_test(
    features: FeatureMatrix, options: ExpressionOptions, executor: Executor
) -> TestedValues:
    are_counts = normalises(features, options)
    if takes_two_passes(features, options):
        unpack(features.matrix, executor, until=0)
    rows = features.rows(executor.run, executor.stage)
    if are_counts:
        return _normalised(features, rows, options.target_sum, executor)
    names = features.var.index
    if features.expected_kind in LOG_BASES:
        is_gene = features.is_gene
        return TestedValues(rows, np.ones_like(is_gene), is_gene, names[is_gene])
    rows, names = with_markers_in_obs(features, rows)
    everything = np.ones(len(names), bool)
    return TestedValues(rows, everything, everything, names)


def with_markers_in_obs(features: FeatureMatrix, rows: Rows) -> tuple[Rows, pd.Index]:
    """The features' rows and names, and after them a cytometer's markers that are not mapped."""
    names = features.var.index
    if features.key == "X" and (titles := markers_in_obs(features.study)):
        return _with_columns_of_obs(rows, features.study, titles), names.append(pd.Index(titles))
    return rows, names


def _normalised(
    counts: FeatureMatrix, rows: Rows, target_sum: float | None, executor: Executor
) -> TestedValues:
    is_in_totals = is_tested = counts.is_gene
    totals = kept_totals(counts)
    if totals is not None:
        say("Genes were dropped after the PCs, so each cell is normalised by its earlier total")
        rows = with_dropped_counts(rows, counts.is_gene, totals)
        is_in_totals = np.append(counts.is_gene, True)
        is_tested = np.append(counts.is_gene, False)
    target_sum = target_sum or counts.target_sum
    if target_sum is None:
        no_group = np.full(rows.shape[0], -1)
        how = Summing(is_in_totals)
        sums = sum_and_learn(counts, rows, no_group, 0, how, executor, (0, 10))
        target_sum = median_total(sums.of_cells)
    return TestedValues(rows, is_in_totals, is_tested, counts.var.index[counts.is_gene], target_sum)


def _with_columns_of_obs(rows: Rows, study: Study, titles: list[str]) -> Rows:
    columns = np.column_stack([study.column("obs", title).to_numpy(np.float32) for title in titles])
    blocks = [
        task("add-markers", _side_by_side, block, columns=columns[first:last])
        for block, (first, last) in zip(rows.blocks, pairwise(rows.bounds), strict=True)
    ]
    shape = rows.shape[0], rows.shape[1] + len(titles)
    return replace(rows, blocks=blocks, shape=shape, sparse=False)


def _side_by_side(block: Block, columns: np.ndarray) -> np.ndarray:
    return np.hstack([as_dense(block), columns])
