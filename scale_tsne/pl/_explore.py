from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import Colormap

from scale_tsne._display.explorer.explorer import Explorer
from scale_tsne._display.explorer.view import View
from scale_tsne._display.pictures.color_names import GeneSource, genes_in
from scale_tsne._display.pictures.colors import Shading
from scale_tsne._display.pictures.palettes import Palette
from scale_tsne._display.pictures.places import Places
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._options.checks import validated
from scale_tsne._options.markers import MarkerOptions
from scale_tsne._options.values import StatedKind, kind_from
from scale_tsne._steps.calling import call
from scale_tsne._steps.optional.markers import FindMarkers
from scale_tsne._study.anndata.objects import check_annotated
from scale_tsne._study.features.gene_names import Genes
from scale_tsne._study.features.places import with_word_on_expression
from scale_tsne._study.study import Changes, Study

from ._tsne import as_names


def explore(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    dimensions: Sequence[int] = (0, 1),
    layer: str | None = None,
    use_raw: bool | None = None,
    values: StatedKind | None = None,
    gene_symbols: str | None = None,
    palette: Palette | None = None,
    cmap: str | Colormap | None = None,
    max_cells: int = 1_000_000,
) -> Explorer:
    """Select cells in a notebook, see their top genes and name them; or save the map as a page.

    Args:
        adata: An AnnData or a MuData with a map: in memory, backed, or lazy.
        color: Columns of `obs` or genes. The first is shown. A saved page holds these, and the
            names given to cells.
        key: The map's key in `obsm`. By default `"X_tsne"`.
        dimensions: The two axes to draw of a 3-D map, counted from 0.
        layer: As in `pl.tsne`, as are `use_raw`, `values`, `gene_symbols`, `palette` and `cmap`.
        max_cells: Above this many cells a sample is drawn, which keeps the rare categories.

    Returns:
        A widget, which needs the extra `explore`. Its `selection`, a boolean mask over all cells,
        and its `color` can be assigned. `top_genes(n_genes=15)` gives the selection's genes as a
        table. `name(name, column="annotation")` names its cells in a categorical column of `obs`,
        and `store(name)` writes it as True and False; to overwrite, both need `replace=True`.
        `save("map.html")` writes one page that works offline.

    Examples:
        >>> explorer = scale_tsne.pl.explore(adata, color="leiden")
        >>> explorer.selection = adata.obs["leiden"] == "3"
        >>> explorer.name("B cells")
    """
    check_annotated(adata)
    if not isinstance(max_cells, int) or max_cells < 100:
        raise InputError(f"`max_cells={max_cells!r}` should be a whole number of at least 100.")
    source = GeneSource(layer, use_raw, gene_symbols, kind_from(values))
    places = Places(adata, key, dimensions)
    view = View(adata, places, as_names(color), source, Shading(palette, cmap), max_cells)
    return Explorer(adata, view, source, partial(_top_genes, adata, source))


class _RankSelection(FindMarkers):
    """It gives the table of specific genes, in place of scanpy's entry."""

    def run(self, study: Study, run: Run) -> Changes:
        (table,) = self.find(study, run).specific.values()
        return Changes(answer=table)


def _top_genes(
    adata: AnnData, source: GeneSource, selected: np.ndarray, n_genes: int
) -> pd.DataFrame:
    prefix = ""
    if modalities := getattr(adata, "mod", None):
        of_rna = [name for name in modalities if name.lower() in ("rna", "gex")]
        name = (of_rna or list(modalities))[0]
        rows = np.ravel(adata.obsmap[name])  # counted from 1
        adata = modalities[name]
        selected = np.isin(np.arange(adata.n_obs) + 1, rows[selected])
        prefix = f"{name}:"

    groups = pd.Categorical.from_codes(selected.astype(np.int8), ["no", "yes"])
    study = Study(adata).after(Changes({"obs/selected": groups}))
    study = with_word_on_expression(study, source.values, source.layer, source.use_raw)
    given = {
        "groupby": "selected",
        "groups": ["yes"],
        "layer": source.layer,
        "use_raw": source.use_raw,
        "n_genes": n_genes,
        "pts": True,
        "key_added": "of the selection",
    }
    options = validated(MarkerOptions, given)
    made = call(
        study, [_RankSelection(options)], n_jobs=None, client=None, progress=False, write=False
    )
    table = made.answer.drop(columns="pvals").reset_index(drop=True)
    gene_lists = genes_in(adata, source)
    table["names"] = [prefix + _label(name, gene_lists) for name in table["names"]]
    return table[table["scores"] > 0]


def _label(var_name: str, gene_lists: Sequence[Genes]) -> str:
    """By the matrix in which a click on it will find the gene."""
    for genes in gene_lists:
        if genes.labels_of(var_name):
            return genes.label_of(var_name)
    return var_name
