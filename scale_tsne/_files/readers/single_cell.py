"""Single-cell formats that are loaded whole: Cell Ranger output, h5mu and loom."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from ..._errors import InputError, suggest
from ..._options.reading import ReadOptions
from .columns import listed

_MATRIX = re.compile(r"(.*)matrix\.mtx(\.gz)?")


def read_10x_h5(path: Path, options: ReadOptions, notes: list[str]) -> AnnData:
    import scanpy

    with h5py.File(path, "r") as file:
        if "obs" in file and "var" in file:
            raise InputError(
                f"This is no Cell Ranger file. Rename it to end in {'.h5mu' if 'mod' in file else '.h5ad'}."
            )
        groups = [name for name, group in file.items() if isinstance(group, h5py.Group) and "indptr" in group]
    if not groups:
        raise InputError("There is no count matrix in it. Pass Cell Ranger's filtered_feature_bc_matrix.h5.")
    genome = None if "matrix" in groups else _choose("genome", options.genome, groups)
    adata = scanpy.read_10x_h5(path, genome=genome, gex_only=False)
    if genome:
        adata.var["genome"] = genome
    return _choose_features(adata, options, notes)


def read_10x_folder(path: Path, options: ReadOptions, notes: list[str]) -> AnnData:
    """`path` is the folder, its matrix file, or the folder above it, in which Cell Ranger 1 and 2 list genomes."""
    found = [path] if path.is_file() else _matrices(path, "*")
    if not found and (nested := {matrix.parent.name: matrix for matrix in _matrices(path, "*/*")}):
        found = [nested[_choose("genome", options.genome, list(nested))]] if options.genome else list(nested.values())
        options = options.model_copy(update={"genome": None})
    if len(found) != 1:
        inside = listed([str(matrix.relative_to(path)) for matrix in found])
        raise InputError(
            f"It holds several matrices ({inside}). Pass one of them."
            if found
            else "This folder is no zarr store and holds no matrix.mtx. Pass the file that holds the cells."
        )
    notes.append(f"Matrix: {found[0]}")
    # scanpy's reader wants each release's exact file names, which GEO and STARsolo do not keep.
    genes, barcodes = _sibling(found[0], "features", "genes"), _sibling(found[0], "barcodes")
    counts = anndata.io.read_mtx(found[0]).X.T.tocsr()
    if counts.shape != (len(barcodes), len(genes)):
        raise InputError(
            f"The matrix has {counts.shape[0]:,} cells and {counts.shape[1]:,} features, but {len(barcodes):,} "
            f"barcodes and {len(genes):,} features are listed. Take all three files from one run."
        )
    var = pd.DataFrame({name: genes[at] for at, name in ((0, "gene_ids"), (2, "feature_types")) if at in genes})
    var.index = pd.Index(genes[1 if 1 in genes else 0].tolist())
    return _choose_features(AnnData(counts, obs=pd.DataFrame(index=barcodes[0].tolist()), var=var), options, notes)


def read_h5mu(path: Path, options: ReadOptions, notes: list[str]) -> AnnData:
    with h5py.File(path, "r") as file:
        modality = _choose("modality", options.modality, list(file["mod"]))
        adata, shared = anndata.io.read_elem(file["mod"][modality]), anndata.io.read_elem(file["obs"])
    notes.append(f"Modality: {modality}")
    if shared.index.is_unique:  # cell types are often stored for the whole object only
        for name in shared.columns.difference(adata.obs.columns):
            if ":" not in name:
                adata.obs[name] = shared[name].reindex(adata.obs_names).array
    return adata


def read_loom(path: Path, options: ReadOptions, notes: list[str]) -> AnnData:
    """A loom file is plain HDF5 with genes in rows. anndata no longer reads it."""
    with h5py.File(path, "r") as file:
        obs, obsm = _loom_attributes(file["col_attrs"], ("CellID", "obs_names"))
        var, varm = _loom_attributes(file["row_attrs"], ("Gene", "var_names"))
        layers = {name: _loom_matrix(layer) for name, layer in file.get("layers", {}).items()}
        var.index = anndata.utils.make_index_unique(var.index)
        return AnnData(_loom_matrix(file["matrix"]), obs=obs, var=var, obsm=obsm, varm=varm, layers=layers)


def _loom_matrix(stored: h5py.Dataset) -> sp.csr_matrix:
    blocks = (stored[:, first : first + 1024].T for first in range(0, stored.shape[1], 1024))
    return sp.vstack([sp.csr_matrix(block.astype(np.float32)) for block in blocks], format="csr")


def _loom_attributes(group: h5py.Group, name_keys: Sequence[str]) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    columns, matrices = {}, {}
    for name, stored in group.items():
        if stored.ndim > 1 or stored.dtype.names:
            matrices[name] = pd.DataFrame(stored[:]).to_numpy()
        elif h5py.check_string_dtype(stored.dtype):  # loom 2 writes other letters than ASCII as HTML entities
            columns[name] = [html.unescape(text) for text in stored.asstr("utf-8")[:]]
        else:
            columns[name] = stored[:]
    names = next((columns.pop(key) for key in name_keys if key in columns), None)
    frame = pd.DataFrame(columns, index=None if names is None else list(map(str, names)))
    return frame.set_axis(frame.index.astype(str)), matrices


def _choose(option: str, wanted: str | None, present: Sequence[str]) -> str:
    if wanted is None and len(present) == 1:
        return present[0]
    if wanted is None:
        raise InputError(f"It holds more than one {option}. Choose with --{option}. {suggest('', present)}")
    if wanted not in present:
        raise InputError(f"It has no {option} {wanted!r}. {suggest(wanted, present)}")
    return wanted


def _choose_features(adata: AnnData, options: ReadOptions, notes: list[str]) -> AnnData:
    """Antibody counts or peaks would swamp the genes, so one feature type is taken."""
    adata.var_names_make_unique()
    types = adata.var.get("feature_types", pd.Series("Gene Expression", adata.var_names))
    present = list(types.unique())
    default = "Gene Expression" if "Gene Expression" in present else None
    keep = types == _choose("modality", options.modality or default, present)
    if not keep.all():
        left_out = [f"{count:,} {kind}" for kind, count in types[~keep].value_counts().items() if count]
        notes.append(f"Features left out (see --modality): {', '.join(left_out)}")
    if options.genome:
        genomes = adata.var.get("genome", pd.Series("", adata.var_names))
        keep &= genomes == _choose("genome", options.genome, [name for name in genomes[keep].unique() if name])
    return adata if keep.all() else adata[:, keep.to_numpy()].copy()


def _matrices(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if _MATRIX.fullmatch(path.name) and path.name[0] != ".")


def _sibling(matrix: Path, *kinds: str) -> pd.DataFrame:
    prefix = _MATRIX.sub(r"\1", matrix.name) if _MATRIX.fullmatch(matrix.name) else ""
    for name in (f"{prefix}{kind}.tsv{suffix}" for kind in kinds for suffix in (".gz", "")):
        if (path := matrix.with_name(name)).is_file():
            return pd.read_csv(path, sep="\t", header=None, dtype=object, keep_default_na=False)
    raise InputError(f"{prefix}{kinds[0]}.tsv or {prefix}{kinds[0]}.tsv.gz is missing. Put it beside {matrix.name}.")
