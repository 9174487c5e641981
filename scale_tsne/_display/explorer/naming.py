"""The checks before a selection is written to obs. What is there is replaced only on request."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._display.pictures.color_names import GeneSource, is_a_gene
from scale_tsne._errors import InputError
from scale_tsne._study.study import Study


class WouldReplace(InputError):
    """The widget asks the `question`, with a button for the answer."""

    def __init__(self, question: str) -> None:
        super().__init__(f"{question} Pass `replace=True`, or choose another column.")
        self.question = question


def column_to_write(
    adata: AnnData, column: str, mask: np.ndarray, source: GeneSource
) -> pd.Series | None:
    """What the column holds now, if it exists."""
    if not _is_name(column) or "/" in column or column in ("_index", adata.obs_names.name):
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
    """The other names keep their order. One that loses its last cell goes."""
    if old is None:
        names = pd.Categorical.from_codes(np.full(len(mask), -1), categories=[])
    else:
        names = pd.Categorical(old)
    if not all(map(_is_name, [name, *names.categories])):
        raise InputError("Give the cells a name, in a column that is new or holds only names.")
    if not replace:
        _refuse_other_names(names, mask, name)

    still_used = {name, *names[~mask].unique()}
    emptied = set(names[mask].unique()) - still_used
    categories = dict.fromkeys([*names.categories, name])
    names = names.set_categories([each for each in categories if each not in emptied])
    codes = np.where(mask, names.categories.get_loc(name), names.codes)
    return pd.Categorical.from_codes(codes, dtype=names.dtype)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _refuse_other_names(names: pd.Categorical, mask: np.ndarray, name: str) -> None:
    taken = mask & names.notna() & (names != name)
    if taken.any():
        example = names[taken][0]
        raise WouldReplace(
            f"{taken.sum():,} of these cells have another name there, such as {example!r}."
        )
