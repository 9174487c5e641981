"""Marker genes, in the slots of scanpy.tl.rank_genes_groups."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from natsort import natsorted

from scale_tsne._engine.runtime.estimate import Estimate, estimate_counts
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.memory import release_freed_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say, suggest, warn
from scale_tsne._methods.counts.gene_sums import estimate_gene_sums
from scale_tsne._methods.counts.markers import (
    Comparison,
    Group,
    ScanpysTables,
    compare_groups,
    differences,
    fold_changes,
    highest_score_first,
    log_ratios,
    statistics_of,
)
from scale_tsne._methods.counts.ranks import Ranks, bytes_of_ranks, count_wins, estimate_ranking
from scale_tsne._methods.counts.specificity import Scale, most_specific_first
from scale_tsne._methods.counts.sums import GENES, N_CELLS, TOTAL, Summing, Sums, estimate_summing
from scale_tsne._options.analysis import MarkerTableOptions
from scale_tsne._options.counts import N_TOP_GENES
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.markers import MarkerOptions
from scale_tsne._steps.plan import check_record_key
from scale_tsne._steps.step import CLUSTERS, AlsoWrites, Step, Writes
from scale_tsne._steps.tested_values import (
    TestedValues,
    gene_mask,
    matrix_to_test,
    normalises,
    remark_on_choice,
    takes_two_passes,
    values_to_test,
)
from scale_tsne._steps.values import sum_and_learn
from scale_tsne._study.conditions.replicates import samples_behind
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.features.totals import refuse_if_totals_are_lost
from scale_tsne._study.features.values import LIKELY_COUNTS, LOG_BASES, Kind
from scale_tsne._study.fingerprints import fingerprint_of_counts, groups_of, partition_of
from scale_tsne._study.labels import label_columns
from scale_tsne._study.marker_tables import marker_table
from scale_tsne._study.markers import MarkerParams, StoredMarkers, tested_genes
from scale_tsne._study.records.model import Origin
from scale_tsne._study.study import Changes, Entries, Study

STAGE = "markers"
_MAX_SUMS = 2**26  # groups times genes; scanpy's tables of all genes then take 2 to 3 GB
_USUAL_CLUSTERS = 50  # for an estimate, until they are found
_BYTES_A_GENE = 600  # while one group is tested
_BYTES_A_LINE = 400  # of the table for people, while it is put together and saved
_MOST_SPECIFIC = 100  # genes of each group, whose order the record keeps
_WITH_RATIOS = (*LOG_BASES, *LIKELY_COUNTS)


class RankingParams(MarkerParams):
    method: str
    corr_method: str
    tie_correct: bool = False
    target_sum: float | None = None
    values: Kind | None = None
    """What the matrix held."""


class MarkersRecord(StoredMarkers):
    step: str = "markers"
    params: RankingParams

    def sentences(self) -> Iterator[str]:
        params = self.params
        against = (
            "all other cells" if params.reference == "rest" else f"the group {params.reference}"
        )
        test = "Welch's t-test" if params.method == "t-test" else "Wilcoxon's rank-sum test"
        if params.tie_correct:
            test += " (corrected for ties)"
        if params.target_sum:
            test += " on log-normalised counts"
        yield (
            f"Marker genes of each group of {params.groupby} were ranked against {against} by "
            f"{test}, with the {params.corr_method.title()} correction."
        )
        if self.specific is not None:
            yield "They are listed by how specific they are to the group."


def steps_of_a_job(options: MarkerTableOptions, maps: Sequence[MapOptions]) -> list[Step]:
    return [MarkClusters(options)]


@dataclass(frozen=True)
class MarkClusters(Step):
    """The markers of each of several columns, which are by default the job's clusters."""

    section = "markers"

    options: MarkerTableOptions

    @property
    def reads(self) -> list[str]:
        return [f"obs/{name}" for name in self.options.groupby] or [CLUSTERS]

    @property
    def writes(self) -> Writes:
        return Writes(tables=[self.options.path] if self.options.path else [])

    def needs_workers(self, run: Run) -> bool:
        return True

    def check(self, study: Study) -> AlsoWrites:
        paths = []
        for step in self._for_each_column(study):
            check_record_key(study, step.options.key_added, MarkersRecord)
            step.check(study)
            paths += step.writes.paths
        return AlsoWrites(paths)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        total = Estimate()
        for step in self._for_each_column(study):
            total = total.then(step.memory(study, threads, workers))
        return total

    def unpacks(self, study: Study) -> FeatureMatrix | None:
        return self._for_each_column(study)[0].unpacks(study)

    def run(self, study: Study, run: Run) -> Changes:
        found = [step.find(study, run) for step in self._for_each_column(study)]
        entries = {path: entry for each in found for path, entry in each.entries.items()}
        tables = {path: _table(found, study) for path in self.writes.tables}
        return Changes(entries, tables=tables)

    def _for_each_column(self, study: Study) -> list["FindMarkers"]:
        columns = self.options.groupby or study.defaults.clusters
        if not columns and study.has("obs/leiden"):
            columns = ["leiden"]
        if not columns:
            raise InputError(
                "Marker genes need groups of cells. Add `tl.leiden`, or name a column with "
                "`groupby`."
            )
        shared = self.options.model_dump(include={"method", "n_genes"})
        steps: list[FindMarkers] = []
        for column in columns:
            key = f"rank_genes_{column}".replace("/", "_") if steps else "rank_genes_groups"
            options = MarkerOptions(groupby=column, pts=True, **shared).replacing(key_added=key)
            steps.append(FindMarkers(options, self.options.path))
        return steps


class Found(NamedTuple):
    entries: Entries
    params: RankingParams
    genes: pd.Index
    """Those that were tested."""
    specific: dict[str, pd.DataFrame]
    """For each group, scanpy's columns of its most specific genes, by their places in `genes`."""


def _table(found: Sequence[Found], study: Study) -> pd.DataFrame:
    """If the markers are of several columns of obs, the table's first says which."""
    tables = {}
    for each in found:
        genes = tested_genes(study, each.params.use_raw)
        tables[each.params.groupby] = marker_table(each.specific, each.genes, genes)
    return pd.concat(tables, names=["groupby"]).reset_index(0, drop=len(tables) == 1)


class _Groups(NamedTuple):
    of_cells: pd.Categorical
    names: list[str]
    tested: list[str]

    @property
    def codes(self) -> np.ndarray:
        """Cells in no group get the next number."""
        return np.where(self.of_cells.codes < 0, len(self.names), self.of_cells.codes)


@dataclass(frozen=True)
class FindMarkers(Step):
    section = "markers"

    options: MarkerOptions
    table: Path | None = None
    mask: object = None
    """The genes to test, as the user gave them."""

    @property
    def writes(self) -> Writes:
        tables = [self.table] if self.table else []
        return Writes(records={self.options.key_added: MarkersRecord}, tables=tables)

    def check(self, study: Study) -> None:
        counts = matrix_to_test(study, self.options)
        remark_on_choice(counts, self.options)
        if normalises(counts, self.options):
            refuse_if_totals_are_lost(counts)
        if self.mask is not None:
            gene_mask(counts, self.mask)
        if not study.is_coming(f"obs/{self.options.groupby}"):
            _groups(study, self.options, counts.matrix.shape[1])
            _warn_if_of_samples(study, self.options.groupby)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        options = self.options
        features = matrix_to_test(study, options)
        matrix = features.matrix
        n_cells, n_genes = matrix.shape
        n_groups = _USUAL_CLUSTERS
        if not study.is_coming(f"obs/{options.groupby}"):
            n_groups = study.column("obs", options.groupby).nunique()
        n_summed = n_groups + 1  # with the cells in no group

        work = estimate_summing(matrix, n_summed, threads, workers)
        n_tested = n_groups if options.groups == "all" else len(options.groups)
        results = self._bytes_of_results(n_tested, n_genes, features.expected_kind)
        testing = Estimate.of(results + _BYTES_A_GENE * n_genes, pinned=results)
        if options.method == "wilcoxon":
            ranking = estimate_ranking(matrix, n_summed, options.tie_correct, threads, workers)
            work = work.then(ranking)
            testing += Estimate.of_data(bytes_of_ranks(n_summed, n_genes, options.tie_correct))
        reading = estimate_counts(n_cells, min(n_genes, N_TOP_GENES), 0, threads, workers)
        total = work.then(testing) + estimate_gene_sums(n_summed, n_genes)
        return replace(total, seconds=reading.seconds)

    def _bytes_of_results(self, n_tested: int, n_genes: int, kind: Kind) -> int:
        n_kept = min(self.options.n_genes or n_genes, n_genes)
        n_by_gene = 2 * len(_side_statistics(kind)) if self.options.pts else 0
        tables = ScanpysTables.size(n_tested, n_genes, n_kept, n_by_gene)
        return tables + _BYTES_A_LINE * n_tested * min(self._n_listed, n_genes)

    @property
    def _n_listed(self) -> int:
        """Of each group's specific genes. The record alone needs only the first."""
        wanted = self.options.n_genes or _MOST_SPECIFIC
        return wanted if self.table else min(wanted, _MOST_SPECIFIC)

    def unpacks(self, study: Study) -> FeatureMatrix | None:
        features = matrix_to_test(study, self.options)
        return features if takes_two_passes(features, self.options) else None

    def run(self, study: Study, run: Run) -> Changes:
        found = self.find(study, run)
        tables = {path: _table([found], study) for path in self.writes.tables}
        return Changes(found.entries, tables=tables)

    def find(self, study: Study, run: Run) -> Found:
        options = self.options
        executor = Executor(run, STAGE)
        counts = matrix_to_test(study, options)
        remark_on_choice(counts, options)
        groups = _groups(study, options, counts.matrix.shape[1])
        values = values_to_test(counts, options, executor)
        if self.mask is not None:
            values = values.only(gene_mask(counts, self.mask))
        is_normalised = values.target_sum is not None

        codes = groups.codes
        sizes = np.bincount(codes, minlength=len(groups.names) + 1)
        how = Summing(values.is_in_totals, values.target_sum, logged=is_normalised)
        span = (10, 99) if options.method == "t-test" else (10, 40)
        sums = sum_and_learn(counts, values.rows, codes, len(sizes), how, executor, span)
        genes = np.flatnonzero(values.is_tested)

        against = np.ones(len(sizes), bool)
        if options.reference != "rest":
            against = np.arange(len(sizes)) == groups.names.index(options.reference)
        ranks = None
        if options.method == "wilcoxon":
            release_freed_memory(run)
            ranks = _ranks(values, sums, codes, against, options.tie_correct, executor)
        release_freed_memory(run)
        tested = {name: groups.names.index(name) for name in groups.tested}
        tests = compare_groups(tested, against, sizes, sums.of_genes, genes, ranks)
        kind = "log" if is_normalised else counts.kind
        statistics, specific = self._ranked(groups.tested, tests, kind, values.names, run)
        if kind not in _WITH_RATIOS:
            line = f"{counts.holds}, so logfoldchanges holds the differences of the means"
            say(f"{line} (see `values`)")
        run.report(STAGE, 100, 100)

        of_counts = fingerprint_of_counts(sums.of_cells[:, TOTAL], sums.of_cells[:, GENES])
        record = MarkersRecord(
            params=self._params(counts, values.target_sum),
            n_cells=study.n_obs,
            made_from=Origin(key=counts.key, fingerprint=of_counts, of_totals=True),
            partition=partition_of(options.groupby, groups.of_cells, study.cell_names()),
            tested=groups.tested,
            **statistics,
        )
        return Found(record.entries(options.key_added), record.params, values.names, specific)

    def _ranked(
        self,
        groups: list[str],
        tests: Iterable[tuple[str, Comparison]],
        kind: Kind,
        genes: pd.Index,
        run: Run,
    ) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
        """The record's fields, and each group's table of specific genes.

        Each order is of all genes, since a specific one need not have one of the best scores.
        """
        options = self.options
        names = genes.to_numpy(object)
        n_kept = min(options.n_genes or len(genes), len(genes))
        tables = ScanpysTables(groups, genes, n_kept)
        specific = {}
        for group, test in tests:
            run.raise_if_stopped()
            columns = statistics_of(test, _effect_size(kind), names, options.corr_method)
            if options.pts:
                columns |= _inside_and_outside(test, kind)
            tables.put(group, columns, highest_score_first(test, options.rankby_abs)[:n_kept])

            order = most_specific_first(test, _scale(kind), options.rankby_abs)
            best = order[: self._n_listed].copy()  # a view would keep the whole order
            specific[group] = pd.DataFrame(
                {key: column[best] for key, column in columns.items()}, best
            )
        raised = [table["names"].where(table["scores"] > 0, "") for table in specific.values()]
        leading = np.array(raised, object)[:, :_MOST_SPECIFIC]
        return tables.fields() | {"specific": leading}, specific

    def _params(self, counts: FeatureMatrix, target_sum: float | None) -> RankingParams:
        params = RankingParams(
            **self.options.model_dump(include={"groupby", "reference", "method", "corr_method"}),
            use_raw=counts.name == "raw.X",
            layer=counts.key if counts.name.startswith("layers") else None,
            values=counts.kind,
        )
        if self.options.tie_correct and self.options.method == "wilcoxon":
            params = params.replacing(tie_correct=True)
        return params.replacing(target_sum=target_sum) if target_sum else params


def _warn_if_of_samples(study: Study, groupby: str) -> None:
    if groupby not in label_columns(study) and (samples := samples_behind(study, groupby)):
        warn(
            f"obs[{groupby!r}] goes with obs[{samples!r}], and a sample's cells are no replicates, "
            "so these p-values are far too small. To compare conditions, use `tl.compare`."
        )


def _groups(study: Study, options: MarkerOptions, n_genes: int) -> _Groups:
    column = f"obs[{options.groupby!r}]"
    values = study.column("obs", options.groupby)
    of_cells = groups_of(values)
    n_groups = len(of_cells.categories)
    if n_groups * n_genes > _MAX_SUMS or 2 * n_groups > max(len(of_cells), 100):
        raise InputError(
            f"{column} has {n_groups:,} values, too many for groups. "
            "Give `groupby` a coarser column."
        )
    if not isinstance(values.dtype, pd.CategoricalDtype):
        of_cells = of_cells.reorder_categories(natsorted(of_cells.categories))
    names = [str(name) for name in of_cells.categories]
    sizes = dict(zip(names, of_cells.value_counts(), strict=True))

    asked = names if options.groups == "all" else list(dict.fromkeys(options.groups))
    reference = None if options.reference == "rest" else options.reference
    for name in (*asked, reference):
        if name is not None and name not in sizes:
            raise InputError(f"No cell has {name!r} in {column}. {suggest(name, names)}")
    tested, too_small = [], []
    for name in asked:
        n_others = len(of_cells) - sizes[name] if reference is None else sizes[reference]
        if name == reference:
            continue
        if min(sizes[name], n_others) > 1:
            tested.append(name)
        else:
            too_small.append(repr(name))
    rule = "A test needs two cells on each side"
    if not tested:
        raise InputError(
            f"{rule}, and no group of {column} has that. Choose another `groupby` or `reference`."
        )
    if too_small:
        say(f"{rule}, so these groups of {column} are left out: {', '.join(too_small[:10])}")
    return _Groups(of_cells, names, tested)


def _ranks(
    values: TestedValues,
    sums: Sums,
    codes: np.ndarray,
    against: np.ndarray,
    with_ties: bool,
    executor: Executor,
) -> Ranks:
    genes = np.flatnonzero(values.is_tested)
    n_entries = sums.of_genes.pooled()[genes, N_CELLS].astype(np.int64)
    # Counts over their cell's total are in the order of their normalised logarithms.
    divisors = sums.of_cells[:, TOTAL] if values.target_sum else np.ones(len(codes), np.float32)
    return count_wins(values.rows, divisors, codes, against, genes, n_entries, with_ties, executor)


def _effect_size(kind: Kind) -> Callable[[Group, Group], np.ndarray]:
    """scanpy's formula is for logarithms. On others it gives NaN, infinity or the wrong sign."""
    if kind in LOG_BASES:
        return partial(fold_changes, log_base=LOG_BASES[kind])
    return log_ratios if kind in LIKELY_COUNTS else differences


def _scale(kind: Kind) -> Scale:
    if kind in LOG_BASES:
        return "logs"
    return "counts" if kind in LIKELY_COUNTS else "other"


def _inside_and_outside(test: Comparison, kind: Kind) -> dict[str, np.ndarray]:
    """As scanpy's `pts` and `pts_rest`."""
    columns: dict[str, np.ndarray] = {}
    for key, statistic in _side_statistics(kind).items():
        columns |= {key: statistic(test.group), f"{key}_rest": statistic(test.other)}
    return columns


def _side_statistics(kind: Kind) -> dict[str, Callable[[Group], np.ndarray]]:
    """Only in counts does a zero mean that a gene is absent. Elsewhere the means say more."""
    statistics: dict[str, Callable[[Group], np.ndarray]] = {}
    if kind not in ("intensities", "scaled"):
        statistics["pts"] = attrgetter("shares")
    if kind not in _WITH_RATIOS:
        statistics["means"] = attrgetter("means")
    return statistics
