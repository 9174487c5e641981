"""Marker genes, in the slots of scanpy.tl.rank_genes_groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from natsort import natsorted

from .._counts.markers import Reading, Sums, sum_groups, welch
from .._errors import InputError, suggest, warn
from .._matrix.containers import corner
from .._matrix.rows import as_rows
from .._options.analysis import MarkerOptions
from .._runtime.executor import Executor
from .._runtime.run import Run
from .._slots.count_matrix import Counts, find_counts
from .._slots.parts import layer_keys
from .._slots.records.kinds import RECIPE_KEY, MarkersRecord
from .._slots.records.origins import in_memory
from .._slots.results import check_record_key
from .._slots.selection import raw_parts
from .._slots.study import COMING, Changes, Study
from .step import Step

STAGE = "markers"
_MAX_SUMS = 2**26  # groups times genes; the table then takes about 4 GB
_LARGEST_LOG = 30


@dataclass(frozen=True)
class FindMarkers(Step):
    options: MarkerOptions

    def check(self, study: Study) -> Changes:
        check_record_key(study, self.options.key_added, "markers", "names")
        find_counts(study, _layer_to_test(study, self.options))
        study.column("obs", self.options.groupby)
        return Changes({f"uns/{self.options.key_added}": COMING})

    def run(self, study: Study, run: Run) -> Changes:
        return Changes(_find_markers(study, self.options, run))


def _find_markers(study: Study, options: MarkerOptions, run: Run) -> dict[str, object]:
    layer = _layer_to_test(study, options)
    counts = find_counts(study, layer)
    reading = _how_to_read(study, counts, options)
    codes, names = _groups(study, options.groupby, counts.matrix.shape[1])
    sizes = np.bincount(codes, minlength=len(names) + 1)
    tested = _groups_to_test(names, sizes, options)

    normalised = reading.target_sum is not None
    rows = counts.rows(run, STAGE) if normalised else as_rows(counts.matrix, counts.name, run, STAGE)
    columns = counts.is_gene if normalised else slice(None)
    sums = sum_groups(rows, codes, len(sizes), reading, Executor(run, STAGE))[:, :, columns]
    total, pairs = sums.sum(axis=1), {}
    for group in tested:
        if options.reference == "rest":
            other = Sums(study.n_obs - sizes[group], *(total - sums[:, group]))
        else:
            reference = names.index(options.reference)
            other = Sums(sizes[reference], *sums[:, reference])
        pairs[names[group]] = Sums(sizes[group], *sums[:, group]), other

    base = np.e if normalised else in_memory(study.uns.get("log1p", {})).get("base") or np.e
    result = _tables(pairs, counts.var.index[columns], base, options)
    from_raw = counts.name == "raw.X"
    params = options.model_dump(include={"groupby", "reference", "method", "corr_method"})
    params |= {"use_raw": from_raw, "layer": layer if layer in layer_keys(study.adata) else None}
    params |= {"target_sum": reading.target_sum} if normalised else {}
    run.report(STAGE, 100, 100)
    record = MarkersRecord(
        step="markers", params=params, n_cells=study.n_obs, group_sizes=np.sort(sizes[:-1]), **result
    )
    return record.entries(options.key_added)


def _layer_to_test(study: Study, options: MarkerOptions) -> str | None:
    """The counts that our PCs came from, and otherwise scanpy's choice: .raw if there is one, or X."""
    has_raw = bool(raw_parts(study.adata))
    if options.use_raw and (options.layer or not has_raw):
        raise InputError("`use_raw=True` needs an object with .raw, and no `layer`. Leave it out.")
    if options.use_raw is not None or options.layer:
        return "raw" if options.use_raw else options.layer
    if (counted := _recipe(study).get("layer")) in layer_keys(study.adata):
        return str(counted)
    return "raw" if has_raw else None


def _recipe(study: Study) -> dict:
    return study.uns.get(RECIPE_KEY, {}).get("params", {})


def _how_to_read(study: Study, counts: Counts, options: MarkerOptions) -> Reading:
    """Only whole numbers are taken for counts, so that nothing is normalised twice."""
    normalize = options.normalize
    if normalize is None:
        values = sp.csr_array(corner(counts.matrix), dtype=np.float64).data
        values = values[np.isfinite(values)]
        normalize = not ((values < 0) | (values % 1 > 0)).any()
        if not normalize and values.max() > _LARGEST_LOG and values.min() >= 0:
            warn(
                f"{counts.name} has fractions, so it is tested as it is, but its values are too large for logarithms. "
                "If they are counts, pass `normalize=True`."
            )
    if not normalize and options.target_sum:
        raise InputError(f"{counts.name} is not normalised again, so `target_sum` would do nothing. Leave it out.")
    target_sum = options.target_sum or float(_recipe(study).get("target_sum", 10_000))
    return Reading(target_sum if normalize else None, options.normalize is None)


def _groups(study: Study, column: str, n_genes: int) -> tuple[np.ndarray, list[str]]:
    """Each cell's group, and the groups' names. Cells with none get the next number, and count among the rest."""
    values = study.column("obs", column)
    groups = pd.Categorical(values).remove_unused_categories()
    if (count := len(groups.categories)) * n_genes > _MAX_SUMS or 2 * count > max(len(groups), 100):
        raise InputError(f"obs[{column!r}] has {count:,} values, too many for groups. Give `groupby` a coarser column.")
    if not isinstance(values.dtype, pd.CategoricalDtype):
        groups = groups.reorder_categories(natsorted(groups.categories))
    return np.where(groups.codes < 0, count, groups.codes), [str(name) for name in groups.categories]


def _groups_to_test(names: list[str], sizes: np.ndarray, options: MarkerOptions) -> list[int]:
    wanted = names if options.groups == "all" else list(dict.fromkeys(options.groups))
    against = [] if options.reference == "rest" else [options.reference]
    for name in [*wanted, *against]:
        if name not in names:
            raise InputError(f"No cell has {name!r} in obs[{options.groupby!r}]. {suggest(name, names)}")
    size = dict(zip(names, sizes, strict=False))
    wanted = [name for name in wanted if name not in against]
    large = [name for name in wanted if min(size[name], size[against[0]] if against else sizes.sum() - size[name]) > 1]
    if not large:
        raise InputError(
            f"A test needs two cells on each side, and no group of obs[{options.groupby!r}] has that. "
            "Choose another `groupby` or `reference`."
        )
    if len(large) < len(wanted):
        few = ", ".join([repr(name) for name in wanted if name not in large][:10])
        warn(f"A test needs two cells on each side, so these groups of obs[{options.groupby!r}] are left out: {few}.")
    return [names.index(name) for name in large]


def _tables(pairs: dict[str, tuple[Sums, Sums]], genes: pd.Index, base: float, options: MarkerOptions) -> dict:
    """For each statistic a record array, with a field for each group and its best genes first."""
    ranked: dict[str, list[np.ndarray]] = {}
    for group, other in pairs.values():
        test = {"names": genes.to_numpy(object), **welch(group, other, base, options.corr_method)}
        order = np.argsort(-(np.abs(test["scores"]) if options.rankby_abs else test["scores"]), kind="stable")
        for statistic, values in test.items():
            ranked.setdefault(statistic, []).append(values[order[: options.n_genes]])
    tables: dict = {
        statistic: np.rec.fromarrays(columns, dtype=[(name, columns[0].dtype) for name in pairs])
        for statistic, columns in ranked.items()
    }
    for side, key in enumerate(("pts", "pts_rest") if options.pts else ()):
        tables[key] = pd.DataFrame({name: pair[side].present / pair[side].cells for name, pair in pairs.items()}, genes)
    return tables
