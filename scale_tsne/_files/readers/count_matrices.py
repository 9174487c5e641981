"""Count matrices as Cell Ranger and its relatives write them: HDF5, or Matrix Market with two lists."""

import csv
import gzip
import re
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from ..._errors import InputError
from ..._matrix.hdf5 import open_hdf5
from ..._matrix.stored import read_compressed
from ..._options.reading import ReadOptions
from .columns import annotation, storable_names, without_controls
from .matrix_files import find_list, find_matrix
from .numbers import typed
from .report import Report, choose
from .roles import is_identifier, names_genes, words


def read_matrix(path: Path, options: ReadOptions, report: Report) -> AnnData:
    """`path` is the matrix's file, or a folder that holds it."""
    if path.is_dir():
        path = find_matrix(path, options.genome)
        report.notes.append(f"Matrix: {path}")
    adata = _read_h5(path, options) if path.suffix.lower() == ".h5" else _read_mtx(path, report)
    if options.genome == path.parent.name and "genome" not in adata.var:
        adata.var["genome"] = options.genome
    adata.var_names_make_unique()
    adata = _choose_features(adata, options, report)
    return adata if options.modality else without_controls(adata, report)


def _read_h5(path: Path, options: ReadOptions) -> AnnData:
    """As scanpy.read_10x_h5, which cannot open a file on a file system without locks."""
    with open_hdf5(path) as file:
        if "obs" in file and "var" in file:
            ending = ".h5mu" if "mod" in file else ".h5ad"
            raise InputError(f"This is no Cell Ranger file. Rename it to end in {ending}.")
        groups = [name for name, group in file.items() if isinstance(group, h5py.Group) and "barcodes" in group]
        if not groups:
            raise InputError(
                "There is no count matrix in it as Cell Ranger writes one. "
                "Pass filtered_feature_bc_matrix.h5, or write the data as h5ad."
            )
        name = "matrix" if "matrix" in groups else choose("genome", options.genome, groups)
        group = file[name]
        n_features, n_cells = group["shape"][:]
        if "features" in group:
            stored = {key: item for key, item in group["features"].items() if key[0] != "_"}
            columns = {key: _values(item) for key, item in stored.items() if getattr(item, "shape", 0) == (n_features,)}
        else:  # Cell Ranger 1 and 2 write a group for each genome
            genome = np.full(n_features, name, object)
            columns = {"name": _values(group["gene_names"]), "id": _values(group["genes"]), "genome": genome}
        var = pd.DataFrame(columns, pd.Index(columns.pop("name"), object))
        var = var.rename(columns={"id": "gene_ids", "feature_type": "feature_types"})
        counts = sp.csr_matrix(read_compressed(group, 0, n_cells, n_features, np.dtype(np.float32)))
        return AnnData(counts, obs=pd.DataFrame(index=pd.Index(_values(group["barcodes"]), object)), var=var)


def _values(stored: h5py.Dataset) -> np.ndarray:
    return (stored.asstr("utf-8") if h5py.check_string_dtype(stored.dtype) else stored)[:]


def _read_mtx(path: Path, report: Report) -> AnnData:
    """scanpy's reader wants each release's exact file names, which GEO, Parse and STARsolo do not keep."""
    features, barcodes = find_list(path, "features"), find_list(path, "barcodes")
    report.notes.append(f"Cells from {barcodes.name}, features from {features.name}")
    var, obs = _features(_read_list(features)), _cells(_read_list(barcodes))
    counts, shape = anndata.io.read_mtx(path).X, (len(obs), len(var))
    if shape not in (counts.shape, counts.shape[::-1]):
        raise InputError(
            f"The matrix is {counts.shape[0]:,} by {counts.shape[1]:,}, but {len(obs):,} barcodes and {len(var):,} "
            "features are listed. Take all three files from one run."
        )
    # Only a square matrix leaves a doubt. Parse puts cells in rows, and 10x and R genes.
    genes_in_rows = counts.shape != shape or (shape[0] == shape[1] and "bc_wells" not in _first_rows(barcodes)[0][0])
    if shape[0] == shape[1]:
        report.decisions.append(
            f"The matrix is square; its rows are taken for {'features' if genes_in_rows else 'cells'}"
        )
    return AnnData(counts.T.tocsr() if genes_in_rows else counts, obs=obs, var=var)


def _first_rows(path: Path) -> tuple[list[list[str]], str]:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        lines = [line for line in (file.readline(), file.readline()) if line.strip()]
    if not lines:
        raise InputError(f"{path.name} is empty. Export or copy it again.")
    separator = next((mark[-1] for mark in ("\t", ",", ";", '" ') if mark in lines[-1]), "\t")
    return list(csv.reader(lines, delimiter=separator)), separator


def _read_list(path: Path) -> pd.DataFrame:
    """A list as text, without R's or pandas' row numbers. Columns are numbered unless there is a header."""
    (first, *below), separator = _first_rows(path)
    short = bool(below) and len(first) == len(below[0]) - 1  # R names all columns but the first
    titles = ("", "x", "v 1", "name", "bc wells")
    has_header = short or words(first[0]) in titles or is_identifier(first[0]) or names_genes(first[0])
    table = pd.read_csv(path, sep=separator, header=None, skiprows=int(has_header), dtype=object, na_filter=False)
    if has_header:
        table.columns = pd.Index([""] * short + first)
    counted = table.iloc[:100, 0].tolist()
    if table.shape[1] > 1 and any(counted == [str(at + start) for at in range(len(counted))] for start in (0, 1)):
        table = table.iloc[:, 1:]
    return table if has_header else table.set_axis(range(table.shape[1]), axis=1)


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    others = table.iloc[:, 1:].set_axis(storable_names([str(name) for name in table.columns[1:]]), axis=1)
    obs = pd.DataFrame({name: annotation(typed(column, ".")) for name, column in others.items()}, index=table.index)
    return obs.set_axis(pd.Index(table.iloc[:, 0].to_numpy(), dtype=object))


def _features(table: pd.DataFrame) -> pd.DataFrame:
    def column(title: str, place: int | None) -> np.ndarray | None:
        fits = (at for at, name in enumerate(table) if name == place or re.fullmatch(title, words(str(name))))
        return next((table.iloc[:, at].to_numpy() for at in fits), None)

    first, names = table.iloc[:, 0].to_numpy(), column(r"(.* )?(name|symbol)s?|v 2", 1)
    var = {"gene_ids": column(r"(.* )?ids?", 0), "feature_types": column(r"feature types?|v 3", 2)}
    var |= {"genome": column("genome", None)}
    index = pd.Index(first if names is None else np.where(names == "", first, names), dtype=object)
    return pd.DataFrame({name: values for name, values in var.items() if values is not None}, index=index)


def _choose_features(adata: AnnData, options: ReadOptions, report: Report) -> AnnData:
    """Antibody counts or peaks would swamp the genes, so one feature type is taken."""
    types = adata.var.get("feature_types", pd.Series("Gene Expression", adata.var_names))
    present = list(types.unique())
    default = "Gene Expression" if "Gene Expression" in present else None
    keep = types == choose("modality", options.modality or default, present)
    if not keep.all():
        left_out = [f"{count:,} {kind}" for kind, count in types[~keep].value_counts().items() if count]
        report.decisions.append(f"Features left out (see `modality`): {', '.join(left_out)}")
    if options.genome:
        genomes = adata.var.get("genome", pd.Series("", adata.var_names))
        keep &= genomes == choose("genome", options.genome, [name for name in genomes[keep].unique() if name])
    return adata if keep.all() else adata[:, keep.to_numpy()].copy()
