"""Raw counts to PCs, block by block, in scanpy's slots. The counts are never changed."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import take_rows
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.estimate import PROCESS, Estimate, estimate_counts
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._methods.counts.genes import (
    Filters,
    median_total,
    normalised_blocks,
    variable_genes,
)
from scale_tsne._methods.counts.pca import AXES, Saved, principal_axes, project, variances
from scale_tsne._methods.counts.sums import TOTAL, Summing, Sums, sum_counts
from scale_tsne._options.counts import MAX_GENES, CountsOptions
from scale_tsne._steps.correction import Correct, retired
from scale_tsne._steps.step import Say, Step
from scale_tsne._study.batches import batch_codes
from scale_tsne._study.features.count_matrix import Counts, fingerprint_of_cells, raw_counts
from scale_tsne._study.features.gene_names import gene_names
from scale_tsne._study.records.kinds import RECIPE_KEY, Origin, Recipe
from scale_tsne._study.records.origins import correction_of, graph_signature
from scale_tsne._study.study import Changes, Study

from .cell_filters import (
    allowed_cells,
    check_totals,
    count_dropped,
    dropped_notes,
    mitochondrial_genes,
    quality_columns,
    true_or_false,
)
from .scanpy_slots import coming_pca, scanpys_slots, with_earlier_filters

STAGE = "counts"
_NEWER = {"default total": "median"}  # in the origin of a checkpoint from 0.3 on


def steps_from_counts(study: Study, options: CountsOptions, allowed: np.ndarray | None = None) -> list[Step]:
    """The PCs, and their correction. Some of the cells of a corrected study are corrected as it was."""
    said: list[Step] = []
    if options.correct == () and (latest := correction_of(study)):
        named = " and ".join(map(repr, latest.columns))
        if study.n_obs >= latest.n_cells and not options.drops_cells and allowed is None:
            said = [Say(f"The new PCs are not corrected. The earlier ones were, for {named}; `correct` does so again")]
        elif missing := set(latest.columns) - set(study.columns("obs")):
            raise InputError(
                f"The study was corrected for {min(missing)!r}, which obs no longer has. Name the batches with "
                "`correct`, or decline with `correct=False`."
            )
        else:
            among = allowed_cells(study, options, allowed)
            columns = tuple(name for name in latest.columns if study.column("obs", name)[among].nunique() > 1)
            options = options.model_copy(update={"correct": columns})
            fate = "and so are they; `correct=False` declines" if columns else "but are of one batch, so they are not"
            said = [Say(f"These cells are of a study that was corrected for {named}, {fate}")]
    return [*said, MakePCs(options, allowed), *([Correct(options.correct)] if options.correct else [])]


class _Plan(NamedTuple):
    counts: Counts
    is_mito: np.ndarray
    allowed: np.ndarray
    batches: np.ndarray
    masked: np.ndarray | None
    """The genes, if they are given."""
    n_comps: int


@dataclass(frozen=True)
class MakePCs(Step):
    options: CountsOptions
    allowed: np.ndarray | None = None
    """A mask of cells that is no column of obs."""

    def check(self, study: Study) -> Changes:
        plan = self._plan(study)
        batch_codes(study, self.options.correct or (), plan.allowed)
        return Changes(coming_pca(study, plan.n_comps, bool(plan.is_mito.any())), use_rep="X_pca")

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n_genes = min(self.options.n_top_genes, study.adata.n_vars)
        return estimate_counts(study.n_obs, n_genes, min(self.options.n_comps, n_genes), threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        plan, options = self._plan(study), _as_checkpointed(self.options, run)
        counts, filters = plan.counts, Filters(options.min_genes, options.min_counts, options.max_mito)
        rows = counts.rows(run)
        sums = _sum_batches(rows, plan, filters, run)
        stays = plan.allowed & filters.passes(sums.of_cells)
        kept, of_cells = None if stays.all() else np.flatnonzero(stays), sums.of_cells[stays]
        check_totals(rows.name, of_cells[:, TOTAL])
        if kept is not None:  # blocks of the remaining cells give the bits that filtering beforehand would give
            del rows
            rows = replace(counts, matrix=take_rows(counts.matrix, kept)).rows(run)
        target_sum = options.target_sum or median_total(of_cells)
        pca = _pca(rows, plan, sums, stays, target_sum, options, run)
        run.report(STAGE, 100, 100)

        recipe = _recipe(study, counts, pca, sums._replace(of_cells=of_cells), target_sum, options)
        if options.drops_cells or self.allowed is not None:
            recipe = recipe.replacing(dropped=(dropped := count_dropped(study, stays, options)))
            for line in dropped_notes(dropped, filters, sums.of_cells[plan.allowed]):
                say(line)
        columns = quality_columns(of_cells, bool(plan.is_mito.any()))
        entries = scanpys_slots(study, recipe, counts, pca["columns"], columns) | {"obsm/X_pca": pca["pcs"]}
        entries = with_earlier_filters(study, recipe).entries(RECIPE_KEY, entries)
        return Changes(retired(study) | entries, kept, "X_pca")

    def _plan(self, study: Study) -> _Plan:
        options, counts, masked = self.options, raw_counts(study, self.options.layer), None
        if options.mask:
            masked = _masked_genes(counts.var, options.mask)
            counts = counts.including(masked)
        if counts.key != (options.layer or "X").removesuffix(".X"):
            say(f"X holds no raw counts, so those in {counts.name} are used")
        if counts.values.has_fractions and counts.values.largest:
            say(f"{counts.name} has fractions, and is taken for counts, as those of SoupX or alevin are")
        for line in counts.notes():
            say(line)
        allowed = allowed_cells(study, options, self.allowed)
        batches = batch_codes(study, () if options.mask else options.batch_columns, allowed)
        if (n_batches := int(batches.max(initial=0)) + 1) * len(counts.var) > 2**28:
            raise InputError(f"{n_batches} batches are too many to pick genes in each. Name a coarser `batch_key`.")
        n_cells = int(allowed.sum())
        n_genes = min(options.n_top_genes, int(counts.is_gene.sum())) if masked is None else len(masked)
        if n_cells < 2 or n_genes < 1:
            raise InputError(f"{counts.name} has {n_cells} cells and {n_genes} genes to use, too few for PCs.")
        n_comps = min(options.n_comps, n_genes, n_cells - 1)
        return _Plan(counts, mitochondrial_genes(counts, options), allowed, batches, masked, n_comps)


def _as_checkpointed(options: CountsOptions, run: Run) -> CountsOptions:
    """A run that began when 10,000 was the default total continues with that."""
    then = run.checkpoint.origin("pcs", "counts")
    adopts = then and options.target_sum is None and not then.keys() >= _NEWER.keys()
    return options.model_copy(update={"target_sum": then["target_sum"]}) if then and adopts else options


def _sum_batches(rows: Rows, plan: _Plan, filters: Filters, run: Run) -> Sums:
    kinds = plan.counts.is_gene + plan.is_mito.astype(np.uint8)
    how = Summing(kinds, passes=filters.passes, hashed=bool(run.checkpoint.folder))
    batches = np.where(plan.allowed, plan.batches, -1)
    return sum_counts(rows, batches, int(plan.batches.max()) + 1, how, Executor(run, STAGE), (0, 40))


def _pca(
    rows: Rows, plan: _Plan, sums: Sums, stays: np.ndarray, target_sum: float, options: CountsOptions, run: Run
) -> dict:
    """The PCs, their genes' `columns`, and their axes, under the names that checkpoints have."""
    # The filters enter by their effect, so that checkpoints from before there were any still match.
    origin = options.model_dump(include={"layer", "target_sum", "n_top_genes", "mask", "scale", "n_comps"}) | {
        "counts": [*plan.counts.matrix.shape, sums.digest],
        "batches": digest(plan.batches),
        "batch_key": None if options.mask else ", ".join(options.batch_columns) or None,
        "genes in the mask": None if plan.masked is None else digest(plan.masked),
        "dropped cells": None if stays.all() else digest(stays),
    }
    if (run.checkpoint.origin("pcs", "counts") or _NEWER).keys() >= _NEWER.keys():
        origin |= _NEWER
    if (found := run.checkpoint.load("pcs", origin)) is not None:
        return found
    genes, executor, saved = plan.masked, Executor(run, STAGE), Saved(run.checkpoint, origin)
    if genes is None:
        sizes = np.bincount(plan.batches[stays], minlength=len(sums.of_genes))
        batched = bool(options.batch_columns)
        genes = variable_genes(sums.of_genes, sizes, plan.counts.is_gene, target_sum, options.n_top_genes, batched)
    blocks = normalised_blocks(rows, plan.counts.is_gene, genes, np.arange(len(genes)), len(genes), target_sum)
    middle = 40  # on the progress bar
    if not saved.has(AXES) and _fits(8 * int(sums.of_genes[:, genes, 0].sum()), run):  # this saves the third read
        blocks, middle = executor.keep(blocks, (40, 70), "normalising"), 70
    n_comps = min(plan.n_comps, len(genes), rows.shape[0] - 1)
    axes, shares = principal_axes(
        blocks, rows.bounds, len(genes), n_comps, options.scale, executor, (middle, 85), saved
    )
    pcs = project(blocks, rows.bounds, axes, executor, (85, 99), saved)
    result: dict = {"pcs": pcs, "columns": genes, "variance_ratio": shares, **vars(axes)}
    if isinstance(pcs, np.ndarray):  # spilled PCs are too many for one file, so their pieces stay
        run.checkpoint.save("pcs", origin, result)
    if run.checkpoint.has("pcs"):
        run.checkpoint.discard("counts")
    return result


def _recipe(study: Study, counts: Counts, pca: dict, sums: Sums, target_sum: float, options: CountsOptions) -> Recipe:
    """`sums` are of the cells that stay."""
    pcs, genes, names = pca["pcs"], pca["columns"], gene_names(counts.var)
    params = options.model_dump(exclude_none=True, exclude={"correct"})
    params |= {"target_sum": target_sum, "n_top_genes": len(genes), "n_comps": pcs.shape[1]}
    params |= {"batch_key": " and ".join(options.batch_columns)} if options.batch_columns else {}
    shares = sums.of_genes[:, counts.is_gene, 1].sum(axis=0) / np.count_nonzero(sums.of_cells[:, TOTAL])
    return Recipe(
        step="pcs",
        params=params | ({} if counts.key == "X" else {"layer": counts.key}),
        n_cells=pcs.shape[0],
        made_from=Origin(key=counts.key, fingerprint=fingerprint_of_cells(sums.of_cells)),
        matrices=study.fingerprints_of({"X_pca": pcs}),
        older_graph=graph_signature(study),
        genes=names[genes, 0],
        gene_names=names[genes],
        n_vars=len(names),
        all_genes=names[counts.is_gene],
        shares=shares.astype(np.float32),
        variance=variances(pcs),
        **{name: pca[name] for name in ("means", "scales", "loadings", "variance_ratio")},
    )


def _masked_genes(var: pd.DataFrame, key: str) -> np.ndarray:
    if key not in var.columns:
        raise InputError(f"var has no column {key!r}. {suggest(key, var.columns)}")
    genes = np.flatnonzero(true_or_false(var[key], f"var[{key!r}]"))
    if not 0 < len(genes) <= MAX_GENES:
        raise InputError(f"var[{key!r}] marks {len(genes)} genes. Mark between 1 and {MAX_GENES}.")
    return genes


def _fits(size: int, run: Run) -> bool:
    if run.client is None:
        return size <= (budget(run) - PROCESS) // 8
    workers = run.client.scheduler_info(n_workers=-1)["workers"].values()
    return size <= sum(worker["memory_limit"] or 0 for worker in workers) // 8
