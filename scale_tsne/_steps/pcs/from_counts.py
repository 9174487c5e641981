"""Raw counts to PCs, block by block, in scanpy's slots. The counts are never changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import take_rows
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.matrix.unpacking import unpack
from scale_tsne._engine.runtime.estimate import PROCESS, Estimate, estimate_counts
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._engine.storage.migrations import (
    default_flavor,
    default_total,
    kept_empty_cells,
    pca_origin_marks,
)
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._methods.counts.balance import balance_for
from scale_tsne._methods.counts.gene_sums import GeneSums, estimate_gene_sums
from scale_tsne._methods.counts.genes import (
    median_total,
    normalised_blocks,
    variable_genes,
)
from scale_tsne._methods.counts.pca import (
    AXES,
    FindAxes,
    Saved,
    Span,
    plain_axes,
    principal_axes,
    to_pcs,
    variances,
)
from scale_tsne._methods.counts.sums import (
    GENES,
    N_CELLS,
    SUM,
    TOTAL,
    Summing,
    Sums,
    estimate_summing,
)
from scale_tsne._options.counts import MAX_GENES, CountsOptions
from scale_tsne._steps.correction import retire_correction
from scale_tsne._steps.step import AlsoWrites, Step
from scale_tsne._steps.values import sum_and_learn
from scale_tsne._study.batches import batch_codes, batches_of
from scale_tsne._study.current import older_graph
from scale_tsne._study.features.gene_names import gene_names
from scale_tsne._study.features.matrix import FeatureMatrix, key_of
from scale_tsne._study.features.places import raw_counts
from scale_tsne._study.features.totals import has_lost_genes
from scale_tsne._study.fingerprints import fingerprint_of_counts
from scale_tsne._study.records.model import RECIPE_KEY, Origin
from scale_tsne._study.study import Changes, Defaults, Entries, Study

from .cell_filters import (
    allowed_cells,
    check_totals,
    count_dropped,
    dropped_notes,
    mitochondrial_genes,
    quality_columns,
    true_or_false,
)
from .recipe import INHERITED, Recipe, RecipeParams, with_earlier_filters
from .scanpy_slots import scanpys_paths, scanpys_slots
from .screening import FixedRules, Screening, fixed_rules, warn_of_samples

STAGE = "counts"
_MAX_SUMS = 2**28  # batches times genes
_BYTES_AN_ENTRY = 8
_SHARE_OF_MEMORY = 1 / 8  # that the variable genes may take between two passes


class _Selection(NamedTuple):
    """What the options choose, before any pass over the counts."""

    counts: FeatureMatrix
    is_mito: np.ndarray
    allowed: np.ndarray
    batches: np.ndarray
    masked_genes: np.ndarray | None
    n_comps: int


@dataclass(frozen=True)
class MakePCs(Step):
    section = "counts"

    options: CountsOptions
    allowed: np.ndarray | None = None
    """A mask of cells that is no column of obs."""
    sift: Callable[[Study, np.ndarray, Run], tuple[np.ndarray, Entries]] | None = None
    """Of the cells that pass the filters, it gives those that stay, and entries of its own."""

    def check(self, study: Study) -> AlsoWrites:
        chosen = self._select(study)
        batch_codes(study, self.options.correct or (), chosen.allowed)
        paths = [f"uns/{RECIPE_KEY}", *scanpys_paths(study, has_mito=bool(chosen.is_mito.any()))]
        return AlsoWrites(paths, {"X_pca": chosen.n_comps}, _defaults(chosen.counts))

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n_genes = min(self.options.n_top_genes, study.adata.n_vars)
        n_comps = min(self.options.n_comps, n_genes)
        matrix = self.unpacks(study).matrix
        n_batches = self._n_batches(study)
        summing = estimate_summing(matrix, n_batches, threads, workers)
        pca = estimate_counts(study.n_obs, n_genes, n_comps, threads, workers)
        return summing.then(pca) + estimate_gene_sums(n_batches, matrix.shape[1])

    def memory_of_sums(self, study: Study) -> Estimate:
        return estimate_gene_sums(self._n_batches(study), len(self.unpacks(study).var))

    def _n_batches(self, study: Study) -> int:
        return batches_of(study, () if self.options.mask else self.options.batch_columns).size

    def unpacks(self, study: Study) -> FeatureMatrix:
        return raw_counts(study, self.options.layer)

    def run(self, study: Study, run: Run) -> Changes:
        chosen = self._select(study)
        counts = chosen.counts
        options = _with_defaults(self.options, _saved_origin(run))
        rules = fixed_rules(counts, options)

        start = unpack(counts.matrix, Executor(run, STAGE), until=30)
        rows = counts.rows(run)
        sums = _sum_batches(rows, chosen, rules, run, (start, 40))
        has_mito = bool(chosen.is_mito.any())
        screening = Screening(counts, options, rules, sums.of_cells, chosen.allowed, has_mito)
        passing, quality, failing = screening.run(rows, Executor(run, STAGE))
        stays = passing
        sifted: Entries = {}
        if self.sift and passing.any():
            stays, sifted = self.sift(study, passing, run)
        kept = None if stays.all() else np.flatnonzero(stays)
        of_cells = sums.of_cells[stays]
        check_totals(rows.name, sums.of_cells[:, TOTAL], stays, quality)
        if kept is not None:  # new blocks give the bits that filtering beforehand would give
            del rows
            rows = replace(counts, matrix=take_rows(counts.matrix, kept)).rows(run)
        if np.any(chosen.allowed & rules.passes(sums.of_cells) & ~stays):  # these were summed too
            left = chosen._replace(allowed=chosen.allowed[stays], batches=chosen.batches[stays])
            sums = sums._replace(of_genes=GeneSums(0, 0, None))  # they go before the new ones come
            sums = sums._replace(of_genes=_sum_batches(rows, left, rules, run, (40, 40)).of_genes)
        target_sum = options.target_sum or median_total(of_cells)
        pca = _pca(rows, chosen, sums, stays, target_sum, options, run)
        run.report(STAGE, 100, 100)

        recipe = _recipe(counts, pca, sums._replace(of_cells=of_cells), target_sum, options)
        recipe = recipe.replacing(qc=quality)
        if options.drops_cells or self.allowed is not None or not passing.all():
            dropped = count_dropped(study, passing, options)
            recipe = recipe.replacing(dropped=dropped)
            for line in dropped_notes(dropped, quality, failing):
                say(line)
        warn_of_samples(quality)
        columns = quality_columns(of_cells, has_mito)
        entries = scanpys_slots(study, recipe, counts, pca["columns"], columns)
        entries["obsm/X_pca"] = pca["pcs"]
        entries = with_earlier_filters(study, recipe).entries(RECIPE_KEY, entries)
        return Changes(retire_correction(study) | sifted | entries, kept, _defaults(counts))

    def _select(self, study: Study) -> _Selection:
        options = self.options
        counts = raw_counts(study, options.layer)
        masked_genes = None
        if options.mask:
            masked_genes = _masked_genes(counts.var, options.mask)
            counts = counts.including(masked_genes)
        _remark_on(counts, options.layer)

        allowed = allowed_cells(study, options, self.allowed)
        batches = batch_codes(study, () if options.mask else options.batch_columns, allowed)
        n_batches = int(batches.max(initial=0)) + 1
        if n_batches * len(counts.var) > _MAX_SUMS:
            raise InputError(
                f"{n_batches} batches are too many to pick genes in each. "
                "Name a coarser `batch_key`."
            )
        n_cells = int(allowed.sum())
        if masked_genes is None:
            n_genes = min(options.n_top_genes, int(counts.is_gene.sum()))
        else:
            n_genes = len(masked_genes)
        if n_cells < 2 or n_genes < 1:
            raise InputError(
                f"{counts.name} has {n_cells} cells and {n_genes} genes to use, too few for PCs."
            )
        n_comps = min(options.n_comps, n_genes, n_cells - 1)
        is_mito = mitochondrial_genes(counts, options)
        return _Selection(counts, is_mito, allowed, batches, masked_genes, n_comps)


def _defaults(counts: FeatureMatrix) -> Defaults:
    return Defaults(use_rep="X_pca", features=counts.key, kind="counts")


def _remark_on(counts: FeatureMatrix, layer: str | None) -> None:
    if counts.key != key_of(counts.study, layer):
        say(f"X holds no raw counts, so those in {counts.name} are used")
    if counts.expected_kind == "normalised":
        say(f"{counts.holds}, so obs['total_counts'] does not tell the cells' depth")
    elif counts.expected_kind == "unsure":
        say(f"{counts.name} has fractions, and is taken for counts, as those of SoupX are")
    if has_lost_genes(counts):
        say("Genes were dropped since the last PCs. From here on, a cell's total is of the others")
    for line in counts.notes():
        say(line)


def _masked_genes(var: pd.DataFrame, key: str) -> np.ndarray:
    if key not in var.columns:
        raise InputError(f"var has no column {key!r}. {suggest(key, var.columns)}")
    genes = np.flatnonzero(true_or_false(var[key], f"var[{key!r}]"))
    if not 0 < len(genes) <= MAX_GENES:
        raise InputError(f"var[{key!r}] marks {len(genes)} genes. Mark between 1 and {MAX_GENES}.")
    return genes


def _sum_batches(rows: Rows, chosen: _Selection, rules: FixedRules, run: Run, span: Span) -> Sums:
    kinds = chosen.counts.is_gene + chosen.is_mito.astype(np.uint8)
    how = Summing(kinds, passes=rules.passes, hashed=bool(run.checkpoint.folder))
    batches = np.where(chosen.allowed, chosen.batches, -1)
    n_batches = int(chosen.batches.max()) + 1
    executor = Executor(run, STAGE)
    return sum_and_learn(chosen.counts, rows, batches, n_batches, how, executor, span)


def _pca(
    rows: Rows,
    chosen: _Selection,
    sums: Sums,
    stays: np.ndarray,
    target_sum: float,
    options: CountsOptions,
    run: Run,
) -> dict[str, Any]:
    """The PCs, their genes' `columns`, and their axes, under the names that checkpoints have."""
    origin = _checkpoint_origin(chosen, sums, stays, options) | pca_origin_marks(_saved_origin(run))
    found = run.checkpoint.load("pcs", origin)
    if found is not None:
        return found
    is_gene = chosen.counts.is_gene
    genes = chosen.masked_genes
    if genes is None:
        sizes = np.bincount(chosen.batches[stays], minlength=len(sums.of_genes))
        is_batched = bool(options.batch_columns)
        genes = variable_genes(
            sums.of_genes, sizes, is_gene, target_sum, options.n_top_genes, is_batched
        )
    blocks = normalised_blocks(rows, is_gene, genes, np.arange(len(genes)), len(genes), target_sum)

    executor = Executor(run, STAGE)
    saved = Saved(run.checkpoint, origin)
    progress = 40  # in percent
    of_all_cells = sums.of_genes.pooled()
    n_entries = int(of_all_cells[genes, N_CELLS].sum())
    if not saved.has(AXES) and _fits(_BYTES_AN_ENTRY * n_entries, run):  # this saves a third read
        blocks = executor.keep(blocks, (progress, 70), "normalising")
        progress = 70
    n_comps = min(chosen.n_comps, len(genes), rows.shape[0] - 1)
    find_axes: FindAxes = partial(plain_axes, scale=options.scale)
    if options.flavor == "balanced":
        find_axes = balance_for(of_all_cells, genes, target_sum)
    axes, shares = principal_axes(
        blocks, rows.bounds, len(genes), n_comps, find_axes, executor, (progress, 85), saved
    )
    pcs = to_pcs(blocks, rows.bounds, axes, executor, (85, 99), saved)

    result = {"pcs": pcs, "columns": genes, "variance_ratio": shares, **vars(axes)}
    if isinstance(pcs, np.ndarray):  # spilled PCs are too many for one file, so their pieces stay
        run.checkpoint.save("pcs", origin, result)
    if run.checkpoint.has("pcs"):
        run.checkpoint.discard("counts")
    return result


def _with_defaults(options: CountsOptions, saved: dict[str, Any] | None) -> CountsOptions:
    """A run that continues keeps those of the release that wrote its checkpoint."""
    if options.target_sum is None:
        options = options.replacing(target_sum=default_total(saved))
    if options.flavor is None:
        options = options.replacing(flavor=default_flavor(saved))
    if options.min_counts is None and kept_empty_cells(saved):
        options = options.replacing(min_counts=0)
    return options


def _saved_origin(run: Run) -> dict[str, Any] | None:
    return run.checkpoint.origin("pcs", "counts")


def _checkpoint_origin(
    chosen: _Selection, sums: Sums, stays: np.ndarray, options: CountsOptions
) -> dict[str, Any]:
    """All that the PCs depend on. The filters enter by their effect."""
    batch_key = None
    if options.batch_columns and not options.mask:
        batch_key = ", ".join(options.batch_columns)
    origin = options.model_dump(include=set(INHERITED) - {"batch_key"})
    if options.flavor == "scanpy":  # up to 0.3 there was no other
        del origin["flavor"]
    origin["counts"] = [*chosen.counts.matrix.shape, sums.digest]
    origin["batches"] = digest(chosen.batches)
    origin["batch_key"] = batch_key
    masked = chosen.masked_genes
    origin["genes in the mask"] = None if masked is None else digest(masked)
    origin["dropped cells"] = None if stays.all() else digest(stays)
    return origin


def _fits(size: int, run: Run) -> bool:
    if run.client is None:
        memory = budget(run) - PROCESS
    else:
        workers = run.client.scheduler_info(n_workers=-1)["workers"].values()
        memory = sum(worker["memory_limit"] or 0 for worker in workers)
    return size <= memory * _SHARE_OF_MEMORY


def _recipe(
    counts: FeatureMatrix,
    pca: dict[str, Any],
    sums: Sums,
    target_sum: float,
    options: CountsOptions,
) -> Recipe:
    """`sums` are of the cells that stay."""
    pcs, genes = pca["pcs"], pca["columns"]
    params = options.model_dump(exclude_none=True, exclude={"correct", "correct_strength"})
    params |= {"target_sum": target_sum, "n_top_genes": len(genes), "n_comps": pcs.shape[1]}
    if options.batch_columns:
        params["batch_key"] = " and ".join(options.batch_columns)
    if counts.key != "X":
        params["layer"] = counts.key
    names = gene_names(counts.var)
    totals = sums.of_cells[:, TOTAL]
    of_counts = fingerprint_of_counts(totals, sums.of_cells[:, GENES])
    shares = sums.of_genes.pooled()[counts.is_gene, SUM] / np.count_nonzero(totals)
    return Recipe(
        params=RecipeParams(**params),
        asked=options.model_dump(include=set(INHERITED) - {"flavor"}, exclude_defaults=True),
        n_cells=pcs.shape[0],
        made_from=Origin(key=counts.key, fingerprint=of_counts, of_totals=True),
        values=counts.seen.values,
        matrices=counts.study.fingerprints_of({"X_pca": pcs}),
        older_graph=older_graph(counts.study),
        genes=names[genes, 0],
        gene_names=names[genes],
        n_vars=len(names),
        all_genes=names[counts.is_gene],
        shares=shares.astype(np.float32),
        means=pca["means"],
        scales=pca["scales"],
        loadings=pca["loadings"],
        variance=variances(pcs),
        variance_ratio=pca["variance_ratio"],
    )
