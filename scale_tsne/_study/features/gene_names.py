"""Genes go by several names, such as symbols and Ensembl IDs, and any of them may be the index."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scale_tsne._errors import InputError
from scale_tsne._study.anndata.objects import quietly

_ID = re.compile(r"[A-Za-z][A-Za-z\d]*\d{5}(\.\d+)?")  # ENSG00000141510.18, FBgn0000490, AT1G01010
_ID_TITLE = re.compile(r"(.*[_. ]|gene)?ids?|accession", re.I)
_ID_WEIGHT = 2  # a shared ID counts for more than a shared symbol, since symbols change
_VERSIONED_ID = re.compile(r"^(ENS[A-Z]*G\d+)\.\d+$")


def _titles(*patterns: str) -> list[re.Pattern[str]]:
    """A space stands for any separator or none. AnnData.concatenate numbers the columns."""
    spellings = [pattern.replace(" ", "[_. ]?") for pattern in patterns]
    return [re.compile(rf"({spelling})(-\d+)*", re.I) for spelling in spellings]


# The titles of columns of var, the best first.
_SYMBOL_TITLES = _titles(
    "feature name",  # CELLxGENE and its Census
    "(gene |feature |hgnc |mgi )?symbols?",  # scanpy, SingleCellExperiment, BioMart
    "(external )?gene (short )?names?|genes?",  # GTF, BioMart, Monocle, loom
    "_index|features",  # SeuratDisk
)
_ID_TITLES = _titles(
    "(gene|feature) ids?",  # Cell Ranger, the Census
    "ensembl( gene)?( ids?)?",
    "ids?|accession",  # SingleCellExperiment, loom
)
_NO_NAME = ("nan", "NA", "None")  # a missing value that was turned into text

_Names = tuple[str, ...]
"""One for each gene, or "". Unlike an array, it can be the key of a cache."""


@dataclass(frozen=True, eq=False)
class Genes:
    """What the genes of one var are called. Calls share these arrays, so do not change them."""

    var_names: np.ndarray
    symbols: np.ndarray
    """A gene that has none goes by its ID."""
    ids: np.ndarray
    """Empty text for a gene that has none."""
    as_stored: np.ndarray
    """The column of symbols as var has it, which may spell some otherwise."""

    @cached_property
    def have_ids(self) -> bool:
        """Whether any gene has an ID beside its symbol."""
        return bool(np.any((self.ids != "") & (self.ids != self.symbols)))

    @cached_property
    def labels(self) -> np.ndarray:
        """For pictures. Genes that share a symbol get their ID after it, or else a number."""
        shared = np.flatnonzero(_index(self.symbols).duplicated(keep=False))
        twins = pd.DataFrame({"symbol": self.symbols[shared], "id": self.ids[shared]})
        numbers = twins.groupby("symbol").cumcount() + 1
        id_tells = (twins["id"] != "") & ~twins.duplicated(keep=False)
        endings = np.where(id_tells, self.ids[shared], numbers.astype(str))
        labels = self.symbols.copy()
        labels[shared] += "_" + endings
        return labels

    def find(self, name: str) -> np.ndarray:
        """The places of all genes that go by this name."""
        for names, wanted in self._lookups(name):
            if wanted and wanted in names:
                return names.get_indexer_for([wanted])
        return np.array([], int)

    def find_all(self, names: Iterable[str]) -> np.ndarray:
        """The places of all genes that go by any of these names, in their order and each once."""
        places = [place for name in names for place in self.find(name)]
        return pd.unique(np.array(places, int))

    def labels_of(self, var_name: str) -> list[str]:
        """It has several where var_names repeat, and none if the gene is gone."""
        if var_name not in self._by_var_name:
            return []
        return list(self.labels[self._by_var_name.get_indexer_for([var_name])])

    def label_of(self, var_name: str) -> str:
        """The name itself, unless it is that of just one gene."""
        labels = self.labels_of(var_name)
        return labels[0] if len(labels) == 1 else var_name

    def _lookups(self, name: str) -> Iterator[tuple[pd.Index, str]]:
        for names in self._by_exact_name:
            yield names, name
        if name.startswith("ENS"):
            for names in self._by_id_without_version:
                yield names, _without_version(name)

    @cached_property
    def _by_var_name(self) -> pd.Index:
        return _index(self.var_names)

    @cached_property
    def _by_exact_name(self) -> list[pd.Index]:
        kinds = (self.symbols, self.var_names, self.ids, self.as_stored, self.labels)
        return [_index(names) for names in kinds]

    @cached_property
    def _by_id_without_version(self) -> list[pd.Index]:
        kinds = (self.ids, self.var_names)
        return [_index(list(map(_without_version, names))) for names in kinds]


def genes_of(var: pd.DataFrame, symbol_column: str | None = None) -> Genes:
    """Which of the index and the columns has the symbols, and which the IDs.

    `symbol_column` is the user's word, and holds if var has such a column.
    """
    var_names = _texts(var.index)
    id_columns = _columns_titled(var, _ID_TITLES)
    ids = id_columns[0] if id_columns else None
    if symbol_column in var.columns:
        return _genes(var_names, (_texts(var[symbol_column]),), ids, is_chosen=True)
    return _genes(var_names, _columns_titled(var, _SYMBOL_TITLES), ids, is_chosen=False)


def with_names_from(
    raw_var: pd.DataFrame, var: pd.DataFrame, symbol_column: str | None = None
) -> pd.DataFrame:
    """The var of .raw often has no columns. Its genes then have the names that var gives them."""
    known = genes_of(var, symbol_column)
    if symbol_column is None:
        lacks_names = known.have_ids and not genes_of(raw_var).have_ids
    else:
        lacks_names = symbol_column in var.columns and symbol_column not in raw_var.columns
    if not lacks_names:
        return raw_var
    names = {symbol_column or "gene_symbols": known.symbols, "gene_ids": known.ids}
    for keys in (known.var_names, known.ids):
        table = pd.DataFrame(names, _index(keys), dtype=object)
        if not table.index.equals(raw_var.index):
            table = table[~table.index.duplicated(keep=False)].reindex(raw_var.index)
        if table.notna().to_numpy().any():
            lacking = table.columns.difference(raw_var.columns)
            return raw_var.assign(**{title: table[title].to_numpy() for title in lacking})
    return raw_var


def _columns_titled(var: pd.DataFrame, patterns: Sequence[re.Pattern[str]]) -> tuple[_Names, ...]:
    found = []
    for pattern in patterns:
        for title, column in var.items():
            if column.dtype.kind in "OU" and pattern.fullmatch(str(title)):
                found.append(_texts(column))
    return tuple(found)


def _texts(names: pd.Index | pd.Series) -> _Names:
    values = names.to_numpy(object)
    if pd.api.types.infer_dtype(values, skipna=False) == "string":
        return tuple(values.tolist())
    return tuple(map(str, np.where(names.isna(), "", values)))


def _index(names: np.ndarray | Sequence[str]) -> pd.Index:
    return pd.Index(names, object)


@lru_cache(8)
def _genes(
    index: _Names, symbol_columns: tuple[_Names, ...], id_column: _Names | None, is_chosen: bool
) -> Genes:
    var_names = np.array(index, object)
    nothing = np.full(len(index), "", object)
    ids = nothing if id_column is None else _without_gaps(id_column)
    columns = map(_without_gaps, symbol_columns)
    stored = next((names for names in columns if is_chosen or _can_be_names(names)), None)
    if stored is None:
        return Genes(var_names, var_names, ids, nothing)
    if not is_chosen and _index_has_the_symbols(var_names, stored):
        return Genes(var_names, var_names, ids, stored)

    if not _are_row_numbers(var_names):
        ids = np.where(ids == "", var_names, ids)
    # Before its schema 6, CELLxGENE wrote a symbol that several genes have as SYMBOL_ID.
    pairs = zip(stored, ids, strict=True)
    plain = np.array([symbol.removesuffix(f"_{own_id}") for symbol, own_id in pairs], object)
    other_names = np.where(ids == "", var_names, ids)
    return Genes(var_names, np.where(plain == "", other_names, plain), ids, stored)


def _without_gaps(column: _Names) -> np.ndarray:
    """With "" for each missing name."""
    names = np.array(column, object)
    for word in _NO_NAME:
        if column.count(word) > 1:  # the fly has one gene called nan
            names[names == word] = ""
    return names


def _can_be_names(column: np.ndarray) -> bool:
    """Unlike the nearest gene of each peak, or descriptions such as "CD79a molecule"."""
    given = column[column != ""]
    n_phrases = sum(" " in name for name in given)
    return 2 * len(set(given)) > len(given) > 2 * n_phrases


def _index_has_the_symbols(var_names: np.ndarray, column: np.ndarray) -> bool:
    """It is then the user's own spelling of them, which is often unique too."""
    is_given = column != ""
    var_names, column = var_names[is_given], column[is_given]
    if _are_codes(var_names):
        return False
    pairs = zip(var_names, column, strict=True)
    n_alike = sum(ours.casefold() == theirs.casefold() for ours, theirs in pairs)
    return 2 * n_alike > len(column) or _are_codes(column)


def _are_codes(names: np.ndarray) -> bool:
    """Whether most are IDs or numbers."""
    n_codes = sum(name.isdecimal() or _ID.fullmatch(name) is not None for name in names)
    return 2 * n_codes > len(names)


def _are_row_numbers(names: np.ndarray) -> bool:
    return all(name == str(row) for row, name in enumerate(names))


def _without_version(name: str) -> str:
    """An Ensembl ID's version changes with the annotation."""
    match = _VERSIONED_ID.match(name)
    return match[1] if match else name


class Naming(NamedTuple):
    """One kind of name for all genes of a table, as unique keys."""

    keys: pd.Index
    is_id: bool


class _Partner(NamedTuple):
    """Of a table's namings, the one that is most like a given one."""

    n_shared: int
    is_id: bool
    place: int


def gene_names(var: pd.DataFrame) -> np.ndarray:
    """A row of names for each gene: the index, and then each of `name_columns`.

    Repeated names are numbered, so that they match with or without var_names_make_unique().
    A missing name is "".
    """
    columns = [var.index.to_series()] + [var[title] for title in name_columns(var)]
    names = []
    for column in columns:
        is_missing = column.isna() | column.isin([""])
        names.append(np.where(is_missing, "", numbered(column)))
    return np.column_stack(names)


def numbered(names: np.ndarray | pd.Index | pd.Series) -> pd.Index:
    """As after var_names_make_unique()."""
    with quietly():
        return make_index_unique(_index(_texts(pd.Index(names))))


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
    reference, query = namings_of(wanted_var), namings_of(var)
    of_reference, of_query = best_namings(reference, [query])
    places = query[of_query].keys.get_indexer(reference[of_reference].keys)
    if np.mean(places >= 0) < least:
        example = wanted[places < 0][0, 0]
        raise InputError(
            f"The query lacks most of the reference's {len(places)} genes, such as {example!r}. "
            "Is it another species? If not, give both the same kind of var_names, or a column of "
            "var with the other's symbols or Ensembl IDs."
        )
    return places


def best_namings(first: list[Naming], others: Iterable[list[Naming]]) -> list[int]:
    """For each table, which of its namings has keys that are equal for the same gene in all.

    They are IDs if all share them, and else the names most alike. One table is held at a time.
    """
    by_table = [[_partner(ours, namings) for ours in first] for namings in others]

    def agreement(at: int) -> tuple[int, bool]:
        partners = [own[at] for own in by_table]
        shared = min((partner.n_shared for partner in partners), default=0)
        is_id = first[at].is_id or all(partner.is_id for partner in partners)
        return _ID_WEIGHT * shared if is_id else shared, is_id

    best = max(range(len(first)), key=agreement)
    return [best, *(own[best].place for own in by_table)]


def _partner(ours: Naming, namings: list[Naming]) -> _Partner:
    candidates = [
        _Partner(int((ours.keys.get_indexer(theirs.keys) >= 0).sum()), theirs.is_id, place)
        for place, theirs in enumerate(namings)
    ]
    return max(candidates, key=lambda partner: (partner.n_shared, partner.is_id))


def namings_of(var: pd.DataFrame) -> list[Naming]:
    """One for the index, and one for each column of names. A gene with none goes by its index."""
    names = gene_names(var)
    index = names[:, 0]
    titles = [var.index.name, *name_columns(var)]
    namings = []
    for title, column in zip(titles, names.T, strict=True):
        spelled = np.where(column == "", index, column)
        namings.append(_naming(tuple(spelled.tolist()), str(title)))
    if _are_row_numbers(index) and len(namings) > 1:  # they would match any other row numbers
        return namings[1:]
    return namings


@lru_cache(4)
def _naming(names: _Names, title: str) -> Naming:
    spelled = _index(names)
    return Naming(_keys_of(spelled), _are_ids(spelled, title))


def _keys_of(spelled: pd.Index) -> pd.Index:
    """Without what differs between sources, except where two genes would then share a key."""
    unversioned = [_without_version(name) if "." in name else name for name in spelled.tolist()]
    # R turns HLA-A into HLA.A.
    plain = _index([name.replace(".", "-").replace("_", "-") for name in unversioned])
    is_unique = ~plain.duplicated(keep=False)
    return numbered(plain.where(is_unique, spelled))


def _are_ids(names: pd.Index, title: str) -> bool:
    if _ID_TITLE.fullmatch(title):
        return True
    n_ids = sum(_ID.fullmatch(name) is not None for name in names.tolist())
    return 2 * n_ids > len(names)
