"""Genes go by several names, such as symbols and Ensembl IDs, and any of them may be the index."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scale_tsne._errors import InputError
from scale_tsne._study.anndata.objects import quietly

_ID = re.compile(r"[A-Za-z][A-Za-z\d]*\d{5}(\.\d+)?")  # ENSG00000141510.18, FBgn0000490, AT1G01010
_ID_TITLE = re.compile(r"(.*[_. ]|gene)?ids?|accession", re.I)


def gene_names(var: pd.DataFrame) -> np.ndarray:
    """A row of names for each gene: the index, and then each column of text that tells most genes apart.

    Repeated names are numbered, so that they match with or without var_names_make_unique(). A missing name is "".
    """
    columns = [var.index.to_series(), *(var[title] for title in name_columns(var))]
    with quietly():
        unique = [make_index_unique(pd.Index(each.astype(str).to_numpy(object), object)) for each in columns]
    return np.column_stack(
        [np.where(each.isna() | each.isin([""]), "", names) for each, names in zip(columns, unique, strict=True)]
    )


def name_columns(var: pd.DataFrame) -> list[str]:
    return [title for title, each in var.items() if each.dtype.kind in "OU" and 2 * each.nunique() > len(var)]


def match_genes(wanted: np.ndarray, var: pd.DataFrame, least: float = 0.5) -> np.ndarray:
    """Each wanted gene's place in the query's var, or -1. `least` of them must match."""
    reference, query = gene_keys([pd.DataFrame(wanted[:, 1:], wanted[:, 0]).rename(columns=str), var])
    if np.mean((places := query.get_indexer(reference)) >= 0) < least:
        raise InputError(
            f"The query lacks most of the reference's {len(places)} genes, such as {wanted[places < 0][0, 0]!r}. "
            "Is it another species? If not, give both the same kind of var_names, or a column of var with the other's "
            "symbols or Ensembl IDs."
        )
    return places


def gene_keys(tables: Sequence[pd.DataFrame]) -> list[pd.Index]:
    """For each var, unique keys that are equal for the same gene: IDs if all share them, else the names most alike."""
    first, *others = map(_namings, tables)
    choices = []
    for keys, is_id in first:
        best = [max(other, key=lambda naming: (keys.isin(naming[0]).sum(), naming[1])) for other in others]
        shared = min((keys.isin(each).sum() for each, _ in best), default=0)
        is_id = is_id or all(each for _, each in best)
        choices.append((shared * (2 if is_id else 1), is_id, [keys, *(each for each, _ in best)]))  # symbols change
    return max(choices, key=lambda choice: choice[:2])[2]


def _namings(var: pd.DataFrame) -> list[tuple[pd.Index, bool]]:
    """Each kind of name as keys, and whether it is an ID. A gene that lacks one goes by its index."""
    names, found = gene_names(var), []
    for title, column in zip([var.index.name, *name_columns(var)], names.T, strict=True):
        spelled = pd.Index(np.where(column == "", names[:, 0], column), object)
        # An Ensembl ID's version changes with the annotation, and R turns HLA-A into HLA.A.
        plain = spelled.str.replace(r"^(ENS[A-Z]*G\d+)\.\d+$", r"\1", regex=True).str.replace(r"[._]", "-", regex=True)
        is_id = _ID_TITLE.fullmatch(str(title)) or 2 * sum(map(bool, map(_ID.fullmatch, spelled))) > len(spelled)
        with quietly():
            found.append((make_index_unique(plain.where(~plain.duplicated(keep=False), spelled)), bool(is_id)))
    row_numbers = np.array_equal(names[:, 0], np.arange(len(var)).astype(str))  # they match any other row numbers
    return found[1:] if row_numbers and len(found) > 1 else found
