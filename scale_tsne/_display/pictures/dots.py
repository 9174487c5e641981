"""The dot plot. Each group's mean and share of cells are summed here, and scanpy draws them."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from scanpy.plotting import DotPlot

from scale_tsne._errors import InputError

from .blocks import blocks
from .color_names import Column, GeneSource, find_columns
from .colors import Categories, gene_values
from .fonts import set_fonts

_MOST_GROUPS = 200
_MOST_GENES = 600
_VALUES_AT_ONCE = 2**26
_GROUP_COLUMN = "/"  # which is no gene's name

Sets = dict[str, list[str]]
"""Genes by the name of their set. A plain list of genes is one set, with the name ""."""


def draw_dots(
    adata: AnnData,
    sets: Sets,
    groups: Categories,
    source: GeneSource,
    scale: str | None,
    ax: Axes | None,
) -> Axes:
    """A set of genes that has a name gets a bracket."""
    genes = [gene for some in sets.values() for gene in some]
    n_groups = np.count_nonzero(groups.counts[:-1])
    if not (0 < n_groups <= _MOST_GROUPS and 0 < len(genes) <= _MOST_GENES):
        raise InputError(
            f"A dot plot takes 1 to {_MOST_GROUPS} groups and 1 to {_MOST_GENES} genes. "
            "Choose others."
        )
    found = find_columns(adata, genes, source)
    sets = {name: [found[gene].title for gene in some] for name, some in sets.items()}
    titles = [found[gene].title for gene in genes]
    by_title = {column.title: column for column in found.values()}
    shares, means, all_were_counts = _summarize(adata, by_title, groups, source)

    labels = list(means.index)
    obs = pd.DataFrame({_GROUP_COLUMN: pd.Categorical(labels, categories=labels)}, index=labels)
    one_cell_per_group = AnnData(means, obs)
    plot = DotPlot(
        one_cell_per_group,
        var_names=sets.get("", sets),
        groupby=_GROUP_COLUMN,
        ax=ax,
        dot_size_df=shares[titles],
        standard_scale=scale,
        var_group_rotation=90,
    )
    any_expressed = shares.to_numpy().any()
    plot.style(dot_max=None if any_expressed else 1)  # scanpy would divide by zero
    parts = plot.legend(colorbar_title=_unit(scale, all_were_counts)).get_axes()
    set_fonts(*parts.values())
    return parts["mainplot_ax"]


def _summarize(
    adata: AnnData, genes: dict[str, Column], groups: Categories, source: GeneSource
) -> tuple[pd.DataFrame, pd.DataFrame, bool]:
    """Groups by genes: the shares of cells above 0, and the means. And whether all were counts.

    So many genes are read in a pass as fit a fixed memory.
    """
    columns = list(genes.items())
    present = np.flatnonzero(groups.counts[:-1])
    labels = [groups.labels[code] for code in present]
    bins = groups.codes.astype(np.intp) + 1  # 0 is no group

    def sum_by_group(values: np.ndarray) -> pd.Series:
        return pd.Series(np.bincount(bins, values)[present + 1], index=labels)

    shares, means = {}, {}
    all_were_counts = True
    genes_per_pass = max(_VALUES_AT_ONCE // len(bins), 1)
    for some in blocks(len(columns), genes_per_pass):
        for gene, values, were_counts in gene_values(adata, dict(columns[some]), source):
            n_cells = sum_by_group(np.isfinite(values))
            shares[gene] = sum_by_group(values > 0) / n_cells
            means[gene] = sum_by_group(np.nan_to_num(values, posinf=0, neginf=0)) / n_cells
            all_were_counts = all_were_counts and were_counts
        del values  # it would keep this pass's genes in memory during the next
    return pd.DataFrame(shares).fillna(0), pd.DataFrame(means).fillna(0), all_were_counts


def _unit(scale: str | None, all_were_counts: bool) -> str:
    if scale:
        return "Mean, scaled"
    return "Mean of log(1 +\nnormalised counts)" if all_were_counts else "Mean"
