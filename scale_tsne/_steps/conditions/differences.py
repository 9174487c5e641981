"""The genes or markers that differ between conditions, in each group of cells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say, warn
from scale_tsne._methods.conditions.contrast import Contrast
from scale_tsne._methods.conditions.deseq import (
    FEW_DEGREES,
    counts_to_test,
    deseq2,
    estimate_deseq2,
    refuse_without_pydeseq2,
)
from scale_tsne._methods.conditions.t_tests import t_tests
from scale_tsne._options.conditions import DifferencesOptions
from scale_tsne._steps.step import Step
from scale_tsne._study.conditions.census import Census, GroupTest, LeftOut, census_of
from scale_tsne._study.conditions.design import design_of
from scale_tsne._study.conditions.replicates import named_replicates
from scale_tsne._study.features.gene_names import Genes, genes_of
from scale_tsne._study.features.summarised import matrix_to_summarise
from scale_tsne._study.features.values import LARGEST_LOG
from scale_tsne._study.study import Changes, Study

from .pseudobulk import Summaries, estimate_summaries, summarise

STAGE = "tests"
_USUAL_GROUPS = 30  # for an estimate, until they are found
_BYTES_A_LINE = 300  # of the table, while it is put together
_MOST_NAMED = 30  # groups in a message


class Differences(NamedTuple):
    table: pd.DataFrame
    census: Census
    summaries: Summaries
    tests: list[GroupTest]
    left_out: list[LeftOut]


@dataclass(frozen=True)
class FindDifferences(Step):
    section = "compare"

    options: DifferencesOptions

    @property
    def reads(self) -> list[str]:
        options = self.options
        names = [options.by, options.within, options.paired, options.sample, *options.covariates]
        return [f"obs/{name}" for name in names if name]

    def needs_workers(self, run: Run) -> bool:
        return True

    def check(self, study: Study) -> None:
        features = matrix_to_summarise(study, self.options.layer)
        coming = [path for path in self.reads if study.is_coming(path)]
        if not coming:
            _tests_of(census_of(study, self.options))
        elif coming == [f"obs/{self.options.within}"]:
            design_of(study, self.options)
        if features.expected_kind == "counts":
            refuse_without_pydeseq2()

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        options = self.options
        features = matrix_to_summarise(study, options.layer)
        n_genes = features.matrix.shape[1]
        n_groups = _count_values(study, options.within) if options.within else 1
        n_conditions = _count_values(study, options.by)
        replicates = named_replicates(options)
        n_samples = _count_values(study, replicates) * (n_conditions if options.paired else 1)
        n_pools = min(n_samples * n_groups, study.n_obs)
        pooling = estimate_summaries(features, n_pools, threads, workers)
        if features.expected_kind != "counts":
            return pooling
        n_tests = n_groups * (n_conditions - 1)
        testing = estimate_deseq2(n_samples, n_genes, n_tests, threads, workers)
        # The sums, the copies that go to workers, and the table.
        held = n_genes * (8 * n_pools * (2 if workers else 1) + _BYTES_A_LINE * n_tests)
        return pooling.then(testing + Estimate.of_data(held))

    def run(self, study: Study, run: Run) -> Changes:
        return Changes(answer=self.find(study, run))

    def find(self, study: Study, run: Run) -> Differences:
        census = census_of(study, self.options)
        tests, left_out = _tests_of(census)
        summaries = summarise(matrix_to_summarise(study, self.options.layer), census.pools, run)
        if summaries.are_sums:
            tests, left_out = _with_counts(summaries.values, tests, left_out)
            results = _tests_of_sums(summaries.values, tests, run)
        else:
            results = _tests_of_medians(summaries.values, tests, "arcsinh" in study.uns)
        _warn_of(left_out, census)
        genes = genes_of(summaries.var)
        parts = [
            _labelled(result, test, genes, census.design.reference)
            for test, result in zip(tests, results, strict=True)
        ]
        return Differences(pd.concat(parts, ignore_index=True), census, summaries, tests, left_out)


def _count_values(study: Study, name: str) -> int:
    if study.is_coming(f"obs/{name}"):
        return _USUAL_GROUPS
    return study.column("obs", name).nunique()


def _tests_of(census: Census) -> tuple[list[GroupTest], list[LeftOut]]:
    tests, left_out = census.tests()
    if not tests:
        group, _, cause = left_out[0]
        raise InputError(
            f"No group of obs[{census.design.options.within!r}] can be tested. In {group!r}: "
            f"{cause}. Give `within` coarser groups, or lower `min_cells`."
        )
    return tests, left_out


def _warn_of(left_out: Sequence[LeftOut], census: Census) -> None:
    design = census.design
    for condition in design.conditions:
        groups = [repr(each.group) for each in left_out if each.condition == condition]
        if len(groups) > _MOST_NAMED:
            groups[_MOST_NAMED:] = [f"and {len(groups) - _MOST_NAMED} more"]
        if groups:
            warn(
                f"These groups have too few cells or counts to test {condition!r} against "
                f"{design.reference!r}, where a sample needs {design.options.min_cells} cells: "
                f"{', '.join(groups)}."
            )


def _with_counts(
    sums: np.ndarray, tests: Sequence[GroupTest], left_out: Sequence[LeftOut]
) -> tuple[list[GroupTest], list[LeftOut]]:
    """A group of nearly empty cells is left out too."""
    kept, empty = [], []
    for test in tests:
        _, counts = counts_to_test(sums[test.pools])
        if counts.any(axis=1).all():
            kept.append(test)
        else:
            empty.append(LeftOut(test.group, test.condition, "A sample has next to no counts"))
    if not kept:
        raise InputError("A sample has next to no counts. Drop the empty cells first.")
    return kept, [*left_out, *empty]


def _tests_of_sums(sums: np.ndarray, tests: Sequence[GroupTest], run: Run) -> list[pd.DataFrame]:
    """Each table goes by the places of its genes."""
    if min(test.contrast.degrees_of_freedom for test in tests) <= FEW_DEGREES:
        say("Some tests have so few replicates that DESeq2's p-values are only rough")
    if run.client is not None:
        tasks = [
            task("deseq2", _test_sums, sums=sums[test.pools], contrast=test.contrast)
            for test in tests
        ]
        return Executor(run, STAGE).compute(tasks)
    results: list[pd.DataFrame] = []
    for test in tests:
        run.raise_if_stopped()
        run.report(STAGE, len(results), len(tests), note=test.group)
        results.append(_test_sums(sums[test.pools], test.contrast, run.tasks))
    run.report(STAGE, len(tests), len(tests))
    return results


def _test_sums(sums: np.ndarray, contrast: Contrast, most_processes: int = 1) -> pd.DataFrame:
    genes, counts = counts_to_test(sums)
    return deseq2(counts, contrast, most_processes).set_axis(genes)


def _tests_of_medians(
    medians: np.ndarray, tests: Sequence[GroupTest], are_arcsinh: bool
) -> list[pd.DataFrame]:
    if not np.isfinite(medians).all():
        raise InputError("Some values are missing or infinite. Drop those cells or markers.")
    are_logarithmic = are_arcsinh or np.abs(medians).max() <= LARGEST_LOG
    if are_logarithmic and not are_arcsinh:
        say("log2_fold_change takes the values for arcsinh or natural logarithms")
    return list(_tables_of_medians(medians, tests, are_logarithmic))


def _tables_of_medians(
    medians: np.ndarray, tests: Sequence[GroupTest], are_logarithmic: bool
) -> Iterator[pd.DataFrame]:
    for test in tests:
        values = medians[test.pools]
        table = t_tests(values, test.contrast)
        if are_logarithmic:
            changes = table["difference"] / math.log(2)
        else:
            before = values[~test.contrast.is_treated].mean(axis=0)
            with np.errstate(all="ignore"):  # a median that is not positive has no fold change
                changes = np.log2(1 + table["difference"] / np.where(before > 0, before, np.nan))
        table.insert(0, "mean", values.mean(axis=0, dtype=float))
        table.insert(1, "log2_fold_change", changes)
        yield table


def _labelled(result: pd.DataFrame, test: GroupTest, genes: Genes, reference: str) -> pd.DataFrame:
    """With its clearest differences first."""
    clearness = result["statistic"].abs().where(result["pvalue"].notna())
    result = result.loc[clearness.sort_values(ascending=False, kind="stable").index]
    labels = {"group": test.group, "gene": genes.symbols[result.index]}
    if genes.have_ids:
        labels["gene_id"] = genes.ids[result.index]
    table = pd.DataFrame(labels, result.index).join(result)
    n_samples = len(test.contrast.samples)
    return table.assign(condition=test.condition, reference=reference, n_samples=n_samples)
