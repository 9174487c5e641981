"""All of the study that goes with the normalised values, in memory and under the genes' symbols."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._engine.matrix.containers import (
    Block,
    is_lazy,
    is_lazy_table,
    is_sparse,
    is_table,
    unwrap,
)
from scale_tsne._engine.matrix.sizes import bytes_in_memory
from scale_tsne._io.loading import loaded
from scale_tsne._study.anndata.objects import assemble
from scale_tsne._study.features.gene_names import genes_of, numbered
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.records.fields import in_memory

_IDS = "gene_ids"  # the column of var, as scanpy's readers call it
_TABLES_BY_GENE = ("pts", "pts_rest", "means", "means_rest")  # of stored markers


def bytes_of_annotations(adata: AnnData) -> int:
    matrices = [*_readable(adata.obsm).values(), *_readable(adata.obsp).values()]
    of_obs = adata.obs.memory_usage().sum() if is_table(adata.obs) else 0
    return int(of_obs) + sum(bytes_in_memory(unwrap(matrix)) for matrix in matrices)


def annotated(
    matrix: Block, features: FeatureMatrix, columns: np.ndarray, log_base: float | None
) -> AnnData:
    """`matrix` has these columns of the features."""
    adata = features.study.adata
    symbols = numbered(genes_of(features.var).symbols)
    uns = _uns(adata.uns, pd.Series(symbols, features.var.index))
    if log_base is not None:
        uns["log1p"] = {"base": log_base}
    varm = {}
    if features.name != "raw.X":
        varm = {key: _rows(value, columns) for key, value in _copies(adata.varm).items()}
    return assemble(
        matrix,
        in_memory(adata.obs).copy(),
        _var(features.var, symbols).iloc[columns].copy(),
        obsm=_copies(adata.obsm),
        obsp=_copies(adata.obsp),
        varm=varm,
        uns=uns,
    )


def _var(var: pd.DataFrame, symbols: pd.Index) -> pd.DataFrame:
    if symbols.equals(var.index):
        return var
    genes = genes_of(var)
    if genes.have_ids and _IDS not in var:
        var = var.assign(**{_IDS: genes.ids})
    return var.set_axis(symbols)


def _readable(slot: Mapping[str, Any]) -> dict[str, Any]:
    """Without the stand-ins for what `read` could not open."""
    return {
        key: value
        for key, value in slot.items()
        if not (is_lazy(value) and value.dtype.kind == "O")
    }


def _copies(slot: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _copy(value) for key, value in _readable(slot).items()}


def _copy(value: Any) -> Any:
    if is_lazy(value):
        return loaded(value)
    if isinstance(value, np.ndarray):
        return np.array(value)  # a view of anndata's would stay tied to its object
    return value.copy() if is_sparse(value) or is_table(value) else in_memory(value)


def _rows(value: Any, rows: np.ndarray) -> Any:
    return value.iloc[rows] if is_table(value) else value[rows]


def _uns(uns: Mapping[str, Any], symbols: pd.Series) -> dict[str, Any]:
    """`symbols` has each gene's new name under its old one."""
    symbols = symbols[~symbols.index.duplicated()]
    new_names = symbols[symbols != symbols.index].to_dict()
    copied = {key: _entry(entry) for key, entry in uns.items()}
    for entry in copied.values():
        if isinstance(entry, dict) and {"names", "scores", "params"} <= entry.keys():
            _point_markers_at_x(entry, new_names)
    return copied


def _entry(value: Any) -> Any:
    """Even anndata's read_lazy leaves none of it on disk."""
    if is_lazy(value) or is_lazy_table(value):
        return in_memory(value)
    if isinstance(value, Mapping):
        return {key: _entry(item) for key, item in value.items()}
    return deepcopy(value)


def _point_markers_at_x(markers: dict[str, Any], new_names: dict[str, str]) -> None:
    """In place. scanpy's plots look for the genes where the record says that they were tested."""
    markers["params"]["use_raw"] = False
    markers["params"].pop("layer", None)
    if not new_names:
        return
    renamed = np.frompyfunc(lambda name: new_names.get(name, name), 1, 1)
    names = pd.DataFrame(markers["names"])
    markers["names"] = np.rec.fromarrays(
        renamed(names.to_numpy(object).T), [(str(group), object) for group in names]
    )
    if "specific" in markers:
        markers["specific"] = renamed(markers["specific"])
    for key in markers.keys() & _TABLES_BY_GENE:
        markers[key] = markers[key].rename(index=new_names)
