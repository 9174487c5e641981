"""Annotated formats that are loaded whole: h5mu and loom."""

import html
from collections.abc import Sequence
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from scale_tsne._engine.matrix.hdf5 import open_hdf5
from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .columns import without_controls
from .notes import ReadingNotes, choose

_SLOTS = ("X", "obs", "var", "uns", "obsm", "varm", "obsp", "varp", "layers", "raw")
# Among a loom file's attributes, best first.
_CELL_NAMES = ("CellID", "obs_names", "colnames", "cell_names")
_GENE_NAMES = ("Gene", "var_names", "rownames", "gene_names")
_CELLS_PER_BLOCK = 1024


def read_h5mu(path: Path, options: ReadOptions, report: ReadingNotes) -> AnnData:
    with open_hdf5(path) as file:
        if "mod" not in file:
            raise InputError(
                "It holds no modalities. If anndata wrote it, rename it to end in .h5ad."
            )
        modality = choose("modality", options.modality, list(file["mod"]))
        # R's writers do not always mark it as an AnnData, so it is read by parts.
        stored = file["mod"][modality]
        slots = {slot: anndata.io.read_elem(stored[slot]) for slot in _SLOTS if slot in stored}
        adata = AnnData(**slots)
        shared = anndata.io.read_elem(file["obs"]) if "obs" in file else pd.DataFrame()
    report.notes.append(f"Modality: {modality}")
    if shared.index.is_unique:  # cell types are often stored for the whole object only
        for name in shared.columns.difference(adata.obs.columns):
            if ":" not in name:  # as in "rna:n_genes", which is one modality's
                adata.obs[name] = shared[name].reindex(adata.obs_names).array
    return adata


def read_loom(path: Path, options: ReadOptions, report: ReadingNotes) -> AnnData:
    """A loom file is plain HDF5 with genes in rows. anndata no longer reads it."""
    with open_hdf5(path) as file:
        if not isinstance(file.get("matrix"), h5py.Dataset):
            raise InputError(
                "It holds no matrix, so it is no loom file. Give it the ending of its format."
            )
        n_genes, n_cells = file["matrix"].shape
        obs, obsm = _loom_attributes(file.get("col_attrs", {}), n_cells, _CELL_NAMES)
        var, varm = _loom_attributes(file.get("row_attrs", {}), n_genes, _GENE_NAMES)
        layers = {name: _loom_matrix(layer) for name, layer in file.get("layers", {}).items()}
        var.index = anndata.utils.make_index_unique(var.index)
        matrix = _loom_matrix(file["matrix"])
        adata = AnnData(matrix, obs=obs, var=var, obsm=obsm, varm=varm, layers=layers)
    return without_controls(adata, report)


def _loom_matrix(stored: h5py.Dataset) -> sp.csr_matrix:
    blocks = []
    for first in range(0, stored.shape[1], _CELLS_PER_BLOCK):
        cells = slice(first, first + _CELLS_PER_BLOCK)
        blocks.append(sp.csr_matrix(stored[:, cells].T.astype(np.float32)))
    return sp.vstack(blocks, format="csr")


def _loom_attributes(
    group: h5py.Group, length: int, name_keys: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """obs and obsm, or var and varm."""
    columns = {}
    matrices = {}
    for name, stored in group.items():
        if length not in getattr(stored, "shape", ()):  # R's writers keep other things there too
            continue
        if stored.ndim > 1 or stored.dtype.names:
            matrix = pd.DataFrame(stored[:]).to_numpy()
            matrices[name] = matrix if len(matrix) == length else matrix.T
        elif h5py.check_string_dtype(stored.dtype):
            # loom 2 writes other letters than ASCII as HTML entities.
            columns[name] = [html.unescape(text) for text in stored.asstr("utf-8")[:]]
        else:
            columns[name] = stored[:]
    name_key = next((key for key in name_keys if key in columns), None)
    names = columns.pop(name_key) if name_key else range(length)
    index = pd.Index(list(map(str, names)), dtype=object)
    return pd.DataFrame(columns, index=index), matrices
