"""Marker genes, in the slots of scanpy.tl.rank_genes_groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from natsort import natsorted

from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.estimate import Estimate, estimate_counts
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.memory import spill_above
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._io.saving.table import save_table
from scale_tsne._methods.counts.genes import median_total, normalised_blocks
from scale_tsne._methods.counts.markers import Group, compare_groups, fold_changes, ranked_tables
from scale_tsne._methods.counts.ranks import count_wins
from scale_tsne._methods.counts.sums import Summing, sum_counts
from scale_tsne._options.analysis import MarkerOptions, MarkerTableOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.step import Step
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.anndata.selection import raw_parts
from scale_tsne._study.features.count_matrix import Counts, find_counts, fingerprint_of_cells
from scale_tsne._study.maps import check_record_key
from scale_tsne._study.marker_tables import marker_table
from scale_tsne._study.records.kinds import RECIPE_KEY, MarkersRecord, Origin
from scale_tsne._study.records.migrations import step_of
from scale_tsne._study.records.origins import history_of_column
from scale_tsne._study.study import COMING, Changes, Study

STAGE = "markers"
_MAX_SUMS = 2**26  # groups times genes; the table then takes about 4 GB


def steps_of_a_job(options: MarkerTableOptions, maps: Sequence[MapOptions]) -> list[Step]:
    return [MarkClusters(options)]


def save_markers(target: Path, study: Study) -> None:
    """The table of those that were just found. If they are of several columns, its first says which."""
    entries = [entry for entry in study.entries.values() if step_of(entry) == "markers"]
    tables = {entry["params"]["groupby"]: marker_table(entry) for entry in entries}
    save_table(target, pd.concat(tables, names=["groupby"]).reset_index(0, drop=len(tables) == 1))


@dataclass(frozen=True)
class MarkClusters(Step):
    options: MarkerTableOptions
    follows_maps = False

    def check(self, study: Study) -> Changes:
        return Changes({path: value for step in self._each(study) for path, value in step.check(study).entries.items()})

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return self._each(study)[0].memory(study, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        made = [step.run(study, run) for step in self._each(study)]
        return Changes({path: value for changes in made for path, value in changes.entries.items()})

    def _each(self, study: Study) -> list["FindMarkers"]:
        columns = self.options.groupby or study.clusters or [name for name in ["leiden"] if study.has(f"obs/{name}")]
        if not columns:
            raise InputError("Marker genes need groups of cells. Add `tl.leiden`, or name a column with `groupby`.")
        common = self.options.model_dump(include={"method", "n_genes"})
        keys = ["rank_genes_groups", *(f"rank_genes_{name}" for name in columns[1:])]
        return [
            FindMarkers(MarkerOptions(groupby=a, key_added=b, pts=True, **common))
            for a, b in zip(columns, keys, strict=True)
        ]


@dataclass(frozen=True)
class FindMarkers(Step):
    options: MarkerOptions

    def check(self, study: Study) -> Changes:
        check_record_key(study, self.options.key_added, "markers", "names")
        self._is_normalised(counts := self._matrix(study))
        if not study.is_coming(f"obs/{self.options.groupby}"):
            _groups(study, self.options, counts.matrix.shape[1])
        return Changes({f"uns/{self.options.key_added}": COMING})

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return estimate_counts(study.n_obs, min(study.adata.n_vars, 2000), 0, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        options, counts, executor = self.options, self._matrix(study), Executor(run, STAGE)
        codes, names, tested = _groups(study, options, counts.matrix.shape[1])
        rows, sizes = counts.rows(run, STAGE), np.bincount(codes, minlength=len(names) + 1)
        target_sum = None
        if self._is_normalised(counts):
            target_sum = options.target_sum or counts.target_sum or _median_total(rows, counts.is_gene, executor)
        is_tested = counts.is_gene if target_sum else np.ones_like(counts.is_gene)
        how, span = Summing(is_tested, target_sum, bool(target_sum)), (10, 99 if options.method == "t-test" else 40)
        sums = sum_counts(rows, codes, len(sizes), how, executor, span)
        of_genes = sums.of_genes[:, is_tested]
        against = np.ones(len(sizes), bool)
        if options.reference != "rest":
            against = np.arange(len(sizes)) == names.index(options.reference)
        wins = None
        if options.method == "wilcoxon":
            wins = _wins(rows, codes, against, of_genes[:, :, 0].sum(axis=0), is_tested, target_sum, executor)
        tests = compare_groups({names[at]: at for at in tested}, against, sizes, of_genes, wins)
        folds = _fold_changes(counts, bool(target_sum), of_genes[:, :, 1].min() < 0)
        params = options.model_dump(include={"groupby", "reference", "method", "corr_method"})
        params |= {"use_raw": counts.name == "raw.X", "layer": counts.key if "layers" in counts.name else None}
        run.report(STAGE, 100, 100)
        history = history_of_column(study, options.groupby)
        record = MarkersRecord(
            step="markers",
            params=params | ({"target_sum": target_sum} if target_sum else {}),
            n_cells=study.n_obs,
            made_from=Origin(key=counts.key, fingerprint=fingerprint_of_cells(sums.of_cells), history=history),
            group_sizes=np.sort(sizes[:-1]),
            **ranked_tables(tests, folds, counts.var.index[is_tested], options),
        )
        return Changes(record.entries(options.key_added))

    def _matrix(self, study: Study) -> Counts:
        """The counts that our PCs came from, and otherwise scanpy's choice: .raw if there is one, or X."""
        options, has_raw = self.options, bool(raw_parts(study.adata))
        if options.use_raw and (options.layer or not has_raw):
            raise InputError("`use_raw=True` needs an object with .raw, and no `layer`. Leave it out.")
        if options.use_raw is not None or options.layer:
            return find_counts(study, "raw" if options.use_raw else options.layer)
        recipe = study.uns.get(RECIPE_KEY)
        counted = recipe.get("params", {}).get("layer") if isinstance(recipe, dict) else None
        return find_counts(study, counted if counted in layer_keys(study.adata) else "raw" if has_raw else None)

    def _is_normalised(self, counts: Counts) -> bool:
        """Whether the values are counts, to be normalised and logged."""
        normalize, values = self.options.normalize, counts.values
        if normalize is None and values.kind == "mixed":
            raise InputError(f"{counts.name} holds {values}. Make them alike, or say which with `normalize`.")
        if normalize is None:
            normalize = values.kind == "counts" or (values.kind == "normalised" and (values.total or 0) > 10)
            if normalize and values.has_fractions:
                say(f"{counts.name} holds {values}, so they are normalised and logged; `normalize=False` declines")
        if not normalize and self.options.target_sum:
            raise InputError(f"{counts.name} is not normalised again, so `target_sum` would do nothing. Leave it out.")
        return normalize


def _groups(study: Study, options: MarkerOptions, n_genes: int) -> tuple[np.ndarray, list[str], list[int]]:
    """Each cell's group, the groups' names, and those to test. Cells with none get the next number."""
    column, values = f"obs[{options.groupby!r}]", study.column("obs", options.groupby)
    groups = pd.Categorical(values).remove_unused_categories()
    if (count := len(groups.categories)) * n_genes > _MAX_SUMS or 2 * count > max(len(groups), 100):
        raise InputError(f"{column} has {count:,} values, too many for groups. Give `groupby` a coarser column.")
    if not isinstance(values.dtype, pd.CategoricalDtype):
        groups = groups.reorder_categories(natsorted(groups.categories))
    codes, names = np.where(groups.codes < 0, count, groups.codes), [str(name) for name in groups.categories]
    size = dict(zip(names, np.bincount(codes), strict=False))
    against = [] if options.reference == "rest" else [options.reference]
    wanted = [
        name for name in (names if options.groups == "all" else dict.fromkeys(options.groups)) if name not in against
    ]
    for name in [*wanted, *against]:
        if name not in size:
            raise InputError(f"No cell has {name!r} in {column}. {suggest(name, names)}")
    large = [name for name in wanted if min(size[name], size[against[0]] if against else len(codes) - size[name]) > 1]
    if not large:
        raise InputError(
            f"A test needs two cells on each side, and no group of {column} has that. Choose another `groupby` or "
            "`reference`."
        )
    if few := [repr(name) for name in wanted if name not in large]:
        say(f"A test needs two cells on each side, so these groups of {column} are left out: {', '.join(few[:10])}")
    return codes, names, [names.index(name) for name in large]


def _median_total(rows: Rows, is_gene: np.ndarray, executor: Executor) -> float:
    return median_total(sum_counts(rows, np.full(rows.shape[0], -1), 0, Summing(is_gene), executor, (0, 10)).of_cells)


def _wins(
    rows: Rows,
    codes: np.ndarray,
    against: np.ndarray,
    n_entries: np.ndarray,
    is_gene: np.ndarray,
    target_sum: float | None,
    executor: Executor,
) -> np.ndarray:
    spill_above(8 * int(n_entries.sum()), executor.run)
    genes, blocks = np.flatnonzero(is_gene), rows.blocks
    if target_sum:
        blocks = normalised_blocks(rows, is_gene, genes, np.arange(len(genes)), len(genes), target_sum)
    groups = [codes[a:b] for a, b in pairwise(rows.bounds)]
    return count_wins(blocks, groups, against, n_entries.astype(np.int64), executor)


def _fold_changes(counts: Counts, normalised: bool, signed: bool) -> Callable[[Group, Group], np.ndarray]:
    """scanpy's formula takes all values for logarithms. On others it gives NaN, infinity or the wrong sign."""
    kind = "logged" if normalised else counts.values.kind
    if kind == "logged" or (not signed and counts.values.largest < 30):
        return lambda group, other: fold_changes(group, other, np.e if normalised else counts.values.log_base)
    if not signed:
        return lambda group, other: np.log2((group.means + 1e-9) / (other.means + 1e-9))
    unit = np.log(2) if "arcsinh" in counts.study.uns else 1  # far from zero, arcsinh is a natural logarithm
    say(f"{counts.name} has negative values, which have no ratio, so logfoldchanges holds the differences of the means")
    return lambda group, other: (group.means - other.means) / unit
