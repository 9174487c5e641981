"""Genes go by several names, such as symbols and Ensembl IDs, and any of them may be the index."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scale_tsne._errors import InputError
from scale_tsne._study.anndata.objects import quietly

_ID = re.compile(r"[A-Za-z][A-Za-z\d]*\d{5}(\.\d+)?")  # ENSG00000141510.18, FBgn0000490, AT1G01010
_ID_TITLE = re.compile(r"(.*[_. ]|gene)?ids?|accession", re.I)
_ID_WEIGHT = 2  # a shared ID counts for more than a shared symbol, since symbols change


class _Naming(NamedTuple):
    """One kind of name for all genes of a table, as unique keys."""

    keys: pd.Index
    is_id: bool


class _Matching(NamedTuple):
    """Keys for each table, and how well they agree."""

    keys: list[pd.Index]
    score: int
    is_id: bool


def gene_names(var: pd.DataFrame) -> np.ndarray:
    """A row of names for each gene: the index, and then each of `name_columns`.

    Repeated names are numbered, so that they match with or without var_names_make_unique().
    A missing name is "".
    """
    columns = [var.index.to_series()] + [var[title] for title in name_columns(var)]
    names = []
    for column in columns:
        with quietly():
            unique = make_index_unique(pd.Index(column.astype(str).to_numpy(object), object))
        is_missing = column.isna() | column.isin([""])
        names.append(np.where(is_missing, "", unique))
    return np.column_stack(names)


def name_columns(var: pd.DataFrame) -> list[str]:
    """The columns of text that tell most genes apart."""
    return [
        title
        for title, column in var.items()
        if column.dtype.kind in "OU" and 2 * column.nunique() > len(var)
    ]


def match_genes(wanted: np.ndarray, var: pd.DataFrame, least: float = 0.5) -> np.ndarray:
    """Each wanted gene's place in the query's var, or -1. `least` of them must match.

    `wanted` has a row of names for each gene, as from `gene_names`.
    """
    wanted_var = pd.DataFrame(wanted[:, 1:], index=wanted[:, 0]).rename(columns=str)
    reference, query = gene_keys([wanted_var, var])
    places = query.get_indexer(reference)
    if np.mean(places >= 0) < least:
        example = wanted[places < 0][0, 0]
        raise InputError(
            f"The query lacks most of the reference's {len(places)} genes, such as {example!r}. "
            "Is it another species? If not, give both the same kind of var_names, or a column of "
            "var with the other's symbols or Ensembl IDs."
        )
    return places


def gene_keys(tables: Sequence[pd.DataFrame]) -> list[pd.Index]:
    """For each var, unique keys that are equal for the same gene.

    They are IDs if all share them, and else the names most alike.
    """
    first, *others = [_namings(var) for var in tables]
    matchings = [_matching(naming, others) for naming in first]
    best = max(matchings, key=lambda matching: (matching.score, matching.is_id))
    return best.keys


def _matching(ours: _Naming, other_tables: list[list[_Naming]]) -> _Matching:
    """Pair a naming of the first table with the one most like it in each other table."""

    def shared_with(theirs: _Naming) -> int:
        return ours.keys.isin(theirs.keys).sum()

    def likeness(theirs: _Naming) -> tuple[int, bool]:
        return shared_with(theirs), theirs.is_id

    partners = [max(namings, key=likeness) for namings in other_tables]
    shared = min(map(shared_with, partners), default=0)
    is_id = ours.is_id or all(partner.is_id for partner in partners)
    score = _ID_WEIGHT * shared if is_id else shared
    return _Matching([naming.keys for naming in (ours, *partners)], score, is_id)


def _namings(var: pd.DataFrame) -> list[_Naming]:
    """One for the index, and one for each column of names. A gene with none goes by its index."""
    names = gene_names(var)
    index = names[:, 0]
    titles = [var.index.name, *name_columns(var)]
    namings = []
    for title, column in zip(titles, names.T, strict=True):
        spelled = pd.Index(np.where(column == "", index, column), object)
        namings.append(_Naming(_keys_of(spelled), _are_ids(spelled, str(title))))
    are_row_numbers = np.array_equal(index, np.arange(len(var)).astype(str))
    if are_row_numbers and len(namings) > 1:  # they would match any other row numbers
        return namings[1:]
    return namings


def _keys_of(spelled: pd.Index) -> pd.Index:
    """Without what differs between sources, except where two genes would then share a key."""
    # An Ensembl ID's version changes with the annotation, and R turns HLA-A into HLA.A.
    plain = spelled.str.replace(r"^(ENS[A-Z]*G\d+)\.\d+$", r"\1", regex=True)
    plain = plain.str.replace(r"[._]", "-", regex=True)
    is_unique = ~plain.duplicated(keep=False)
    with quietly():
        return make_index_unique(plain.where(is_unique, spelled))


def _are_ids(names: pd.Index, title: str) -> bool:
    if _ID_TITLE.fullmatch(title):
        return True
    n_ids = sum(_ID.fullmatch(name) is not None for name in names)
    return 2 * n_ids > len(names)
