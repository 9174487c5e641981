"""Picks the reader by the path, and turns whatever goes wrong with a file into one line."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from scale_tsne._engine.storage.paths import Location, exists
from scale_tsne._engine.storage.urls import Url
from scale_tsne._errors import InputError, Stopped
from scale_tsne._options.reading import ReadOptions

from .matrix_files import companions, find_list, find_matrix_file
from .notes import ReadingNotes

if TYPE_CHECKING:
    import numpy as np
    from anndata import AnnData


@dataclass(frozen=True)
class Part:
    """The cells of one file. They keep its order, and none is dropped."""

    path: Location
    sample: str
    rows: range
    checksums: "np.ndarray | None" = field(default=None, compare=False)
    """Of an FCS file's events as they were read; 0 for one that has since left the object."""

    @property
    def is_fcs(self) -> bool:
        return self.path.name.lower().endswith((".fcs", ".lmd"))

    @property
    def file(self) -> Path:
        """For a format that is never read by URL."""
        assert isinstance(self.path, Path)
        return self.path

    def tied_to(self, adata: "AnnData") -> Self:
        from .event_checksums import CHECKSUM

        if not self.is_fcs:
            return self
        checksums = adata.obs[CHECKSUM].to_numpy()
        return replace(self, checksums=checksums[self.rows.start : self.rows.stop])


@dataclass(frozen=True)
class Input:
    adata: "AnnData"
    lazy: bool
    """Whether this is one h5ad or zarr store with nothing added, and its matrices still in it."""
    notes: tuple[str, ...]
    """What was read and what was set aside, as lines for the user."""
    parts: tuple[Part, ...] = ()
    decisions: tuple[str, ...] = ()
    """Those of the notes that tell of a decision made for the user."""


@dataclass(frozen=True)
class Format:
    name: str
    reader: str
    """As "module.function", since readers take seconds to import. Empty if it is opened lazily."""
    options: tuple[str, ...] = ()


_COLUMNS = ("columns", "exclude_columns", "cofactor")
_DIALECT = ("header", "decimal", "encoding")
TEXT = Format("a text table", "text.read_text", (*_COLUMNS, "transpose", *_DIALECT))
PARQUET = Format("a Parquet table", "binary.read_typed_table", (*_COLUMNS, "transpose"))
NPY = Format("a NumPy array", "binary.read_npy", (*_COLUMNS, "transpose"))
_ZARR = Format("a zarr store", "")
_MATRIX = Format("a count matrix", "count_matrices.read_matrix", ("modality", "genome"))
_FCS = Format("an FCS file", "fcs.read_fcs", (*_COLUMNS, "compensate", "data_set", "join"))

_PACKED = (".gz", ".bz2", ".xz")
_TEXT_ENDINGS = [
    kind + packing for kind in (".csv", ".tsv", ".txt", ".tab") for packing in ("", *_PACKED)
]
_BY_ENDING = {
    ".h5ad": Format("an h5ad file", ""),
    ".zarr": _ZARR,
    ".zarr.zip": _ZARR,
    ".h5": _MATRIX,
    ".mtx": _MATRIX,
    ".mtx.gz": _MATRIX,
    ".h5mu": Format("an h5mu file", "single_cell.read_h5mu", ("modality",)),
    ".loom": Format("a loom file", "single_cell.read_loom"),
    ".fcs": _FCS,
    ".lmd": _FCS,
    ".npy": NPY,
    ".parquet": PARQUET,
    **dict.fromkeys(_TEXT_ENDINGS, TEXT),
}
_CONVERT_FIRST = {
    (".rds", ".rdata", ".rda", ".qs", ".h5seurat"): (
        "Write it from R as h5ad (anndataR), or its PCs as CSV."
    ),
    (".xlsx", ".xls", ".ods"): "Save the sheet as CSV.",
    (".cloupe", ".xenium"): "Pass the folder that holds it.",
    (".gz", ".zip", ".tar", ".tgz", ".bz2", ".xz"): "Unpack it first.",
}
_KNOWN_ENDINGS = (
    "Known endings: .h5ad, .zarr, .h5, .mtx, .h5mu, .loom, .fcs, .lmd, .csv, .tsv, .txt, "
    ".parquet, .npy."
)

# The memory for reading, as a multiple of the size on disk. Tables of mostly zeros pack very well.
_GROWTH = 20
_GROWTH_IF_PACKED = 500


def read_input(
    path: Location,
    options: ReadOptions,
    obs_columns: list[str] | None = None,
    on_disk: bool = False,
) -> Input:
    """The cells in one file. h5ad and zarr are only opened; every other format is loaded.

    With `obs_columns`, only those columns and no cell names are read from h5ad and zarr.
    `on_disk` is as for `read_file`.
    """
    from scale_tsne._io.lazy import can_stay_on_disk

    form = check_input(path, options)
    report = ReadingNotes()
    adata = read_file(path, options, report, obs_columns, on_disk=on_disk)
    headline = f"Read {path}: {adata.n_obs:,} cells, {adata.n_vars:,} features"
    source = Input(
        adata,
        lazy=not form.reader and can_stay_on_disk(path),
        notes=(headline, *report.notes, *report.decisions),
        parts=(Part(path, stem(path), range(adata.n_obs)).tied_to(adata),),
        decisions=tuple(report.decisions),
    )
    return recorded(source, options) if form.reader else source


def recorded(source: Input, options: ReadOptions) -> Input:
    """Writes into uns which file each sample is, and what was read."""
    record: dict[str, object] = {
        "path": [str(part.path.absolute()) for part in source.parts],
        "sample": [part.sample for part in source.parts],
        "n_cells": [len(part.rows) for part in source.parts],
        "notes": list(source.notes),
    }
    if options.data_set:  # FCS output must go onto the same events
        record["data_set"] = options.data_set
    source.adata.uns["inputs"] = record
    return source


def check_input(path: Location, options: ReadOptions) -> Format:
    """All that can be refused without reading the file."""
    form = format_of(path)
    allowed = {*form.options, "values"}
    if options.samples:  # these apply to the sheet
        allowed |= {"samples", "encoding", "decimal"}
    if options.join != "detector":
        allowed.add("join")
    given = options.model_dump(exclude_defaults=True).keys()
    for option in sorted(given - allowed):
        is_declined = option in ("compensate", "transpose") and not getattr(options, option)
        if not is_declined:
            raise InputError(f"`{option}` does not apply to {form.name} ({path}). Leave it out.")
    return form


def read_file(
    path: Location,
    options: ReadOptions,
    report: ReadingNotes,
    obs_columns: list[str] | None = None,
    *,
    on_disk: bool = False,
) -> "AnnData":
    """`on_disk` leaves the counts of a Cell Ranger .h5 file where they are."""
    form = format_of(path)
    if isinstance(path, Url) or not form.reader:
        from scale_tsne._io.lazy import open_lazily

        return open_lazily(path, obs_columns)
    from scipy.sparse import csr_matrix

    from scale_tsne._engine.matrix.containers import is_dask, load
    from scale_tsne._study.features.matrix import record_of_intensities
    from scale_tsne._study.study import write_entries

    from .arcsinh import transform
    from .doubts import GenesInRows

    reader = _import_reader(form)
    with explained(path, form):
        try:
            adata = reader(path, options, report)
        except GenesInRows:
            report.notes = []
            report.decisions = ["Genes are in rows, so the table is transposed (see `transpose`)"]
            adata = reader(path, options.model_copy(update={"transpose": True}), report)
        if is_dask(adata.X) and (options.cofactor or not on_disk):
            adata.X = csr_matrix(load(adata.X))
        if options.cofactor:
            transform(adata, options.cofactor, report)
            report.intensities = True
    if report.intensities:
        write_entries(adata, record_of_intensities())
    return adata


def _import_reader(form: Format) -> Callable[[Path, ReadOptions, ReadingNotes], "AnnData"]:
    module, function = form.reader.split(".")
    return getattr(import_module(f".{module}", __package__), function)


def files_of(path: Path) -> list[Path]:
    """What reading `path` touches beside itself: a folder's matrix, and a matrix's two lists."""
    found = []
    with suppress(InputError, OSError):  # reading it will say what is wrong
        if format_of(path) is _MATRIX:
            matrix = path
            if path.is_dir():
                matrix = find_matrix_file(path, None)
                found.append(matrix)
            if matrix.suffix.lower() != ".h5":
                found += [find_list(matrix, "features"), find_list(matrix, "barcodes")]
            found += companions(matrix).values()
    return found


def memory_to_read(path: Location) -> int:
    """A generous guess at the bytes, from those on disk."""
    form = format_of(path)
    if isinstance(path, Url) or not form.reader:
        return 0
    files = [file for file in [path, *files_of(path)] if file.is_file()]
    if not files:  # a folder of Parquet files, say
        files = list(path.rglob("*"))
    is_packed = form is PARQUET or (form is TEXT and path.suffix.lower() in _PACKED)
    growth = _GROWTH_IF_PACKED if is_packed else _GROWTH
    return growth * sum(file.stat().st_size for file in files)


def stem(path: Location) -> str:
    """The file's name without the ending of its format."""
    for ending in _BY_ENDING:
        if path.name.lower().endswith(ending):
            return path.name[: -len(ending)]
    return path.name


def format_of(path: Location) -> Format:
    if isinstance(path, Url):
        return _format_at(path)
    try:
        form = _by_name(path)
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened ({error.strerror}). Check the path and its permissions."
        ) from None
    if form is PARQUET and find_spec("pyarrow") is None:
        raise InputError(
            "Reading a Parquet table needs pyarrow (the extra 'parquet'). Run: pip install pyarrow"
        )
    return form


def _format_at(url: Url) -> Format:
    name = url.name.lower()
    endings = [*_BY_ENDING, *(ending for endings in _CONVERT_FIRST for ending in endings)]
    if name.endswith(tuple(endings)) and not name.endswith(".zarr"):
        raise InputError(
            f"{url} is a file, and only a zarr store's folder is read by URL. "
            "Download it, and pass its path."
        )
    return _ZARR


def _by_name(path: Path) -> Format:
    if not exists(path):
        raise InputError(f"{path} does not exist. Pass the path of a local file or folder.")
    name = path.name.lower()
    if path.is_dir():
        if name.endswith(".zarr") or (path / "zarr.json").exists() or (path / ".zgroup").exists():
            return _ZARR
        return PARQUET if name.endswith(".parquet") else _MATRIX
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save it as a file first.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty. Export or copy it again.")
    for ending, form in _BY_ENDING.items():
        if name.endswith(ending):
            return form
    remedies = (remedy for endings, remedy in _CONVERT_FIRST.items() if name.endswith(endings))
    raise InputError(f"{path} is in no format that can be read. {next(remedies, _KNOWN_ENDINGS)}")


@contextmanager
def explained(path: Location, form: Format) -> Iterator[None]:
    """Whatever goes wrong in reading the file becomes one line that names it."""
    from scale_tsne._study.anndata.objects import quietly

    try:
        with quietly():
            # These are NumPy's, on values that are reported later.
            warnings.simplefilter("ignore", RuntimeWarning)
            yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except PermissionError:
        raise InputError(f"{path} may not be read. Check its permissions.") from None
    except BlockingIOError:
        raise InputError(
            f"{path} is open for writing in another program. Close it there first."
        ) from None
    except (MemoryError, ImportError, Stopped):
        raise
    except Exception as error:  # each library has its own kinds
        raise InputError(
            f"{path} cannot be read as {form.name} ({_cause_of(error)}). Export or copy it again."
        ) from None


def _cause_of(error: Exception) -> str:
    """Its first sentence. What follows is advice on arguments that our users do not have."""
    sentences = re.split(r"(?<=[a-z\d)])[.;]\s|\n", str(error).strip())
    cause = sentences[0].rstrip(".")[:200]
    is_bare_key = isinstance(error, KeyError) and " " not in cause
    return f"it lacks {cause}" if is_bare_key else cause
