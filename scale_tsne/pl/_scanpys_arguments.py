"""The arguments of scanpy's plots that ours refuse, and what to do in their place."""

from scale_tsne._options.not_offered import NotOffered

_OFF = (None, False)
_USE_SCANPY = "Cells are drawn as one image here. scanpy's `pl.tsne` takes the same object."
_NO_EDGES = "`links=True` draws the joins between islands, and scanpy's `pl.tsne` each edge."
_NO_ARROWS = "Draw velocities with scVelo, on the axes that this returns."
_GREY = "Missing values are grey, and named in the legend. Give those cells a category."
_LINEAR = "Set `vmin` and `vmax`, equally far from any centre, or transform the column."

OF_TSNE = {
    "add_outline": NotOffered(_USE_SCANPY, _OFF),
    "arrows": NotOffered(_NO_ARROWS, _OFF),
    "arrows_kwds": NotOffered(_NO_ARROWS),
    "edges": NotOffered(_NO_EDGES, _OFF),
    "edges_color": NotOffered(_NO_EDGES, ("grey",)),
    "edges_width": NotOffered(_NO_EDGES, (0.1,)),
    "marker": NotOffered(_USE_SCANPY, (".",)),
    "na_color": NotOffered(_GREY, ("lightgray",)),
    "na_in_legend": NotOffered(_GREY, (True,)),
    "neighbors_key": NotOffered(_NO_EDGES),
    "norm": NotOffered(_LINEAR),
    "outline_color": NotOffered(_USE_SCANPY, (("black", "white"),)),
    "outline_width": NotOffered(_USE_SCANPY, ((0.3, 0.05),)),
    "projection": NotOffered("Choose two axes with `dimensions`, or use scanpy's.", ("2d",)),
    "scale_factor": NotOffered("Multiply the map in obsm."),
    "vcenter": NotOffered(_LINEAR),
    # scanpy hands these two to matplotlib.
    "alpha": NotOffered("Overlapping cells already show in proportion. For fewer, lower `size`."),
    "s": NotOffered("Pass `size`."),
}

OF_DOTPLOT = {
    "color_map": NotOffered("Pass `cmap`."),
    "dendrogram": NotOffered(
        "Pass the 'categories_ordered' of scanpy's `tl.dendrogram` as `categories_order`.", _OFF
    ),
    "dot_color_df": NotOffered("Use scanpy's `pl.dotplot` on `get.normalized(adata)`."),
    "group_colors": NotOffered("Pass one `cmap`, or use scanpy's on `get.normalized(adata)`."),
    "log": NotOffered("Counts are normalised and logged unasked; see `values`.", _OFF),
    "num_categories": NotOffered("Cut the amounts into groups with `pandas.cut`.", (7,)),
}
