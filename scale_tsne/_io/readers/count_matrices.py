"""Count matrices as Cell Ranger and its relatives write them: HDF5, or Matrix Market with two lists."""

import re
from functools import reduce
from operator import add
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from scale_tsne._engine.matrix.checksum import Seal
from scale_tsne._engine.matrix.containers import as_dask
from scale_tsne._engine.matrix.hdf5 import open_hdf5
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .columns import annotations, no_controls
from .delimited import read_rows, text_frame
from .many.sheet import name_aggregated
from .matrix_files import NAC, companions, find_list, find_matrix
from .notes import Report, choose
from .numbers import typed
from .roles import is_identifier, names_genes, words

_GENES = "Gene Expression"
_FEATURE_TYPE = re.compile(r".* (Expression|Capture)|Peaks|Custom|RNA|ADT|HTO")

_Counts = tuple[dict[str, "sp.csr_matrix | StoredMatrix"], pd.DataFrame, pd.DataFrame]
"""The parts that add up to the counts, then obs and var."""


def read_matrix(path: Path, options: ReadOptions, report: Report) -> AnnData:
    """`path` is the matrix's file, or a folder that holds it. Counts in HDF5 stay there, as a Dask array."""
    file = find_matrix(path, options.genome) if path.is_dir() else path
    near = {role: each for role, each in companions(file).items() if file != path or role not in NAC}
    if file != path:
        report.notes.append(f"Matrix: {file}")
    if re.search(r"raw_(feature|gene)_bc|counts_unfiltered", f"{file.parent.name}/{file.name}"):
        report.decisions.append("This matrix is unfiltered, and may hold empty droplets, which `min_genes` leaves out")
    parts, obs, var = _read_h5(file, options) if file.suffix.lower() == ".h5" else _read_mtx(file, near, report)
    if options.genome == file.parent.name and "genome" not in var:
        var["genome"] = options.genome
    if len(kept := np.flatnonzero(_choose_features(var, options, report))) < len(var):
        for name, part in parts.items():
            parts[name] = part.take_columns(kept) if isinstance(part, StoredMatrix) else part[:, kept]
    matrix = reduce(add, parts.values())
    if len(parts) > 1:
        report.decisions.append(f"X is the sum of the {', '.join(parts)} counts, each of which is also a layer")
    var = var.iloc[kept].set_axis(make_index_unique(var.index[kept]))
    adata = AnnData(
        matrix if sp.issparse(matrix) else as_dask(matrix), obs, var, layers=parts if len(parts) > 1 else {}
    )
    if "samples" in near:
        name_aggregated(adata, near["samples"], ReadOptions(), report)
    return adata


def _read_h5(path: Path, options: ReadOptions) -> _Counts:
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
        n_features, n_cells = map(int, group["shape"][:])
        if "features" in group:
            stored = {key: item for key, item in group["features"].items() if key[0] != "_"}
            columns = {key: _values(item) for key, item in stored.items() if getattr(item, "shape", 0) == (n_features,)}
        else:  # Cell Ranger 1 and 2 write a group for each genome
            genome = np.full(n_features, name, object)
            columns = {"name": _values(group["gene_names"]), "id": _values(group["genes"]), "genome": genome}
        var = pd.DataFrame(columns, pd.Index(columns.pop("name"), object))
        var = var.rename(columns={"id": "gene_ids", "feature_type": "feature_types"})
        shape, seal = (n_cells, n_features), Seal.of(path, group)
        counts = StoredMatrix(path.absolute(), group.name, "csr", np.dtype("f4"), shape, range(n_cells), seal=seal)
        return {"X": counts}, pd.DataFrame(index=pd.Index(_values(group["barcodes"]), object)), var


def _values(stored: h5py.Dataset) -> np.ndarray:
    return (stored.asstr("utf-8") if h5py.check_string_dtype(stored.dtype) else stored)[:]


def _read_mtx(path: Path, near: dict[str, Path], report: Report) -> _Counts:
    """scanpy's reader wants each release's exact file names, which GEO, Parse and STARsolo do not keep."""
    features, barcodes = find_list(path, "features"), find_list(path, "barcodes")
    report.notes.append(f"Cells from {barcodes.name}, features from {features.name}")
    var, cells = _features(_read_list(features)), _read_list(barcodes)
    obs, parts = annotations(typed(cells.iloc[:, 1:], "."), cells.iloc[:, 0].to_numpy()), {}
    for name, file in ({part: near[part] for part in NAC if part in near} or {"X": path}).items():
        counts, shape = sp.coo_matrix(scipy.io.mmread(file), dtype=np.float32), (len(obs), len(var))
        if shape not in (counts.shape, counts.shape[::-1]):
            raise InputError(
                f"The matrix is {counts.shape[0]:,} by {counts.shape[1]:,}, but {len(obs):,} barcodes and {len(var):,} "
                "features are listed. Take all three files from one run."
            )
        cells_in_rows = counts.shape == shape
        if len(obs) == len(var):  # Parse, kb-python and alevin-fry put cells in rows, and 10x and R genes
            cells_in_rows = cells.columns[0] == "bc_wells" or path.name.startswith(("cells_x_", "quants_mat"))
            report.decisions.append(f"The matrix is square; its rows are {'cells' if cells_in_rows else 'features'}")
        parts[name] = (counts if cells_in_rows else counts.T).tocsr()
    # alevin-fry lists each gene as spliced, then each with -U and then with -A.
    genes = var.index[: (n := len(var) // 3)]
    if n and var.index[n:].equals((genes + "-U").append(genes + "-A")):
        spans = {"spliced": slice(n), "unspliced": slice(n, 2 * n), "ambiguous": slice(2 * n, None)}
        parts, var = {name: parts["X"][:, span] for name, span in spans.items()}, var[:n]
    if "symbols" in near:  # kb-python lists them in the genes' order, and simpleaf beside their IDs
        table = _read_list(near["symbols"])
        symbols = dict(zip(table[0] if 1 in table else var.index, table.iloc[:, -1].fillna(""), strict=True))
        var = var.set_axis(pd.Index([symbols.get(gene) or gene for gene in var.index], object))
    return parts, obs, var


def _read_list(path: Path) -> pd.DataFrame:
    """A list as text, without R's or pandas' row numbers. Columns are numbered unless there is a header."""
    rows = read_rows(path)
    first, *below = rows.values()
    titled = words(first[0]) in ("", "x", "v 1", "name", "bc wells") or is_identifier(first[0]) or names_genes(first[0])
    has_header = titled or (below and len(first) == len(below[0]) - 1)  # R names all columns but the first
    table = text_frame(rows.pop(min(rows)) if has_header else [""] * max(map(len, rows.values())), rows)
    counted = table.iloc[:100, 0].tolist()
    if table.shape[1] > 1 and any(counted == [str(at + start) for at in range(len(counted))] for start in (0, 1)):
        table = table.iloc[:, 1:]
    return table if has_header else table.set_axis(range(table.shape[1]), axis=1)


def _features(table: pd.DataFrame) -> pd.DataFrame:
    def column(title: str, place: int | None) -> pd.Series | None:
        fits = (at for at, name in enumerate(table) if name == place or re.fullmatch(title, words(str(name))))
        return next((table.iloc[:, at] for at in fits), None)

    first, names = table.iloc[:, 0], column(r"(.* )?(name|symbol)s?|v 2", 1)
    var = {"gene_ids": column(r"(.* )?ids?", 0), "genome": column("genome", None)}
    if (third := column(r"feature types?|v 3", 2)) is not None:  # others put a biotype or a chromosome there
        var["feature_types" if third.astype(str).str.fullmatch(_FEATURE_TYPE).any() else "annotation"] = third
    columns = {name: values.fillna("").to_numpy() for name, values in var.items() if values is not None}
    return pd.DataFrame(columns, index=pd.Index((first if names is None else names.fillna(first)).to_numpy(), object))


def _choose_features(var: pd.DataFrame, options: ReadOptions, report: Report) -> np.ndarray:
    """A mask. Antibody counts or peaks would swamp the genes, so one feature type is taken."""
    types = var.get("feature_types", pd.Series(_GENES, var.index))
    present = list(types.unique())
    modality = choose("modality", options.modality or (_GENES if _GENES in present else None), present)
    report.panel = modality != _GENES or any(re.search("Control|Codeword", kind) for kind in present)
    if not (kept := (types == modality).to_numpy(copy=True)).all():
        left_out = [f"{count:,} {kind}" for kind, count in types[~kept].value_counts().items() if count]
        report.decisions.append(f"Features left out (see `modality`): {', '.join(left_out)}")
    if options.genome:
        genomes = var.get("genome", pd.Series("", var.index))
        named = [name for name in genomes[kept].unique() if name]
        kept &= genomes.to_numpy() == choose("genome", options.genome, named)
    if not options.modality:
        kept[kept] = no_controls(var.index[kept], report)
    return kept
