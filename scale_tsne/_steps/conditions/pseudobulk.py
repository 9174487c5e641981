"""One row for each pool of cells: the sums of its counts, or the medians of its intensities."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import say
from scale_tsne._methods.counts.gene_sums import estimate_gene_sums
from scale_tsne._methods.counts.medians import estimate_medians, group_medians
from scale_tsne._methods.counts.sums import SUM, Summing, estimate_summing
from scale_tsne._options.conditions import PseudobulkOptions
from scale_tsne._steps.step import Step
from scale_tsne._steps.tested_values import with_markers_in_obs
from scale_tsne._steps.values import sum_and_learn
from scale_tsne._study.anndata.objects import assemble
from scale_tsne._study.conditions.pools import Pools, labels_in, pools_of, values_of_pools
from scale_tsne._study.features.gene_names import numbered
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.features.summarised import matrix_to_summarise
from scale_tsne._study.sheet_columns import is_constant_within
from scale_tsne._study.study import Changes, Study

STAGE = "pseudobulk"
_BYTES_A_VALUE = 8
_BYTES_A_CELL = 60  # while pandas numbers the pools


class Summaries(NamedTuple):
    values: np.ndarray
    """A row for each pool."""
    var: pd.DataFrame
    are_sums: bool

    @property
    def features(self) -> str:
        """For messages."""
        return "genes" if self.are_sums else "markers"

    def annotated(self, labels: pd.DataFrame, obs: pd.DataFrame) -> AnnData:
        """Each row is named by its `labels`."""
        names = numbered(labels.astype(str).agg("_".join, axis=1))
        uns = {"summary": "sum" if self.are_sums else "median"}
        return assemble(self.values, obs.set_axis(names), self.var.copy(), uns=uns)


def summarise(features: FeatureMatrix, pools: Pools, run: Run) -> Summaries:
    executor = Executor(run, STAGE)
    rows = features.rows(run, STAGE)
    n_pools = len(pools.sizes)
    if features.expected_kind != "counts":
        if features.kind != "intensities":
            say(f"{features.holds}, so each sample goes by its medians (see `values`)")
        rows, names = with_markers_in_obs(features, rows)
        medians = group_medians(rows, pools.of_cells, n_pools, executor)
        var = pd.concat([features.var, pd.DataFrame(index=names[len(features.var) :])])
        return Summaries(medians, var.dropna(axis="columns"), are_sums=False)

    for line in features.notes():
        say(line)
    how = Summing(features.is_gene, target_sum=None)
    sums = sum_and_learn(features, rows, pools.of_cells, n_pools, how, executor, (0, 100))
    genes = np.flatnonzero(features.is_gene)
    values = np.empty((n_pools, len(genes)))
    for row, of_a_pool in zip(values, sums.of_genes, strict=True):
        row[:] = of_a_pool[genes, SUM]
    return Summaries(values, features.var.iloc[genes], are_sums=True)


def estimate_summaries(
    features: FeatureMatrix, n_pools: int, threads: int, workers: int
) -> Estimate:
    n_cells, width = features.matrix.shape
    held = Estimate.of_data(_BYTES_A_VALUE * n_pools * width + _BYTES_A_CELL * n_cells)
    if features.expected_kind != "counts":
        return estimate_medians(features.matrix, n_pools, threads, workers) + held
    summing = estimate_summing(features.matrix, n_pools, threads, workers)
    return summing + estimate_gene_sums(n_pools, width) + held


@dataclass(frozen=True)
class Pseudobulk(Step):
    options: PseudobulkOptions

    def check(self, study: Study) -> None:
        matrix_to_summarise(study, self.options.layer)
        self._pools(study)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        features = matrix_to_summarise(study, self.options.layer)
        return estimate_summaries(features, len(self._pools(study).sizes), threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        pools = self._pools(study)
        summaries = summarise(matrix_to_summarise(study, self.options.layer), pools, run)
        obs = pools.labels.copy()
        samples = labels_in(study, self.options.sample).codes + 1  # cells in none are one more
        for name in study.columns("obs"):
            if name not in obs and is_constant_within(study, name, samples):
                obs[name] = values_of_pools(study.column("obs", name), pools)
        obs["n_cells"] = pools.sizes
        return Changes(answer=summaries.annotated(pools.labels, obs))

    def _pools(self, study: Study) -> Pools:
        names = [name for name in (self.options.sample, self.options.within) if name]
        return pools_of({name: labels_in(study, name) for name in names})
