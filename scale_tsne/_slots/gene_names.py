"""Genes go by several names, such as symbols and Ensembl IDs, and any of them may be the index."""

from itertools import product

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from .._errors import InputError, warn
from .objects import quietly


def gene_names(var: pd.DataFrame) -> np.ndarray:
    """A row of names for each gene: the index, and then each column of text that tells most genes apart.

    Repeated names are numbered, so that they match with or without var_names_make_unique(). A missing name is "".
    """
    columns = [var.index.to_series()]
    columns += [each for _, each in var.items() if each.dtype.kind in "OU" and 2 * each.nunique() > len(var)]
    with quietly():
        unique = [make_index_unique(pd.Index(each.astype(str).to_numpy(object), object)) for each in columns]
    return np.column_stack([np.where(each.isna(), "", names) for each, names in zip(columns, unique, strict=True)])


def match_genes(wanted: np.ndarray, var: pd.DataFrame, least: float = 0.5) -> np.ndarray:
    """Each wanted gene's place in the query's var, or -1, by the kind of name that matches most. `least` must match."""
    own = list(gene_names(var).T)
    if len(own) > 1 and np.array_equal(own[0], np.arange(len(var)).astype(str)):
        del own[0]  # row numbers match any other row numbers
    matches = [_places(names, among) for names, among in product(wanted.T, own)]
    places = max(matches, key=lambda places: np.count_nonzero(places >= 0))
    if np.mean(places >= 0) < least:
        raise InputError(
            f"The query lacks most of the reference's {len(places)} genes, such as {wanted[places < 0][0, 0]!r}. "
            "Give both the same kind of var_names, or a column of var with the other's symbols or Ensembl IDs."
        )
    return places


def warn_of_missing(places: np.ndarray) -> None:
    if missing := np.count_nonzero(places < 0):
        warn(f"The query lacks {missing} of the reference's {len(places)} genes. They count as zero.")


def _places(names: np.ndarray, among: np.ndarray) -> np.ndarray:
    # The version of an Ensembl ID changes with the annotation's release.
    left, right = (pd.Index(side).str.replace(r"^(ENS[A-Z]*G\d+)\.\d+$", r"\1", regex=True) for side in (names, among))
    usable = np.flatnonzero(~right.duplicated() & (right != ""))
    return np.append(usable, -1)[right[usable].get_indexer(left)]
