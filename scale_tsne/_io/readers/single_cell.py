"""Annotated formats whose matrices cannot stay in their files: h5mu and loom."""

import html
from collections.abc import Iterator, Sequence
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from scale_tsne._engine.matrix.containers import Matrix, as_dask
from scale_tsne._engine.matrix.hdf5 import members, open_hdf5
from scale_tsne._engine.matrix.scanning import Tile
from scale_tsne._engine.matrix.stored import how_many_fit
from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .columns import no_controls
from .notes import ReadingNotes, choose
from .spilling import should_spill, spilled

_SLOTS = ("X", "obs", "var", "uns", "obsm", "varm", "obsp", "varp", "layers", "raw")
# Among a loom file's attributes, best first.
_CELL_NAMES = ("CellID", "obs_names", "colnames", "cell_names")
_GENE_NAMES = ("Gene", "var_names", "rownames", "gene_names")
_VALUES_PER_BLOCK = 2**23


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
        var.index = anndata.utils.make_index_unique(var.index)
        genes = no_controls(var.index, report)
        layers = {name: _loom_matrix(each, genes) for name, each in members(file.get("layers", {}))}
        matrix = _loom_matrix(file["matrix"], genes)
    varm = {name: values[genes] for name, values in varm.items()}
    return AnnData(matrix, obs=obs, var=var[genes], obsm=obsm, varm=varm, layers=layers)


def _loom_matrix(stored: h5py.Dataset, genes: np.ndarray) -> Matrix:
    """`genes` is a mask."""
    blocks = _loom_blocks(stored, genes)
    if should_spill(stored.size):
        return as_dask(spilled(blocks, (stored.shape[1], int(genes.sum()))))
    return sp.vstack([block for _, _, block in blocks], format="csr")


def _loom_blocks(stored: h5py.Dataset, genes: np.ndarray) -> Iterator[Tile]:
    n_genes, n_cells = stored.shape
    height = how_many_fit(_VALUES_PER_BLOCK, n_genes)
    for first in range(0, n_cells, height):
        block = sp.csr_matrix(stored[:, first : first + height].T.astype(np.float32))
        yield first, 0, block[:, genes]


def _loom_attributes(
    group: h5py.Group, length: int, name_keys: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """obs and obsm, or var and varm."""
    columns = {}
    matrices = {}
    for name, stored in members(group):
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
