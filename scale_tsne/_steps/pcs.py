"""Raw counts to PCs, block by block, in scanpy's slots. The counts are never changed."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._counts.genes import Filters, median_total, normalised_blocks, variable_genes
from .._counts.pca import AXES, Saved, principal_axes, project, variances
from .._counts.sums import TOTAL, Summing, Sums, sum_counts
from .._errors import InputError, say, suggest, warn
from .._matrix.containers import take_rows
from .._matrix.rows import Rows
from .._options.counts import MAX_GENES, QUALITY_COLUMNS, CountsOptions
from .._runtime.estimate import PROCESS, Estimate, estimate_counts
from .._runtime.executor import Executor
from .._runtime.memory import budget
from .._runtime.run import Run
from .._slots.batches import batch_codes
from .._slots.cell_filters import allowed_cells, count_dropped, dropped_notes, quality_columns, true_or_false
from .._slots.count_matrix import Counts, fingerprint_of_cells, raw_counts
from .._slots.features import mitochondrial
from .._slots.gene_names import gene_names
from .._slots.records.kinds import RECIPE_KEY, Origin, Recipe
from .._slots.records.origins import cells_chosen, correction_of, graph_signature, is_ours, our_records
from .._slots.study import COMING, Changes, Study, coming_matrix
from .._storage.checkpoint import digest
from .correction import Correct, retired
from .step import Say, Step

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
        columns = [f"obs/{name}" for name in QUALITY_COLUMNS[: 4 if plan.is_mito.any() else 2]]
        entries = dict.fromkeys([*_free(study, columns), "varm/PCs", "uns/pca", f"uns/{RECIPE_KEY}"], COMING)
        return Changes(entries | {"obsm/X_pca": coming_matrix(study.n_obs, plan.n_comps)}, use_rep="X_pca")

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n_genes = min(self.options.n_top_genes, study.adata.n_vars)
        return estimate_counts(study.n_obs, n_genes, min(self.options.n_comps, n_genes), threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        plan, options = self._plan(study), _as_checkpointed(self.options, run)
        rows, filters = plan.counts.rows(run), Filters(options.min_genes, options.min_counts, options.max_mito)
        how = Summing(
            plan.counts.is_gene + plan.is_mito.astype(np.uint8),
            passes=filters.passes,
            hashed=bool(run.checkpoint.folder),
        )
        sums = sum_counts(
            rows,
            np.where(plan.allowed, plan.batches, -1),
            int(plan.batches.max()) + 1,
            how,
            Executor(run, STAGE),
            (0, 40),
        )
        stays = plan.allowed & filters.passes(sums.of_cells)
        kept, of_cells = None if stays.all() else np.flatnonzero(stays), sums.of_cells[stays]
        _check_totals(rows.name, of_cells[:, TOTAL])
        if kept is not None:  # blocks of the remaining cells give the bits that filtering beforehand would give
            del rows
            rows = replace(plan.counts, matrix=take_rows(plan.counts.matrix, kept)).rows(run)
        target_sum = options.target_sum or median_total(of_cells)
        result = _pca(rows, plan, sums, stays, target_sum, options, run)
        run.report(STAGE, 100, 100)
        pcs, genes, names = result.pop("pcs"), result.pop("columns"), gene_names(plan.counts.var)
        params = options.model_dump(exclude_none=True, exclude={"correct"})
        params |= {"target_sum": target_sum, "n_top_genes": len(genes), "n_comps": pcs.shape[1]}
        params |= {"batch_key": " and ".join(options.batch_columns)} if options.batch_columns else {}
        recipe = Recipe(
            step="pcs",
            params=params | ({} if plan.counts.key == "X" else {"layer": plan.counts.key}),
            n_cells=pcs.shape[0],
            made_from=Origin(key=plan.counts.key, fingerprint=fingerprint_of_cells(of_cells)),
            matrices=study.fingerprints_of({"X_pca": pcs}),
            older_graph=graph_signature(study),
            genes=names[genes, 0],
            gene_names=names[genes],
            n_vars=len(names),
            all_genes=names[plan.counts.is_gene],
            shares=(sums.of_genes[:, plan.counts.is_gene, 1].sum(axis=0) / np.count_nonzero(of_cells[:, TOTAL])).astype(
                "f4"
            ),
            variance=variances(pcs),
            **result,
        )
        if options.drops_cells or self.allowed is not None:
            recipe = recipe.replacing(dropped=(dropped := count_dropped(study, stays, options)))
            for line in dropped_notes(dropped, filters, sums.of_cells[plan.allowed]):
                say(line)
        entries = _scanpys_slots(study, recipe, plan.counts, genes, quality_columns(of_cells, bool(plan.is_mito.any())))
        entries = _with_earlier_filters(study, recipe).entries(RECIPE_KEY, entries | {"obsm/X_pca": pcs})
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
        return _Plan(counts, _mitochondrial(counts, options), allowed, batches, masked, n_comps)


def _mitochondrial(counts: Counts, options: CountsOptions) -> np.ndarray:
    is_mito, missing = mitochondrial(counts.var)
    if not (is_mito := is_mito & counts.is_gene).any() and options.max_mito is not None:
        raise InputError("`max_mito` finds no gene such as 'MT-ND1'. Mark the mitochondrial genes in var['mt'].")
    if is_mito.any() and missing and options.max_mito is not None:
        warn(
            f"The mitochondrial share is of {is_mito.sum()} genes, without {', '.join(missing)}, and so is too low. "
            "If they have other names here, mark all such genes in var['mt']."
        )
    elif is_mito.any() and missing:
        say(f"pct_counts_mt is of only {is_mito.sum()} mitochondrial genes")
    return is_mito


def _check_totals(name: str, totals: np.ndarray) -> None:
    if len(totals) < 2:
        raise InputError(f"The filters leave {len(totals)} cells. Lower `min_genes`, or raise `max_mito`.")
    if not totals.any():
        raise InputError(f"{name} holds only zeros, not raw counts. Name those with `layer`.")
    if n_empty := np.count_nonzero(totals == 0):
        say(f"{n_empty} cells have no counts in {name}, and so share one place. `min_genes=1` drops them")


def _as_checkpointed(options: CountsOptions, run: Run) -> CountsOptions:
    """A run that began when 10,000 was the default total continues with that."""
    then = run.checkpoint.origin("pcs", "counts")
    adopts = then and options.target_sum is None and not then.keys() >= _NEWER.keys()
    return options.model_copy(update={"target_sum": then["target_sum"]}) if then and adopts else options


def _with_earlier_filters(study: Study, recipe: Recipe) -> Recipe:
    """Cells that an earlier run dropped are still gone, though its PCs are replaced."""
    earlier = next((each for _, each in our_records(study, "pcs") if each.n_cells >= study.n_obs), None)
    if not (isinstance(earlier, Recipe) and recipe.made_from):
        return recipe
    history = [*earlier.history, *earlier.methods[:-1], *cells_chosen(study.n_obs, earlier.n_cells)]
    recipe = recipe.replacing(
        made_from=recipe.made_from.model_copy(update={"history": history}), methods=list(recipe.told())
    )
    if (table := earlier.dropped) is None:
        return recipe
    lost = 0 if recipe.dropped is None else recipe.dropped["dropped"].reindex(table.index, fill_value=0)
    table = table.assign(dropped=table["dropped"] + lost)
    adds_up = (table["cells"] - table["dropped"]).sum() == recipe.n_cells  # not after a subset, or new names of samples
    return recipe.replacing(dropped=table) if adds_up else recipe


def _free(study: Study, paths: list[str]) -> list[str]:
    """The columns that may be written. Another tool's stay, since they may come from more genes."""
    return [path for path in paths if not study.has(path) or is_ours(study, path)]


def _scanpys_slots(
    study: Study, recipe: Recipe, counts: Counts, genes: np.ndarray, columns: dict[str, np.ndarray]
) -> dict[str, object]:
    places, n_vars = genes, study.adata.n_vars
    if counts.name == "raw.X":
        places = pd.Index(gene_names(study.var[[]])[:, 0]).get_indexer(recipe.genes)
    loadings = np.zeros((n_vars, recipe.loadings.shape[1]), np.float32)
    loadings[places[places >= 0]] = recipe.loadings[places >= 0]
    if "mask" not in recipe.params:
        columns = columns | {"var/highly_variable": np.isin(np.arange(n_vars), places)}
    entries: dict[str, object] = {path: columns[path] for path in _free(study, list(columns))}
    if foreign := [f"{path[:3]}[{path[4:]!r}]" for path in sorted(columns.keys() - entries.keys())]:
        say(f"Kept the earlier {', '.join(foreign)}")
    if "var/highly_variable" in entries and _free(study, ["uns/hvg"]):
        entries["uns/hvg"] = {"flavor": "seurat"}
    params: dict[str, object] = {"zero_center": True, "use_highly_variable": "var/highly_variable" in entries}
    if mask := "highly_variable" if params["use_highly_variable"] else recipe.params.get("mask"):
        params["mask_var"] = mask
    pca = {"params": params, "variance": recipe.variance, "variance_ratio": recipe.variance_ratio}
    return entries | {"varm/PCs": loadings, "uns/pca": pca}


def _pca(
    rows: Rows, plan: _Plan, sums: Sums, stays: np.ndarray, target_sum: float, options: CountsOptions, run: Run
) -> dict:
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
    blocks, middle = (
        normalised_blocks(rows, plan.counts.is_gene, genes, np.arange(len(genes)), len(genes), target_sum),
        40,
    )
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
