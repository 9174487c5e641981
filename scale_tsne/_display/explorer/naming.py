"""The checks before a selection is written to obs. What is there is replaced only on request."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._display.pictures.color_names import GeneSource, is_a_gene
from scale_tsne._display.pictures.palettes import category_palette, to_hex
from scale_tsne._errors import InputError
from scale_tsne._study.naming import is_name, no_names, with_names
from scale_tsne._study.study import Study


def column_to_write(
    adata: AnnData, column: str, mask: np.ndarray, source: GeneSource
) -> pd.Series | None:
    """What the column holds now, if it exists."""
    if not is_name(column) or "/" in column or column in ("_index", adata.obs_names.name):
        raise InputError(
            "Give the column a name, without a slash, and other than that of the index."
        )
    if not mask.any():
        raise InputError("No cell is selected. Use the lasso, or click a category.")
    if column in adata.obs.columns:
        return Study(adata).column("obs", column)
    if is_a_gene(adata, column, source.gene_symbols) or is_a_gene(adata, column):
        raise InputError(
            f"A column {column!r} would hide the gene of that name in plots. Try '{column} cells'."
        )
    return None


def with_name(old: pd.Series | None, mask: np.ndarray, name: str, replace: bool) -> pd.Categorical:
    names = no_names(len(mask)) if old is None else pd.Categorical(old)
    given = pd.Categorical.from_codes(np.where(mask, 0, -1), pd.Index([name or ""], object))
    return with_names(names, given, replace)


def palette_of(names: Sequence[str], known: dict[str, str]) -> list[str]:
    """Each name keeps the colour that it had, and a new one gets another."""
    fresh = category_palette(names, known, stored=(), chosen=None)
    return [known.get(name, to_hex(rgb)) for name, rgb in zip(names, fresh, strict=True)]
