"""What a colour's name means: a column of obs or a gene, in the object itself or in one of its modalities."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError, did_you_mean, suggest
from scale_tsne._study.anndata.parts import layer_keys


@dataclass(frozen=True)
class GeneSource:
    """Where genes are read. The names are those of scanpy's arguments."""

    layer: str | None = None
    use_raw: bool | None = None
    gene_symbols: str | None = None
    only_genes: bool = False
    """Whether to pass over columns of obs, which otherwise come first."""


@dataclass(frozen=True)
class Column:
    owner: AnnData
    """The object, or the modality, that holds it."""
    name: str
    slot: str = "obs"
    """Or for a gene "X", "raw" or "layers"."""
    position: int = 0
    """A gene's column in its matrix."""
    modality: str | None = None


def check_colors(
    adata: AnnData, colors: Sequence[str], *, layer: str | None = None, obs_columns: Iterable[str] | None = None
) -> list[str]:
    """Refuse a name that is no colour, and give those that are columns of obs. It reads no values.

    `obs_columns` names the columns of a file that was opened without them.
    """
    stored = list(obs_columns or ())
    return [
        color
        for color in colors
        if color in stored or find_column(adata, color, GeneSource(layer), stored).slot == "obs"
    ]


def find_column(adata: AnnData, color: str, source: GeneSource, also_known: Sequence[str] = ()) -> Column:
    """A column of obs comes before a gene of the same name. "rna:x" is x in the modality rna."""
    if not isinstance(color, str):
        raise InputError(f"`color` should name one column of obs or one gene, and not be a {type(color).__name__}.")
    modalities = getattr(adata, "mod", {})
    for modality, part in modalities.items():
        if color.startswith(f"{modality}:") and (column := _find_in(part, color[len(modality) + 1 :], source)):
            return replace(column, modality=modality)
    if column := _find_in(adata, color, source):
        return column
    for modality, part in modalities.items():
        if color in part.var_names and (column := _find_in(part, color, source)):
            return replace(column, modality=modality)
    columns = [] if source.only_genes else list(dict.fromkeys([*also_known, *column_names_of(adata)]))
    fault = f"{color!r} is no gene" if source.only_genes else f"`color={color!r}` is neither a column of obs nor a gene"
    raise InputError(f"{fault}. {_hint(color, columns, gene_names_of(adata, source))}".rstrip())


def _hint(wanted: str, columns: Sequence[str], genes: Sequence[str]) -> str:
    """The nearest names. With none near, the columns, and one gene to show how they are spelled."""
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
    parts = getattr(adata, "mod", {}).items()
    in_parts = (f"{modality}:{name}" for modality, part in parts for name in part.obs.columns)
    return [name for name in dict.fromkeys([*adata.obs.columns, *in_parts]) if isinstance(name, str)]


def gene_names_of(adata: AnnData, source: GeneSource) -> list[str]:
    parts = getattr(adata, "mod", {"": adata}).values()
    return list(dict.fromkeys(str(name) for part in parts for _, names in _gene_lists(part, source) for name in names))


def symbols_of(adata: AnnData, genes: Iterable[str], source: GeneSource) -> list[str]:
    """What the genes with these `var_names` are called under `gene_symbols`."""
    symbols: dict[str, str] = {}
    for slot, names in _gene_lists(adata, source):
        symbols = dict(zip((adata.raw if slot == "raw" else adata).var_names, names, strict=True)) | symbols
    return [str(symbols.get(gene, gene)) for gene in genes]


def read_obs_column(column: Column) -> pd.Series:
    obs = column.owner.obs
    return (obs if isinstance(obs, pd.DataFrame) else obs[[column.name]].to_memory())[column.name]


def for_all_cells(adata: AnnData, column: Column, values: pd.Series) -> pd.Series:
    """A modality's values in the order of the whole object. Cells that the modality lacks are missing."""
    if column.modality is None:
        return values
    rows = np.ravel(adata.obsmap[column.modality]).astype(np.int64) - 1
    return pd.Series(values.array.take(rows, allow_fill=True))


def _find_in(owner: AnnData, name: str, source: GeneSource) -> Column | None:
    if name in owner.obs.columns and not source.only_genes:
        return Column(owner, name)
    for slot, names in _gene_lists(owner, source):
        if len(positions := np.flatnonzero(names == name)):
            if slot == "layers" and source.layer not in layer_keys(owner):
                raise InputError(f"`layer={source.layer!r}` does not exist. {suggest(source.layer, layer_keys(owner))}")
            return Column(owner, name, slot, int(positions[0]))
    return None


def _gene_lists(owner: AnnData, source: GeneSource) -> Iterator[tuple[str, pd.Index]]:
    """The matrices to look in, in scanpy's order, with their genes."""
    if hasattr(owner, "mod"):
        return
    if source.use_raw and (owner.raw is None or source.layer is not None):
        raise InputError("`use_raw=True` needs an object with raw, and no `layer`. Leave one of them out.")
    tables = {}
    if source.layer is None and source.use_raw is not False and owner.raw is not None:
        tables["raw"] = owner.raw.var
    if not source.use_raw:
        tables["X" if source.layer is None else "layers"] = owner.var
    symbols = source.gene_symbols
    if symbols is not None and not any(symbols in var.columns for var in tables.values()):
        raise InputError(f"`gene_symbols={symbols!r}` is no column of var. {suggest(symbols, owner.var.columns)}")
    for slot, var in tables.items():
        yield slot, pd.Index(np.asarray(var[symbols])) if symbols in var.columns else var.index
