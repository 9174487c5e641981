"""Raw counts to PCs, block by block, in scanpy's slots. The counts are never changed."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._counts.genes import Filters, Survey, normalised_blocks, survey_counts, variable_genes
from .._counts.pca import AXES, Saved, principal_axes, project, variances
from .._errors import InputError, suggest, warn
from .._matrix.containers import load
from .._matrix.rows import Rows
from .._options.counts import MAX_GENES, CountsOptions
from .._runtime.estimate import PROCESS
from .._runtime.executor import Executor
from .._runtime.memory import budget
from .._runtime.run import Run
from .._storage.checkpoint import digest
from .._version import __version__
from .cell_filters import count_dropped, dropped_notes, make_filters, quality_columns, true_or_false
from .changes import Changes, write_entries
from .corrected import CORRECTION_KEY, column_maxima, correction_note
from .correction import batch_codes, check_correction, check_room, corrected_entries
from .count_matrix import Counts, find_counts, pointer_to_counts
from .gene_names import gene_names
from .private import become
from .representation import RECIPE_KEY
from .selection import take_cells

FORMAT_VERSION = 1
STAGE = "counts"


class _Plan(NamedTuple):
    counts: Counts
    filters: Filters
    batches: np.ndarray
    masked: np.ndarray | None
    """The genes, if they are given."""
    n_comps: int


def check_counts(adata: AnnData, options: CountsOptions) -> int:
    """The checks that read no counts. Gives the number of PCs, which can fall if few genes are expressed."""
    return _plan(adata, options).n_comps


def counts_to_pcs(adata: AnnData, options: CountsOptions, run: Run, allowed: np.ndarray | None = None) -> Changes:
    """Compute all, and only then drop cells and write. `allowed` is a mask of cells that is no column of obs."""
    plan = _plan(adata, options, allowed)
    if options.correct:
        check_room(int(plan.filters.allowed.sum()), plan.n_comps, run)
    rows = plan.counts.rows(run)
    survey = survey_counts(rows, plan.batches, plan.filters, Executor(run, STAGE), (0, 40))
    _remark_on(adata, rows.name, survey)
    cells, kept = adata, None if survey.kept.all() else np.flatnonzero(survey.kept)
    if kept is not None:  # blocks of the remaining cells give the bits that filtering beforehand would give
        cells = take_cells(adata, kept)
        del rows
        rows = replace(plan.counts, matrix=find_counts(cells, options.layer).matrix).rows(run)
    target_sum = options.target_sum or float(np.median(survey.totals[survey.totals > 0]))
    result = _pca(rows, plan, survey, target_sum, options, run)
    run.report(STAGE, 100, 100)

    pcs, genes, names = result.pop("pcs"), result.pop("columns"), gene_names(plan.counts.var)
    params = options.model_dump(exclude_none=True, exclude={"correct"})
    recipe = {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "params": params | {"target_sum": target_sum, "n_top_genes": len(genes), "n_comps": pcs.shape[1]},
        "genes": names[genes, 0],
        "gene_names": names[genes],
        "n_cells": pcs.shape[0],
        "n_vars": len(names),
        "pc_maxima": column_maxima(pcs)[0],
        "variance": variances(pcs),
        **result,
    }
    notes = plan.counts.notes()
    if options.drops_cells or allowed is not None:
        recipe["dropped"] = count_dropped(adata, survey.kept, options)
        notes += dropped_notes(recipe["dropped"])
    columns = {f"obs/{name}": values for name, values in quality_columns(survey, plan.filters).items()}
    entries, foreign = _scanpys_slots(cells, recipe, plan.counts, genes, columns)
    notes += [f"Kept the earlier {', '.join(foreign)}"] if foreign else []
    entries |= {"obsm/X_pca": pcs, f"uns/{RECIPE_KEY}": recipe}
    if options.correct:
        entries |= corrected_entries(cells, load(pcs), options.correct, "X_pca", recipe["variance"], run)

    if kept is not None:
        become(adata, cells)
    written = write_entries(adata, entries)
    if options.correct:
        notes.append(correction_note(adata))
    else:
        adata.uns.pop(CORRECTION_KEY, None)  # later steps are to use these PCs
    return Changes(written, kept, tuple(notes), options.use_rep)


def _plan(adata: AnnData, options: CountsOptions, allowed: np.ndarray | None = None) -> _Plan:
    counts, masked = find_counts(adata, options.layer), None
    if options.mask:
        masked = _masked_genes(counts.var, options.mask)
        counts = counts.including(masked)
    filters = make_filters(adata, counts, options, allowed)
    batches = batch_codes(adata, () if options.mask else options.batch_columns, filters.allowed)
    if (n_batches := int(batches.max(initial=0)) + 1) * len(counts.var) > 2**28:
        raise InputError(f"{n_batches} batches are too many to pick genes in each. Name a coarser `batch_key`.")
    if options.correct:
        check_correction(adata, options.correct, filters.allowed)
    n_cells = int(filters.allowed.sum())
    n_genes = min(options.n_top_genes, int(counts.is_gene.sum())) if masked is None else len(masked)
    if n_cells < 2 or n_genes < 1:
        raise InputError(f"{counts.name} has {n_cells} cells and {n_genes} genes to use, which is too few for PCs.")
    return _Plan(counts, filters, batches, masked, min(options.n_comps, n_genes, n_cells - 1))


def _pca(
    rows: Rows, plan: _Plan, survey: Survey, target_sum: float, options: CountsOptions, run: Run
) -> dict[str, Any]:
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


def _scanpys_slots(
    adata: AnnData, recipe: dict[str, Any], counts: Counts, genes: np.ndarray, columns: dict[str, np.ndarray]
) -> tuple[dict[str, Any], list[str]]:
    """The entries to write, and the columns that stay because someone else made them, perhaps from more genes."""
    places = genes
    if counts.name == "raw.X":
        places = pd.Index(gene_names(pd.DataFrame(index=adata.var_names))[:, 0]).get_indexer(recipe["genes"])
    loadings = np.zeros((adata.n_vars, recipe["loadings"].shape[1]), np.float32)
    loadings[places[places >= 0]] = recipe["loadings"][places >= 0]
    if "mask" not in recipe["params"]:
        columns = columns | {"var/highly_variable": np.isin(np.arange(adata.n_vars), places)}

    present = {f"{table}/{name}" for table in ("obs", "var") for name in getattr(adata, table).columns}
    foreign = present & columns.keys() - set(np.asarray(adata.uns.get(RECIPE_KEY, {}).get("columns", ())))
    columns = {path: values for path, values in columns.items() if path not in foreign}
    recipe["columns"] = np.array(list(columns), object) if columns else np.array([""], object)
    params: dict[str, Any] = {"zero_center": True, "use_highly_variable": "var/highly_variable" in columns}
    if mask := "highly_variable" if params["use_highly_variable"] else recipe["params"].get("mask"):
        params["mask_var"] = mask
    pca = {"params": params, "variance": recipe["variance"], "variance_ratio": recipe["variance_ratio"]}
    return columns | {"varm/PCs": loadings, "uns/pca": pca}, [f"{path[:3]}[{path[4:]!r}]" for path in sorted(foreign)]


def _masked_genes(var: pd.DataFrame, key: str) -> np.ndarray:
    if key not in var.columns:
        raise InputError(f"var has no column {key!r}. {suggest(key, var.columns)}")
    genes = np.flatnonzero(true_or_false(var[key], f"var[{key!r}]"))
    if not 0 < len(genes) <= MAX_GENES:
        raise InputError(f"var[{key!r}] marks {len(genes)} genes. Mark between 1 and {MAX_GENES}.")
    return genes


def _remark_on(adata: AnnData, name: str, survey: Survey) -> None:
    if len(survey.totals) < 2:
        raise InputError(f"The filters leave {len(survey.totals)} cells. Lower `min_genes`, or raise `max_mito`.")
    if not survey.totals.any():
        raise InputError(f"{name} holds only zeros, not raw counts. {pointer_to_counts(adata)}")
    if n_empty := np.count_nonzero(survey.totals == 0):
        warn(f"{n_empty} cells have no counts in {name}, and so share one place. Drop them with `min_genes=1`.")
    if not survey.whole_numbers:
        warn(f"{name} has fractions, and is normalised as if it held raw counts. {pointer_to_counts(adata)}")


def _fits(size: int, run: Run) -> bool:
    if run.client is None:
        return size <= (budget(run) - PROCESS) // 8
    workers = run.client.scheduler_info(n_workers=-1)["workers"].values()
    return size <= sum(worker["memory_limit"] or 0 for worker in workers) // 8
