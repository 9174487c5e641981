"""Raw counts to PCs, block by block, in scanpy's slots. The counts are never changed."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._counts.genes import Filters, Survey, normalised_blocks, survey_counts, variable_genes
from .._counts.pca import AXES, Saved, principal_axes, project, variances
from .._errors import InputError, suggest, warn
from .._matrix.containers import take_rows
from .._matrix.rows import Rows
from .._options.counts import MAX_GENES, QUALITY_COLUMNS, CountsOptions
from .._runtime.estimate import PROCESS, Estimate, estimate_counts
from .._runtime.executor import Executor
from .._runtime.memory import budget
from .._runtime.run import Run
from .._slots.batches import batch_codes
from .._slots.cell_filters import count_dropped, dropped_notes, make_filters, quality_columns, true_or_false
from .._slots.count_matrix import Counts, find_counts, pointer_to_counts
from .._slots.fingerprints import fingerprint
from .._slots.gene_names import gene_names
from .._slots.records.kinds import RECIPE_KEY, Origin, Recipe
from .._slots.records.origins import cells_chosen, correction_of, is_ours, our_records
from .._slots.study import COMING, Changes, Study, coming_matrix
from .._storage.checkpoint import digest
from .correction import Correct, retired
from .step import Step

STAGE = "counts"


def steps_from_counts(study: Study, options: CountsOptions, allowed: np.ndarray | None = None) -> list[Step]:
    """The PCs, and their correction. Some of the cells of a corrected study are corrected as it was."""
    notes: tuple[str, ...] = ()
    if options.correct == () and (latest := correction_of(study)):
        named = " and ".join(map(repr, latest.columns))
        if study.n_obs >= latest.n_cells and not options.drops_cells and allowed is None:
            notes = (f"The new PCs are not corrected. The earlier ones were, for {named}; `correct` does that again",)
        elif missing := set(latest.columns) - set(study.columns("obs")):
            raise InputError(
                f"The study was corrected for {min(missing)!r}, which obs no longer has. Name the batches with "
                "`correct`, or decline with `correct=False`."
            )
        else:
            among = make_filters(study, find_counts(study, options.layer), options, allowed).allowed
            columns = tuple(name for name in latest.columns if study.column("obs", name)[among].nunique() > 1)
            options = options.model_copy(update={"correct": columns})
            notes = (
                f"These cells are of a study that was corrected for {named}, so they are too; `correct=False` declines",
            )
            notes = notes if columns else (f"These cells are of one batch of {named}, so they need no correction",)
    return [MakePCs(options, allowed, notes), *([Correct(options.correct)] if options.correct else [])]


class _Plan(NamedTuple):
    counts: Counts
    filters: Filters
    batches: np.ndarray
    masked: np.ndarray | None
    """The genes, if they are given."""
    n_comps: int


@dataclass(frozen=True)
class MakePCs(Step):
    options: CountsOptions
    allowed: np.ndarray | None = None
    """A mask of cells that is no column of obs."""
    notes: tuple[str, ...] = ()

    def check(self, study: Study) -> Changes:
        plan = self._plan(study)
        columns = [f"obs/{name}" for name in QUALITY_COLUMNS[: 4 if plan.filters.is_mito.any() else 2]]
        paths = [*_free(study, columns), "varm/PCs", "uns/pca", f"uns/{RECIPE_KEY}"]
        batch_codes(study, self.options.correct or (), plan.filters.allowed)
        entries = dict.fromkeys(paths, COMING) | {"obsm/X_pca": coming_matrix(study.n_obs, plan.n_comps)}
        return Changes(entries, self.notes, use_rep="X_pca")

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n_genes = min(self.options.n_top_genes, study.adata.n_vars)
        return estimate_counts(study.n_obs, n_genes, min(self.options.n_comps, n_genes), threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        plan, options = self._plan(study), self.options
        rows = plan.counts.rows(run)
        survey = survey_counts(rows, plan.batches, plan.filters, Executor(run, STAGE), (0, 40))
        _remark_on(study, rows.name, survey)
        kept = None if survey.kept.all() else np.flatnonzero(survey.kept)
        if kept is not None:  # blocks of the remaining cells give the bits that filtering beforehand would give
            del rows
            rows = replace(plan.counts, matrix=take_rows(plan.counts.matrix, kept)).rows(run)
        target_sum = options.target_sum or float(np.median(survey.totals[survey.totals > 0]))
        result = _pca(rows, plan, survey, target_sum, options, run)
        run.report(STAGE, 100, 100)
        pcs, genes, names = result.pop("pcs"), result.pop("columns"), gene_names(plan.counts.var)
        params = options.model_dump(exclude_none=True, exclude={"correct"})
        params |= {"target_sum": target_sum, "n_top_genes": len(genes), "n_comps": pcs.shape[1]}
        params |= {"batch_key": " and ".join(options.batch_columns)} if options.batch_columns else {}
        filters = options.drops_cells or self.allowed is not None
        earlier = next((each for _, each in our_records(study, "pcs") if each.n_cells >= study.n_obs), None)
        history = (
            [*earlier.history, *earlier.methods[:-1], *cells_chosen(study.n_obs, earlier.n_cells)] if earlier else []
        )
        of_counts = fingerprint(
            np.column_stack([survey.totals, survey.n_genes])
        )  # the counts are not read again for it
        recipe = Recipe(
            step="pcs",
            params=params,
            n_cells=pcs.shape[0],
            made_from=Origin(key=options.layer or "X", fingerprint=of_counts, history=history),
            matrices=study.fingerprints_of({"X_pca": pcs}),
            genes=names[genes, 0],
            gene_names=names[genes],
            n_vars=len(names),
            variance=variances(pcs),
            dropped=count_dropped(study, survey.kept, options) if filters else None,
            **result,
        )
        notes = plan.counts.notes() + ([] if recipe.dropped is None else dropped_notes(recipe.dropped))
        if isinstance(earlier, Recipe) and earlier.dropped is not None and earlier.n_cells == study.n_obs:
            lost = (
                0 if recipe.dropped is None else recipe.dropped["dropped"].reindex(earlier.dropped.index, fill_value=0)
            )
            in_all = earlier.dropped.assign(dropped=earlier.dropped["dropped"] + lost)
            agrees = (in_all["cells"] - in_all["dropped"]).sum() == recipe.n_cells  # not if the samples were renamed
            recipe = recipe.replacing(methods=list(recipe.told()), dropped=in_all if agrees else recipe.dropped)
        columns = {f"obs/{name}": values for name, values in quality_columns(survey, plan.filters).items()}
        entries, foreign = _scanpys_slots(study, recipe, plan.counts, genes, columns)
        notes += [f"Kept the earlier {', '.join(foreign)}"] if foreign else []
        entries = retired(study) | recipe.entries(RECIPE_KEY, entries | {"obsm/X_pca": pcs})
        return Changes(entries, tuple(notes), kept, "X_pca")

    def _plan(self, study: Study) -> _Plan:
        options, counts, masked = self.options, find_counts(study, self.options.layer), None
        if options.mask:
            masked = _masked_genes(counts.var, options.mask)
            counts = counts.including(masked)
        filters = make_filters(study, counts, options, self.allowed)
        batches = batch_codes(study, () if options.mask else options.batch_columns, filters.allowed)
        if (n_batches := int(batches.max(initial=0)) + 1) * len(counts.var) > 2**28:
            raise InputError(f"{n_batches} batches are too many to pick genes in each. Name a coarser `batch_key`.")
        n_cells = int(filters.allowed.sum())
        n_genes = min(options.n_top_genes, int(counts.is_gene.sum())) if masked is None else len(masked)
        if n_cells < 2 or n_genes < 1:
            raise InputError(f"{counts.name} has {n_cells} cells and {n_genes} genes to use, too few for PCs.")
        return _Plan(counts, filters, batches, masked, min(options.n_comps, n_genes, n_cells - 1))


def _free(study: Study, paths: list[str]) -> list[str]:
    """The columns that may be written. Another tool's stay, since they may come from more genes."""
    return [path for path in paths if not study.has(path) or is_ours(study, path)]


def _scanpys_slots(
    study: Study, recipe: Recipe, counts: Counts, genes: np.ndarray, columns: dict[str, np.ndarray]
) -> tuple[dict[str, object], list[str]]:
    """The entries to write, and the names of the columns that stay."""
    places, n_vars = genes, study.adata.n_vars
    if counts.name == "raw.X":
        places = pd.Index(gene_names(study.var[[]])[:, 0]).get_indexer(recipe.genes)
    loadings = np.zeros((n_vars, recipe.loadings.shape[1]), np.float32)
    loadings[places[places >= 0]] = recipe.loadings[places >= 0]
    if "mask" not in recipe.params:
        columns = columns | {"var/highly_variable": np.isin(np.arange(n_vars), places)}
    entries: dict[str, object] = {path: columns[path] for path in _free(study, list(columns))}
    foreign = [f"{path[:3]}[{path[4:]!r}]" for path in sorted(columns.keys() - entries.keys())]
    params: dict[str, object] = {"zero_center": True, "use_highly_variable": "var/highly_variable" in entries}
    if mask := "highly_variable" if params["use_highly_variable"] else recipe.params.get("mask"):
        params["mask_var"] = mask
    pca = {"params": params, "variance": recipe.variance, "variance_ratio": recipe.variance_ratio}
    return entries | {"varm/PCs": loadings, "uns/pca": pca}, foreign


def _pca(rows: Rows, plan: _Plan, survey: Survey, target_sum: float, options: CountsOptions, run: Run) -> dict:
    # The filters enter by their effect, so that checkpoints from before there were any still match.
    origin = options.model_dump(include={"layer", "target_sum", "n_top_genes", "mask", "scale", "n_comps"}) | {
        "counts": [*plan.counts.matrix.shape, survey.digest],
        "batches": digest(plan.batches),
        "batch_key": None if options.mask else ", ".join(options.batch_columns) or None,
        "genes in the mask": None if plan.masked is None else digest(plan.masked),
        "dropped cells": None if survey.kept.all() else digest(survey.kept),
    }
    if (result := run.checkpoint.load("pcs", origin)) is not None:
        return result
    genes, executor, saved = plan.masked, Executor(run, STAGE), Saved(run.checkpoint, origin)
    if genes is None:
        sizes = np.bincount(plan.batches[survey.kept], minlength=len(survey.sums))
        batched = bool(options.batch_columns)
        genes = variable_genes(survey, sizes, plan.counts.is_gene, target_sum, options.n_top_genes, batched)
    blocks, middle = normalised_blocks(rows, genes, np.arange(len(genes)), len(genes), target_sum), 40
    if not saved.has(AXES) and _fits(
        8 * int(survey.n_entries[genes].sum()), run
    ):  # keeping the genes saves the third read
        blocks, middle = executor.keep(blocks, (40, 70), "normalising"), 70
    n_comps = min(plan.n_comps, len(genes), rows.shape[0] - 1)
    axes, shares = principal_axes(
        blocks, rows.bounds, len(genes), n_comps, options.scale, executor, (middle, 85), saved
    )
    pcs = project(blocks, rows.bounds, axes, executor, (85, 99), saved)
    result = {"pcs": pcs, "columns": genes, "variance_ratio": shares, **vars(axes)}
    if isinstance(pcs, np.ndarray):  # spilled PCs are too many for one file, so their pieces stay
        run.checkpoint.save("pcs", origin, result)
    if run.checkpoint.has("pcs"):
        run.checkpoint.discard("counts")
    return result


def _masked_genes(var: pd.DataFrame, key: str) -> np.ndarray:
    if key not in var.columns:
        raise InputError(f"var has no column {key!r}. {suggest(key, var.columns)}")
    genes = np.flatnonzero(true_or_false(var[key], f"var[{key!r}]"))
    if not 0 < len(genes) <= MAX_GENES:
        raise InputError(f"var[{key!r}] marks {len(genes)} genes. Mark between 1 and {MAX_GENES}.")
    return genes


def _remark_on(study: Study, name: str, survey: Survey) -> None:
    if len(survey.totals) < 2:
        raise InputError(f"The filters leave {len(survey.totals)} cells. Lower `min_genes`, or raise `max_mito`.")
    if not survey.totals.any():
        raise InputError(f"{name} holds only zeros, not raw counts. {pointer_to_counts(study)}")
    if n_empty := np.count_nonzero(survey.totals == 0):
        warn(f"{n_empty} cells have no counts in {name}, and so share one place. Drop them with `min_genes=1`.")
    if not survey.whole_numbers:
        warn(f"{name} has fractions, and is normalised as if it held raw counts. {pointer_to_counts(study)}")


def _fits(size: int, run: Run) -> bool:
    if run.client is None:
        return size <= (budget(run) - PROCESS) // 8
    workers = run.client.scheduler_info(n_workers=-1)["workers"].values()
    return size <= sum(worker["memory_limit"] or 0 for worker in workers) // 8
