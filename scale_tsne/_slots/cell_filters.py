"""Which cells the counts' PCA keeps, the quality columns that it judges them by, and the account of the rest."""

import numpy as np
import pandas as pd

from .._counts.genes import Filters, Survey
from .._errors import InputError
from .._options.counts import QUALITY_COLUMNS, CountsOptions
from .count_matrix import Counts
from .features import mitochondrial
from .study import Study

_SAMPLES_NAMED = 100


def true_or_false(values: pd.Series | np.ndarray, name: str) -> np.ndarray:
    column = pd.Series(values)
    if column.isna().any() or not (column.dtype.kind == "b" or column.astype(object).isin([True, False]).all()):
        raise InputError(f"{name} must hold only true and false to be a mask. Name another column.")
    return column.to_numpy(bool)


def make_filters(study: Study, counts: Counts, options: CountsOptions, allowed: np.ndarray | None) -> Filters:
    if options.mask_obs:
        allowed = true_or_false(study.column("obs", options.mask_obs), f"obs[{options.mask_obs!r}]")
    is_mito = mitochondrial(counts.var) & counts.is_gene
    if options.max_mito is not None and not is_mito.any():
        raise InputError("`max_mito` finds no gene whose name begins with 'MT-'. Mark those genes in var['mt'].")
    allowed = np.ones(study.n_obs, bool) if allowed is None else allowed
    return Filters(allowed, options.min_genes or 0, 1.0 if options.max_mito is None else options.max_mito, is_mito)


def quality_columns(survey: Survey, filters: Filters) -> dict[str, np.ndarray]:
    """As scanpy.pp.calculate_qc_metrics names them. A share of unknown genes is left out, not given as zero."""
    totals = survey.totals.astype(np.float32)
    with np.errstate(invalid="ignore"):
        mito = [survey.mito, 100 * survey.mito / totals] if filters.is_mito.any() else []
    return dict(zip(QUALITY_COLUMNS, [survey.n_genes, totals, *mito], strict=False))


def count_dropped(study: Study, kept: np.ndarray, options: CountsOptions) -> pd.DataFrame:
    """The cells before filtering, and those dropped, in each sample."""
    key = "sample" if "sample" in study.columns("obs") else next(iter(options.batch_columns), None)
    samples = pd.Categorical.from_codes(np.zeros(len(kept), np.int8), ["all"])
    codes, names = pd.factorize(samples if key is None else study.column("obs", key), use_na_sentinel=False)
    sizes = {"cells": np.bincount(codes), "dropped": np.bincount(codes[~kept], minlength=len(names))}
    return pd.DataFrame(sizes, pd.Index([str(name) for name in names], object))


def dropped_notes(table: pd.DataFrame) -> list[str]:
    lines = [f"Dropped {table['dropped'].sum():,} of {table['cells'].sum():,} cells"]
    if not table["dropped"].any():
        return lines
    if len(table) > 1:
        lines += [f"  {name}: {lost:,} of {cells:,}" for name, cells, lost in table[:_SAMPLES_NAMED].itertuples()]
    return lines + ["  and so on; uns['tsne_counts']['dropped'] has every sample"] * (len(table) > _SAMPLES_NAMED)
