"""Picks the reader by the path, and turns whatever goes wrong with a file into one line."""

import csv
import lzma
import warnings
import zlib
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..._errors import InputError
from ..._options.reading import ReadOptions


@dataclass(frozen=True)
class Input:
    adata: Any
    lazy: bool
    """Whether the matrices are still in the file, which is then an h5ad or a zarr store."""
    notes: tuple[str, ...]
    """What was read and what was set aside, as lines for the user."""


@dataclass(frozen=True)
class _Format:
    name: str
    reader: str
    """As "module.function", since the readers' imports take seconds. Empty for what is opened lazily."""
    options: tuple[str, ...] = ()
    extra: tuple[str, str] | None = None
    """The library that the reader needs, and the extra that installs it."""


_COLUMNS = ("columns", "exclude_columns", "cofactor")
_TEXT = _Format("a text table", "text.read_text", (*_COLUMNS, "transpose", "header", "decimal", "encoding"))
_PARQUET = _Format("a Parquet table", "binary.read_parquet", (*_COLUMNS, "transpose"), ("pyarrow", "parquet"))
_ZARR = _Format("a zarr store", "")
_MATRIX_FOLDER = _Format("a Cell Ranger folder", "single_cell.read_10x_folder", ("modality", "genome"))
_BY_ENDING = {
    ".h5ad": _Format("an h5ad file", ""),
    ".zarr": _ZARR,
    ".zarr.zip": _ZARR,
    ".h5": _Format("a Cell Ranger file", "single_cell.read_10x_h5", ("modality", "genome")),
    ".mtx": _MATRIX_FOLDER,
    ".mtx.gz": _MATRIX_FOLDER,
    ".h5mu": _Format("an h5mu file", "single_cell.read_h5mu", ("modality",)),
    ".loom": _Format("a loom file", "single_cell.read_loom"),
    ".fcs": _Format("an FCS file", "binary.read_fcs", _COLUMNS, ("flowio", "fcs")),
    ".npy": _Format("a NumPy array", "binary.read_npy", (*_COLUMNS, "transpose")),
    ".parquet": _PARQUET,
    **{f".{kind}{packed}": _TEXT for kind in ("csv", "tsv", "txt", "tab") for packed in ("", ".gz", ".bz2", ".xz")},
}
_CONVERT_FIRST = {
    (".rds", ".rdata", ".rda", ".h5seurat"): "Write it from R as h5ad (anndataR, zellkonverter), or its PCs as CSV.",
    (".xlsx", ".xls", ".ods"): "Save the sheet as CSV.",
    (".gz", ".zip", ".tar", ".tgz"): "Unpack it first.",
}
_DAMAGE = (OSError, EOFError, ValueError, LookupError, csv.Error, zlib.error, lzma.LZMAError)


def read_input(path: Path, options: ReadOptions, obs_columns: list[str] | None = None) -> Input:
    """The cells in a file. h5ad and zarr are only opened; every other format is loaded.

    With `obs_columns`, only those columns and no cell names are read from h5ad and zarr.
    """
    form = _format_of(path)
    for option in sorted(options.model_dump(exclude_defaults=True).keys() - set(form.options)):
        raise InputError(f"--{option.replace('_', '-')} does not apply to {form.name} ({path}). Leave it out.")
    if form.extra and find_spec(form.extra[0]) is None:
        library, extra = form.extra
        raise InputError(f"Reading {form.name} needs {library} (the extra {extra!r}). Run: pip install {library}")
    notes: list[str] = []
    if form.reader:
        adata = _load(path, form, options, notes)
    else:
        from ..lazy import open_lazily

        adata = open_lazily(path, obs_columns)
    if options.cofactor:
        import numpy as np

        adata.X = np.arcsinh(adata.X / np.float32(options.cofactor))
        adata.uns["arcsinh"] = {"cofactor": options.cofactor}
        notes.append(f"Values: arcsinh(x / {options.cofactor:g})")
    return Input(adata, not form.reader, (f"Read {path}: {adata.n_obs:,} cells, {adata.n_vars:,} features", *notes))


def _format_of(path: Path) -> _Format:
    if not path.exists():
        raise InputError(f"{path} does not exist. Pass the path of a local file or folder.")
    name = path.name.lower()
    if path.is_dir():
        if name.endswith(".zarr") or (path / "zarr.json").exists() or (path / ".zgroup").exists():
            return _ZARR
        return _PARQUET if name.endswith(".parquet") else _MATRIX_FOLDER
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path} is empty. Export or copy it again.")
    for ending, form in _BY_ENDING.items():
        if name.endswith(ending):
            return form
    known = "Known endings: .h5ad, .zarr, .h5, .mtx, .h5mu, .loom, .fcs, .csv, .tsv, .txt, .parquet, .npy."
    remedy = next((remedy for endings, remedy in _CONVERT_FIRST.items() if name.endswith(endings)), known)
    raise InputError(f"{path} is in no format that can be read. {remedy}")


def _load(path: Path, form: _Format, options: ReadOptions, notes: list[str]) -> Any:
    module, function = form.reader.split(".")
    reader = getattr(import_module(f".{module}", __package__), function)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Variable names are not unique")  # the readers make them so
            return reader(path, options, notes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except PermissionError:
        raise InputError(f"{path} may not be read. Check its permissions.") from None
    except _DAMAGE as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} cannot be read as {form.name} ({reason}). Export or copy it again.") from None
