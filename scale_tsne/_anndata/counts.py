"""Raw counts to PCs, block by block, and new counts through the saved recipe. The counts are never changed."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique
from dask.delayed import Delayed

from .._counts.genes import log_normalise, survey_counts, variable_genes
from .._counts.pca import Axes, principal_axes, project
from .._errors import InputError, suggest, warn
from .._matrix.containers import corner, load, numeric_matrix
from .._matrix.rows import Rows, as_rows
from .._options.counts import MAX_GENES, CountsOptions
from .._runtime.checkpoint import digest
from .._runtime.executor import Executor, constant, task
from .._runtime.memory import available_memory
from .._runtime.run import Run
from .._version import __version__
from .representation import RECIPE_KEY, layer_keys, matrix_x, table_column

FORMAT_VERSION = 1
STAGE = "counts"


def looks_like_counts(matrix: Any) -> bool:
    """Whether the first rows hold whole numbers, none negative, many of them zero and some above one."""

    try:
        sample = corner(numeric_matrix(matrix, "X"))
    except InputError:
        return False
    values = sample.data if sp.issparse(sample) else np.asarray(sample)
    if not values.size or not np.isfinite(values).all():
        return False
    some_zeros = np.count_nonzero(values) < 0.9 * sample.shape[0] * sample.shape[1]
    return bool(some_zeros and values.min() >= 0 and values.max() > 1 and (values % 1 == 0).all())


def check_counts(adata: AnnData, options: CountsOptions) -> int:
    """The checks that read no counts. Gives the number of PCs, which can fall if few genes are expressed."""
    matrix, name = _counts_matrix(adata, options.layer)
    _batches(adata, options.batch_key)
    n_genes = len(_masked_genes(adata, options.mask)) if options.mask else min(options.n_top_genes, matrix.shape[1])
    if matrix.shape[0] < 2 or n_genes < 1:
        raise InputError(f"{name} has {matrix.shape[0]} cells and {n_genes} genes to use, which is too few for PCs.")
    return min(options.n_comps, n_genes, matrix.shape[0] - 1)


def counts_to_pcs(adata: AnnData, options: CountsOptions, run: Run) -> None:
    """Write obsm["X_pca"] and its recipe in uns[RECIPE_KEY]."""

    n_comps = check_counts(adata, options)
    batches, executor = _batches(adata, options.batch_key), Executor(run, STAGE)
    masked = _masked_genes(adata, options.mask) if options.mask else None
    rows = as_rows(*_counts_matrix(adata, options.layer), run, STAGE)
    survey = survey_counts(rows, batches, executor, (0, 40))
    _remark_on(rows.name, survey.totals, survey.whole_numbers)
    target_sum = options.target_sum or float(np.median(survey.totals[survey.totals > 0]))

    origin = {"counts": [*rows.shape, survey.digest], "batches": digest(batches), **options.model_dump()}
    origin["genes in the mask"] = None if masked is None else digest(masked)
    result = run.checkpoint.load("pcs", origin)
    if result is None:
        genes = masked
        if genes is None:
            genes = variable_genes(survey, batches, target_sum, options.n_top_genes, options.batch_key is not None)
        blocks, middle = _log_normalised(rows, genes, np.arange(len(genes)), len(genes), target_sum), 40
        if _fits(8 * int(survey.n_entries[genes].sum()), run):  # keeping the genes saves the third read
            blocks, middle = executor.keep(blocks, (40, 70), "normalising"), 70
        n_comps = min(n_comps, len(genes))
        axes, shares = principal_axes(blocks, rows.bounds, len(genes), n_comps, options.scale, executor, (middle, 85))
        pcs = project(blocks, rows.bounds, axes, executor, (85, 99))
        result = {"pcs": pcs, "columns": genes, "variance_ratio": shares, **vars(axes)}
        run.checkpoint.save("pcs", origin, result)

    pcs, genes = result.pop("pcs"), result.pop("columns")
    used = {"target_sum": target_sum, "n_top_genes": len(genes), "n_comps": pcs.shape[1]}
    adata.obsm["X_pca"] = pcs
    adata.uns[RECIPE_KEY] = {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "params": options.model_dump(exclude_none=True) | used,
        "genes": _gene_names(adata)[genes].to_numpy(object),
        "n_cells": len(pcs),
        "pc_maxima": pcs.max(axis=0),
        **result,
    }
    run.report(STAGE, 100, 100)


def project_counts(query: AnnData, reference: AnnData, run: Run) -> np.ndarray:
    """The query's raw counts as the reference's PCs. A gene that the query lacks counts as zero."""

    recipe = _recipe_of(reference)
    layer = recipe["params"].get("layer")
    matrix, name = _counts_matrix(query, layer if layer in layer_keys(query) else None)
    genes = np.asarray(recipe["genes"], object).ravel()
    columns = _gene_names(query).get_indexer(genes)
    found = np.flatnonzero(columns >= 0)
    if 2 * len(found) < len(genes):
        raise InputError(
            f"The query lacks most of the reference's {len(genes)} genes, such as {genes[columns < 0][0]!r}. "
            "Give both the same kind of var_names, symbols or identifiers."
        )
    if len(found) < len(genes):
        warn(f"The query lacks {len(genes) - len(found)} of the reference's {len(genes)} genes. They count as zero.")
    if not _whole_numbers(matrix):
        warn(f"The query's {name} has fractions. Raw counts are expected: normalised values would be normalised again.")
    rows = as_rows(matrix, f"The query's {name}", run, STAGE)
    blocks = _log_normalised(rows, columns[found], found, len(genes), float(recipe["params"]["target_sum"]))
    axes = Axes(*(np.asarray(recipe[key]) for key in ("means", "scales", "loadings")))
    return project(blocks, rows.bounds, axes, Executor(run, STAGE), (0, 100))


def _recipe_of(reference: AnnData) -> Any:

    recipe = reference.uns.get(RECIPE_KEY)
    if recipe is None:
        raise InputError(
            f"The reference has no recipe for raw counts in uns[{RECIPE_KEY!r}]. "
            "Make it with `scale-tsne embed --counts`, or give the query the reference's representation."
        )
    if recipe["format_version"] > FORMAT_VERSION:
        raise InputError("The reference's recipe was written by a newer scale_tsne. Upgrade to use it.")
    # read_lazy leaves even the arrays in uns on disk.
    recipe = {key: value.compute() if hasattr(value, "compute") else value for key, value in recipe.items()}
    if "X_pca" in reference.obsm and reference.n_obs >= recipe["n_cells"]:
        pcs = load(reference.obsm["X_pca"])
        same_cells = np.isfinite(pcs[:, 0]).sum() == recipe["n_cells"]
        maxima = np.nanmax(pcs, axis=0)[: len(recipe["pc_maxima"])]
        if same_cells and not np.allclose(maxima, recipe["pc_maxima"][: len(maxima)], rtol=1e-3):
            raise InputError(
                "The reference's obsm['X_pca'] was replaced after its recipe was saved, so counts cannot be "
                "projected onto it. Make the reference again with `scale-tsne embed --counts`."
            )
    return recipe


def _counts_matrix(adata: AnnData, layer: str | None) -> tuple[Any, str]:

    layers = layer_keys(adata)
    if layer is None or (layer == "X" and layer not in layers):
        if (matrix := matrix_x(adata)) is None:
            raise InputError(f"There is no X. Name the layer of raw counts. {suggest('counts', layers)}")
        return numeric_matrix(matrix, "X"), "X"
    if layer not in layers:
        raise InputError(f"There is no layer {layer!r}. {suggest(layer, layers)}")
    return numeric_matrix(adata.layers[layer], f"layers[{layer!r}]"), f"layers[{layer!r}]"


def _batches(adata: AnnData, key: str | None) -> np.ndarray:
    """Each cell's batch, numbered in order of appearance."""

    if key is None:
        return np.zeros(adata.n_obs, np.int32)
    codes, levels = table_column(adata, "obs", key).factorize()
    if (missing := np.count_nonzero(codes < 0)) > 0:
        raise InputError(f"{missing} cells have no batch in obs[{key!r}]. Fill it in, or leave batch_key out.")
    if 2 * len(levels) > len(codes) or len(levels) * adata.n_vars > 2**28:
        raise InputError(f"obs[{key!r}] has {len(levels)} values, too many for batches. Name a coarser column.")
    return codes.astype(np.int32)


def _masked_genes(adata: AnnData, key: str) -> np.ndarray:

    column = table_column(adata, "var", key)
    if column.isna().any() or not column.astype(object).isin([True, False]).all():
        raise InputError(f"var[{key!r}] must hold only true and false to be a mask. Name another column.")
    genes = np.flatnonzero(column.to_numpy(bool))
    if not 0 < len(genes) <= MAX_GENES:
        raise InputError(f"var[{key!r}] marks {len(genes)} genes. Mark between 1 and {MAX_GENES}.")
    return genes


def _gene_names(adata: AnnData) -> Any:
    """Repeated names are numbered, so that they match with or without var_names_make_unique()."""

    return make_index_unique(adata.var_names.astype(str).astype(object))


def _whole_numbers(matrix: Any) -> bool:

    values = sp.csr_array(corner(matrix), dtype=np.float64).data
    return not (values[np.isfinite(values) & (values > 0)] % 1).any()


def _remark_on(name: str, totals: np.ndarray, whole_numbers: bool) -> None:
    if not totals.any():
        raise InputError(f"{name} holds only zeros. Name the layer of raw counts.")
    if n_empty := np.count_nonzero(totals == 0):
        warn(f"{n_empty} cells have no counts in {name}, and so share one place. Filter them out first.")
    if not whole_numbers:
        warn(f"{name} has fractions. Raw counts are expected: normalised values would be normalised again.")


def _fits(size: int, run: Run) -> bool:

    if run.client is None:
        return size <= available_memory() // 8
    workers = run.client.scheduler_info(n_workers=-1)["workers"].values()
    return size <= sum(worker["memory_limit"] or 0 for worker in workers) // 8


def _log_normalised(
    rows: Rows, columns: np.ndarray, places: np.ndarray, width: int, target_sum: float
) -> list[Delayed]:

    genes = constant("genes", (columns, places, width))
    return [
        task("normalise", log_normalise, block, genes, target_sum=target_sum, label=rows.name, first_row=first)
        for block, first in zip(rows.blocks, rows.bounds, strict=False)
    ]
