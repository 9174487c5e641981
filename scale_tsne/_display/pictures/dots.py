"""The dot plot. Each group's mean and share of cells are found here, and scanpy draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from scanpy.plotting import DotPlot

from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, suggest
from scale_tsne._methods.counts.dots import N_ABOVE, N_KNOWN, SUM, SUM_ABOVE

from .color_names import GeneSource
from .colors import Categories
from .dot_sums import sum_dots
from .fonts import set_fonts
from .grouped import Grouped, Sets, choose
from .palettes import ramp

# scanpy's arguments that change only the drawing, by the method of its DotPlot that takes them.
_OF_THE_PLOT = (
    *("title", "figsize", "vmin", "vmax", "vcenter", "norm"),
    *("var_group_positions", "var_group_labels", "var_group_rotation"),
)
_OF_THE_STYLE = ("cmap", "dot_max", "dot_min", "smallest_dot")
_OF_THE_LEGEND = ("colorbar_title", "size_title")
LOOKS = (*_OF_THE_PLOT, *_OF_THE_STYLE, *_OF_THE_LEGEND, "swap_axes")
_GROUP_COLUMN = "/"  # which is no gene's name


@dataclass(frozen=True)
class DotStyle:
    """The names are those of scanpy's arguments."""

    standard_scale: str | None
    expression_cutoff: float
    mean_only_expressed: bool
    categories_order: Sequence[str] | None
    looks: Mapping[str, Any]
    """Any of LOOKS."""

    def __post_init__(self) -> None:
        ramp(self.looks.get("cmap"))  # it refuses what is no colour map

    def among(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: self.looks[name] for name in names if self.looks.get(name) is not None}


def draw_dots(
    adata: AnnData,
    sets: Sets,
    groups: Categories,
    source: GeneSource,
    style: DotStyle,
    run: Run,
    ax: Axes | None,
) -> Axes:
    """A set of genes that has a name gets a bracket."""
    chosen = choose(adata, sets, groups, source)
    labels = _in_order(chosen.labels, style.categories_order)
    shares, means, all_were_counts = _summarize(chosen, style, run)

    obs = pd.DataFrame({_GROUP_COLUMN: pd.Categorical(labels, categories=labels)}, index=labels)
    one_cell_per_group = AnnData(means.loc[labels], obs)
    plot = DotPlot(
        one_cell_per_group,
        var_names=chosen.sets.get("", chosen.sets),
        groupby=_GROUP_COLUMN,
        ax=ax,
        dot_size_df=shares.loc[labels, chosen.titles],
        standard_scale=style.standard_scale,
        **{"var_group_rotation": 90} | style.among(_OF_THE_PLOT),
    )
    if style.looks.get("swap_axes"):
        plot.swap_axes()
    dot_max = None if shares.to_numpy().any() else 1  # scanpy would divide by zero
    plot.style(**{"dot_max": dot_max} | style.among(_OF_THE_STYLE))
    unit = _unit(style.standard_scale, all_were_counts)
    plot.legend(**{"colorbar_title": unit} | style.among(_OF_THE_LEGEND))
    parts = plot.get_axes()
    set_fonts(*parts.values())
    return parts["mainplot_ax"]


def _in_order(labels: list[str], order: Sequence[str] | None) -> list[str]:
    if order is None:
        return labels
    wanted = [str(label) for label in order]
    if sorted(wanted) != sorted(labels):
        raise InputError(
            f"`categories_order` should name each group that has cells, once. {suggest('', labels)}"
        )
    return wanted


def _summarize(
    chosen: Grouped, style: DotStyle, run: Run
) -> tuple[pd.DataFrame, pd.DataFrame, bool]:
    """Groups by genes: the shares of cells above the cutoff, and the means.

    And whether all were counts.
    """
    shares, means = [], []
    all_were_counts = True
    for part in chosen.parts:
        arrays, were_counts = sum_dots(part, style.expression_cutoff, run)
        sums = [pd.DataFrame(each, chosen.labels, part.titles) for each in arrays]
        shares.append(sums[N_ABOVE] / sums[N_KNOWN])
        if style.mean_only_expressed:
            means.append(sums[SUM_ABOVE] / sums[N_ABOVE])
        else:
            means.append(sums[SUM] / sums[N_KNOWN])
        all_were_counts = all_were_counts and were_counts
    return pd.concat(shares, axis=1).fillna(0), pd.concat(means, axis=1).fillna(0), all_were_counts


def _unit(scale: str | None, all_were_counts: bool) -> str:
    if scale:
        return "Mean, scaled"
    return "Mean of log(1 +\nnormalised counts)" if all_were_counts else "Mean"
