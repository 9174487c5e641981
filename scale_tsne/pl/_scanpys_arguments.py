"""The arguments of scanpy's plots that ours refuse, and what to do in their place."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from scale_tsne._errors import InputError, did_you_mean


class Lacking(NamedTuple):
    default: object
    """scanpy's. It asks for nothing, so it passes."""
    remedy: str


_USE_SCANPY = "Cells are drawn as one image here; scanpy's `pl.tsne` draws it on the same object"
_NO_EDGES = "`links=True` draws the joins between islands, and scanpy's `pl.tsne` each edge"
_GREY = "Missing values are grey, and named in the legend; give those cells a category"
_LINEAR = "Set `vmin` and `vmax`, equally far from any centre, or transform the column"

OF_TSNE = {
    "edges": Lacking(False, _NO_EDGES),
    "edges_width": Lacking(0.1, _NO_EDGES),
    "edges_color": Lacking("grey", _NO_EDGES),
    "neighbors_key": Lacking(None, _NO_EDGES),
    "arrows": Lacking(False, "Draw velocities with scVelo, on the axes that this returns"),
    "arrows_kwds": Lacking(None, "Draw velocities with scVelo, on the axes that this returns"),
    "projection": Lacking("2d", "Choose two axes with `dimensions`, or use scanpy's `pl.tsne`"),
    "scale_factor": Lacking(None, "Multiply the map in obsm"),
    "na_color": Lacking("lightgray", _GREY),
    "na_in_legend": Lacking(True, _GREY),
    "vcenter": Lacking(None, _LINEAR),
    "norm": Lacking(None, _LINEAR),
    "add_outline": Lacking(False, _USE_SCANPY),
    "outline_width": Lacking((0.3, 0.05), _USE_SCANPY),
    "outline_color": Lacking(("black", "white"), _USE_SCANPY),
    "marker": Lacking(".", _USE_SCANPY),
    # scanpy hands these two to matplotlib.
    "alpha": Lacking(None, "Overlapping cells already show in proportion; lower `size` for less"),
    "s": Lacking(None, "Pass `size`"),
}

OF_DOTPLOT = {
    "log": Lacking(False, "Counts are normalised and logged unasked; see `values`"),
    "num_categories": Lacking(7, "Cut the amounts into a column of groups, with `pandas.cut`"),
    "dendrogram": Lacking(
        False, "Pass the 'categories_ordered' of scanpy's `tl.dendrogram` as `categories_order`"
    ),
    "dot_color_df": Lacking(None, "Use scanpy's `pl.dotplot` on `get.normalized(adata)`"),
    "group_colors": Lacking(None, "Pass one `cmap`, or use scanpy's on `get.normalized(adata)`"),
    "color_map": Lacking(None, "Pass `cmap`"),
}


def refuse_others(
    function: str, given: Mapping[str, object], lacking: Mapping[str, Lacking], known: Iterable[str]
) -> None:
    """`given` are the arguments that the function does not take, and `known` those it does."""
    for name, value in given.items():
        if name not in lacking:
            hint = did_you_mean(name, known, most=1)
            raise TypeError(f"{function} has no argument {name!r}. {hint}".rstrip())
        default, remedy = lacking[name]
        is_default = value is None or (type(value) is type(default) and value == default)
        if not is_default:
            raise InputError(f"{function} does not take scanpy's `{name}`. {remedy}.")
