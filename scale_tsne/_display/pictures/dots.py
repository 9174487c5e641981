"""The dot plot. Each group's mean and share of cells are summed here, and scanpy draws them."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from scanpy.plotting import DotPlot

from scale_tsne._errors import InputError

from .blocks import blocks
from .color_names import GeneSource, find_column
from .colors import Categories, gene_values
from .lettering import set_fonts

_MOST_GROUPS, _MOST_GENES, _VALUES_AT_ONCE = 200, 600, 2**26
Sets = dict[str, list[str]]


def draw_dots(
    adata: AnnData, sets: Sets, groups: Categories, source: GeneSource, scale: str | None, ax: Axes | None
) -> Axes:
    """A set of genes that has a name gets a bracket. So many genes are read in a pass as fit a fixed memory."""
    genes, present = [gene for some in sets.values() for gene in some], np.flatnonzero(groups.counts[:-1])
    if not (0 < len(present) <= _MOST_GROUPS and 0 < len(genes) <= _MOST_GENES):
        raise InputError(f"A dot plot takes 1 to {_MOST_GROUPS} groups and 1 to {_MOST_GENES} genes. Choose others.")
    columns = [(gene, find_column(adata, gene, source)) for gene in dict.fromkeys(genes)]
    codes, labels = groups.codes.astype(np.intp) + 1, [groups.labels[code] for code in present]  # 0 is no group
    shares, means, counted = {}, {}, True
    for some in blocks(len(columns), max(_VALUES_AT_ONCE // len(codes), 1)):
        for gene, values, were_counts in gene_values(adata, dict(columns[some]), source.layer):
            sums = np.isfinite(values), values > 0, np.nan_to_num(values, posinf=0, neginf=0)
            cells, having, total = (pd.Series(np.bincount(codes, each)[present + 1], labels) for each in sums)
            shares[gene], means[gene], counted = having / cells, total / cells, counted and were_counts
        del values  # it would keep this pass's genes in memory during the next
    one_cell_each = AnnData(pd.DataFrame(means).fillna(0), pd.DataFrame({"/": pd.Categorical(labels, labels)}, labels))
    look = {"dot_size_df": pd.DataFrame(shares).fillna(0)[genes], "standard_scale": scale, "var_group_rotation": 90}
    plot = DotPlot(one_cell_each, sets.get("", sets), "/", ax=ax, **look)
    plot.style(dot_max=None if any(share.any() for share in shares.values()) else 1)  # scanpy would divide by zero
    unit = "Mean, scaled" if scale else "Mean of log(1 +\nnormalised counts)" if counted else "Mean"
    parts = plot.legend(colorbar_title=unit).get_axes()
    set_fonts(*parts.values())
    return parts["mainplot_ax"]
