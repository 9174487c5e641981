"""What a colour's name means: a column of obs or a gene, in the object or in a modality."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    adata: AnnData,
    colors: Sequence[str],
    *,
    layer: str | None = None,
    obs_columns: Iterable[str] | None = None,
) -> list[str]:
    """Refuse a name that is no colour, and give those that are columns of obs. It reads no values.

    `obs_columns` names the columns of a file that was opened without them.
    """
    stored = list(obs_columns or ())
    source = GeneSource(layer)
    of_obs = []
    for color in colors:
        if color in stored or find_column(adata, color, source, stored).slot == "obs":
            of_obs.append(color)
    return of_obs


def find_column(
    adata: AnnData, color: str, source: GeneSource, also_known: Sequence[str] = ()
) -> Column:
    """A column of obs comes before a gene of the same name. "rna:x" is x in the modality rna."""
    if not isinstance(color, str):
        raise InputError(
            "`color` should name one column of obs or one gene, "
            f"and not be a {type(color).__name__}."
        )
    for modality, owner, name in _readings(adata, color):
        if column := _find_in(owner, name, source):
            return replace(column, modality=modality)

    if source.only_genes:
        fault = f"{color!r} is no gene"
        columns = []
    else:
        fault = f"`color={color!r}` is neither a column of obs nor a gene"
        columns = list(dict.fromkeys([*also_known, *column_names_of(adata)]))
    hint = _hint(color, columns, gene_names_of(adata, source))
    raise InputError(f"{fault}. {hint}".rstrip())


def _readings(adata: AnnData, color: str) -> Iterator[tuple[str | None, AnnData, str]]:
    """Where to look, in order: a modality's name if any, the object, and the name in it."""
    for modality, part in _modalities(adata).items():
        prefix = f"{modality}:"
        if color.startswith(prefix):
            yield modality, part, color.removeprefix(prefix)
    yield None, adata, color
    for modality, part in _modalities(adata).items():
        if color in part.var_names:
            yield modality, part, color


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
    owners = list(_modalities(adata).values()) or [adata]
    genes: list[str] = []
    for owner in owners:
        for _, names in _gene_lists(owner, source):
            genes += map(str, names)
    return list(dict.fromkeys(genes))


def symbols_of(adata: AnnData, genes: Iterable[str], source: GeneSource) -> list[str]:
    """What the genes with these `var_names` are called under `gene_symbols`."""
    symbols: dict[str, str] = {}
    for slot, names in _gene_lists(adata, source):
        var_names = adata.raw.var_names if slot == "raw" else adata.var_names
        symbols = dict(zip(var_names, names, strict=True)) | symbols  # the first matrix leads
    return [str(symbols.get(gene, gene)) for gene in genes]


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


def _find_in(owner: AnnData, name: str, source: GeneSource) -> Column | None:
    if name in owner.obs.columns and not source.only_genes:
        return Column(owner, name)
    for slot, names in _gene_lists(owner, source):
        positions = np.flatnonzero(names == name)
        if not len(positions):
            continue
        if slot == "layers" and source.layer not in layer_keys(owner):
            hint = suggest(source.layer, layer_keys(owner))
            raise InputError(f"`layer={source.layer!r}` does not exist. {hint}")
        return Column(owner, name, slot, int(positions[0]))
    return None


def _gene_lists(owner: AnnData, source: GeneSource) -> Iterator[tuple[str, pd.Index]]:
    """The matrices to look in, in scanpy's order, with their genes."""
    if hasattr(owner, "mod"):
        return
    tables = _var_tables(owner, source)
    symbols = source.gene_symbols
    if symbols is not None and not any(symbols in var.columns for var in tables.values()):
        hint = suggest(symbols, owner.var.columns)
        raise InputError(f"`gene_symbols={symbols!r}` is no column of var. {hint}")
    for slot, var in tables.items():
        names = pd.Index(np.asarray(var[symbols])) if symbols in var.columns else var.index
        yield slot, names


def _var_tables(owner: AnnData, source: GeneSource) -> dict[str, pd.DataFrame]:
    can_use_raw = source.layer is None and owner.raw is not None
    if source.use_raw:
        if not can_use_raw:
            raise InputError(
                "`use_raw=True` needs an object with raw, and no `layer`. Leave one of them out."
            )
        return {"raw": owner.raw.var}
    if source.layer is not None:
        return {"layers": owner.var}
    if can_use_raw and source.use_raw is not False:
        return {"raw": owner.raw.var, "X": owner.var}
    return {"X": owner.var}
