"""Which cells the counts' PCA keeps, the quality columns that it judges them by, and the account of the rest."""

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError, say, warn
from scale_tsne._methods.counts.genes import Filters
from scale_tsne._methods.counts.sums import GENES, MITO, TOTAL
from scale_tsne._options.counts import QUALITY_COLUMNS, CountsOptions
from scale_tsne._study.features.count_matrix import Counts
from scale_tsne._study.features.feature_types import mitochondrial
from scale_tsne._study.study import Study

_SAMPLES_NAMED = 100


def true_or_false(values: pd.Series | np.ndarray, name: str) -> np.ndarray:
    column = pd.Series(values)
    if column.isna().any() or not (column.dtype.kind == "b" or column.astype(object).isin([True, False]).all()):
        raise InputError(f"{name} must hold only true and false to be a mask. Name another column.")
    return column.to_numpy(bool)


def allowed_cells(study: Study, options: CountsOptions, given: np.ndarray | None) -> np.ndarray:
    if options.mask_obs:
        return true_or_false(study.column("obs", options.mask_obs), f"obs[{options.mask_obs!r}]")
    return np.ones(study.n_obs, bool) if given is None else given


def mitochondrial_genes(counts: Counts, options: CountsOptions) -> np.ndarray:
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


def check_totals(name: str, totals: np.ndarray) -> None:
    if len(totals) < 2:
        raise InputError(f"The filters leave {len(totals)} cells. Lower `min_genes`, or raise `max_mito`.")
    if not totals.any():
        raise InputError(f"{name} holds only zeros, not raw counts. Name those with `layer`.")
    if n_empty := np.count_nonzero(totals == 0):
        say(f"{n_empty} cells have no counts in {name}, and so share one place. `min_genes=1` drops them")


def quality_columns(of_cells: np.ndarray, has_mito: bool) -> dict[str, np.ndarray]:
    """As scanpy.pp.calculate_qc_metrics names them. A share of unknown genes is left out, not given as zero."""
    totals, mito = of_cells[:, TOTAL].copy(), of_cells[:, MITO].copy()
    with np.errstate(invalid="ignore"):
        columns = [of_cells[:, GENES].astype(np.int32), totals, *([mito, 100 * mito / totals] if has_mito else [])]
    return {f"obs/{name}": values for name, values in zip(QUALITY_COLUMNS, columns, strict=False)}


def count_dropped(study: Study, kept: np.ndarray, options: CountsOptions) -> pd.DataFrame:
    """The cells before filtering, and those dropped, in each sample."""
    key = "sample" if "sample" in study.columns("obs") else next(iter(options.batch_columns), None)
    samples = pd.Categorical.from_codes(np.zeros(len(kept), np.int8), ["all"])
    codes, names = pd.factorize(samples if key is None else study.column("obs", key), use_na_sentinel=False)
    sizes = {"cells": np.bincount(codes), "dropped": np.bincount(codes[~kept], minlength=len(names))}
    return pd.DataFrame(sizes, pd.Index([str(name) for name in names], object))


def dropped_notes(table: pd.DataFrame, filters: Filters, of_cells: np.ndarray) -> list[str]:
    causes = ", ".join(
        f"{np.count_nonzero(cells):,} with {cause}" for cause, cells in filters.failing(of_cells).items()
    )
    lines = [f"Dropped {table['dropped'].sum():,} of {table['cells'].sum():,} cells{causes and f' ({causes})'}"]
    if not table["dropped"].any():
        return lines
    if len(table) > 1:
        lines += [f"  {name}: {lost:,} of {cells:,}" for name, cells, lost in table[:_SAMPLES_NAMED].itertuples()]
    return lines + ["  and so on; uns['tsne_counts']['dropped'] has every sample"] * (len(table) > _SAMPLES_NAMED)
