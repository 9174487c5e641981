"""What a colour's name means: a column of obs or a gene, in the object or in a modality."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError, did_you_mean, suggest
from scale_tsne._options.values import StatedKind
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.features.gene_names import Genes, genes_of, with_names_from
from scale_tsne._study.features.matrix import other_places
from scale_tsne._study.features.places import (
    markers_in_obs,
    named_place,
    place_of_expression,
    with_word_on_expression,
)
from scale_tsne._study.records.fields import in_memory
from scale_tsne._study.study import Study

_MOST_TO_LIST = 6


@dataclass(frozen=True)
class GeneSource:
    """Where genes are read. The names are those of scanpy's arguments."""

    layer: str | None = None
    use_raw: bool | None = None
    gene_symbols: str | None = None
    values: StatedKind | None = None
    only_genes: bool = False
    """Whether to pass over columns of obs, which otherwise come first."""


@dataclass(frozen=True)
class Column:
    owner: AnnData
    """The object, or the modality, that holds it."""
    name: str
    matrix: str | None = None
    """For a gene, as `layer` names it. None for a column of obs."""
    position: int = 0
    """A gene's column in its matrix."""
    modality: str | None = None
    title: str = ""
    """What pictures call it. For a gene that is its symbol, by whatever name it was found."""


class _GeneLists:
    """Those of each object are drawn up once, however many names are looked for."""

    def __init__(self, adata: AnnData, source: GeneSource) -> None:
        self._adata = adata
        self._symbol_column = source.gene_symbols
        self._made: dict[tuple[int, GeneSource], dict[str, Genes]] = {}

    def of(self, owner: AnnData, source: GeneSource) -> dict[str, Genes]:
        key = id(owner), source
        if key not in self._made:
            _check_symbol_column(self._adata, self._symbol_column)
            self._made[key] = _gene_lists(owner, source)
        return self._made[key]

    def has(self, owner: AnnData, name: str) -> bool:
        """Whether it is a gene in any of its matrices. No values are read to tell."""
        choices = [False] if owner.raw is None else [False, True]
        for use_raw in choices:
            source = GeneSource(use_raw=use_raw, gene_symbols=self._symbol_column)
            if any(len(genes.find(name)) for genes in self.of(owner, source).values()):
                return True
        return False


def check_colors(
    adata: AnnData,
    colors: Sequence[str],
    *,
    layer: str | None = None,
    obs_columns: Iterable[str] | None = None,
) -> list[str]:
    """Refuse a name that is no colour, and give those that are columns of obs.

    `obs_columns` names the columns of a file that was opened without them.
    """
    stored = list(obs_columns or ())
    others = [color for color in colors if color not in stored]
    found = find_columns(adata, others, GeneSource(layer), stored)
    return [color for color in colors if color in stored or found[color].matrix is None]


def find_column(adata: AnnData, color: str, source: GeneSource) -> Column:
    return find_columns(adata, [color], source)[color]


def find_columns(
    adata: AnnData, colors: Sequence[str], source: GeneSource, also_known: Sequence[str] = ()
) -> dict[str, Column]:
    """A column of obs comes before a gene of the same name. "rna:x" is x in the modality rna."""
    lists = _GeneLists(adata, source)
    found = {}
    for color in colors:
        if not isinstance(color, str):
            raise InputError(
                "`color` should name one column of obs or one gene, "
                f"and not be a {type(color).__name__}."
            )
        column = _find(adata, color, source, lists)
        if column is None:
            raise _unknown(adata, color, source, also_known)
        found[color] = column
    return found


def is_a_gene(adata: AnnData, name: str, gene_symbols: str | None = None) -> bool:
    lists = _GeneLists(adata, GeneSource(gene_symbols=gene_symbols))
    return any(lists.has(owner, name) for owner in _owners(adata))


def _find(adata: AnnData, color: str, source: GeneSource, lists: _GeneLists) -> Column | None:
    for modality, owner, name in _readings(adata, color, lists):
        column = _find_in(owner, name, source, lists)
        if column is None:
            continue
        title = f"{modality}:{column.name}" if modality else column.name
        # A title must lead back to its gene, and a column of obs would come first.
        is_hidden = column.name in owner.obs.columns and not source.only_genes
        if column.name == name or is_hidden:
            title = color
        return replace(column, modality=modality, title=title)
    return None


def _unknown(
    adata: AnnData, color: str, source: GeneSource, also_known: Sequence[str]
) -> InputError:
    if source.only_genes:
        fault = f"{color!r} is no gene"
        columns = []
    else:
        fault = f"`color={color!r}` is neither a column of obs nor a gene"
        columns = list(dict.fromkeys([*also_known, *column_names_of(adata)]))
    hint = _hint(color, columns, gene_names_of(adata, source))
    return InputError(f"{fault}. {hint}".rstrip())


def _readings(
    adata: AnnData, color: str, lists: _GeneLists
) -> Iterator[tuple[str | None, AnnData, str]]:
    """Where to look, in order: a modality's name if any, the object, and the name in it."""
    for modality, part in _modalities(adata).items():
        prefix = f"{modality}:"
        if color.startswith(prefix):
            yield modality, part, color.removeprefix(prefix)
    yield None, adata, color
    for modality, part in _modalities(adata).items():
        if color in part.var_names:
            yield modality, part, color
    for modality, part in _modalities(adata).items():
        if lists.has(part, color):
            yield modality, part, color


def _owners(adata: AnnData) -> list[AnnData]:
    """The objects that hold genes."""
    return list(_modalities(adata).values()) or [adata]


def _modalities(adata: AnnData) -> Mapping[str, AnnData]:
    """Those of a MuData. An AnnData has none."""
    return getattr(adata, "mod", {})


def _hint(wanted: str, columns: Sequence[str], genes: Sequence[str]) -> str:
    """The nearest names. With none near, the columns, and one gene to show their spelling."""
    if question := did_you_mean(wanted, dict.fromkeys([*columns, *genes])):
        return question
    hints = []
    if columns:
        hints.append(f"The columns are {', '.join(map(repr, columns))}.")
    if genes:
        hints.append(f"The genes have names such as {genes[len(genes) // 2]!r}.")
    return " ".join(hints)


def column_names_of(adata: AnnData) -> list[str]:
    """The names of the columns that can be colours."""
    names = list(adata.obs.columns)
    for modality, part in _modalities(adata).items():
        names += [f"{modality}:{name}" for name in part.obs.columns]
    return [name for name in dict.fromkeys(names) if isinstance(name, str)]


def gene_names_of(adata: AnnData, source: GeneSource) -> list[str]:
    """One name for each gene, as pictures call it."""
    lists = _GeneLists(adata, source)
    names: list[str] = []
    for owner in _owners(adata):
        for genes in lists.of(owner, source).values():
            names += genes.labels.tolist()
    return list(dict.fromkeys(names))


def genes_in(adata: AnnData, source: GeneSource) -> list[Genes]:
    """Those of each matrix of an AnnData, in the order in which they are looked for."""
    return list(_GeneLists(adata, source).of(adata, source).values())


def read_obs_column(column: Column) -> pd.Series:
    obs = column.owner.obs
    if not isinstance(obs, pd.DataFrame):  # it is still on disk
        obs = obs[[column.name]].to_memory()
    return obs[column.name]


def for_all_cells(adata: AnnData, column: Column, values: pd.Series) -> pd.Series:
    """A modality's values in the order of the whole object. Cells that it lacks are missing."""
    if column.modality is None:
        return values
    # obsmap counts from 1, and has 0 for a cell that the modality lacks.
    rows = np.ravel(adata.obsmap[column.modality]).astype(np.int64) - 1
    return pd.Series(values.array.take(rows, allow_fill=True))


def _find_in(owner: AnnData, name: str, source: GeneSource, lists: _GeneLists) -> Column | None:
    if name in owner.obs.columns and (not source.only_genes or _is_a_marker(owner, name)):
        return Column(owner, name)
    for matrix, genes in lists.of(owner, source).items():
        positions = genes.find(name)
        if not len(positions):
            continue
        if matrix != "X" and matrix not in other_places(Study(owner)):
            hint = suggest(matrix, layer_keys(owner))
            raise InputError(f"`layer={source.layer!r}` does not exist. {hint}")
        if len(positions) > 1:
            raise _shared_by(name, genes.labels[positions])
        return Column(owner, genes.labels[positions[0]], matrix, int(positions[0]))
    return None


def _is_a_marker(owner: AnnData, title: str) -> bool:
    return not _modalities(owner) and title in markers_in_obs(Study(owner))


def _shared_by(name: str, labels: np.ndarray) -> InputError:
    choices = " or ".join(map(repr, labels[:_MOST_TO_LIST]))
    return InputError(f"{len(labels):,} genes are called {name!r}. Name one, as {choices}.")


def _gene_lists(owner: AnnData, source: GeneSource) -> dict[str, Genes]:
    """The matrices to look in, in order, with their genes."""
    if hasattr(owner, "mod"):
        return {}
    study = with_word_on_expression(Study(owner), source.values, source.layer, source.use_raw)
    lists = {}
    for matrix in _matrices_to_look_in(study, source):
        var = in_memory(owner.var)
        if matrix == "raw" and matrix not in layer_keys(owner) and owner.raw is not None:
            var = with_names_from(in_memory(owner.raw.var), var, source.gene_symbols)
        lists[matrix] = genes_of(var, source.gene_symbols)
    return lists


def _matrices_to_look_in(study: Study, source: GeneSource) -> list[str]:
    if named := named_place(study, source.layer, source.use_raw):
        return [named]
    of_other_genes = ["raw", "X"] if "raw" in other_places(study) else []
    return list(dict.fromkeys([place_of_expression(study), *of_other_genes]))


def _check_symbol_column(adata: AnnData, title: str | None) -> None:
    titles = []
    for owner in _owners(adata):
        titles += list(owner.var.columns)
        if owner.raw is not None:
            titles += list(owner.raw.var.columns)
    if title is not None and title not in titles:
        hint = suggest(title, dict.fromkeys(titles))
        raise InputError(f"`gene_symbols={title!r}` is no column of var. {hint}")
