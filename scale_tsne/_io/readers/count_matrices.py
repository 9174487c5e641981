"""Counts as Cell Ranger and its relatives write them: HDF5, or Matrix Market with two lists."""

import re
from collections.abc import Hashable
from functools import reduce
from operator import add
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from scale_tsne._engine.matrix.checksum import MatrixChecksum
from scale_tsne._engine.matrix.containers import as_dask
from scale_tsne._engine.matrix.elements import is_compressed
from scale_tsne._engine.matrix.hdf5 import members, open_hdf5
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .columns import annotations, no_controls
from .delimited import Row, open_text, read_table_rows, text_frame
from .many.sheet import name_aggregated
from .matrix_files import NAC, companions, find_list, find_matrix_file
from .matrix_market import read_header, read_pieces, read_whole
from .notes import ReadingNotes, choose
from .numbers import typed
from .repeats import once
from .roles import FIRST_ROWS, is_identifier, names_genes, words
from .spilling import should_spill, spilled

_GENES = "Gene Expression"
_FEATURE_TYPE = re.compile(r".* (Expression|Capture)|Peaks|Custom|RNA|ADT|HTO")
_UNFILTERED = re.compile(r"raw_(feature|gene)_bc|counts_unfiltered")
_LIST_TITLES = ("", "x", "v 1", "name", "bc wells")  # as words; R's, pandas' and Parse's

_Parts = dict[str, "sp.csr_matrix | StoredMatrix"]
"""The matrices that add up to the counts, by name."""


class _Counts(NamedTuple):
    parts: _Parts
    obs: pd.DataFrame
    var: pd.DataFrame
    stored_var: Hashable
    """What var was made from, by which the same list is known in another file."""


class _Choice(NamedTuple):
    """The features that are taken from a list, and what there is to say about that."""

    columns: np.ndarray
    var: pd.DataFrame
    report: ReadingNotes


def read_matrix(path: Path, options: ReadOptions, report: ReadingNotes) -> AnnData:
    """`path` is the matrix's file or a folder with it. Counts on disk come behind Dask."""
    file = find_matrix_file(path, options.genome) if path.is_dir() else path
    near = companions(file)
    if file == path:  # one who names a part of the counts wants only that part
        near = {role: each for role, each in near.items() if role not in NAC}
    else:
        report.notes.append(f"Matrix: {file}")
    if _UNFILTERED.search(f"{file.parent.name}/{file.name}"):
        report.decisions.append(
            "This matrix is unfiltered, and may hold empty droplets, which go when PCs are made"
        )
    is_h5 = file.suffix.lower() == ".h5"
    parts, obs, var, stored_var = (
        _read_h5(file, options) if is_h5 else _read_mtx(file, near, report)
    )
    is_named_by_folder = options.genome == file.parent.name and "genome" not in var
    if is_named_by_folder:
        var = var.assign(genome=options.genome)

    asked = (stored_var, options.modality, options.genome, is_named_by_folder)
    choice = once(_choose_features, var, options, known_by=asked)
    report.decisions += choice.report.decisions
    report.panel = choice.report.panel
    if len(choice.columns) < len(var):
        for name, part in parts.items():
            if isinstance(part, StoredMatrix):
                parts[name] = part.take_columns(choice.columns)
            else:
                parts[name] = part[:, choice.columns]

    adata = _sum_of(parts, obs, choice.var.copy(deep=False), report)
    if "samples" in near:
        name_aggregated(adata, near["samples"], ReadOptions(), report)
    return adata


def _sum_of(parts: _Parts, obs: pd.DataFrame, var: pd.DataFrame, report: ReadingNotes) -> AnnData:
    matrix = reduce(add, parts.values())
    if not sp.issparse(matrix):
        matrix = as_dask(matrix)
    layers = parts if len(parts) > 1 else {}
    if layers:
        report.decisions.append(
            f"X is the sum of the {', '.join(parts)} counts, each of which is also a layer"
        )
    return AnnData(matrix, obs, var, layers=layers)


def _read_h5(path: Path, options: ReadOptions) -> _Counts:
    with open_hdf5(path) as file:
        name = _group_of_counts(file, options)
        group = file[name]
        n_features, n_cells = map(int, group["shape"][:])
        columns = _h5_columns(group, name, n_features)
        counts = StoredMatrix(
            path.absolute(),
            group.name,
            form="csr",
            dtype=np.dtype(np.float32),
            stored_shape=(n_cells, n_features),
            rows=range(n_cells),
            n_entries=len(group["data"]),
            is_packed=is_compressed(group),
            checksum=MatrixChecksum.of(path, group),
        )
        obs = pd.DataFrame(index=pd.Index(_decoded(_stored(group["barcodes"])), object))
    stored_var = tuple((key, column.dtype, column.tobytes()) for key, column in columns.items())
    var = once(_h5_features, columns, known_by=stored_var)
    return _Counts({"X": counts}, obs, var, stored_var)


def _group_of_counts(file: h5py.File, options: ReadOptions) -> str:
    if "obs" in file and "var" in file:
        ending = ".h5mu" if "mod" in file else ".h5ad"
        raise InputError(f"This is no Cell Ranger file. Rename it to end in {ending}.")
    groups = [
        name for name, item in members(file) if isinstance(item, h5py.Group) and "barcodes" in item
    ]
    if not groups:
        raise InputError(
            "There is no count matrix in it as Cell Ranger writes one. "
            "Pass filtered_feature_bc_matrix.h5, or write the data as h5ad."
        )
    return "matrix" if "matrix" in groups else choose("genome", options.genome, groups)


def _h5_columns(group: h5py.Group, group_name: str, n_features: int) -> dict[str, np.ndarray]:
    """Those of the list of features, as they are stored."""
    if "features" not in group:  # Cell Ranger 1 and 2 write a group for each genome
        return {
            "name": _stored(group["gene_names"]),
            "id": _stored(group["genes"]),
            "genome": np.full(n_features, group_name.encode()),
        }
    return {
        key: _stored(item)
        for key, item in members(group["features"])
        if not key.startswith("_") and getattr(item, "shape", None) == (n_features,)
    }


def _h5_features(stored: dict[str, np.ndarray]) -> pd.DataFrame:
    columns = {key: _decoded(column) for key, column in stored.items()}
    names = pd.Index(columns.pop("name"), object)
    var = pd.DataFrame(columns, names)
    return var.rename(columns={"id": "gene_ids", "feature_type": "feature_types"})


def _stored(column: h5py.Dataset) -> np.ndarray:
    """Numbers, or text as bytes of one length."""
    values = column[:]
    return values.astype(bytes) if values.dtype == object else values


def _decoded(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "S":
        return values
    return np.array(list(map(bytes.decode, values.tolist())), object)


def _read_mtx(path: Path, near: dict[str, Path], report: ReadingNotes) -> _Counts:
    """scanpy wants each release's exact file names, which GEO, Parse and STARsolo do not keep."""
    features = find_list(path, "features")
    barcodes = find_list(path, "barcodes")
    report.notes.append(f"Cells from {barcodes.name}, features from {features.name}")
    stored_var = _text_of(features)
    var = once(_read_features, features, known_by=stored_var)
    cells = _read_list(barcodes)
    obs = annotations(typed(cells.iloc[:, 1:], "."), cells.iloc[:, 0].to_numpy())

    # Parse, kb-python and alevin-fry put cells in rows, and 10x and R genes.
    from_parse = cells.columns[0] == "bc_wells"
    by_custom = from_parse or path.name.startswith(("cells_x_", "quants_mat"))
    files = {part: near[part] for part in NAC if part in near} or {"X": path}
    is_by_splicing = _is_by_splicing(var.index)
    is_a_sum = is_by_splicing or len(files) > 1
    parts: _Parts = {}
    for name, file in files.items():
        shape = read_header(file).shape
        cells_in_rows = _has_cells_in_rows(shape, len(obs), len(var), by_custom, report)
        parts[name] = _cells_by_features(file, cells_in_rows, may_spill=not is_a_sum)
    if is_by_splicing:
        parts = _split_by_splicing(parts["X"])
        var = var[: len(var) // 3]
    if "symbols" in near:
        with_symbols = (stored_var, _text_of(near["symbols"]))
        var = once(_with_symbols, var, near["symbols"], known_by=with_symbols)
        return _Counts(parts, obs, var, with_symbols)
    return _Counts(parts, obs, var, stored_var)


def _text_of(path: Path) -> str:
    """Packed files of one text differ in the time that gzip notes."""
    with open_text(path, "utf-8") as file:
        return file.read()


def _has_cells_in_rows(
    shape: tuple[int, int], n_cells: int, n_features: int, by_custom: bool, report: ReadingNotes
) -> bool:
    """The shape tells which way the matrix lies, and for a square one, its program's custom."""
    n_rows, n_columns = shape
    if shape not in ((n_cells, n_features), (n_features, n_cells)):
        raise InputError(
            f"The matrix is {n_rows:,} by {n_columns:,}, but {n_cells:,} barcodes and "
            f"{n_features:,} features are listed. Take all three files from one run."
        )
    cells_in_rows = n_rows == n_cells
    if n_cells == n_features:
        cells_in_rows = by_custom
        rows = "cells" if cells_in_rows else "features"
        report.decisions.append(f"The matrix is square; its rows are {rows}")
    return cells_in_rows


def _cells_by_features(
    file: Path, cells_in_rows: bool, *, may_spill: bool
) -> "sp.csr_matrix | StoredMatrix":
    header = read_header(file)
    if may_spill and should_spill(header.n_lines):
        n_rows, n_columns = header.shape
        pieces = read_pieces(file, header)
        tiles = ((0, 0, piece if cells_in_rows else piece.T) for piece in pieces)
        return spilled(tiles, header.shape if cells_in_rows else (n_columns, n_rows))
    counts = read_whole(file)
    return counts.tocsr() if cells_in_rows else counts.T.tocsr()


def _is_by_splicing(names: pd.Index) -> bool:
    """alevin-fry lists each gene as spliced, then each with -U, and then each with -A."""
    genes = names[: len(names) // 3]
    if genes.empty or names[-1] != f"{genes[-1]}-A":
        return False
    return names[len(genes) :].equals((genes + "-U").append(genes + "-A"))


def _split_by_splicing(counts: sp.csr_matrix) -> _Parts:
    n_genes = counts.shape[1] // 3
    return {
        "spliced": counts[:, :n_genes],
        "unspliced": counts[:, n_genes : 2 * n_genes],
        "ambiguous": counts[:, 2 * n_genes :],
    }


def _with_symbols(var: pd.DataFrame, path: Path) -> pd.DataFrame:
    """kb-python lists the symbols in the genes' order, and simpleaf beside their IDs."""
    table = _read_list(path)
    has_ids = 1 in table.columns
    ids = table[0] if has_ids else var.index
    symbols = dict(zip(ids, table.iloc[:, -1].fillna(""), strict=True))
    return var.set_axis(pd.Index([symbols.get(gene) or gene for gene in var.index], object))


def _read_list(path: Path) -> pd.DataFrame:
    """A list as text, without R's or pandas' row numbers. With no header, columns are numbered."""
    rows = read_table_rows(path)
    has_header = _has_header(list(rows.values()))
    if has_header:
        header = rows.pop(min(rows))
    else:
        width = max(map(len, rows.values()))
        header = [""] * width
    table = text_frame(header, rows)
    if table.shape[1] > 1 and _are_row_numbers(table.iloc[:FIRST_ROWS, 0].tolist()):
        table = table.iloc[:, 1:]
    return table if has_header else table.set_axis(range(table.shape[1]), axis=1)


def _has_header(rows: list[Row]) -> bool:
    title = rows[0][0]
    if words(title) in _LIST_TITLES or is_identifier(title) or names_genes(title):
        return True
    return len(rows) > 1 and len(rows[0]) == len(rows[1]) - 1  # R names all columns but the first


def _are_row_numbers(fields: list[str]) -> bool:
    numbers = [str(number) for number in range(len(fields) + 1)]
    return fields in (numbers[:-1], numbers[1:])  # from 0 or from 1


def _read_features(path: Path) -> pd.DataFrame:
    table = _read_list(path)

    def column(title: str, place: int | None) -> pd.Series | None:
        """By a pattern for its title, or in a list without a header, by its place."""
        for at, name in enumerate(table):
            if name == place or re.fullmatch(title, words(str(name))):
                return table.iloc[:, at]
        return None

    found = {"gene_ids": column(r"(.* )?ids?", 0), "genome": column("genome", None)}
    third = column(r"feature types?|v 3", 2)
    if third is not None:  # others put a biotype or a chromosome there
        holds_types = third.astype(str).str.fullmatch(_FEATURE_TYPE).any()
        found["feature_types" if holds_types else "annotation"] = third
    columns = {
        name: values.fillna("").to_numpy() for name, values in found.items() if values is not None
    }
    first = table.iloc[:, 0]
    symbols = column(r"(.* )?(name|symbol)s?|v 2", 1)
    names = first if symbols is None else symbols.fillna(first)
    return pd.DataFrame(columns, index=pd.Index(names.to_numpy(), object))


def _choose_features(var: pd.DataFrame, options: ReadOptions) -> _Choice:
    """Antibody counts or peaks would swamp the genes, so one feature type is taken."""
    report = ReadingNotes()
    types = var.get("feature_types", pd.Series(_GENES, var.index))
    present = list(types.unique())
    by_default = _GENES if _GENES in present else None
    modality = choose("modality", options.modality or by_default, present)
    has_controls = any(re.search("Control|Codeword", kind) for kind in present)
    report.panel = modality != _GENES or has_controls
    kept = (types == modality).to_numpy(copy=True)
    if not kept.all():
        counts = types[~kept].value_counts()
        left_out = [f"{count:,} {kind}" for kind, count in counts.items() if count]
        report.decisions.append(f"Features left out (see `modality`): {', '.join(left_out)}")
    if options.genome:
        genomes = var.get("genome", pd.Series("", var.index))
        named = [name for name in genomes[kept].unique() if name]
        kept &= genomes.to_numpy() == choose("genome", options.genome, named)
    if not options.modality:
        kept[kept] = no_controls(var.index[kept], report)
    var = var[kept].set_axis(make_index_unique(var.index[kept]))
    return _Choice(np.flatnonzero(kept), var, report)
